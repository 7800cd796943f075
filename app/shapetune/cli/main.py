"""The command line. Each command is imported only when it is chosen."""

import argparse
import sys
from importlib import import_module

from shapetune.cli import transfer_options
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

    sweep = add("sweep", "sweep", "tune a grid or a file of shapes, behind any request that waits")
    _set_options(sweep, "a grid: M=64,100 N=64..4096 (doubling) K=100..500+50 T=float32,float16", is_optional=True)
    _tuning_options(sweep)
    sweep.add_argument("--shapes", metavar="FILE", help="a CSV table or a JSON list, of dimensions or arrays by name")
    sweep.add_argument("--missed", action="store_true", help="add the keys that were asked for and have no winner")
    sweep.add_argument("--detach", action="store_true", help="print the sweep's id, and leave it running")
    sweep.add_argument("--follow", metavar="ID", help="wait for a sweep that was started before")
    sweep.add_argument("--cancel", metavar="ID", help="cancel one")

    compiling = add("compile", "compile", "compile a set's CUDA candidates with no GPU, and show what they use")
    _set_options(compiling, "the shape to compile for, as for tune")
    compiling.add_argument("--arch", default="sm_90", help="default: sm_90")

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
    health = add("health", "health", "exit with 0 if the serve or worker on a data folder is healthy")
    health.add_argument("--data", metavar="DIR", help="default: ~/.local/share/shapetune")

    actions = add("token", "token", "make, list and revoke tokens").add_subparsers(dest="action", required=True)
    create = actions.add_parser("create", help="print a new token, which is stored only as a hash")
    create.add_argument("--scope", required=True, choices=["read", "tune", "publish"], help="each has those before it")
    create.add_argument("--name", default="", help="who or what it is for")
    listing = actions.add_parser("list", help="show the tokens' ids, names and scopes")
    listing.add_argument("--json", action="store_true", help="print them as JSON")
    revoke = actions.add_parser("revoke", help="end a token, within a second in every service")
    revoke.add_argument("id", metavar="ID", help="its id, or the token itself")

    export = add("export", "transfer", "write the whole store to a file, or one set's results as T4 or CSV")
    importing = add("import", "transfer", "read an exported store, a T1 set, or T4 or Kernel Tuner results")
    transfer_options.add_to(export, importing)
    prune = add("prune", "prune", "delete old jobs, sweeps and misses, and with --versions old versions")
    prune.add_argument("--older-than", type=float, default=30, metavar="DAYS", help="default: 30")
    prune.add_argument(
        "--versions", action="store_true", help="also replaced versions with no job since, winners and all"
    )
    prune.add_argument("--dry-run", action="store_true", help="only count")
    prune.add_argument("--json", action="store_true", help="print the counts as JSON")
    for command in (create, listing, revoke, export, importing, prune):
        _store_options(command)
    return parser


def _set_options(command: argparse.ArgumentParser, examples: str, is_optional: bool = False) -> None:
    meaning = "a registered set's name, or a .toml or .json file"
    command.add_argument("set", nargs="?" if is_optional else None, metavar="SET_OR_FILE", help=meaning)
    command.add_argument("arguments", nargs="*", default=[], metavar="NAME=VALUE", help=examples)
    command.add_argument("--dtype", help="of the arrays whose dtype the set leaves open (default: float32)")
    command.add_argument("--json", action="store_true", help="print the result as JSON")


def _tuning_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("--device", help="cpu, cuda or a device id (default: the GPU, else the CPU)")
    command.add_argument("--cache", choices=["cold", "warm"], help="a GPU's L2 at each timed run (default: cold)")
    command.add_argument("--force", action="store_true", help="tune again, even if there is a winner")
    command.add_argument("--seconds", type=float, metavar="S", help="the most to spend searching (default: 60)")
    command.add_argument("--evaluations", type=int, metavar="N", help="the most candidates to try in a search")
    command.add_argument("--exhaustive", action="store_true", help="try every candidate, however many")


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
