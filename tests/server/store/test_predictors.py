"""The stored predictor, on each database. The tunes are written straight into the store."""

import time

import pytest
import sqlalchemy as sa

from shapetune.server.store import database, devices, jobs, measurements, predictors, sets, winners
from shapetune.server.store.models import WinnerRow
from shapetune.server.store.neighbours import Neighbours
from shapetune.server.store.records import RankingEntry
from shapetune.server.worker.fitting import fit_and_store
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem.binding import bind
from shapetune.tuning.outcome import Outcome, Status
from shapetune.tuning.prediction.shortlists import Audit
from tests.sets import CPU, make_set, scripted

SET = KernelSet.parse(make_set(scripted("1", params={"P": [0, 1, 2, 3]}), key={"N": "N"}))
WHERE = (SET.version, "cpu-test")


def problem_at(size):
    return bind(SET, CPU, {"x": ([size], None)}, {})


def store_a_tune(connection, size):
    """P=0 wins at multiples of 8, and P=1 elsewhere, so the nearest key is a poor guide. P=3 is never checked."""
    problem, best = problem_at(size), int(size % 8 > 0)
    address, name = winners.Address(*WHERE, problem.key), f"k[P={best}]"
    job = jobs.create(connection, problem.key, address, problem, jobs.Terms())
    jobs.end(connection, job, "done")
    outcomes = [Outcome(f"k[P={p}]", Status.ELIMINATED, 1.0 + (p != best), checked=p < 3) for p in range(4)]
    measurements.add(connection, job, outcomes)
    winners.merge(connection, address, job, problem, [RankingEntry(name, "k", {"P": best}, 1.0)], [], False)


@pytest.fixture
def engine(database_url):
    engine = database.open_database(database_url)
    with engine.begin() as connection:
        devices.register(connection, "cpu-test", "test", "cpu-test", {}, CPU)
        sets.register(connection, SET)
    yield engine
    engine.dispose()


def test_a_fit_is_due_as_winners_add_up_and_every_process_sees_the_latest(engine):
    neighbours, address = Neighbours(), winners.Address(*WHERE, "N=504")

    def add(sizes):
        with engine.begin() as connection:
            for size in sizes:
                store_a_tune(connection, size)
            return predictors.tally_if_due(connection, *WHERE)

    assert not add([104, 203, 304, 401, 503, 600, 707])
    assert add([800, 808, 901, 1000, 1105]).tuned_keys == 12
    with engine.connect() as connection:
        assert neighbours.provisionals(connection, address, problem_at(504))[0].name == "k[P=1]"
    fit_and_store(engine, *WHERE)
    with engine.begin() as connection:
        offered = neighbours.provisionals(connection, address, problem_at(504))
        assert (offered[0].name, offered[0].predicted, offered[0].from_key) == ("k[P=0]", True, "N=503")
        assert "k[P=3]" not in [each.name for each in offered]

        predictor = neighbours.predictions.get(connection, *WHERE)
        assert predictor.record.loss == 0
        predictors.add_audit(connection, address, Audit(4, [0.5] * len(predictor.model.audits[0].losses)))
        assert neighbours.predictions.get(connection, *WHERE).record is None

    assert not add([1200, 1301, 1400])
    assert add([1501])
    with engine.begin() as connection:  # as if they had been imported
        connection.execute(sa.update(WinnerRow).values(updated_at=time.time() - 1000))
    fit_and_store(engine, *WHERE)
    with engine.connect() as connection:
        latest = neighbours.predictions.get(connection, *WHERE)
    assert (latest.tally.tuned_keys, latest.audits) == (16, [])
