"""The entry point, and the list of commands. A command's module is imported only when it is chosen."""

import os
import re
import sys
from importlib import import_module

import click

from shapetune.cli.failure import Failure, note

# Each command's function, as `module.name` in this package, and its line in `--help`.
_SECTIONS = {
    "Everyday commands": {
        "tune": ("tune.tune", "Tune a set for one shape, and show the ranking"),
        "sweep": ("sweep.sweep", "Tune a grid or a file of shapes"),
        "winners": ("listing.winners", "List a set's tuned keys, or show one key's ranking"),
        "sets": ("listing.sets", "List the sets, or show one"),
        "serve": ("serve.serve", "Run the API, and a worker for each local device"),
        "doctor": ("tools.doctor", "Check that this machine can tune"),
    },
    "Writing a set": {
        "init": ("tools.init", "Write a working set to start from"),
        "check": ("tools.check", "Check a set's file, and that its kernels compile"),
        "explain": ("tune.explain", "Show the key and the plan for one shape, and run nothing"),
        "compile": ("compile.compile_cuda", "Compile CUDA candidates with no GPU, and show what they use"),
        "register": ("control.register", "Store a set's file as its current version"),
        "compare": ("control.compare", "Compare two versions key by key"),
    },
    "Looking at a service": {
        "devices": ("listing.devices", "List the devices, or show one"),
        "jobs": ("listing.jobs", "List the latest jobs, or show one"),
        "misses": ("listing.misses", "List the keys that were asked for and have no winner"),
        "changes": ("listing.changes", "List who changed what is served"),
    },
    "Changing what is served": {
        "retune": ("sweep.retune", "Tune keys again, while their winners are still served"),
        "pin": ("control.pin", "Serve one of a key's candidates, whatever later tunes find"),
        "unpin": ("control.unpin", "Serve a key's fastest candidate again"),
        "invalidate": ("control.invalidate", "Drop a key's result, so that the next request tunes it"),
        "rollback": ("control.rollback", "Make a stored version of a set the current one"),
        "cancel": ("control.cancel", "Cancel a job"),
    },
    "Running a service": {
        "worker": ("serve.worker", "Run a worker for each local device, and no API"),
        "health": ("health.health", "Exit with 0 if a local service or worker is healthy"),
        "token": ("admin.token", "Make, list and revoke tokens"),
        "export": ("transfer.export", "Write the whole store, or one set's results, to a file"),
        "import": ("transfer.import_file", "Read an exported store, or another tuner's set or results"),
        "prune": ("admin.prune", "Delete old jobs, sweeps, misses and versions"),
    },
}
_FUNCTIONS = {name: function for section in _SECTIONS.values() for name, (function, _) in section.items()}
_EXTRAS = {"rich": "cli", "cuda": "cuda", "psycopg": "postgres"}
_ONLY_ON_LINUX = ("fcntl", "resource")
_INTERRUPTED, _BROKEN_PIPE = 130, 141  # as a shell reports SIGINT and SIGPIPE


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_FUNCTIONS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command:
        if name not in _FUNCTIONS:
            from shapetune.spec.errors import unknown

            ctx.fail(unknown("command", name, _FUNCTIONS))
        module, _, function = _FUNCTIONS[name].partition(".")
        command: click.Command = getattr(import_module(f"shapetune.cli.{module}"), function)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _FUNCTIONS))
        for title, section in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, (_, summary) in section.items()])


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="shapetune", message="shapetune %(version)s", help="Print shapetune's version.")
def commands() -> None:
    """Find and store the fastest correct kernel."""


def main() -> None:
    """In place of Click's own, which ends with 1 after Ctrl-C or a closed pipe, and quotes any word in its errors."""
    try:
        with commands.make_context("shapetune", sys.argv[1:]) as context:
            commands.invoke(context)
        sys.stdout.flush()
    except click.exceptions.Exit as ending:
        sys.exit(ending.exit_code)
    except click.UsageError as error:
        _without_passwords(error).show()
        sys.exit(error.exit_code)
    except ModuleNotFoundError as error:
        if error.name in _ONLY_ON_LINUX:
            sys.exit("shapetune: this command runs only on Linux")
        extra = _EXTRAS.get((error.name or "").partition(".")[0], "server")
        sys.exit(f"shapetune: {error.name} is missing; this command needs shapetune's {extra} extra")
    except Failure as failure:
        note(str(failure))
        sys.exit(failure.code)
    except BrokenPipeError:  # its reader, such as `head`, has seen enough
        os._exit(_BROKEN_PIPE)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)


def _without_passwords(error: click.UsageError) -> click.UsageError:
    """It may quote a misplaced `--database URL`."""
    message, cut = re.subn("://.*", "://...", error.format_message(), flags=re.DOTALL)
    return click.UsageError(message, error.ctx) if cut else error
