"""`shapetune init`, `check` and `doctor`."""

import argparse
import json
import shlex
from dataclasses import asdict

from shapetune.cli import session
from shapetune.cli.failure import BAD_INPUT, Failure, printable
from shapetune.cli.report import show_table
from shapetune.tools.checking import check_set
from shapetune.tools.doctor import diagnose
from shapetune.tools.starting import init_set


def run(options: argparse.Namespace) -> None:
    with session.plain_errors():
        {"init": _init, "check": _check, "doctor": _doctor}[options.command](options)


def _init(options: argparse.Namespace) -> None:
    file = str(init_set(options.folder))
    advice = f"Wrote {file} and its kernels. Try:\n  shapetune tune {shlex.quote(file)} x=1000000"
    print(json.dumps({"file": file}) if options.json else advice)


def _check(options: argparse.Namespace) -> None:
    check = check_set(options.file)
    if options.json:
        print(json.dumps(asdict(check), indent=2))
    else:
        for line in [*check.errors, *(f"Not compiled: {reason}" for reason in check.unchecked)]:
            print(printable(line))
    if check.errors:
        raise Failure(f"errors in {options.file}: {len(check.errors)}", BAD_INPUT)
    if not options.json:
        print(f"{check.name} is valid: version {check.version}, {check.candidates:,} candidates")


def _doctor(options: argparse.Namespace) -> None:
    findings = [asdict(finding) for finding in diagnose()]
    if options.json:
        print(json.dumps(findings, indent=2))
    else:
        show_table(findings)
    if broken := [finding["part"] for finding in findings if finding["state"] == "broken"]:
        raise Failure(f"broken: {'; '.join(broken)}")
