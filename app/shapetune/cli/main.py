"""The entry point, and the ways in which a command ends."""

import os
import sys

from shapetune.cli.failure import Failure, note

_EXTRAS = {"rich": "cli", "cuda": "cuda", "psycopg": "postgres"}
_ONLY_ON_LINUX = ("fcntl", "resource")
_INTERRUPTED, _BROKEN_PIPE = 130, 141  # as a shell reports SIGINT and SIGPIPE


def main() -> None:
    try:
        _run(sys.argv[1:])
        sys.stdout.flush()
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


def _run(words: list[str]) -> None:
    """Two lines have nothing to parse, and importing Click would add a third to their time."""
    if words == ["--help"]:
        from shapetune.cli.overview import overview

        print(overview())
    elif words == ["health"]:
        from shapetune.cli.health import check_health

        check_health(None)
    else:
        from shapetune.cli.group import run

        run(words)
