"""`/metrics`, for Prometheus. Look-ups are this process's own; all else is the fleet's, from the store."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import accumulate

import sqlalchemy as sa
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from shapetune.server.store import checks, counters, devices
from shapetune.server.store.jobs import Priority
from shapetune.server.store.listings import Page

_REJECTIONS_LISTED = 50  # each is a series of its own
Totals = dict[str, dict[str, dict[str, float]]]  # by name, device and label


class Metrics(Collector):
    """`lookups` gives the hits and the misses."""

    def __init__(self, engine: sa.Engine, lookups: Callable[[], tuple[int, int]]) -> None:
        self._engine, self._lookups = engine, lookups

    def collect(self) -> Iterator[Metric]:
        lookups = CounterMetricFamily("shapetune_lookups", "Winners asked of this process.", labels=["result"])
        for result, count in zip(("hit", "miss"), self._lookups(), strict=True):
            lookups.add_metric([result], count)
        yield lookups

        with self._engine.connect() as connection:
            yield from _gauges(connection)
            yield from _rejections(connection)
            totals: Totals = defaultdict(lambda: defaultdict(dict))
            for row in counters.totals(connection):
                totals[row.name][row.device][row.label] = row.value
        yield _counter("jobs", "Jobs that workers ended: done, or the kind of failure.", "ending", totals)
        yield _counter("candidate_failures", "Candidates that failed in a tune.", "kind", totals)
        yield _tune_seconds(totals)


def _gauges(connection: sa.Connection) -> Iterator[Metric]:
    workers = GaugeMetricFamily("shapetune_workers", "Live workers.", labels=["device"])
    queued = GaugeMetricFamily("shapetune_queue_depth", "Jobs that wait.", labels=["device", "priority"])
    running = GaugeMetricFamily("shapetune_running_jobs", "Jobs under way.", labels=["device"])
    age = GaugeMetricFamily("shapetune_oldest_request_seconds", "The longest wait, sweeps aside.", labels=["device"])
    depths = counters.queue_depths(connection)
    for device in devices.listing(connection):
        rows = [row for row in depths if row.device == device.id]
        waiting = [row for row in rows if row.status == "queued"]
        requests = [row for row in waiting if row.priority < Priority.SWEEP]
        workers.add_metric([device.id], device.workers)
        queued.add_metric([device.id, "request"], sum(row.jobs for row in requests))
        queued.add_metric([device.id, "sweep"], sum(row.jobs for row in waiting if row.priority >= Priority.SWEEP))
        running.add_metric([device.id], sum(row.jobs for row in rows if row.status == "running"))
        age.add_metric([device.id], max((time.time() - row.oldest for row in requests), default=0))
    yield from (workers, queued, running, age)


def _rejections(connection: sa.Connection) -> Iterator[Metric]:
    meaning = "Candidates that were wrong on a caller's data, and are served no more."
    standing = GaugeMetricFamily("shapetune_rejections", meaning, labels=["set", "device"])
    for total in checks.totals(connection):
        standing.add_metric([total.name, total.device], total.rejections)
    labels = ["set", "version", "device", "key", "candidate", "signature"]
    latest = GaugeMetricFamily("shapetune_rejection_timestamp_seconds", "When the latest were reported.", labels=labels)
    for row in checks.latest(connection, Page(_REJECTIONS_LISTED)):
        latest.add_metric([row.name, row.version, row.device, row.key, row.candidate, row.signature], row.at)
    yield from (standing, latest)


def _counter(name: str, meaning: str, label: str, totals: Totals) -> Metric:
    family = CounterMetricFamily(f"shapetune_{name}", meaning, labels=["device", label])
    for device, values in totals[name].items():
        for text, value in values.items():
            family.add_metric([device, text], value)
    return family


def _tune_seconds(totals: Totals) -> Metric:
    family = HistogramMetricFamily("shapetune_tune_seconds", "How long tunes took a worker.", labels=["device"])
    for device, values in totals["tune_seconds"].items():
        running_totals = accumulate(values.get(str(bound), 0) for bound in counters.TUNE_SECONDS)
        bounds = map(floatToGoString, counters.TUNE_SECONDS)
        family.add_metric([device], list(zip(bounds, running_totals, strict=True)), values["sum"])
    return family
