"""A fleet on one machine: PostgreSQL, an API, and workers that each pass for a host with a device of its own."""

import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.postgres_process import Postgres
from tests.service_process import Service, eventually


@dataclass
class Cluster:
    postgres: Postgres
    url: str
    api: Service
    hosts: list[Service]


@contextmanager
def cluster(workers, disk=None, **environment):
    """All start at once, on an empty database. With a `disk`, all that they write but their logs is in that folder."""
    with ExitStack() as stack:
        logs = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        disk = disk or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        disk.chmod(0o755)
        postgres = stack.enter_context(Postgres(disk / "postgres", durable=True))
        url = postgres.new_database()

        def start(name, *options, **more):
            (temporary := disk / name / "tmp").mkdir(parents=True)
            options = (f"--database={url}", f"--data={disk / name / 'data'}", *options)
            settings = {"TMPDIR": temporary, "SHAPETUNE_LOCKS": disk / name / "locks", "SHAPETUNE_LOG_FORMAT": "json"}
            return stack.enter_context(Service(logs / name, *options, **settings | environment, **more))

        hosts = [start(f"host{index}", "--devices=cpu", "--unconfined", command="worker") for index in range(workers)]
        api = start("api", "--no-worker")
        eventually(lambda: sum(device.workers for device in api.client.devices()) == workers, 120)
        yield Cluster(postgres, url, api, hosts)
