"""What the pages say."""

import html
import re

import pytest
import sqlalchemy as sa

from shapetune.api.dashboard import quantities
from shapetune.api.dashboard.roofline import roofline
from shapetune.store import measurements
from shapetune.store.models import Winner
from shapetune.tuning.outcome import Outcome, Status
from tests.api.dashboard.visits import BOUNDS, mixed_field, store_of, text_of
from tests.sets import N, X, Y, bowl, kernel, make_set, problem_of, run, sleeper, start_job


def test_the_pages_show_tunes_of_any_size_on_either_database(start_service, database_url):
    service = start_service(f"--database={database_url}")
    job = run(service.client, mixed_field())
    page = text_of(service.http.get(f"/jobs/{job.job}"))
    assert re.search(r"1 quick .* 1.00. winner 2 slow .* (fell behind early|lost the final)", page)
    for expected in (
        "compile error broken",
        "#error no good",
        "wrong result idle",
        "skipped fussy",
        "N < 3",
        "Roofline",
    ):
        assert expected in page

    address = f"/sets/{job.set}"
    assert re.findall(r'class="cell [^"]*" href="([^"]*)"', service.http.get(address).text) == [f"/jobs/{job.job}"]
    assert service.http.put(f"/v1/winners/{job.set}/{job.key}/pin", params={"candidate": "slow"}).is_success
    assert re.search(r"A\* .* N=100 slow pinned .* pin service .* N=100 slow", text_of(service.http.get(address)))
    assert "now served by slow pinned" in text_of(service.http.get(f"/jobs/{job.job}"))

    searched = run(service.client, make_set(bowl(floor=1e-5)), budget={"evaluations": 12})
    reply = service.http.get(f"/jobs/{searched.job}")
    assert "Search 12 of 400 candidates" in text_of(reply)
    assert "the search did not reach it" in text_of(reply)

    with store_of(service, database_url) as connection:
        row = connection.execute(sa.select(Winner).filter_by(version=job.version)).one()._asdict()
        connection.execute(sa.insert(Winner), [row | {"key": f"N={size}"} for size in range(101, 2100)])
        measurements.clear(connection, searched.job)
        timed = (Outcome(f"n{n}", Status.ELIMINATED, 1 / n, 0.1, (1 / n,)) for n in range(1, 1001))
        failed = (Outcome(f"f{n}", Status.TIMEOUT, detail="late") for n in range(100))
        measurements.add(connection, searched.job, [*timed, *failed])
    reply = service.http.get(address, params={"page": 80})
    assert reply.text.count('<a class="cell') == 96
    assert "Page 80 of 80" in text_of(reply)
    assert "N = 100\N{EN DASH}120" in text_of(reply)
    reply = service.http.get(f"/jobs/{searched.job}", params={"timed": 2, "failed": 4})
    assert re.findall(r"<code>n(\d+)<", reply.text) == [str(n) for n in range(975, 950, -1)]
    assert reply.text.count("<details") == 25
    assert reply.text.count('class="dot"') == 200
    assert "fell from 200 ms to 1 ms by evaluation 1000" in reply.text

    busy = sleeper(30, timeout=60)
    start_job(service, busy)
    sweep = service.client.start_sweep(busy["name"], grid={"N": list(range(1, 31))}, device="cpu")
    page = text_of(service.http.get("/"))
    assert re.search(
        rf"1 worker .* Queue 31 jobs .* {busy['name']} N=100 .* in a sweep .* 30 shapes .* 30 queued", page
    )
    assert re.search(rf"Latest tunes .* {searched.set} .* {job.set} N=100 quick", page)
    assert "Page 2 of 2" in text_of(service.http.get(f"/sweeps/{sweep.sweep}?page=2"))
    assert job.set in text_of(service.http.get("/sets"))
    assert job.set not in text_of(service.http.get("/jobs?status=queued"))
    for path in (
        "/sets/a%00",
        "/jobs/%00",
        "/sweeps/%00",
        "/jobs?set=%00",
        "/tune?set=%00",
        "/tune?set=sum&version=%00",
    ):
        assert service.http.get(path).status_code in (404, 422), path
    for field in ("set", "version", "device"):
        assert service.http.post("/tune", data={"set": "sum", field: "\0"}).status_code in (404, 422), field
    service.kill()


def test_a_set_shows_the_version_that_is_chosen(service):
    document = make_set(kernel("old"))
    job = run(service.client, document)
    service.client.register(document | {"tunables": [kernel("new")]})
    assert "no winners" in text_of(service.http.get(f"/sets/{job.set}"))
    assert "N=100 old" in text_of(service.http.get(f"/sets/{job.set}?version={job.version}&device=cpu"))


def test_a_key_with_no_fields_has_a_map_too(service):
    job = run(service.client, make_set(kernel("only"), key={}))
    assert re.search("Every shape A .* A only 1 cell", text_of(service.http.get(f"/sets/{job.set}")))


def test_a_failed_tune_says_why(service):
    job = run(service.client, make_set(kernel("idle", "")))
    assert re.search("every candidate failed .* wrong result idle y", text_of(service.http.get(f"/jobs/{job.job}")))


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/sets/matmull", 404, "did you mean 'matmul'"),
        ("/sets/matmul?version=1", 404, "has no version"),
        ("/sets/matmul?device=tpu", 404, "unknown device"),
        ("/sets/matmul?page=0", 422, "page: "),
        ("/jobs?page=99999999999999999999", 422, "page: "),
        ("/jobs?status=lost", 422, "status"),
        ("/jobs/gone", 404, "no job 'gone'"),
        ("/sweeps/gone", 404, "no sweep 'gone'"),
        ("/assets/routes.py", 404, "no such file"),
    ],
)
def test_a_bad_address_gets_a_page_that_names_the_cause(service, path, status, words):
    reply = service.http.get(path)
    assert words in text_of(reply, status)
    assert reply.headers["content-type"].startswith("text/html")


def test_the_form_shows_each_mistake_beside_what_was_typed(service):
    scale = {"name": "scale", "dtype": "int32", "value": 2}
    scaled = kernel(
        "k", "for (int i = 0; i < n; i++) y[i] = scale * x[i];", signature="float *x, float *y, int n, int scale"
    )
    document = make_set(
        scaled, args=(X, Y, N, scale), reference="def f(x, scale): return scale * x", requires=["N != 13"]
    )
    form = {"set": service.client.register(document).name, "device": "cpu", "value.N": "8", "value.scale": "3"}

    def mistakes(changes):
        reply = service.http.post("/tune", data=form | changes)
        assert reply.status_code in (404, 422)
        assert all(f'value="{html.escape(text)}"' in reply.text for name, text in changes.items() if "." in name)
        return dict(re.findall(r'id="mistake-([^"]*)"[^>]*>([^<]*)', reply.text))

    assert mistakes({"value.N": "<8>", "value.scale": "big", "seconds": "-1"}).keys() == {
        "value.N",
        "value.scale",
        "seconds",
    }
    assert mistakes({"value.N": ""}) == {"value.N": "give a size"}
    assert "does not fit in int32" in mistakes({"value.scale": "2.5"})["value.scale"]
    assert "requires N != 13" in mistakes({"value.N": "13"})[""]
    assert mistakes({"exhaustive": "on", "evaluations": "5"}).keys() == {"exhaustive"}
    assert mistakes({"device": "tpu"}).keys() == {"device"}

    first = service.http.post("/tune", data=form).headers["location"]
    assert service.http.get(f"/v1{first}?wait=30").json()["key"] == "N=8,scale=3"
    assert service.http.post("/tune", data=form).headers["location"] == first
    assert service.http.post("/tune", data=form | {"force": "on"}).headers["location"] != first


def test_the_roofline_has_the_memory_s_bound_only_for_arrays_beyond_the_cache():
    document = make_set(kernel("k"), bounds=BOUNDS)
    large = roofline(problem_of(document, x=[10**7]), 0.016)
    assert [(limit.holds, limit.share) for limit in large.limits] == [(True, 0.00625), (True, 0.5)]
    assert (large.chart.intensity, large.chart.ridge) == (0.125, 10)
    assert [limit.holds for limit in roofline(problem_of(document, x=[10]), 1e-8).limits] == [True, False]
    assert roofline(problem_of(document | {"bounds": BOUNDS[1:]}, x=[10]), 1e-8).chart is None


def test_quantities_round_into_the_right_unit():
    times = [0, 2.5e-10, 1e-6, 9.996e-4, 0.012345, 4321]
    assert list(map(quantities.duration, times)) == ["0 ns", "0.25 ns", "1 µs", "1 ms", "12.3 ms", "4,321 s"]
