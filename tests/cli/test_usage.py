"""Help, and command lines that are wrong."""

import subprocess
import sys

import click
import pytest

from shapetune.cli.group import commands
from shapetune.cli.main import main

NAMES = commands.list_commands(click.Context(commands))


@pytest.fixture
def ending(monkeypatch, capsys):
    """The exit code and all the output of a command line that runs no command."""

    def run(line):
        monkeypatch.setattr("sys.argv", ["shapetune", *line.split()])
        with pytest.raises(SystemExit) as ended:
            main()
            sys.exit(0)
        return ended.value.code, "".join(capsys.readouterr())

    return run


def test_help_groups_every_command_with_the_everyday_ones_first(ending):
    code, text = ending("--help")
    assert ending("-h") == (code, text)
    groups = text.partition("Everyday commands:\n")[2]
    assert (code, [line.split()[0] for line in groups.splitlines() if line.startswith("  ")]) == (0, NAMES)
    assert NAMES[:2] == ["tune", "sweep"] and "\nRunning a service:\n" in groups


def test_every_command_has_help(ending):
    for name in [*NAMES, "token create", "token list", "token revoke"]:
        code, text = ending(f"{name} -h")
        assert (code, text.startswith(f"Usage: shapetune {name} [OPTIONS]")) == (0, True), text


@pytest.mark.parametrize("word", ["--help", "health"])
def test_help_and_the_health_check_load_no_large_library(word):
    command = [sys.executable, "-X", "importtime", "-m", "shapetune", word]
    lines = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    loaded = {line.rpartition("|")[2].strip() for line in lines}
    assert loaded & {"shapetune", "click", "httpx", "numpy", "pydantic", "rich"} == {"shapetune"}


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "Everyday commands"),
        ("tun", "did you mean 'tune'"),
        ("tune", "SET_OR_FILE"),
        ("tune matmul --devise=cpu", "--device"),
        ("jobs --limit=0", "--limit"),
        ("token create", "--scope"),
        ("import", "give one of a file, --list and --delete"),
        ("import file --list", "give one of a file, --list and --delete"),
        ("prune postgresql://u:secret@h/d", "postgresql://..."),
        ("token postgresql://u:secret@h/d", "postgresql://..."),
        ("serve --port postgresql://u:secret@h/d", "--port"),
        ("--database postgresql://u:secret@h/d prune", "--database"),
    ],
)
def test_a_wrong_line_exits_with_2_and_shows_no_password(ending, line, words):
    code, text = ending(line)
    assert (code, words in text, "secret" in text) == (2, True, False), text
