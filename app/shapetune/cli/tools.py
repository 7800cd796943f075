"""`shapetune init`, `check` and `doctor`."""

import json
import shlex
from dataclasses import asdict

import click

from shapetune.cli import options, session
from shapetune.cli.failure import BAD_INPUT, Failure, printable
from shapetune.cli.report import show_table
from shapetune.tools.checking import check_set
from shapetune.tools.doctor import diagnose
from shapetune.tools.starting import init_set


@click.command()
@click.argument("folder")
@options.as_json
def init(folder: str, as_json: bool) -> None:
    """Write a working set to start from. It is named after FOLDER."""
    with session.plain_errors():
        file = str(init_set(folder))
    advice = f"Wrote {file} and its kernels. Try:\n  shapetune tune {shlex.quote(file)} x=1000000"
    print(json.dumps({"file": file}) if as_json else advice)


@click.command()
@click.argument("file")
@options.as_json
def check(file: str, as_json: bool) -> None:
    """Check a set's file, and that its kernels compile."""
    with session.plain_errors():
        found = check_set(file)
    if as_json:
        print(json.dumps(asdict(found), indent=2))
    else:
        for line in [*found.errors, *(f"Not compiled: {reason}" for reason in found.unchecked)]:
            print(printable(line))
    if found.errors:
        raise Failure(f"errors in {file}: {len(found.errors)}", BAD_INPUT)
    if not as_json:
        print(f"{found.name} is valid: version {found.version}, {found.candidates:,} candidates")


@click.command()
@options.as_json
def doctor(as_json: bool) -> None:
    """Check the compilers, the driver, NVRTC, confinement and the service."""
    with session.plain_errors():
        findings = [asdict(finding) for finding in diagnose()]
    if as_json:
        print(json.dumps(findings, indent=2))
    else:
        show_table(findings)
    if broken := [finding["part"] for finding in findings if finding["state"] == "broken"]:
        raise Failure(f"broken: {'; '.join(broken)}")
