"""First-call checks and uploads in both databases: their limits, and moving and pruning them."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

import shapetune as st
from shapetune.protocol import messages
from shapetune.server.store import checks, database, devices, jobs, pruning, published, sets, transfer, uploads, winners
from shapetune.server.store.changes import Actor
from shapetune.server.store.models import UploadRow
from shapetune.server.store.records import RankingEntry
from shapetune.server.worker.result import JobResult
from shapetune.tuning.outcome import Outcome, Status
from tests.sets import CPU, kernel, make_set, problem_of

DOCUMENT = make_set(kernel("a"), kernel("b"))
PROBLEM = problem_of(DOCUMENT, x=[100])
ADDRESS = winners.Address(PROBLEM.kernel_set.version, "cpu-test.1", PROBLEM.key)
TARGET = checks.Target(DOCUMENT["name"], ADDRESS.version, ADDRESS.device, "cpu-test", ADDRESS.key)
SUBJECT = messages.Subject(set="functions", version="1", device="cpu-test", key="鍵" * 4000)
PUBLISHED = published.address_of(SUBJECT)
FUNCTIONS = checks.Target("functions", PUBLISHED.version, "cpu-test", "cpu-test", PUBLISHED.key)
RANKING = [RankingEntry(name=name, tunable=name, params={}, time_us=1) for name in "ab"]


def opened(url):
    engine = database.open_database(url)
    with engine.begin() as connection:
        sets.register(connection, PROBLEM.kernel_set)
        for toolchain in "12":
            devices.register(connection, f"cpu-test.{toolchain}", "Test", "cpu-test", {}, CPU)
    return engine


@pytest.fixture
def engine(database_url):
    yield (made := opened(database_url))
    made.dispose()


def call(candidate="a", signature="x=float32[100]"):
    return messages.FirstCall(candidate=candidate, signature=signature, passed=True)


def ranked(engine, address=ADDRESS):
    with engine.connect() as connection:
        return [entry.name for entry in winners.read(connection, address).ranking]


def test_the_oldest_passes_go_beyond_a_keys_limit_and_a_tokens(engine, monkeypatch):
    monkeypatch.setattr(checks, "MAX_PASSES_PER_KEY", 3)
    monkeypatch.setattr(checks, "MAX_PASSES_PER_TOKEN", 4)
    with engine.begin() as connection:
        for signature in "123455":
            checks.add_passes(connection, TARGET, [call("a", signature)] * 2, "one")
        assert checks.read(connection, TARGET).passed == {"a": list("345")}
        checks.add_passes(connection, FUNCTIONS, [call("a", "1"), call("b", "1")], "one")
        checks.add_passes(connection, FUNCTIONS, [call("c", "1")], "another")
        assert checks.read(connection, TARGET).passed == {"a": list("45")}
        assert checks.read(connection, FUNCTIONS).passed == {name: ["1"] for name in "abc"}


def test_rejections_are_refused_beyond_their_limits_and_never_dropped(engine, monkeypatch):
    monkeypatch.setattr(checks, "MAX_REJECTIONS_PER_KEY", 2)
    monkeypatch.setattr(checks, "MAX_REJECTIONS_PER_TOKEN", 2)
    with engine.begin() as connection:
        for candidate in "ab":
            checks.add_rejection(connection, FUNCTIONS, call(candidate), "one", None)
        for target, token, whose in ((FUNCTIONS, "another", "a key"), (TARGET, "one", "a token")):
            with pytest.raises(checks.TooManyRejections, match=whose):
                checks.add_rejection(connection, target, call("c"), token, None)
        assert [rejection.candidate for rejection in checks.rejections(connection, FUNCTIONS)] == ["a", "b"]


def test_a_rejection_counts_for_each_toolchain_and_a_pass_for_one(engine):
    upgraded = TARGET._replace(device="cpu-test.2")
    with engine.begin() as connection:
        checks.add_passes(connection, TARGET, [call("b")], "token")
        checks.add_rejection(connection, TARGET, call("a"), "token", None)
        assert checks.read(connection, upgraded).passed == {}
        assert [r.candidate for r in checks.rejections_at(connection, ADDRESS._replace(device="cpu-test.2"))] == ["a"]


def test_a_tune_that_ends_during_a_rejection_does_not_store_the_candidate(engine):
    with engine.begin() as connection:
        job = jobs.create(connection, "slot", ADDRESS, PROBLEM, jobs.Terms())
        connection.execute(sa.text("UPDATE jobs SET worker = 'worker', status = 'running'"))
        row = jobs.row_of(connection, job)
    job_result = JobResult(RANKING, outcomes=[Outcome(name, Status.MEASURED, 1e-6, checked=True) for name in "ab"])

    def end():
        with engine.begin() as connection:
            return job_result.store(connection, row, PROBLEM)

    with ThreadPoolExecutor() as pool, engine.begin() as connection:
        checks.lock(connection, ADDRESS.version, ADDRESS.key)
        checks.add_rejection(connection, TARGET, call("a"), "token", None)
        ending = pool.submit(end)
        time.sleep(0.1)
    assert ending.result() and ranked(engine) == ["b"]
    with engine.connect() as connection:
        assert jobs.read(connection, job).winner.name == "b"


def test_an_import_brings_the_checks_and_withdraws_what_they_reject(engine, tmp_path):
    source = opened(f"sqlite:///{tmp_path}/source.db")
    with source.begin() as connection:
        for target in (TARGET, FUNCTIONS):
            checks.add_passes(connection, target, [call("b")], "token")
            checks.add_rejection(connection, target, call("a"), "token", None)
        before = [checks.read(connection, target) for target in (TARGET, FUNCTIONS)]
    with engine.begin() as connection:
        winners.merge(connection, ADDRESS, "job", PROBLEM, RANKING, (), False)
        winners.pin(connection, ADDRESS, "a")
        result = st.Published(origin="here", checked="reference", ranking=RANKING[:1])
        published.publish(connection, messages.Publication(**dict(SUBJECT), result=result), Actor("id", "me"), 10**6)
    transfer.export_store(source, tmp_path / "export.db")
    transfer.import_store(engine, tmp_path / "export.db")
    with engine.connect() as connection:
        assert [checks.read(connection, target) for target in (TARGET, FUNCTIONS)] == before
        assert published.read(connection, PUBLISHED) is None
    assert ranked(engine) == ["b"]
    source.dispose()


def test_pruning_keeps_the_rejections_that_still_matter(engine):
    untuned = SUBJECT.model_copy(update={"set": "untuned"})
    targets = (TARGET, FUNCTIONS._replace(name="untuned", version=published.address_of(untuned).version), FUNCTIONS)
    with engine.begin() as connection:
        published.introduce(connection, untuned)
        for target in targets:
            checks.add_passes(connection, target, [call("b")], "token")
            checks.add_rejection(connection, target, call("a"), "token", None)
        result = st.Published(origin="here", checked="reference", ranking=RANKING)
        published.publish(connection, messages.Publication(**dict(SUBJECT), result=result), Actor("id", "me"), 10**6)

    def rejections():
        with engine.connect() as connection:
            return [len(checks.rejections(connection, target)) for target in targets]

    assert pruning.prune(engine, time.time() - 60, versions=True, dry_run=False)["checks"] == 0
    assert pruning.prune(engine, time.time(), versions=True, dry_run=False)["checks"] == 3
    assert rejections() == [1, 0, 1]
    with engine.begin() as connection:
        sets.register(connection, problem_of(DOCUMENT | {"tunables": [kernel("c")]}, x=[100]).kernel_set)
    pruning.prune(engine, time.time(), versions=True, dry_run=False)
    assert rejections() == [0, 0, 1]


def test_an_upload_is_spent_once_its_job_ends_or_its_sender_is_gone(engine):
    with engine.begin() as connection:
        for job in ("arriving", "abandoned", "queued", "ended"):
            total = uploads.begin(connection, job, "token", ["x"], 400)
            for position in range(20):
                uploads.add_chunk(connection, job, position, bytes(20))
        for job in ("queued", "ended"):
            jobs.create_with_data(connection, job, ADDRESS, PROBLEM, jobs.Terms())
        connection.execute(sa.update(UploadRow).where(UploadRow.job.in_(["abandoned", "queued"])).values(touched_at=0))
        jobs.end(connection, "ended", "cancelled")
        assert (total, sorted(uploads.spent(connection))) == (1600, ["abandoned", "ended"])
        assert not uploads.touch(connection, "abandoned") and uploads.touch(connection, "arriving")
    for job in ("abandoned", "ended"):
        uploads.delete(engine, job)
    with engine.connect() as connection:
        assert sorted(connection.scalars(sa.text("SELECT DISTINCT job FROM upload_chunks"))) == ["arriving", "queued"]
    with pytest.raises(sa.exc.IntegrityError) as failed, engine.begin() as connection:
        uploads.add_chunk(connection, "ended", 0, b"private")
    assert "private" not in str(failed.value)
