"""A fleet on PostgreSQL: many clients on one key, jobs a second by the number of workers, and what a job and an
idle worker cost the database."""

import asyncio
import json
import resource
import time
from contextlib import suppress
from urllib.parse import urlsplit

import psutil
import sqlalchemy as sa

from benchmarks import harness
from benchmarks.cluster import cluster
from shapetune.server.store.database import open_database
from tests.service_process import TOKEN
from tests.sets import DOUBLE, kernel, make_set

_TRANSACTIONS = sa.text("SELECT xact_commit + xact_rollback FROM pg_stat_database WHERE datname = current_database()")


def sleeping_set(milliseconds):
    return make_set(
        kernel("sleeper", f"usleep({milliseconds * 1000}); {DOUBLE}", before="#include <unistd.h>"),
        reference=kernel("plain"),
    )


def crowd(fleet, clients):
    """Each on a connection of its own."""
    name, address = fleet.api.client.register(sleeping_set(300)).name, urlsplit(fleet.api.url)
    body = json.dumps({"set": name, "inputs": {"x": {"shape": [100]}}, "wait": 120})
    head = f"POST /v1/tune HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\nConnection: close\r\n"

    async def ask():
        reader, writer = await asyncio.open_connection(address.hostname, address.port)
        writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        reply = await reader.read()
        writer.close()
        return json.loads(reply.partition(b"\r\n\r\n")[2]), time.time()

    async def all_at_once():
        return await asyncio.gather(*(ask() for _ in range(clients)))

    started = time.time()
    replies = asyncio.run(all_at_once())
    (job,) = fleet.api.client.jobs(name)
    answered = sum(reply["status"] == "done" and reply["job"] == job.job for reply, _ in replies)
    waited, last = sum(not reply["cached"] for reply, _ in replies), max(at for _, at in replies)
    print(f"\n{clients:,} clients on one key: 1 tune, {answered:,} answered, of which {waited:,} waited for it.")
    print(f"It ended after {job.ended_at - started:.2f} s, and the last reply came {last - job.ended_at:.2f} s later.")


def database_load(fleet, engine):
    """The server's seconds on a core, and its transactions, so far."""
    server, seconds = fleet.postgres.process(), 0
    for process in [server, *server.children()]:
        with suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:4])
    with engine.connect() as connection:
        return time.perf_counter(), seconds, connection.scalar(_TRANSACTIONS)


def jobs_a_second(fleet, milliseconds, count):
    client = fleet.api.client
    name = client.register(sleeping_set(milliseconds)).name
    client.sweep(name, grid={"N": range(10_001, 10_001 + 2 * len(fleet.hosts))})  # each worker compiles it
    seconds, sweep = harness.timed(client.sweep, name, grid={"N": range(1, count + 1)})
    assert sweep.counts == {"done": count}
    return count / seconds


def costs(fleet):
    engine = open_database(fleet.url)
    time.sleep(11)  # PostgreSQL counts a session's transactions up to 10 s late
    start = database_load(fleet, engine)
    time.sleep(10)
    rested = database_load(fleet, engine)
    rate = jobs_a_second(fleet, 0, count := 400)
    time.sleep(11)
    end, workers = database_load(fleet, engine), len(fleet.hosts)
    idle = [(rested[index] - start[index]) / (rested[0] - start[0]) for index in (1, 2)]
    per_job = [
        (end[index] - rested[index] - idle[index - 1] * (end[0] - rested[0])) / (count + 2 * workers)
        for index in (1, 2)
    ]
    with engine.connect() as connection:
        sessions = connection.scalar(
            sa.text("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()")
        )
    print(f"\nWith kernels that take no time: {rate:.0f} jobs a second.")
    print(f"{workers} workers and an API keep {sessions} connections.")
    print(f"A job costs the database {per_job[0] * 1e3:.1f} ms of a core and {per_job[1]:.0f} transactions.")
    print(
        f"An idle worker costs it {idle[0] / workers * 1e3:.1f} ms and {idle[1] / workers:.1f} transactions a second."
    )


def main():
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    harness.heading("Tunes of a kernel that sleeps for 50 ms", "Workers", "Jobs a second", "Ratio")
    rates = []
    for workers in (1, 2, 8):
        with cluster(workers) as fleet:
            rates.append(jobs_a_second(fleet, 50, 30 * workers))
            harness.row(workers, f"{rates[-1]:.2f}", f"{rates[-1] / rates[0]:.2f}x")
            if workers == 8:
                costs(fleet)
                crowd(fleet, 1000)


if __name__ == "__main__":
    harness.parser(__doc__, device=False).parse_args()
    main()
