"""The job queue: DBOS, in the same database, with one queue for each device id."""

from collections.abc import Callable, Sequence
from contextvars import Context
from datetime import UTC, datetime

import sqlalchemy as sa
from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, WorkflowSerializationFormat

_APPLICATION = "shapetune"
_WORKFLOW = "tune"
# DBOS's default is a hash of the source, which would strand queued jobs at every upgrade.
_VERSION = "1"
# A notification wakes a worker sooner. On PostgreSQL it reaches them all; on SQLite, only those of one data folder.
_POLL_SECONDS = {"postgresql": 1.0, "sqlite": 0.25}


def migrate(engine: sa.Engine) -> None:
    DBOS.migrate(engine.url.render_as_string(hide_password=False))


class Producer:
    """The queue as any process may use it, without running jobs."""

    def __init__(self, engine: sa.Engine) -> None:
        self._poll_seconds = _POLL_SECONDS[engine.dialect.name]
        self._client = DBOSClient(
            system_database_engine=engine, serializer=DBOSPortableJSONSerializer(), application_name=_APPLICATION
        )

    def enqueue(self, connection: sa.Connection, device: str, job: str, queue_entry: str, priority: int) -> None:
        """In the caller's transaction, so that a job and its place in the queue exist together or not at all.
        The lowest priority goes first."""
        self._client.enqueue_in_transaction(
            connection,
            {
                "queue_name": device,
                "workflow_name": _WORKFLOW,
                "workflow_id": queue_entry,
                "app_version": _VERSION,
                "priority": priority,
                "serialization_type": WorkflowSerializationFormat.PORTABLE,
            },
            job,
        )

    def cancel(self, queue_entries: Sequence[str]) -> None:
        if queue_entries:
            self._client.cancel_workflows(list(queue_entries))

    def taken_by(self, workers: list[str]) -> list[str]:
        """The entries that these workers have taken from the queue, and not finished with."""
        taken = self._client.list_workflows(executor_id=workers, status="PENDING", load_input=False, load_output=False)
        return [workflow.workflow_id for workflow in taken]

    def declare(self, device: str) -> None:
        self._client.register_queue(device, worker_concurrency=1, polling_interval_sec=self._poll_seconds)

    def forget_spent(self, before: float) -> None:
        """Delete the queue's own records of the queue entries that were used up by then."""
        query = {"status": ["SUCCESS", "ERROR", "CANCELLED"], "load_input": False, "load_output": False, "limit": 500}
        end = datetime.fromtimestamp(before, UTC).isoformat()
        while spent := self._client.list_workflows(end_time=end, **query):  # type: ignore[arg-type]
            self._client.delete_workflows([workflow.workflow_id for workflow in spent])


class Consumer:
    """Runs one device's jobs, one at a time. A process can have only one."""

    def __init__(self, engine: sa.Engine, worker: str, device: str, run: Callable[[str, str], None]) -> None:
        """`run` is given a job and its queue entry. The device's queue must have been declared."""
        self._device = device
        dbos = DBOS(
            config={
                "name": _APPLICATION,
                "system_database_url": engine.url.render_as_string(hide_password=False),
                "system_database_engine": engine,
                "executor_id": worker,
                "application_version": _VERSION,
                "serializer": DBOSPortableJSONSerializer(),
                "run_migrations": False,
                # Its listener holds a connection, for messages between workflows, which we never send.
                "use_listen_notify": False,
                "log_level": "WARNING",
            }
        )

        # The store counts a job's attempts and fails it, so DBOS must not give up first.
        @DBOS.workflow(name=_WORKFLOW, max_recovery_attempts=None)
        def workflow(job: str) -> None:
            # Outside DBOS's context, where it allows no enqueueing. The store keeps a job's state, not DBOS.
            Context().run(run, job, DBOS.workflow_id or "")

        # So do its background jobs, for delays, timeouts and schedules, which we never set. No option turns them off.
        dbos._background_jobs_stop_event.set()
        DBOS.listen_queues([device])
        DBOS.launch()

    def wake(self) -> None:
        DBOS.wake_queue(self._device)
