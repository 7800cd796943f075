"""What every compiler does with a unit's text."""

from pathlib import Path

from shapetune.spec.recipe import Unit

_LOG_CHARACTERS = 4000


class CompileError(Exception):
    def __init__(self, log: str, was_killed: bool = False) -> None:
        self.was_killed = was_killed
        log = log.strip()
        super().__init__(log if len(log) <= _LOG_CHARACTERS else log[:_LOG_CHARACTERS] + "\n[cut]")


def write_headers(unit: Unit, folder: Path) -> None:
    for name, text in unit.headers:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def with_macros(unit: Unit) -> str:
    """The source after its macros, numbered so that errors point at the user's own lines."""
    macros = "".join(f"#define {name} {value}\n" for name, value in unit.macros)
    return f'{macros}#line 1 "source"\n{unit.source}\n\n'
