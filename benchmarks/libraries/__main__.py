"""Record program.py, tune its kernels on a worker, lock them, and run it from the lock with no service.

    python -m benchmarks.libraries LIBRARIES [CASE...]

LIBRARIES is the folder that the libraries are installed in. Only the program can import them: the worker cannot.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import torch

from benchmarks import harness
from benchmarks.libraries.outcomes import STEPS, Evidence, outcome_of
from shapetune.client import recording
from shapetune.client.operations import sharing
from shapetune.triton import run_log
from tests.service_process import TOKEN, Service, clean_environment

HERE = Path(__file__).resolve().parent
SHAPETUNE = (sys.executable, "-m", "shapetune")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
INTERPRETER = {"TRITON_INTERPRET": "1"} if DEVICE == "cpu" else {}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("libraries", type=Path, metavar="LIBRARIES")
    parser.add_argument("cases", nargs="*", metavar="CASE", help="names or patterns; all of them by default")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="a new folder for the recording, lock and logs")
    arguments = parser.parse_args()
    if not arguments.libraries.is_dir():
        parser.error(f"{arguments.libraries} is not a folder: {HERE / 'README.md'} says how to install the libraries")
    if arguments.keep and arguments.keep.exists():
        parser.error(f"{arguments.keep} exists already")
    with tempfile.TemporaryDirectory() as temporary:
        folder = (arguments.keep or Path(temporary)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        report(gather(folder, arguments.libraries.resolve(), arguments.cases))


def gather(folder, libraries, cases):
    with_libraries = {"PYTHONPATH": os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(libraries)]))}

    def step(name, *command, makes=None, **settings):
        """Each has a home of its own, so its cache starts empty. A step may fail for some kernels and not others."""
        environment = clean_environment(folder / name, **INTERPRETER, **settings)
        with open(log := folder / f"{name}.log", "w") as output:
            streams = {"stdout": output, "stderr": subprocess.STDOUT}
            seconds, done = harness.timed(subprocess.run, command, cwd=folder, env=environment, **streams)
        harness.row(name, f"{seconds:.0f}", done.returncode)
        if makes and not (folder / makes).exists():
            sys.exit(f"The {name} step made no {makes}:\n{log.read_text()[-3000:]}")

    def program(name, *command, chosen=cases, **settings):
        step(name, *command, "--output", f"{name}.pt", *chosen, makes=f"{name}.pt", **with_libraries, **settings)
        return torch.load(folder / f"{name}.pt")

    harness.heading(f"On {'the CPU, in the interpreter' if INTERPRETER else 'a GPU'}", "Step", "Seconds", "Exit status")
    unedited = ("--", sys.executable, HERE / "program.py")
    baseline = program("baseline", sys.executable, HERE / "baseline.py", "kernels.json")
    if baseline["errors"]:
        sys.exit(f"These cases fail under Triton alone: {baseline['errors']}")

    with Service(folder / "service", f"--devices={DEVICE}", **INTERPRETER) as service:
        connected = {"SHAPETUNE_URL": service.url, "SHAPETUNE_TOKEN": TOKEN}
        recorded = program("record", *SHAPETUNE, "run", "--record", "calls", "--indices", *unedited, **connected)
        calls = recording.read(folder / "calls")
        step("sweep", *SHAPETUNE, "sweep", "--recorded", "calls", **connected)
        results = [(call, service.client.perform(sharing.published(call.subject))) for call in calls]
        failures = _failures(service.client)
        step("lock", *SHAPETUNE, "lock", "winners.lock", "--recorded", "calls", makes="winners.lock", **connected)

    locked = program("locked", *SHAPETUNE, "run", *unedited, SHAPETUNE_LOCK="winners.lock", SHAPETUNE_ON_MISS="fail")
    missed = set()
    if stopped := list(locked["errors"]):
        # One miss stops a whole case. To judge its other kernels, it runs again with misses allowed.
        logged = ("--", "env", f"{run_log.VARIABLE}={folder / 'events'}", *unedited[1:])
        again = program("stopped", *SHAPETUNE, "run", *logged, chosen=stopped, SHAPETUNE_LOCK="winners.lock")
        locked = {"outputs": locked["outputs"] | again["outputs"], "errors": again["errors"]}
        missed = {event.kernel for event in run_log.read(folder / "events") if event.kind in ("tuned", "untuned")}
    kernels = json.loads((folder / "kernels.json").read_text())
    return Evidence(kernels, results, failures, stopped, missed, baseline, recorded, locked)


def _failures(client):
    """By the version of its set, why a job failed."""
    return {job.version: job.detail for job in client.jobs(status="failed", limit=None)}


def report(evidence):
    outcomes = {name: outcome_of(name, evidence) for name in sorted(evidence.kernels)}
    harness.heading("Kernels", "Kernel", "Configs", "Keys", "Configs rejected", *STEPS, "Reason")
    by_library = defaultdict(list)
    for name, outcome in outcomes.items():
        marks = ["yes" if index < outcome.steps else "no" for index in range(len(STEPS))]
        reason = " ".join(outcome.reason.split())[:300].replace("|", r"\|")
        harness.row(name, evidence.kernels[name]["configs"], outcome.keys, outcome.rejected, *marks, reason)
        by_library[name.partition(".")[0]].append(outcome)

    harness.heading("Libraries", "Library", "Kernels", *STEPS)
    for library, group in [*by_library.items(), ("All", outcomes.values())]:
        counts = [sum(outcome.steps > index for outcome in group) for index in range(len(STEPS))]
        harness.row(library, len(group), *(f"{count} ({count / len(group):.0%})" for count in counts))


if __name__ == "__main__":
    main()
