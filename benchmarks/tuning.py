"""Seconds from a POST to a verified winner, beside Kernel Tuner: on a first shape, and on eight in a row."""

from statistics import geometric_mean, median

from benchmarks import harness, kernel_tuner_peer
from benchmarks.workloads import workloads


def main(device, names=None, repeats=1, peer=True):
    """Returns Kernel Tuner's winners, by workload and shape, for `winners.py` to judge."""
    ratios, peer_winners = [], {}
    for workload in workloads(device, names):
        ours, theirs = [], []
        for _ in range(repeats):
            with harness.fresh_service(device) as service:
                where = harness.describe(service.client)
                service.client.register(workload.document)
                tunes = [harness.timed(workload.tune, service.client, shapes) for shapes in workload.shapes]
            ours.append([seconds for seconds, _ in tunes])
            assert not any(job.cached or any(c.status.failed for c in job.candidates) for _, job in tunes)
            if peer:
                results = kernel_tuner_peer.run(workload, len(workload.shapes))
                theirs.append([seconds for seconds, _ in results])
                peer_winners.setdefault(workload.name, []).append([name for _, name in results])
            else:
                for seconds, job in tunes:
                    print(workload.name, job.key, f"{seconds:.3f} s", job.winner.name, job.winner.time_us, job.timings)
        if not peer:
            continue

        if not ratios:
            columns = ["Kernel", "Candidates", "Winners' run times", "First: ours", "peer", "sooner"]
            harness.heading(where, *columns, "Eight: ours", "peer", "sooner")
        first, eight = ([median(map(part, side)) for side in (ours, theirs)] for part in (lambda t: t[0], sum))
        ratios.append((first[1] / first[0], eight[1] / eight[0]))
        times = [job.winner.time_us for _, job in tunes]
        harness.row(
            workload.label,
            sum(candidate.status != "skipped" for candidate in tunes[0][1].candidates),
            f"{min(times):,.1f} to {max(times):,.0f} µs",
            *(cell for a, b in (first, eight) for cell in (f"{a:.2f} s", f"{b:.1f} s", f"{b / a:.1f}x")),
        )
    if ratios:
        first, eight = (f"{geometric_mean(column):.1f}x" for column in zip(*ratios, strict=True))
        harness.row("Geometric mean", "", "", "", "", first, "", "", eight)
    return peer_winners


if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("names", nargs="*", help="default: every kernel")
    parser.add_argument("--repeats", type=int, default=1, help="report the median of this many")
    parser.add_argument("--no-peer", dest="peer", action="store_false", help="list our own tunes instead")
    main(**vars(parser.parse_args()))
