"""Jobs under a seeded series of faults, on PostgreSQL with three workers. It exits with 1 unless every accepted
job ends with its key's one answer, dead workers' jobs are taken over in time, and no process is left.

The full disk is a tmpfs in a private mount namespace. Where that cannot be made, the fault is left out.
"""

import ctypes
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

import httpx
import psutil

import shapetune as st
from benchmarks import harness
from benchmarks.cluster import cluster
from tests.service_process import eventually
from tests.sets import kernel, make_set, python

_PR_SET_CHILD_SUBREAPER = 36
_IN_NAMESPACE = "CHAOS_HAS_OWN_MOUNTS"


def when(event):
    return datetime.fromisoformat(event["time"]).timestamp()


class Chaos:
    def __init__(self, fleet, disk, seed):
        self.fleet, self.disk, self.rng = fleet, disk, random.Random(seed)
        self.strikes = []  # the fault, when, and the job that its worker held
        self.accepted, self.answers = {}, defaultdict(set)
        # Equal but for their names, so that two tunes of one key would often disagree.
        source = "import time\ndef f(x):\n    time.sleep(0.004)\n    return 2 * x  # "
        compiled = kernel(
            "compiled",
            "usleep(9000); for (int i = 0; i < n; i++) y[i] = 2 * x[i];",
            before="#include <unistd.h>",
            defines={"n_": "N"},
        )
        compiled["source"] += "int size = n_;\n"  # a binary for each size, so that compilers run all the time
        self.name = fleet.api.client.register(
            make_set(python(source + "a", "a"), python(source + "b", "b"), compiled)
        ).name

    def submit(self, size):
        """Until it is accepted, as a client with retries would."""
        body = {"set": self.name, "inputs": {"x": {"shape": [size]}}, "wait": 0}
        while True:
            with suppress(httpx.TransportError):
                reply = self.fleet.api.http.post("/v1/tune", json=body)
                if reply.status_code != 503:
                    job = st.Job(**reply.raise_for_status().json())
                    self.accepted[job.job] = job.key
                    self.answers[job.key] |= {job.winner.name} if job.winner else set()
                    return
            time.sleep(0.1)

    def busy_worker(self, fault):
        """A host and its worker process, which has just started a job."""

        def find():
            for host in self.rng.sample(self.fleet.hosts, len(self.fleet.hosts)):
                (last,) = host.events(last=1)
                if last["message"] == "started" and time.time() - when(last) < 0.05:
                    return host, psutil.Process(last["pid"]), last["job"]
            return None

        host, worker, job = eventually(find, 60)
        self.strikes.append((fault, time.time(), job))
        return host, worker

    def kill_worker(self):
        self.busy_worker("kill_worker")[1].kill()

    def kill_host(self):
        host, _ = self.busy_worker("kill_host")
        host.kill()
        time.sleep(self.rng.uniform(1, 4))
        host.start()

    def freeze_worker(self):
        _, worker = self.busy_worker("freeze_worker")
        worker.suspend()
        time.sleep(self.rng.uniform(15, 17))
        worker.resume()

    def kill_runners(self):
        _, worker = self.busy_worker("kill_runners")
        time.sleep(0.05)
        for fork_server in worker.children():
            for child in fork_server.children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()

    def kill_api(self):
        self.fleet.api.kill()
        self.fleet.api.start()

    def restart_postgres(self):
        self.fleet.postgres.stop()
        time.sleep(self.rng.uniform(1, 12))
        self.fleet.postgres.start()

    def fill_disk(self):
        with suppress(OSError), (self.disk / "ballast").open("wb", buffering=0) as ballast:
            deadline = time.monotonic() + self.rng.uniform(4, 7)
            while time.monotonic() < deadline:
                with suppress(OSError):
                    ballast.write(bytes(2**22))
                    continue
                time.sleep(0.01)
        (self.disk / "ballast").unlink()
        self.restart_postgres_if_down()

    def restart_postgres_if_down(self):
        """It stops when it cannot write its log, and an operator who has made room starts it again."""
        time.sleep(2)
        if self.fleet.api.http.get("/v1/devices").status_code != 200:
            self.fleet.postgres.stop()
            self.fleet.postgres.start()

    def takeovers(self):
        """For each fault, the seconds until the job that it hit was started again."""
        starts = defaultdict(list)
        for event in (event for host in self.fleet.hosts for event in host.events()):
            if event["message"] == "started":
                starts[event["job"]].append(when(event))
        delays = defaultdict(list)
        for fault, at, job in self.strikes:
            if fault != "kill_runners" and (later := [start - at for start in starts[job] if start > at]):
                delays[fault].append(min(later))
        return delays

    def verdict(self, patience):
        client, deadline, problems = self.fleet.api.client, time.monotonic() + patience, []
        endings = Counter()
        for name, key in self.accepted.items():
            job = client.job(name, wait=max(0, min(300, deadline - time.monotonic())))
            endings[job.status] += 1
            stored = client.winner(self.name, key)
            answers = self.answers[key] | {winner and winner.name for winner in (job.winner, stored)}
            blamed = [f"{c.name}: {c.detail}" for c in job.candidates if c.status.failed]
            if job.status != "done" or len(answers) != 1 or blamed:
                problems.append(f"{key}: {job.status}, answers {answers}, {job.detail or blamed}")
        return endings, problems


@contextmanager
def small_disk():
    if not os.environ.get(_IN_NAMESPACE):
        yield None
        return
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=400m", "chaos", folder], check=True)
        try:
            yield Path(folder)
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)


def survivors():
    """As a subreaper, this process inherits whatever its children leave behind."""
    found = []
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found += [child.cmdline()] if child.status() != psutil.STATUS_ZOMBIE else []
    return found


def main(jobs, rounds, seed, takeover):
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    started = time.monotonic()
    with small_disk() as disk, cluster(3, disk, SHAPETUNE_LOG_LEVEL="debug") as fleet, ThreadPoolExecutor(4) as clients:
        chaos = Chaos(fleet, disk, seed)
        kinds = ["kill_worker", "kill_host", "freeze_worker", "kill_runners", "kill_api", "restart_postgres"]
        faults = (kinds + ["fill_disk"] * bool(disk)) * rounds
        chaos.rng.shuffle(faults)
        for index, fault in enumerate(faults):
            sizes = list(range(1 + index, jobs + 1, len(faults)))
            # Every third key is asked for twice. The fault comes while the requests do.
            asking = clients.map(chaos.submit, sizes + sizes[::3])
            getattr(chaos, fault)()
            list(asking)
            if chaos.strikes and fault in ("kill_worker", "kill_host"):
                fleet.api.client.job(chaos.strikes[-1][2], wait=2 * takeover)
        endings, problems = chaos.verdict(patience=60 + jobs / 2)
        takeovers = chaos.takeovers()
    time.sleep(1)
    problems += [f"left running: {command}" for command in survivors()]
    problems += [f"{fault} took {max(d):.1f} s to take over" for fault, d in takeovers.items() if max(d) > takeover]

    print(f"{len(chaos.accepted)} accepted jobs, {len(chaos.answers)} keys: {dict(endings)}")
    print(f"It took {time.monotonic() - started:.0f} s.")
    harness.heading(f"Seed {seed}", "Fault", "Times", "Seconds until its job started again")
    for fault, count in sorted(Counter(faults).items()):
        harness.row(fault, count, ", ".join(f"{delay:.1f}" for delay in takeovers.get(fault, ())))
    print("\n".join(["", *problems]) if problems else "\nNone lost or stuck, one answer for each key, no process left.")
    return bool(problems)


if __name__ == "__main__":
    parser = harness.parser(__doc__, device=False)
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3, help="how often each fault comes")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--takeover", type=float, default=15, help="the most seconds that it may take")
    options = parser.parse_args()
    may_mount = (
        subprocess.run("unshare --mount mount -t tmpfs probe /tmp", shell=True, capture_output=True).returncode == 0
    )
    if may_mount and not os.environ.get(_IN_NAMESPACE):
        command = ["unshare", "--mount", sys.executable, "-m", "benchmarks.chaos", *sys.argv[1:]]
        os.execvpe(command[0], command, os.environ | {_IN_NAMESPACE: "1"})
    sys.exit(main(**vars(options)))
