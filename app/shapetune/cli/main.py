"""The entry point. Each command is imported only when it is chosen."""

import os
import signal
import sys
from importlib import import_module

from shapetune.cli.failure import Failure, printable
from shapetune.cli.parser import make_parser

_EXTRAS = {"rich": "cli", "cuda": "cuda", "psycopg": "postgres"}


def main() -> None:
    parser = make_parser()
    options, late = parser.parse_known_args()
    if "arguments" in options:  # NAME=VALUE may follow the options too
        options.arguments += [word for word in late if not word.startswith("-")]
        late = [word for word in late if word.startswith("-")]
    if late:
        parser.error(f"unrecognized arguments: {' '.join(late)}")
    try:
        import_module(f"shapetune.cli.{options.module}").run(options)
        sys.stdout.flush()
    except ModuleNotFoundError as error:
        extra = _EXTRAS.get(error.name or "", "server")
        sys.exit(f"shapetune: {error.name} is missing; this command needs shapetune's {extra} extra")
    except Failure as failure:
        print(f"shapetune: {printable(str(failure))}", file=sys.stderr)
        sys.exit(failure.code)
    except BrokenPipeError:  # its reader, such as `head`, has seen enough
        os._exit(141)  # as a shell reports SIGPIPE
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
