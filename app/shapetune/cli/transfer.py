"""`shapetune export` and `import`: whether a command is about a whole store, or about one set."""

import argparse
from importlib import import_module
from pathlib import Path

from shapetune.cli.failure import BAD_INPUT, Failure
from shapetune.formats.files import is_store
from shapetune.formats.writing import SUFFIXES
from shapetune.spec.errors import SpecError

_FOR_ONE_SET = ("set", "key", "format", "device", "version", "kernel", "to")


def run(options: argparse.Namespace) -> None:
    is_whole = _exports_a_store(options) if options.command == "export" else _imports_a_store(options)
    # One needs the server extra, and the other a terminal's libraries.
    import_module(f"shapetune.cli.{'whole_store' if is_whole else 'interchange'}").run(options)


def _exports_a_store(options: argparse.Namespace) -> bool:
    if options.set is not None:
        return False
    is_for_results = SUFFIXES.keys() & {suffix.lower() for suffix in Path(options.file).suffixes[-2:]}
    if reason := _first_for_one_set(options) or (is_for_results and options.file):
        advice = "name it with --set, or export the whole store to a name such as store.db"
        raise Failure(f"{reason} is for one set's results: {advice}", BAD_INPUT)
    return True


def _imports_a_store(options: argparse.Namespace) -> bool:
    try:
        is_whole = options.file is not None and is_store(Path(options.file))
    except SpecError as error:
        raise Failure(str(error), BAD_INPUT) from None
    if is_whole and (option := _first_for_one_set(options)):
        raise Failure(f"{options.file} is a whole store, so it does not go with {option}", BAD_INPUT)
    if options.tokens and not is_whole:
        raise Failure("--tokens is for the export of a whole store", BAD_INPUT)
    return is_whole


def _first_for_one_set(options: argparse.Namespace) -> str | None:
    return next((f"--{name}" for name in _FOR_ONE_SET if getattr(options, name, None) is not None), None)
