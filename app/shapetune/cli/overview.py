"""The list of commands: where each is, and `shapetune --help`, which imports none of them."""

# Each command's function, as `module.name` in this package, and its line in `--help`.
_SECTIONS = {
    "Everyday commands": {
        "tune": ("tune.tune", "Tune a set for one shape, and show the ranking"),
        "sweep": ("sweep.sweep", "Tune a grid, a file of shapes, or a program's recorded calls"),
        "run": ("run.run", "Run a program with its Triton kernels tuned here, or record its calls"),
        "winners": ("listing.winners", "List a set's tuned keys, or show one key's ranking"),
        "sets": ("listing.sets", "List the sets, or show one"),
        "serve": ("serve.serve", "Run the API, and a worker for each local device"),
        "doctor": ("tools.doctor", "Check that this machine can tune"),
    },
    "Writing a set": {
        "init": ("tools.init", "Write a working set to start from"),
        "check": ("tools.check", "Check a set's file, and that its kernels compile"),
        "explain": ("tune.explain", "Show the key and the plan for one shape, and run nothing"),
        "compile": ("compile.compile_cuda", "Compile CUDA and Triton candidates with no GPU, and show what they use"),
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
        "lock": ("lock.lock", "Write winners to a lock file, or merge lock files"),
        "cancel": ("control.cancel", "Cancel a job"),
    },
    "Running a service": {
        "worker": ("serve.worker", "Run a worker for each local device, and no API"),
        "health": ("group.health", "Exit with 0 if a local service or worker is healthy"),
        "token": ("admin.token", "Make, list and revoke tokens"),
        "export": ("transfer.export", "Write the whole store, or one set's results, to a file"),
        "import": ("transfer.import_file", "Read an exported store, or another tuner's set or results"),
        "prune": ("admin.prune", "Delete old jobs, sweeps, misses and versions"),
    },
}
FUNCTIONS = {name: function for section in _SECTIONS.values() for name, (function, _) in section.items()}
_TOP = """\
Usage: shapetune [--version] COMMAND [ARGS]...

  Find and store the fastest correct kernel.
  `shapetune COMMAND --help` shows a command's arguments and options."""


def overview() -> str:
    lines, width = [_TOP], max(map(len, FUNCTIONS))
    for title, section in _SECTIONS.items():
        lines += ["", f"{title}:", *(f"  {name:{width}}  {summary}" for name, (_, summary) in section.items())]
    return "\n".join(lines)
