"""A worker's memory over many tunes, and a tune's against the size of its arrays."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil

from benchmarks import harness
from benchmarks.workloads import Workload


def megabytes(service):
    """Of the worker and all its children, with shared pages counted once."""
    total = 0
    for process in service.descendants():
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 1e6


def at_rest(service):
    time.sleep(1)
    return megabytes(service)


def main(tunes):
    workload = Workload("polynomial", "cpu")
    (tunable,) = workload.document["tunables"]
    with harness.fresh_service("cpu") as service:
        harness.heading("A worker and its children; a new version every 50 tunes", "Tunes", "Memory")
        for count in range(1, tunes + 1):
            if count % 50 == 1:
                service.client.register(workload.document | {"description": str(count)})
            workload.tune(service.client, {"x": (1000 + count,)})
            if count % (tunes // 5) == 0 or count == 10:
                harness.row(count, f"{at_rest(service):.0f} MB")

        size = 2**24
        harness.heading(
            f"A tune whose arrays take {8 * size / 1e6:.0f} MB", "Candidates", "Peak", "Copies", "Left after"
        )
        for lanes in ([8], [1, 2, 4, 8]):
            variant = tunable | {"params": tunable["params"] | {"LANES": lanes}}
            candidates = service.client.register(workload.document | {"tunables": [variant]}).candidates
            before = peak = at_rest(service)
            with ThreadPoolExecutor() as pool:
                job = pool.submit(workload.tune, service.client, {"x": (size,)})
                while not job.done():
                    peak = max(peak, megabytes(service))
            assert job.result().winner
            copies = (peak - before) * 1e6 / (8 * size)
            harness.row(candidates, f"{peak - before:.0f} MB", f"{copies:.1f}", f"{at_rest(service) - before:.0f} MB")


if __name__ == "__main__":
    parser = harness.parser(__doc__, device=False)
    parser.add_argument("--tunes", type=int, default=1000)
    main(**vars(parser.parse_args()))
