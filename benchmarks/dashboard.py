"""How long the dashboard's pages take, and how large they are, with a full store on SQLite."""

import statistics
from itertools import islice, product

import psutil
import sqlalchemy as sa

import shapetune as st
from benchmarks import harness, lookups
from shapetune.server.store import measurements
from shapetune.server.store.models import JobRow, WinnerRow
from shapetune.tuning.key import format_key
from shapetune.tuning.outcome import Outcome, Status
from tests.service_process import Service
from tests.sets import bowl, make_set, run

_REPEATS = 9


def fill_three_dimensions(service, engine, count):
    """One real matmul, with its job, copied to `count` keys."""
    job = service.client.tune("matmul", a=st.Shape([32, 32]), b=st.Shape([32, 32]))
    sizes = range(1, 2 + round(count ** (1 / 3)))
    keys = [format_key({"K": k, "M": m, "N": n, "T": "float32"}) for k, m, n in islice(product(sizes, repeat=3), count)]
    with engine.begin() as connection:
        for model, column in ((WinnerRow, "job"), (JobRow, "id")):
            row = connection.execute(sa.select(model).filter_by(**{column: job.job})).one()._asdict()
            for start in range(0, count, 20_000):
                copies = [row | {"key": key, column: key} for key in keys[start : start + 20_000] if key != job.key]
                connection.execute(sa.insert(model), copies)


def large_search(service, engine, count):
    """A real search whose measurements are replaced by `count`, of which every tenth has a log of 4,000 characters."""
    job = run(service.client, make_set(bowl(floor=1e-5)), budget={"evaluations": 12})
    outcomes = [
        Outcome(f"bowl[P0={n}]", Status.ELIMINATED, (seconds := 1e-5 * (1 + n * 7919 % 1000)), 0.05, (seconds,) * 3)
        if n % 10
        else Outcome(f"bowl[P0={n}]", Status.COMPILE_ERROR, detail="error: no such thing\n" * 190)
        for n in range(count)
    ]
    with engine.begin() as connection:
        measurements.clear(connection, job.job)
        measurements.add(connection, job.job, outcomes)
    return job.job


def report(service, label, path):
    timings = [harness.timed(service.http.get, path) for _ in range(1 + _REPEATS)]
    reply = timings[0][1].raise_for_status()
    again = statistics.median(seconds for seconds, _ in timings[1:])
    harness.row(label, f"{timings[0][0] * 1e3:.0f} ms", f"{again * 1e3:.0f} ms", f"{len(reply.content) / 1e3:.0f} kB")


def main(stored, candidates):
    with harness.fresh_service("cpu") as service:
        engine = sa.create_engine(lookups.fill(service, stored)["DATABASE"])
        fill_three_dimensions(service, engine, stored)
        job, machine = large_search(service, engine, candidates), harness.describe(service.client)
        service.stop()
        # With no worker, the sweep stays in the queue.
        with Service(service.data.parent, "--no-worker") as api:
            sweep = api.client.start_sweep("polynomial", grid={"N": list(range(stored + 1, stored + 10_001))}).sweep
            process = psutil.Process(api.process.pid)
            before = process.memory_info().rss
            title = f"Two sets of {stored:,} winners, {stored:,} ended jobs and 10,000 queued; {machine}"
            harness.heading(title, "Page", "First time", "Again", "Size")
            for label, path in {
                "Overview": "/",
                "A set with one dimension": "/sets/polynomial",
                "A set with three dimensions": "/sets/matmul",
                "The same, with every key in the map": "/sets/matmul?x=M&y=N&at.K=*",
                "The same, at the last page of its list": f"/sets/matmul?page={stored // 25}",
                f"A search of {candidates:,} candidates": f"/jobs/{job}",
                "A sweep of 10,000 shapes": f"/sweeps/{sweep}",
                "Tunes": "/jobs",
                "Tunes that failed, of which there are none": "/jobs?status=failed",
                "The form": "/tune",
            }.items():
                report(api, label, path)
            print(f"\nThe API process grew by {(process.memory_info().rss - before) / 1e6:.0f} MB")


if __name__ == "__main__":
    parser = harness.parser(__doc__, device=False)
    parser.add_argument("--stored", type=int, default=100_000)
    parser.add_argument("--candidates", type=int, default=10_000)
    main(**vars(parser.parse_args()))
