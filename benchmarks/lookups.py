"""Look-ups a second with 32 connections, beside a plain FastAPI route over an ORM query. Needs `wrk`."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil
import sqlalchemy as sa

import shapetune as st
from benchmarks import harness
from benchmarks.workloads import Workload
from shapetune.server.store.models import WinnerRow
from tests.service_process import TOKEN


class Load(NamedTuple):
    requests: int
    rate: float
    p99: float

    def cells(self):
        return f"{self.rate:,.0f}", f"{self.p99:.1f} ms"


def wrk(url, method, keys, seconds=5, once=False):
    script = Path(__file__).with_suffix(".lua")
    command = ["wrk", "-t1", "-c32", f"-d{seconds}s", "-s", script, url, "--", method, str(keys), TOKEN, "once" * once]
    requests, elapsed, p99, failed = subprocess.check_output(command, text=True).splitlines()[-1].split()
    assert failed == "0", f"{failed} requests failed"
    return Load(int(requests), int(requests) / float(elapsed), float(p99))


def warm(url, method, keys, rate):
    """Ask for every key once, given the rate at which new keys are answered."""
    wrk(url, method, keys, 2 + int(1.3 * keys / rate), once=True)


def fill(service, count):
    """One real tune, copied to `count` keys."""
    workload = Workload("polynomial", "cpu")
    service.client.register(workload.document)
    job = workload.tune(service.client, {"x": (count,)})
    url = f"sqlite:///{service.data}/shapetune.db"
    with sa.create_engine(url).connect() as connection:
        row = connection.execute(sa.select(WinnerRow)).one()._asdict()
        for start in range(1, count, 20_000):
            sizes = range(start, min(start + 20_000, count))
            connection.execute(sa.insert(WinnerRow), [row | {"key": f"N={n}", "problem": {"N": n}} for n in sizes])
            connection.commit()
    return {"DATABASE": url, "VERSION": job.version, "DEVICE": job.device, "TOKEN": TOKEN}


@contextmanager
def plain_api(environment):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, descriptor = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        options = ["--no-access-log", "--no-proxy-headers", "--no-server-header", "--log-level=error"]
        command = [sys.executable, "-m", "uvicorn", "benchmarks.plain_api:app", f"--fd={descriptor}", *options]
        with subprocess.Popen(command, env=os.environ | environment, pass_fds=[descriptor]) as process:
            st.Client(url, TOKEN).winner("polynomial", "N=1")
            try:
                yield url
            finally:
                process.terminate()


@contextmanager
def tuning_all_the_while(service):
    workload, stop = Workload("product", "cpu"), threading.Event()

    def tune():
        for size in range(500, 1000):
            if not stop.is_set():
                workload.tune(service.client, {"a": (size, 512), "b": (512, 512)})

    thread = threading.Thread(target=tune)
    thread.start()
    yield
    stop.set()
    thread.join()


def main(stored):
    with harness.fresh_service("cpu") as service:
        peer_environment = fill(service, stored)
        service.client.register(Workload("product", "cpu").document)
        with plain_api(peer_environment) as url:
            peer = {method: wrk(url, method, stored) for method in ("GET", "POST")}
        columns = ["Request", "Requests/s", "p99", "Peer's requests/s", "p99", "Ratio"]
        harness.heading(f"{stored:,} winners stored; {harness.describe(service.client)}", *columns)

        def report(label, method, load):
            harness.row(label, *load.cells(), *peer[method].cells(), f"{load.rate / peer[method].rate:.1f}x")

        hot = min(stored, 10_000)
        for method in ("GET", "POST"):
            report(
                f"{method}, first time for each key", method, first := wrk(service.url, method, stored, 2, once=True)
            )
            warm(service.url, method, hot, first.rate)
            report(f"{method}, among {hot:,} keys asked before", method, wrk(service.url, method, hot))
        with tuning_all_the_while(service):
            report("GET, the same, while tunes run", "GET", wrk(service.url, "GET", hot))
        warm(service.url, "GET", wide := min(stored, 200_000), first.rate)
        report(f"GET, among {wide:,} keys asked before", "GET", wrk(service.url, "GET", wide))
        seconds, _ = harness.timed(lambda: [service.client.winner("polynomial", "N=1") for _ in range(1000)])
        print(f"\nclient.winner(), one at a time: {seconds * 1e3:.0f} µs")
        print(f"The API process's memory: {psutil.Process(service.process.pid).memory_info().rss / 1e6:.0f} MB")


if __name__ == "__main__":
    parser = harness.parser(__doc__, device=False)
    parser.add_argument("--stored", type=int, default=100_000)
    main(**vars(parser.parse_args()))
