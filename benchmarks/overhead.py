"""What a small tune costs besides compiling and running, and what a short circuit saves."""

from statistics import median, quantiles

import shapetune as st
from benchmarks import harness
from benchmarks.workloads import Workload

_FEW = {
    "cpu": {"LANES": [4, 8], "UNROLL": [1, 4], "AHEAD": [0, 256]},
    "cuda": {"block_size_x": [128, 256], "ITEMS": [1]},
}


def small_tunes(client, device, count=100):
    document = Workload("polynomial", device).document
    (tunable,) = document["tunables"]
    few = tunable | {"params": tunable["params"] | _FEW[device]}
    candidates = client.register(document | {"tunables": [few]}).candidates
    tunes = [harness.timed(client.tune, "polynomial", x=st.Shape([1000 + n])) for n in range(count + 1)][1:]
    rest = [1e3 * (seconds - job.timings.compiling - job.timings.running) for seconds, job in tunes]
    harness.heading(
        f"{count} tunes of {candidates} candidates", "POST to answer", "All but compiling and running", "p90"
    )
    whole = 1e3 * median(seconds for seconds, _ in tunes)
    harness.row(f"{whole:.1f} ms", f"{median(rest):.1f} ms", f"{quantiles(rest, n=10)[-1]:.1f} ms")


def short_circuit(device):
    """The polynomial on an array that has to come from memory, widest loads first."""
    workload = Workload("polynomial", device)
    (tunable,) = workload.document["tunables"]
    ordered = tunable | {"groups": {"wide": "LANES"}}
    harness.heading("A short circuit", "Threshold", "First tune", "Compiled", "Winner", "Of the roofline")
    for threshold in (0, {"cpu": 0.5, "cuda": 0.85}[device]):
        bounds = [{"ops_count": "8 * N", "throughput": "peak_bytes", "threshold": threshold}]
        document = workload.document | {"tunables": [ordered], "groups": {"wide": {"ordered": True}}, "bounds": bounds}
        with harness.fresh_service(device) as service:
            service.client.register(document)
            seconds, job = harness.timed(workload.tune, service.client, {"x": ({"cpu": 2**23, "cuda": 2**27}[device],)})
        winner = f"{job.winner.time_us:,.0f} µs"
        harness.row(threshold or "none", f"{seconds:.2f} s", job.timings.compiled, winner, f"{job.winner.roofline:.0%}")


def main(device):
    with harness.fresh_service(device) as service:
        facts = service.client.devices()[0].properties
        harness.heading(harness.describe(service.client), "peak_bytes", "peak_ops", "launch_overhead")
        peaks = f"{facts['peak_bytes'] / 1e9:,.0f} GB/s", f"{facts['peak_ops'] / 1e9:,.0f} GFLOP/s"
        harness.row(*peaks, f"{facts['launch_overhead'] * 1e6:.3g} µs")
        small_tunes(service.client, device)
    short_circuit(device)


if __name__ == "__main__":
    main(**vars(harness.parser(__doc__).parse_args()))
