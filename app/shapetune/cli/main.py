"""The command line. Each command is imported only when it is chosen."""

import argparse
import sys
from importlib import import_module

from shapetune.cli.failure import Failure


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="shapetune", description="Find and store the fastest correct kernel.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, module: str, summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(module=module)
        return command

    tune = add("tune", "tune", "tune a set for one shape, and show the ranking")
    _set_options(tune, "a=512x256, x=1000:float16, alpha=2.5")
    _tuning_options(tune)
    tune.add_argument("--all", action="store_true", help="list every candidate, with whole logs")

    compiling = add("compile", "compile", "compile a set's CUDA candidates with no GPU, and show what they use")
    _set_options(compiling, "the shape to compile for, as for tune")
    compiling.add_argument("--arch", required=True, help="such as sm_90")

    serve = add("serve", "serve", "run the API, and a worker for each local device")
    serve.add_argument("--host", help="default: 127.0.0.1")
    serve.add_argument("--port", type=int, help="default: 8700")
    serve.add_argument("--no-worker", dest="devices", action="store_const", const="none", help="the API alone")
    serve.add_argument("--embedded", action="store_true", help=argparse.SUPPRESS)
    for command in (serve, add("worker", "serve", "run a worker for each local device, and no API")):
        _store_options(command)
        command.add_argument("--devices", choices=["all", "cpu", "cuda"], help="default: all")
        command.add_argument(
            "--unconfined", action="store_const", const=True, help="run uploaded code even where it cannot be confined"
        )
    return parser


def _set_options(command: argparse.ArgumentParser, examples: str) -> None:
    command.add_argument("set", metavar="SET_OR_FILE", help="a registered set's name, or a .toml or .json file")
    command.add_argument("arguments", nargs="*", default=[], metavar="NAME=VALUE", help=examples)
    command.add_argument("--dtype", help="of the arrays whose dtype the set leaves open (default: float32)")
    command.add_argument("--json", action="store_true", help="print the result as JSON")


def _tuning_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("--device", help="cpu, cuda or a device id (default: the GPU, else the CPU)")
    command.add_argument("--cache", choices=["cold", "warm"], help="a GPU's L2 at each timed run (default: cold)")
    command.add_argument("--force", action="store_true", help="tune again, even if there is a winner")


def _store_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("--data", metavar="DIR", help="default: ~/.local/share/shapetune")
    command.add_argument("--database", metavar="URL", help="default: SQLite, in the data folder")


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
    except ModuleNotFoundError as error:
        extra = {"rich": "cli", "cuda": "cuda", "psycopg": "postgres"}.get(error.name or "", "server")
        sys.exit(f"shapetune: {error.name} is missing; this command needs shapetune's {extra} extra")
    except Failure as failure:
        print(f"shapetune: {failure}", file=sys.stderr)
        sys.exit(failure.code)
    except KeyboardInterrupt:
        sys.exit(130)
