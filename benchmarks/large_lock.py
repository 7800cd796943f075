"""`shapetune lock` on a store with many keys: one real tune, with its measurements, copied to each of them."""

import sys
import tempfile
from pathlib import Path
from subprocess import DEVNULL, check_output

import sqlalchemy as sa

import shapetune as st
from benchmarks import harness
from shapetune.server.store.models import JobRow, MeasurementRow, WinnerRow
from tests.service_process import TOKEN, clean_environment


def copy_the_tune(service, job, count):
    engine = sa.create_engine(f"sqlite:///{service.data}/shapetune.db")
    with engine.begin() as connection:
        for model, column in ((JobRow, "id"), (MeasurementRow, "job"), (WinnerRow, "job")):
            rows = connection.execute(sa.select(model).filter_by(**{column: job.job})).mappings().all()
            copies = [
                {**row, column: f"copy{n}", "key": f"N={n}", "problem": row.get("problem", {}) | {"N": n}}
                for n in range(5000, 5000 + count)
                for row in rows
            ]
            connection.execute(sa.insert(model), [{name: copy[name] for name in rows[0]} for copy in copies])
    engine.dispose()


def main(keys):
    with harness.fresh_service("cpu") as service, tempfile.TemporaryDirectory() as folder:
        service.client.register(Path(__file__).parents[1] / "examples/saxpy/saxpy.toml")
        copy_the_tune(service, service.client.tune("saxpy", x=st.Shape([4096]), device="cpu"), keys - 1)
        environment = clean_environment(folder, SHAPETUNE_URL=service.url, SHAPETUNE_TOKEN=TOKEN)
        harness.heading(f"{keys:,} keys, on {harness.describe(service.client)}", "Work", "Seconds")
        for work, words in {
            "Lock, and make the rule": ["a", "saxpy"],
            "Lock again": ["b", "saxpy"],
            "Merge the two": ["c", "--merge", "a", "b"],
        }.items():
            command = [sys.executable, "-m", "shapetune", "lock", *words]
            seconds, _ = harness.timed(check_output, command, cwd=folder, env=environment, stderr=DEVNULL)
            harness.row(work, f"{seconds:.2f}")
        lock = Path(folder) / "c"
        harness.row(f"Open it ({lock.stat().st_size / 1e6:.1f} MB)", f"{harness.timed(st.Tuner, lock=lock)[0]:.2f}")


if __name__ == "__main__":
    parser = harness.parser(__doc__, device=False)
    parser.add_argument("--keys", type=int, default=10_000)
    main(**vars(parser.parse_args()))
