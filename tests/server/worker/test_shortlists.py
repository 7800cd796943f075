"""What a service does with what its tunes have taught it. The kernels say how long they took."""

import math
import subprocess
import sys
from urllib.parse import quote

import pytest

import shapetune as st
from shapetune.cli.report import show_job
from shapetune.server.store import database, predictors
from shapetune.server.store.past_tunes import past_tunes
from shapetune.spec.kernel_set import KernelSet
from shapetune.tuning.outcome import Outcome, Status
from shapetune.tuning.shortlist import times_of
from tests.server.dashboard.visits import store_of, text_of
from tests.service_process import eventually
from tests.sets import by_name, make_set, problem_of, run, scripted, statuses

pytestmark = pytest.mark.slow
TAUGHT = range(100, 1300, 70)
# The best tile is the largest that leaves at least 64 of them, and each step away from it costs 30%.
TIME = "1e-3 * (1 + 0.3 * abs(p['STEP'] - min(n // 400, 2)))"


def tiled_set(time=TIME, body="return 2 * x", **fields):
    tiles = scripted(time, "tiled", body, params={"STEP": list(range(12))})
    return make_set(tiles, scripted("2e-3", "library", baseline=True), key={"N": "N"}, **fields)


@pytest.fixture(scope="module")
def engine(service):
    engine = database.open_database(f"sqlite:///{quote(str(service.data))}/shapetune.db")
    yield engine
    engine.dispose()


def teach(service, engine, document):
    """Race all at each of `TAUGHT`, and wait for the worker to fit a model of that."""
    version = service.client.register(document).version
    service.client.sweep(document["name"], grid={"N": list(TAUGHT)}, device="cpu", budget="exhaustive")
    device = run(service.client, document, size=TAUGHT[0]).device

    def has_caught_up():
        with engine.connect() as connection:
            predictor = predictors.Predictions().get(connection, version, device)
            return predictor and predictor.record and not predictors.tally_if_due(connection, version, device)

    eventually(has_caught_up, seconds=120)
    return document


def first_shortlisted(client, document, sizes):
    """Some shapes are drawn for a full race."""
    return next(job for size in sizes if (job := run(client, document, size=size)).shortlist)


@pytest.fixture(scope="module")
def taught(service, engine):
    """At sizes that end in 7 the likely ones are wrong, and in 9 they are slow."""
    body = "return 3 * x if n % 10 == 7 and n < 400 and p['STEP'] < 8 else 2 * x"
    return teach(service, engine, tiled_set(f"{TIME} * (9 if n % 10 == 9 and p['STEP'] < 8 else 1)", body))


def test_a_tune_times_only_the_shortlist_and_the_baselines_and_says_so(service, client, taught, capsys):
    job = first_shortlisted(client, taught, [612, 614, 616])
    assert (job.winner.name, by_name(job)[job.winner.name].checked) == ("tiled[STEP=1]", True)
    assert job.winner.speedup == 2
    spared = [candidate for candidate in job.candidates if candidate.status == "unmeasured"]
    assert {candidate.detail for candidate in spared} == {"it was not on the shortlist"}
    assert len(spared) == job.shortlist.candidates - job.shortlist.timed >= 6
    assert job.shortlist.loss < 0.01
    assert job.shortlist.full_races >= 8

    size = int(job.key.removeprefix("N="))
    stored = run(client, taught, size=size)
    assert (stored.cached, stored.shortlist) == (True, job.shortlist)
    assert service.http.get(f"/v1/winners/{job.set}/{job.key}").json()["shortlist"]["timed"] == job.shortlist.timed
    show_job(job, everything=False)
    assert f"Timed a shortlist of {job.shortlist.timed} of 12 candidates." in capsys.readouterr().out
    assert f"It timed a shortlist of {job.shortlist.timed} of 12" in text_of(service.http.get(f"/jobs/{job.job}"))


@pytest.mark.parametrize(
    ("size", "options"),
    [(620, {"budget": "exhaustive"}), (630, {"force": True}), (640, {"budget": st.Budget(stop_early=False)})],
)
def test_asking_for_more_races_all_although_a_shortlisted_winner_is_stored(client, taught, size, options):
    size = int(first_shortlisted(client, taught, [size, size + 2, size + 4]).key.removeprefix("N="))
    job = run(client, taught, size=size, **options)
    assert (job.cached, job.shortlist) == (False, None)
    assert "unmeasured" not in statuses(job).values()
    again = run(client, taught, size=size, budget="exhaustive")
    assert (again.cached, again.shortlist) == (True, None)


def test_a_shape_far_from_all_that_were_taught_gets_a_full_race(client, taught):
    assert "unmeasured" not in statuses(run(client, taught, size=50_000)).values()


def test_the_provisional_answer_is_predicted(service, taught):
    body = {"set": taught["name"], "device": "cpu", "inputs": {"x": {"shape": [1012]}}, "wait": 0}
    job = st.Job(**service.http.post("/v1/tune", json=body).json())
    assert (job.provisional.name, job.provisional.predicted) == ("tiled[STEP=2]", True)


def test_past_tunes_can_be_told_to_a_predictor(client, engine, taught):
    job, predictor = run(client, taught, size=TAUGHT[0]), st.Predictor()
    with engine.connect() as connection:
        tunes = past_tunes(connection, KernelSet.parse(taught), job.device)
    for tune in tunes:
        predictor.tell(tune.shape, tune.results)
    assert {tune.key for tune in tunes} >= {f"N={size}" for size in TAUGHT}
    configs = [config for config, _ in tunes[0].results]
    assert predictor.rank(tunes[0].shape | {"N": 1111}, configs)[0] == {"": "tiled", "STEP": 2}


@pytest.fixture
def restarted(engine, taught, start_service, tmp_path):
    """Another service, on a copy of the store."""
    (data := tmp_path / "own" / "data").mkdir(mode=0o700, parents=True)
    with engine.connect() as connection:
        connection.exec_driver_sql("VACUUM INTO ?", (str(data / "shapetune.db"),))
    return start_service()


def test_what_was_earned_survives_a_restart_but_not_a_full_race_that_goes_badly(restarted, taught):
    client = restarted.client
    assert first_shortlisted(client, taught, [712, 714, 716]).winner.name == "tiled[STEP=1]"
    assert run(client, taught, size=669, budget="exhaustive").winner.name == "library"
    assert not any(run(client, taught, size=size).shortlist for size in (672, 674))

    client.invalidate(taught["name"], all=True, device="cpu")
    with store_of(restarted) as connection:
        version, device = client.register(taught).version, client.devices()[0].id
        assert predictors.Predictions().get(connection, version, device) is None


def test_the_rest_are_raced_if_all_of_the_shortlist_fail(restarted, taught):
    assert first_shortlisted(restarted.client, taught, [202, 204, 206])
    job = run(restarted.client, taught, size=207)
    assert (job.winner.name, job.shortlist) == ("library", None)
    assert statuses(job)["tiled[STEP=0]"] == "wrong_result"
    assert by_name(job)["tiled[STEP=8]"].time_us


def test_a_run_that_was_stopped_counts_as_hopeless_and_not_as_a_failure():
    outcomes = [Outcome("won", Status.MEASURED, 1.0), Outcome("stopped", Status.ELIMINATED)]
    outcomes += [Outcome("wrong", Status.WRONG_RESULT), Outcome("spared", Status.UNMEASURED)]
    assert times_of(outcomes) == {"won": 1.0, "stopped": 2.0, "wrong": None}
    assert times_of([*outcomes, Outcome("slow", Status.ELIMINATED, 5.0)])["stopped"] == 5.0


def test_a_race_is_full_unless_a_candidate_that_could_have_run_was_left_out():
    problem = problem_of(make_set(scripted("1", params={"P": [0, 1, 2]})), x=[4])
    timed = [Outcome("k[P=0]", Status.MEASURED, 1.0), Outcome("k[P=1]", Status.ELIMINATED, 3.0)]
    unlaunchable = predictors.race_of(problem, [*timed, Outcome("k[P=2]", Status.SKIPPED)])
    assert (unlaunchable.is_full, unlaunchable.seconds.tolist()) == (True, [1, 3, math.inf])
    assert not predictors.race_of(problem, [*timed, Outcome("k[P=2]", Status.UNMEASURED)]).is_full


def test_neither_a_worker_nor_the_api_imports_the_library():
    program = "import sys, shapetune.server.app, shapetune.server.worker.loop; sys.exit('sklearn' in sys.modules)"
    subprocess.run(["env", sys.executable, "-c", program], check=True)
