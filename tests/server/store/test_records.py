"""What is stored is a format of its own. A change to the JSON below needs a migration, or a default for old rows."""

import pytest
import sqlalchemy as sa

from shapetune.protocol import messages
from shapetune.server.store import checks, database, devices, jobs, published, records, sets, winners
from shapetune.server.store.changes import Actor
from shapetune.server.store.models import RejectionRow, WinnerRow
from tests.sets import CPU, kernel, make_set, problem_of

PROBLEM = problem_of(make_set(kernel("a"), kernel("b")), x=[100])
ADDRESS = winners.Address(PROBLEM.kernel_set.version, "cpu-test.1", PROBLEM.key)
BUILD = {"digest": "d1", "symbols": ["f"], "unit": "u", "alignment": 16}
RANKING = [
    {"name": "a", "tunable": "a", "params": {"U": 4, "fast": True}, "time_us": 1.5, "spread": 0.01, "roofline": 0.5}
    | {"speedup": 2.0, "optimization_factor": 2, "requires": ["N % 4 == 0"], "serves_key": False}
    | {"build": BUILD | {"reference": BUILD | {"digest": "d2"}}},
    {"name": "b", "tunable": "b", "params": {}, "time_us": 2.0},
]
SEARCH = {"evaluated": 5, "candidates": 20, "exact": True, "seconds": 1.5, "earlier_tunes": 2, "stopped": "budget"}
CANDIDATES = [
    {"name": "a", "status": "measured", "time_us": 1.5, "samples": 9, "spread": 0.01, "checked": True, "detail": "why"},
    {"name": "c", "status": "skipped"},
]


class LaterWinner(messages.Winner):
    """As a later release might send it."""

    added: int = 0


@pytest.fixture
def connection(database_url):
    engine = database.open_database(database_url)
    with engine.begin() as opened:
        sets.register(opened, PROBLEM.kernel_set)
        devices.register(opened, ADDRESS.device, "Test", "cpu-test", {}, CPU)
        yield opened
    engine.dispose()


def test_a_ranking_and_its_search_are_stored_with_these_fields(connection):
    fresh = [records.from_message(records.RankingEntry, LaterWinner(**entry, added=1)) for entry in RANKING]
    search = records.SearchRecord(**SEARCH)
    winners.merge(connection, ADDRESS, "job", PROBLEM, fresh, (), False, search)
    winners.pin(connection, ADDRESS, "b")
    row = connection.execute(sa.select(WinnerRow)).one()
    assert (row.ranking, row.search, row.pinned) == (RANKING, SEARCH | {"share": 0.25}, "b")

    stored = winners.read(connection, ADDRESS)
    served = [messages.Winner(**RANKING[1], pinned=True), messages.Winner(**RANKING[0])]
    assert [messages.Winner.model_validate(entry) for entry in stored.ranking] == served
    assert messages.Searched.model_validate(stored.search) == messages.Searched(**SEARCH)


def test_a_job_s_winner_is_stored_with_every_field():
    unset = dict.fromkeys(["spread", "roofline", "speedup", "optimization_factor", "build"])
    entry = records.from_message(records.RankingEntry, LaterWinner(**RANKING[1], added=1))
    assert records.dump_for_job(entry) == RANKING[1] | unset | {"requires": [], "serves_key": True, "pinned": False}


def test_a_job_s_other_columns_have_these_fields_and_read_back_as_its_reply(connection):
    provisional = {"name": "a", "tunable": "a", "params": {"U": 4}, "from_key": "N=64", "from_device": "cpu-test.0"}
    provisional |= {"from_version": "v", "predicted": True, "checked": True, "build": BUILD | {"reference": None}}
    progress = {"entered": 1, "planned": 2, "best": CANDIDATES[0]}
    timings = {"total": 3.0, "compiling": 1.0, "running": 1.5, "compiled": 2}
    budget = {"seconds": 5.0, "evaluations": None, "stop_early": False}
    job = jobs.create(connection, "slot", ADDRESS, PROBLEM, jobs.Terms(budget=messages.Budget(**budget)))
    jobs.start(connection, job, None, "worker")
    columns = {
        "provisional": records.from_message(records.ProvisionalRecord, messages.Provisional(**provisional)),
        "progress": records.ProgressRecord(1, 2, records.load(records.OutcomeSummary, CANDIDATES[0])),
        "timings": records.TimingsRecord(**timings),
    }
    jobs.report(connection, job, "worker", **{name: records.dump_for_job(each) for name, each in columns.items()})

    row, reply = jobs.row_of(connection, job), jobs.read(connection, job)
    assert (row.provisional, row.progress, row.timings, row.budget) == (provisional, progress, timings, budget)
    assert reply.model_dump(include=set(columns)) == {name: getattr(row, name) for name in columns}


def test_a_publication_is_stored_with_these_fields(connection):
    sent = {"origin": "host:1", "checked": "agreement", "candidates": CANDIDATES}
    result = messages.Published(**sent, ranking=[RANKING[0] | {"pinned": True}, RANKING[1]], retune=True)
    publication = messages.Publication(set="f", version="1", device="cpu-test", key="k" * 2000, result=result)
    answer = published.publish(connection, publication, Actor("id", "me"), 10**6)
    assert answer == messages.Published(**sent, ranking=RANKING)

    expected = sent | {"token": "id", "who": "me", "key": publication.key}
    assert connection.execute(sa.select(WinnerRow.publication, WinnerRow.ranking)).one() == (expected, RANKING)
    published.ask_for_retunes(connection, published.address_of(publication).version, "cpu-test", None)
    assert connection.scalar(sa.select(WinnerRow.publication)) == expected | {"retune": True}


def test_a_rejection_is_stored_with_these_fields(connection):
    target = checks.Target("set", ADDRESS.version, ADDRESS.device, "cpu-test", ADDRESS.key)
    call = {"candidate": "a", "signature": "x=float32[100]", "detail": "it differs"}
    checks.add_rejection(connection, target, messages.FirstCall(**call, passed=False), "id", "job")
    row = connection.execute(sa.select(RejectionRow)).one()._asdict()
    expected = call | {"name": "set", "version": ADDRESS.version, "device": "cpu-test", "key": ADDRESS.key}
    expected |= {"token": "id", "job": "job", "at": row["at"]}
    assert row == expected | {"id": row["id"], "subject": target.subject}
    assert checks.rejections_at(connection, ADDRESS) == [checks.RejectionRecord(**expected)]
