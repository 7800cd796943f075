"""Each route and each command, on a store of 10 winners and jobs and on one of 100,000. The best of three."""

import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import sqlalchemy as sa

from benchmarks import harness
from benchmarks.lookups import fill
from benchmarks.workloads import Workload
from shapetune.server.store.models import JobRow
from tests.service_process import TOKEN

SIZES = (10, 100_000)


def copy_jobs(url, count):
    with sa.create_engine(url).begin() as connection:
        row = connection.execute(sa.select(JobRow)).one()._asdict()
        rows = [
            row | {"id": f"{n:032x}", "slot": str(n), "key": f"N={n}", "created_at": row["created_at"] - n}
            for n in range(1, count)
        ]
        connection.execute(sa.insert(JobRow), rows)
    return row["id"]


def best_of(times, action):
    return min(harness.timed(action)[0] for _ in range(times))


def routes(service, size, job):
    fresh, document = itertools.count(10**6), Workload("polynomial", "cpu").document

    def body(length):
        return {"set": "polynomial", "inputs": {"x": {"shape": [length]}}, "wait": 0}

    def send(method, path, make_body=lambda: None):
        return lambda: service.http.request(method, f"/{path}", json=make_body()).raise_for_status()

    def sweep():
        sizes = [next(fresh) for _ in range(min(size, 10_000))]
        reply = service.http.post("/v1/sweeps", json={"set": "polynomial", "grid": {"N": sizes}})
        return reply.raise_for_status().json()["sweep"]

    winners = "v1/winners/polynomial"
    reads = ["v1/devices", "v1/sets", "v1/sets/polynomial", "v1/sets/polynomial/versions", winners, f"{winners}/N=5"]
    reads += ["v1/jobs", "v1/jobs?status=failed", "v1/changes", "v1/misses/polynomial", "v1/imports", "metrics"]
    for path in [*reads, "v1/exports/polynomial", "", "sets/polynomial"]:
        yield f"GET /{path}", best_of(3, send("GET", path))
    yield (
        "GET /v1/winners/polynomial, the last page",
        best_of(3, send("GET", f"{winners}?offset={max(0, size - 1000)}")),
    )
    yield "GET /v1/jobs/{id}", best_of(3, send("GET", f"v1/jobs/{job}"))
    yield "PUT /v1/sets/polynomial", best_of(3, send("PUT", "v1/sets/polynomial", lambda: document))
    yield "POST /v1/plan", best_of(3, send("POST", "v1/plan", lambda: body(5)))
    yield "PUT …/pin", best_of(3, send("PUT", f"{winners}/N=5/pin"))
    yield "DELETE a winner", best_of(1, send("DELETE", f"{winners}/N=6"))
    yield "POST /v1/tune, a miss with its provisional", best_of(3, send("POST", "v1/tune", lambda: body(next(fresh))))
    seconds, name = harness.timed(sweep)
    yield "POST /v1/sweeps, of 10 or 10,000", seconds
    yield "GET that sweep", best_of(3, send("GET", f"v1/sweeps/{name}"))
    yield "DELETE it", best_of(1, send("DELETE", f"v1/sweeps/{name}"))


def commands(service, job, folder):
    environment = service.environment | {
        "SHAPETUNE_URL": service.url,
        "SHAPETUNE_TOKEN": TOKEN,
        "SHAPETUNE_DATA": str(service.data),
    }
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    environment["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")  # an installed package has its bytecode
    version = service.client.get_set("polynomial").version
    (folder / "set.json").write_text(json.dumps(Workload("polynomial", "cpu").document))

    def run(line):
        command = [sys.executable, "-m", "shapetune", *line.split()]
        return lambda: subprocess.run(command, env=environment, cwd=folder, check=True, capture_output=True)

    repeatable = ["--help", "health", "devices", "sets", "winners polynomial", "jobs", "changes", "misses polynomial"]
    repeatable += [
        "tune polynomial x=5",
        "sweep polynomial N=1..4",
        "explain polynomial x=5",
        "check set.json",
        "doctor",
    ]
    repeatable += ["register set.json", "pin polynomial N=4", "token create --scope read", "prune --dry-run"]
    for line in repeatable:
        yield line, best_of(3, run(line))
    yield "jobs ID", best_of(2, run(f"jobs {job}"))
    yield "compare", best_of(1, run(f"compare polynomial {version} {version}"))
    for line in ["init new", "export all.csv --set polynomial", "export store.db", "import store.db --data other"]:
        yield line, best_of(1, run(line))
    yield "invalidate --all", best_of(1, run("invalidate polynomial --all"))
    yield "prune --older-than 0", best_of(1, run("prune --older-than 0"))


def main():
    columns = []
    with tempfile.TemporaryDirectory() as shared:
        for size in SIZES:
            with harness.fresh_service("cpu") as service, tempfile.TemporaryDirectory() as folder:
                (Path(folder) / "bytecode").symlink_to(shared)
                job = copy_jobs(fill(service, size)["DATABASE"], size)
                columns.append(dict([*routes(service, size, job), *commands(service, job, Path(folder))]))
    harness.heading("Milliseconds", "", *(f"{size:,} stored" for size in SIZES))
    for label in columns[0]:
        harness.row(label, *(f"{column[label] * 1e3:,.0f}" for column in columns))


if __name__ == "__main__":
    harness.parser(__doc__, device=False).parse_args()
    main()
