"""The arguments and options that several commands share, as decorators."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


def _folder(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    if text and "://" in text:
        raise click.BadParameter("expected a folder; a URL goes with --database")
    return text


as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
set_name = click.argument("name", metavar="SET")
words = click.argument("words", nargs=-1, metavar="[NAME=VALUE]...")
dtype = click.option("--dtype", help="Of the arrays whose dtype the set leaves open. Default: float32.")
device = click.option("--device", help="cpu, cuda or a device id. Default: the GPU, else the CPU.")
version = click.option("--version", help="Of the set, or the word previous. Default: the current one.")
cache = click.option(
    "--cache", type=click.Choice(["cold", "warm"]), help="A GPU's L2 at each timed run. Default: cold."
)
force = click.option("--force", is_flag=True, help="Tune again, even if there is a winner.")
data = click.option("--data", metavar="DIR", callback=_folder, help="Default: ~/.local/share/shapetune.")
database = click.option("--database", metavar="URL", help="Default: SQLite, in the data folder.")


def budget(command: F) -> F:
    """`seconds`, `evaluations` and `exhaustive`."""
    for option in (
        click.option("--exhaustive", is_flag=True, help="Try every candidate, however many."),
        click.option("--evaluations", type=int, metavar="N", help="The most candidates to try in a search."),
        click.option("--seconds", type=float, metavar="S", help="The most to spend searching. Default: 60."),
    ):
        command = option(command)
    return command
