"""How good our winners are: each re-timed at length against the best of an exhaustive long run.

The long run samples every candidate round-robin, and then all within 1.3x of the best for many more passes,
in several sessions with fresh memory. A candidate's time is its median relative to each pass's median.
"""

import math
import tempfile
import threading
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from statistics import fmean, median

from benchmarks import harness
from benchmarks.workloads import workloads
from shapetune.server.worker.bench import WorkerBench
from shapetune.server.worker.device_session import DeviceSession
from shapetune.spec.problem.coverage import Coverage

SESSIONS = 8


def long_run(device_session, problem, picked, seconds):
    """Each candidate's time over the best one's, from each half of the sessions and from them all."""

    def session(names, passes, budget=math.inf):
        relative = defaultdict(list)
        with closing(WorkerBench(device_session, problem, Coverage(problem), threading.Event())) as bench:
            bench.prepare(names)
            for count in range(passes):
                if count >= 3 and bench.clock() > budget:
                    break
                times = {name: bench.sample(name, None).seconds for name in names[:: 1 if count % 2 else -1]}
                level = median(times.values())
                for name, time in times.items():
                    relative[name].append(time / level)
        device_session.do_idle_chores()
        return relative

    def losses(sessions):
        times = {name: median(x for one in sessions for x in one[name]) for name in sessions[0]}
        return {name: time / min(times.values()) - 1 for name, time in times.items()}

    rough = losses([session(list(problem.plan.names), 5)])
    close = [name for name, loss in rough.items() if loss < 0.3 or name in picked]
    sessions = [session(close, 200, seconds / SESSIONS) for _ in range(SESSIONS)]
    return losses(sessions[::2]), losses(sessions[1::2]), losses(sessions)


def main(device, names=None, tunes=20, shapes=2, seconds=8.0, peer_winners=None):
    picks = {}
    with harness.fresh_service(device) as service:
        where = harness.describe(service.client)
        for workload in workloads(device, names):
            for index in range(tunes):
                # A new version has no winner to defend and no history to lean on.
                service.client.register(workload.document | {"description": str(index)})
                for place, inputs in enumerate(workload.shapes[:shapes]):
                    picks.setdefault((workload.name, place), []).append(workload.tune(service.client, inputs))

    columns = ["Kernel", "Shape", "Within 2%", "Mean loss", "Worst", "Long run against itself", "Kernel Tuner's loss"]
    harness.heading(where, *columns)
    everything = []
    with (
        tempfile.TemporaryDirectory() as data,
        closing(DeviceSession(0 if device == "cuda" else None, Path(data))) as device_session,
    ):
        for workload in workloads(device, names):
            for place, inputs in enumerate(workload.shapes[:shapes]):
                jobs = picks[workload.name, place]
                theirs = [run[place] for run in (peer_winners or {}).get(workload.name, ())]
                problem = workload.problem(inputs, device_session.hardware.properties)
                even, odd, loss = long_run(device_session, problem, {*theirs, *(j.winner.name for j in jobs)}, seconds)
                ours = [loss[job.winner.name] for job in jobs]
                everything += ours
                harness.row(
                    workload.label,
                    jobs[0].key,
                    f"{sum(x <= 0.02 for x in ours)} of {len(ours)}",
                    f"{fmean(ours):.1%}",
                    f"{max(ours):.1%}",
                    f"{max(odd[min(even, key=even.get)], even[min(odd, key=odd.get)]):.1%}",
                    f"{fmean(loss[name] for name in theirs):.1%}" if theirs else "",
                )
    within = f"{fmean(x <= 0.02 for x in everything):.0%}"
    harness.row("All", "", within, f"{fmean(everything):.1%}", f"{max(everything):.1%}", "", "")


if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("names", nargs="*", help="default: every kernel")
    parser.add_argument("--tunes", type=int, default=20, help="for each shape")
    parser.add_argument("--shapes", type=int, default=2, help="for each kernel")
    parser.add_argument("--seconds", type=float, default=8, help="of the long run, for each shape")
    main(**vars(parser.parse_args()))
