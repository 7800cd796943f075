"""Every command's options. Each names the module in this package that runs it."""

import argparse
import re
from collections.abc import Callable
from typing import NoReturn

from shapetune.cli import transfer_options

Parser = argparse.ArgumentParser
Add = Callable[[str, str, str], Parser]
_DATA = "default: ~/.local/share/shapetune"


class _Parser(Parser):
    def error(self, message: str) -> NoReturn:
        """It may quote a misplaced `--database URL`, which may have a password."""
        super().error(re.sub("://.*", "://...", message, flags=re.DOTALL))


class _Version(argparse.Action):
    def __call__(self, parser: Parser, *_: object, **__: object) -> None:
        from importlib import metadata  # slow to import

        print(f"shapetune {metadata.version('shapetune')}")
        parser.exit()


def make_parser() -> Parser:
    parser = _Parser(prog="shapetune", description="Find and store the fastest correct kernel.")
    parser.add_argument("--version", action=_Version, nargs=0, help="print shapetune's version")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, module: str, summary: str) -> Parser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(module=module)
        if module not in ("serve", "health", "token", "transfer"):
            _json(command)
        return command

    for group in (_tuning, _authoring, _listing, _control, _operating):
        group(add)
    return parser


def _tuning(add: Add) -> None:
    tune = add("tune", "tune", "tune a set for one shape, and show the ranking")
    _set_and_shape(tune, "M=512, T=float16, alpha=2.5, a=512x256, x=1000:float16, or x=@x.npy to tune on that array")
    tune.add_argument("--all", action="store_true", help="list every candidate, with whole logs")

    sweep = add("sweep", "sweep", "tune a grid or a file of shapes, behind any request that waits")
    _set_and_shape(sweep, "a grid: M=64,100 N=64..4096 (doubling) K=100..500+50 T=float32,float16", is_optional=True)
    sweep.add_argument("--shapes", metavar="FILE", help="a CSV table or a JSON list, of dimensions or arrays by name")
    sweep.add_argument("--missed", action="store_true", help="add the keys that were asked for and have no winner")
    sweep.add_argument("--tuned-in", metavar="VERSION", help="add the shapes that this version, or previous, has tuned")
    sweep.add_argument("--follow", metavar="ID", help="wait for a sweep that was started before")
    sweep.add_argument("--cancel", metavar="ID", help="cancel one")

    retune = add("retune", "sweep", "tune a key again, or every tuned key, while its winner is still served")
    _set_and_key(retune, key="?")
    for command in (tune, sweep):
        _where(command)
        command.add_argument("--cache", choices=["cold", "warm"], help="a GPU's L2 at each timed run (default: cold)")
        command.add_argument("--force", action="store_true", help="tune again, even if there is a winner")
    for command in (tune, sweep, retune):
        command.add_argument("--seconds", type=float, metavar="S", help="the most to spend searching (default: 60)")
        command.add_argument("--evaluations", type=int, metavar="N", help="the most candidates to try in a search")
        command.add_argument("--exhaustive", action="store_true", help="try every candidate, however many")
    for command in (sweep, retune):
        command.add_argument("--detach", action="store_true", help="print the sweep's id, and leave it running")


def _authoring(add: Add) -> None:
    add("init", "tools", "write a working set to start from").add_argument("folder", metavar="FOLDER")
    add("check", "tools", "check a set's file, and that its kernels compile").add_argument("file", metavar="FILE")

    explain = add("explain", "explain", "show the key and the plan for one shape, and run nothing")
    _set_and_shape(explain, "as for tune")
    _where(explain)
    explain.add_argument("--all", action="store_true", help="list every candidate")

    compiling = add("compile", "compile", "compile a set's CUDA candidates with no GPU, and show what they use")
    _set_and_shape(compiling, "the shape to compile for, as for tune")
    compiling.add_argument("--arch", default="sm_90", help="default: sm_90")

    register = add("register", "control", "store a set's file as its current version")
    register.add_argument("file", metavar="FILE")
    register.add_argument("--stage", action="store_true", help="leave the current version as it is")


def _listing(add: Add) -> None:
    devices = add("devices", "listing", "list the devices, or show one")
    devices.add_argument("id", nargs="?", metavar="DEVICE")
    sets = add("sets", "listing", "list the sets, or show one")
    sets.add_argument("name", nargs="?", metavar="SET")
    sets.add_argument("--version", help="default: the current one")
    sets.add_argument("--versions", action="store_true", help="list its versions")
    winners = add("winners", "listing", "list a set's tuned keys, or show one key's ranking")
    _set_and_key(winners, key="?")
    jobs = add("jobs", "listing", "list the latest jobs, or show one")
    jobs.add_argument("id", nargs="?", metavar="JOB")
    jobs.add_argument("--set", help="only this set's")
    jobs.add_argument("--device", help="only this device's")
    jobs.add_argument("--status", choices=["queued", "running", "done", "failed", "cancelled"])
    jobs.add_argument("--all", action="store_true", help="list every candidate of the job, with whole logs")
    misses = add("misses", "listing", "list the keys that were asked for and have no winner")
    misses.add_argument("set", metavar="SET")
    _device(misses)
    changes = add("changes", "listing", "list who changed what is served")
    changes.add_argument("set", nargs="?", metavar="SET")
    for command in (devices, sets, winners, jobs, misses, changes):
        command.add_argument("--limit", type=_at_least(1), default=50, metavar="N", help="rows to list (default: 50)")
        command.add_argument("--offset", type=_at_least(0), default=0, metavar="N", help="rows to pass over")


def _control(add: Add) -> None:
    add("cancel", "control", "cancel a job").add_argument("id", metavar="JOB")
    pin = add("pin", "control", "serve one of a key's ranked candidates, whatever later tunes find")
    _set_and_key(pin)
    pin.add_argument("candidate", nargs="?", metavar="CANDIDATE", help="default: the winner")
    _set_and_key(add("unpin", "control", "serve a key's fastest candidate again"))
    invalidate = add("invalidate", "control", "drop a key's result, so that the next request tunes it")
    _set_and_key(invalidate, key="?")
    invalidate.add_argument("--all", action="store_true", help="every key that is not pinned")
    rollback = add("rollback", "control", "make a stored version of a set the current one")
    rollback.add_argument("set", metavar="SET")
    rollback.add_argument(
        "version", nargs="?", metavar="VERSION", help="default: the one that the current one replaced"
    )

    compare = add("compare", "compare", "compare two versions key by key, and exit with 1 if the new one is slower")
    compare.add_argument("set", metavar="SET_OR_FILE", help="a file is the new version, and is not made current")
    compare.add_argument("old", nargs="?", metavar="OLD", help="default: the previous version; for a file, the current")
    compare.add_argument("new", nargs="?", metavar="NEW", help="default: the current version")
    compare.add_argument("--tune", action="store_true", help="first tune the new version at the old one's shapes")
    compare.add_argument("--threshold", type=float, default=5, metavar="PERCENT", help="default: 5")
    _device(compare)


def _operating(add: Add) -> None:
    serve = add("serve", "serve", "run the API, and a worker for each local device")
    serve.add_argument("--host", help="default: 127.0.0.1")
    serve.add_argument("--port", type=int, help="default: 8700")
    serve.add_argument("--no-worker", dest="devices", action="store_const", const="none", help="the API alone")
    serve.add_argument("--embedded", action="store_true", help=argparse.SUPPRESS)
    worker = add("worker", "serve", "run a worker for each local device, and no API")
    for command in (serve, worker):
        command.add_argument("--devices", metavar="LIST", help="such as cpu, cuda or cpu,cuda:2; default: all")
        meaning = "run uploaded code even where it cannot be confined"
        command.add_argument("--unconfined", action="store_const", const=True, help=meaning)
    add("doctor", "tools", "check the compilers, the driver, NVRTC, confinement and the service")
    health = add("health", "health", "exit with 0 if the serve or worker on a data folder is healthy")
    health.add_argument("--data", type=_folder, metavar="DIR", help=_DATA)

    actions = add("token", "token", "make, list and revoke tokens").add_subparsers(dest="action", required=True)
    create = actions.add_parser("create", help="print a new token, which is stored only as a hash")
    create.add_argument("--scope", required=True, choices=["read", "tune", "publish"], help="each has those before it")
    create.add_argument("--name", default="", help="who or what it is for")
    listing = actions.add_parser("list", help="show the tokens' ids, names and scopes")
    _json(listing)
    revoke = actions.add_parser("revoke", help="end a token, within a second in every service")
    revoke.add_argument("id", metavar="ID", help="its id, or the token itself")

    export = add("export", "transfer", "write the whole store to a file, or one set's results as T4 or CSV")
    importing = add("import", "transfer", "read an exported store, a T1 set, or T4 or Kernel Tuner results")
    transfer_options.add_to(export, importing)
    prune = add("prune", "prune", "delete old jobs, sweeps, misses and checks, and with --versions old versions")
    prune.add_argument("--older-than", type=float, default=30, metavar="DAYS", help="default: 30")
    prune.add_argument("--versions", action="store_true", help="also replaced versions with no job since, winners too")
    prune.add_argument("--dry-run", action="store_true", help="only count")
    for command in (serve, worker, create, listing, revoke, export, importing, prune):
        command.add_argument("--data", type=_folder, metavar="DIR", help=_DATA)
        command.add_argument("--database", metavar="URL", help="default: SQLite, in the data folder")


def _set_and_shape(command: Parser, examples: str, is_optional: bool = False) -> None:
    meaning = "a registered set's name, or a .toml or .json file"
    command.add_argument("set", nargs="?" if is_optional else None, metavar="SET_OR_FILE", help=meaning)
    command.add_argument("arguments", nargs="*", default=[], metavar="NAME=VALUE", help=examples)
    command.add_argument("--dtype", help="of the arrays whose dtype the set leaves open (default: float32)")


def _set_and_key(command: Parser, key: str | None = None) -> None:
    command.add_argument("set", metavar="SET")
    command.add_argument("key", nargs=key, metavar="KEY", help="such as K=256,M=512,N=512,T=float32")
    _where(command)


def _where(command: Parser) -> None:
    _device(command)
    command.add_argument("--version", help="of the set, or the word previous (default: the current one)")


def _device(command: Parser) -> None:
    command.add_argument("--device", help="cpu, cuda or a device id (default: the GPU, else the CPU)")


def _json(command: Parser) -> None:
    command.add_argument("--json", action="store_true", help="print the result as JSON")


def _folder(text: str) -> str:
    if "://" in text:
        raise argparse.ArgumentTypeError("expected a folder; a URL goes with --database")
    return text


def _at_least(lowest: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if int(text) < lowest:
            raise argparse.ArgumentTypeError(f"it must be {lowest} or more")
        return int(text)

    return count
