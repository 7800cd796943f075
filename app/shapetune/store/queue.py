"""The job queue: DBOS, in the same database, with one queue for each device id."""

from collections.abc import Callable

import sqlalchemy as sa
from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, WorkflowSerializationFormat

_APPLICATION = "shapetune"
_WORKFLOW = "tune"
# DBOS's default is a hash of the source, which would strand queued jobs at every upgrade.
_VERSION = "1"
# An unset priority would beat every set one.
_PRIORITY = 100
_POLL_SECONDS = 0.25


def migrate(engine: sa.Engine) -> None:
    DBOS.migrate(engine.url.render_as_string(hide_password=False))


class Producer:
    def __init__(self, engine: sa.Engine) -> None:
        self._client = DBOSClient(
            system_database_engine=engine, serializer=DBOSPortableJSONSerializer(), application_name=_APPLICATION
        )

    def enqueue(self, connection: sa.Connection, device: str, job: str) -> None:
        """In the caller's transaction, so that a job and its place in the queue exist together or not at all."""
        self._client.enqueue_in_transaction(
            connection,
            {
                "queue_name": device,
                "workflow_name": _WORKFLOW,
                "workflow_id": job,
                "app_version": _VERSION,
                "priority": _PRIORITY,
                "serialization_type": WorkflowSerializationFormat.PORTABLE,
            },
            job,
        )

    def declare(self, device: str) -> None:
        self._client.register_queue(device, worker_concurrency=1, polling_interval_sec=_POLL_SECONDS)


class Consumer:
    """Runs one device's jobs, one at a time. A process can have only one."""

    def __init__(self, engine: sa.Engine, worker: str, device: str, run: Callable[[str], None]) -> None:
        self._device = device
        Producer(engine).declare(device)  # before the launch, which then serves it at once
        DBOS(
            config={
                "name": _APPLICATION,
                "system_database_url": engine.url.render_as_string(hide_password=False),
                "system_database_engine": engine,
                "executor_id": worker,
                "application_version": _VERSION,
                "serializer": DBOSPortableJSONSerializer(),
                "run_migrations": False,
                "log_level": "WARNING",
            }
        )

        # The store counts a job's attempts and fails it, so DBOS must not give up first.
        @DBOS.workflow(name=_WORKFLOW, max_recovery_attempts=None)
        def workflow(job: str) -> None:
            run(job)

        DBOS.listen_queues([device])
        DBOS.launch()

    def wake(self) -> None:
        DBOS.wake_queue(self._device)

    def take_over(self, workers: list[str]) -> None:
        """Put the jobs that these dead workers held back in their queues."""
        DBOS.recover_workflows(workers)
