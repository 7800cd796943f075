"""How many small faults in our own C and C++ kernels the checker catches, beside Kernel Tuner's check."""

import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from queue import SimpleQueue

from benchmarks import harness
from benchmarks.mutation import peer
from benchmarks.mutation.mutants import choose
from benchmarks.mutation.subjects import subjects
from benchmarks.mutation.verdicts import Fate, judge, tune

_CACHE = Path(__file__).parent / "__pycache__" / "oracle"


def on_services(services, function, items):
    """`function(service, item)` for each item, with each service doing one at a time."""
    idle = SimpleQueue()
    for service in services:
        idle.put(service)

    def call(item):
        service = idle.get()
        try:
            return function(service, item)
        finally:
            idle.put(service)

    with ThreadPoolExecutor(len(services)) as pool:
        return list(pool.map(call, items))


def run_peer(oracles, mutants):
    """For each original, the kinds of data on which the peer rejects it; and whether it rejects each mutant."""

    def refusals_of(oracle):
        return [data for data in peer.DATA if peer.rejects(oracle.subject, oracle.original, data)]

    def rejects(mutant):
        data = next((data for data in peer.DATA if data not in refusals[mutant.oracle]), "normal")
        return peer.rejects(mutant.oracle.subject, mutant.oracle.library(mutant.kernel), data)

    with ThreadPoolExecutor(2) as pool:
        refusals = dict(zip(oracles, pool.map(refusals_of, oracles), strict=True))
        return refusals, list(pool.map(rejects, mutants))


def share(count, total):
    return f"{count} ({count / total:.1%})"


def table(title, group_of, mutants, verdicts, by_peer):
    harness.heading(title, "", "Mutants", *Fate, "Caught", *(["Caught by Kernel Tuner"] if by_peer else []))
    for group in [*sorted(set(map(group_of, mutants))), "All"]:
        places = [place for place, mutant in enumerate(mutants) if group in ("All", group_of(mutant))]
        fates, total = Counter(verdicts[place].fate for place in places), len(places)
        theirs = [share(sum(by_peer[place] for place in places), total)] if by_peer else []
        harness.row(group, total, *(fates[fate] for fate in Fate), share(total - fates[Fate.MISSED], total), *theirs)


def symptom(mutant):
    at_tuned_shape = mutant.witness.dims == mutant.oracle.subject.dims
    where = "at the tuned shape" if at_tuned_shape else "in its key" if mutant.witness.in_key else "in another key"
    return f"{mutant.opinion.finding}, {where}"


def main(options, folder, services):
    started = time.monotonic()

    def progress(text):
        print(f"{time.monotonic() - started:4.0f} s  {text}", file=sys.stderr)

    kernels = subjects(services[0].client.devices()[0].properties["vector_bytes"])
    mutants, left_out = choose(kernels, options.count, options.seed, folder, _CACHE)
    oracles = list(dict.fromkeys(mutant.oracle for mutant in mutants))
    progress(f"chose {len(mutants)} mutants")
    controls = on_services(services, lambda own, o: tune(own.client, o.subject.kernel, o.cases[0])[1], oracles)
    verdicts = on_services(services, judge, mutants)
    progress("tuned them")
    refusals, by_peer = run_peer(oracles, mutants) if options.peer else ({}, None)
    progress("done")

    print(f"Seed {options.seed}: {len(mutants)} mutants of {len(oracles)} kernels.")
    print("Left out:", ", ".join(f"{finding}, {count}" for finding, count in sorted(left_out.items())) or "none")
    table("By kernel", lambda mutant: mutant.oracle.subject.name, mutants, verdicts, by_peer)
    table("By kind of fault", lambda mutant: mutant.fault.kind, mutants, verdicts, by_peer)
    table("By what the oracle saw", symptom, mutants, verdicts, by_peer)

    harness.heading(f"Originals rejected, of {len(oracles)}", "Checker", "Rejected", "Which")
    rejected = [f"{oracle.subject.name}: {why}" for oracle, why in zip(oracles, controls, strict=True) if why]
    harness.row("shapetune", len(rejected), ", ".join(rejected))
    for data in peer.DATA if options.peer else ():
        rejected = sorted(oracle.subject.name for oracle in oracles if data in refusals[oracle])
        harness.row(f"Kernel Tuner, inputs {data}", len(rejected), ", ".join(rejected))

    for mutant, verdict in zip(mutants, verdicts, strict=True):
        if verdict.fate is Fate.MISSED:
            print(f"\nMissed: {mutant}\n{verdict.detail}")


if __name__ == "__main__":
    parser = harness.parser(__doc__, device=False)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=525)
    parser.add_argument("--no-peer", dest="peer", action="store_false", help="leave Kernel Tuner out")
    chosen = parser.parse_args()
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        # No timing is read, so the two need not take turns on the CPU.
        pair = [harness.fresh_service("cpu", SHAPETUNE_LOCKS=scratch / f"locks{place}") for place in range(2)]
        main(chosen, scratch, [stack.enter_context(service) for service in pair])
