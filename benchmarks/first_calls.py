"""What first-call checks add to 10,000 calls over 1,000 lengths, in a first process and then a second.

The operation is rmsnorm on rows of 128, and the lengths are numbers of rows that share one anchored key. It is tuned
beforehand, with checks off. Each round has a fresh service, so that no round profits from another's passes.
"""

import json
import os
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

import shapetune as st
from benchmarks import harness
from benchmarks.standalone import logged_warnings
from tests.service_process import TOKEN, clean_environment

CALLS, LENGTHS, WIDTH, LONGEST, WARM_LENGTH = 10_000, 1_000, 128, 2048, 4
MODES = {"never": {"SHAPETUNE_CHECK": "never"}, "default": {}}
PROCESSES = ("first", "second")
PATHS = ("client.kernel", "Tuner")


def plain(x, weight):
    return x / np.sqrt((x * x).mean(axis=1, keepdims=True) + 1e-6) * weight


def in_place(x, weight):
    y = x * weight
    y *= (1 / np.sqrt(np.einsum("ij,ij->i", x, x) / x.shape[1] + 1e-6))[:, None]
    return y


def measure(path, calls):
    """In this process: the seconds that the calls take, and a warm call's on a tiny input."""
    client, rng = st.Client(), np.random.default_rng(0)
    if path == "Tuner":
        functions = st.TunableSet(
            "rmsnorm", lambda x, _: (st.anchor(len(x)), x.shape[1], x.dtype), [plain, in_place], reference=plain
        )
        function = partial(st.Tuner(client).execute, functions)
    else:
        function = client.kernel("rmsnorm")
    x, weight = rng.standard_normal((LONGEST, WIDTH), np.float32), rng.standard_normal(WIDTH, np.float32)
    lengths = rng.choice(np.arange(LONGEST // 2, LONGEST) + 1, LENGTHS, replace=False)
    inputs = [x[:length] for length in rng.permutation(lengths.repeat(CALLS // LENGTHS))[:calls]]

    def call_all():
        for rows in inputs:
            function(rows, weight)

    with logged_warnings() as records:
        seconds, _ = harness.timed(call_all)
        warm = min(timeit.repeat(partial(function, x[:WARM_LENGTH], weight), number=2000, repeat=15)) / 2000
    assert not records, f"the winner changed on the way: {records[0].getMessage()}"
    return seconds, warm


def one_round(path):
    """(mode, process) to what `measure` gives there."""
    with tempfile.TemporaryDirectory() as folder, harness.fresh_service("cpu") as service:

        def in_a_process(home, calls, **settings):
            environment = clean_environment(Path(folder, home), SHAPETUNE_URL=service.url, SHAPETUNE_TOKEN=TOKEN)
            command = [sys.executable, "-m", __spec__.name, "--measure", path, str(calls)]
            return json.loads(subprocess.check_output(command, env=environment | settings))

        in_a_process("tuning", 1, **MODES["never"])
        return {(mode, process): in_a_process(mode, CALLS, **MODES[mode]) for mode in MODES for process in PROCESSES}


def main(rounds):
    results = {path: [one_round(path) for _ in range(rounds)] for path in PATHS}
    title = f"{CALLS:,} calls over {LENGTHS:,} lengths, medians of {rounds} rounds on {os.cpu_count()} cores"
    harness.heading(title, "Through", "Process", "Checks off", "Default", "Added", "Share", "Added, least to most")
    for path in PATHS:
        for process in PROCESSES:
            off, on = (np.array([result[mode, process][0] for result in results[path]]) for mode in MODES)
            added = on - off  # within a round, where both have the same winner
            seconds = (f"{median(times):.3f} s" for times in (off, on, added))
            spread = f"{added.min():.3f} to {added.max():.3f} s"
            harness.row(path, process, *seconds, f"{median(added / off):.1%}", spread)

    harness.heading(f"A warm call on {WARM_LENGTH} rows, the winner included", "Through", "Checks off", "Default")
    for path in PATHS:
        warm = (median(result[mode, each][1] for result in results[path] for each in PROCESSES) for mode in MODES)
        harness.row(path, *(f"{seconds * 1e6:.2f} µs" for seconds in warm))


if __name__ == "__main__":
    parser = harness.parser(__doc__, device=False)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--measure", nargs=2, metavar=("PATH", "CALLS"), help="what each child process is given")
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(options.measure[0], int(options.measure[1]))))
    else:
        main(options.rounds)
