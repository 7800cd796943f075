"""From a command line to its command, with Click. A command's module is imported only when it is chosen."""

import re
import sys
from importlib import import_module

import click

from shapetune.cli import options
from shapetune.cli.overview import FUNCTIONS, overview


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(FUNCTIONS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command:
        if name not in FUNCTIONS:
            from shapetune.spec.errors import unknown

            ctx.fail(unknown("command", name, FUNCTIONS))
        module, _, function = FUNCTIONS[name].partition(".")
        command: click.Command = getattr(import_module(f"shapetune.cli.{module}"), function)
        return command

    def get_help(self, ctx: click.Context) -> str:
        return overview()


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="shapetune", message="shapetune %(version)s")
def commands() -> None:
    """The `shapetune` command."""


@click.command()
@options.data
def health(data: str | None) -> None:
    """Exit with 0 if the serve or worker on a data folder is healthy."""
    from shapetune.cli.health import check_health  # a module of its own, which `main` runs without Click

    check_health(data)


def run(words: list[str]) -> None:
    """In place of Click's `main`, which ends with 1 after Ctrl-C or a closed pipe, and quotes any word in errors."""
    try:
        with commands.make_context("shapetune", words) as context:
            commands.invoke(context)
    except click.exceptions.Exit as ending:
        sys.exit(ending.exit_code)
    except click.UsageError as error:
        _without_passwords(error).show()
        sys.exit(error.exit_code)


def _without_passwords(error: click.UsageError) -> click.UsageError:
    """It may quote a misplaced `--database URL`."""
    message, cut = re.subn("://.*", "://...", error.format_message(), flags=re.DOTALL)
    return click.UsageError(message, error.ctx) if cut else error
