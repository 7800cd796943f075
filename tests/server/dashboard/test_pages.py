"""What the pages say."""

import html
import re

import pytest
import sqlalchemy as sa

import shapetune as st
from shapetune.protocol import messages
from shapetune.server.dashboard import quantities
from shapetune.server.dashboard.charts import roofline
from shapetune.server.store import measurements
from shapetune.server.store.models import JobRow, WinnerRow
from shapetune.tuning.outcome import Outcome, Status
from tests.server.dashboard.visits import BOUNDS, add_device, get, mixed_field, publish, store_of, text_of
from tests.sets import DOUBLE, bowl, kernel, make_set, problem_of, run, sleeper, start_job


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
        row = connection.execute(sa.select(WinnerRow).filter_by(version=job.version)).one()._asdict()
        connection.execute(sa.insert(WinnerRow), [row | {"key": f"N={size}"} for size in range(101, 2100)])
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


def test_a_link_error_names_what_is_undefined(service):
    job = run(service.client, make_set(kernel("k", "extern void missing(void); missing();")))
    summary = re.search("<summary>.*</summary>", service.http.get(f"/jobs/{job.job}").text)[0]
    for line in (summary, text_of(service.http.get(f"/jobs?set={job.set}"))):
        assert re.search("undefined reference to .missing", line)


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
        ("/sets/matmul/compare", 404, "no previous version"),
        ("/sets/matmul/ranking?key=M", 422, "name=value pairs"),
        ("/sets/matmul/ranking?key=%00", 422, "key: "),
        ("/assets/routes.py", 404, "no such file"),
    ],
)
def test_a_bad_address_gets_a_page_that_names_the_cause(service, path, status, words):
    reply = service.http.get(path)
    assert words in text_of(reply, status)
    assert reply.headers["content-type"].startswith("text/html")


def test_only_addresses_outside_the_api_get_a_page(service):
    assert "no page at this address" in text_of(get(service, "/nothing/here"), 404)
    replies = [service.http.get("/v1/nothing"), service.http.get("/v1/tune"), service.http.post("/healthz")]
    replies += [service.http.get("/v1"), service.http.post("/api/tune")]
    assert [reply.status_code for reply in replies] == [404, 405, 405, 404, 404]
    assert {reply.json()["code"] for reply in replies} == {"not_found", "wrong_method"}
    assert get(service, "/sets/").headers["location"] == "/sets"
    assert [get(service, path).status_code for path in ("//elsewhere.invalid/", "/%5Celsewhere.invalid/")] == [404, 404]


def test_every_address_in_a_page_has_the_proxy_s_prefix(service):
    document = mixed_field()
    job = run(service.client, document)
    sweep = service.client.start_sweep(job.set, grid={"N": [100]}, device="cpu").sweep
    service.client.register(document | {"tunables": [kernel("new")]})
    publish(service, job.set, "(1, 2)", {"fused": 1})
    found, unseen = set(), {"/a/b/", f"/a/b/sweeps/{sweep}", f"/a/b/sets/{job.set}"}
    while unseen:
        found.add(address := unseen.pop())
        reply = service.http.get(address.removeprefix("/a/b"), headers={"X-Forwarded-Prefix": "/a/b"})
        assert reply.status_code == 200, address
        for kind, target in re.findall(r' (href|src|action|data-root)="([^"#]+)', reply.text):
            assert target.startswith("/a/b/"), (address, target)
            if kind == "href" and (job.set in target or job.job in target or target.count("/") == 3):
                unseen |= {html.unescape(target)} - found if "set=" not in target or job.set in target else set()
    assert {"ranking", "source", "compare", "tune", job.job} < {
        re.split("[/?]", a.partition("?")[0])[-1] for a in found
    }


def test_winners_are_listed_by_number(service):
    job = run(service.client, make_set(kernel("k")), size=16)
    for size in (128, 2):
        service.client.tune(job.set, device="cpu", x=st.Shape([size]))
    for key in ("(128, 'f32')", "(16, 'f32')", "(2, 'f32')", "(16, 'f16')"):
        publish(service, job.set, key, {"fused": 1})
    assert re.findall(r"N=(\d+) k", text_of(service.http.get(f"/sets/{job.set}"))) == ["2", "16", "128"]
    page = text_of(service.http.get(f"/sets/{job.set}?version=1"))
    assert re.findall(r"\((\d+), '(\w+)'\)", page) == [("2", "f32"), ("16", "f16"), ("16", "f32"), ("128", "f32")]


def test_candidates_that_were_not_timed_for_one_reason_take_one_line(service):
    job = run(service.client, make_set(kernel("k"), kernel("gpu", device="cuda", params={"B": list(range(1, 31))})))
    page = text_of(service.http.get(f"/jobs/{job.job}"))
    assert page.count("cuda does not run on a cpu") == 1
    assert "skipped gpu[B=1] and 29 more" in page


def test_each_sweep_is_listed_and_one_that_failed_says_so(service):
    name = service.client.register(make_set(kernel("k", "if (n < 50) " + DOUBLE), key={"N": "N"})).name
    sizes = [[200], [8, 200], *[[200]] * 4]
    started = [service.client.start_sweep(name, grid={"N": each}, device="cpu").sweep for each in sizes]
    for sweep in started:
        assert service.http.get(f"/v1/sweeps/{sweep}?wait=60").json()["status"] == "done"
    assert 'class="badge failed"' in service.http.get(f"/sweeps/{started[0]}").text.partition("</h1>")[0]
    assert f"{name} partly failed" in text_of(service.http.get(f"/sweeps/{started[1]}"))
    listing = service.http.get("/sweeps")
    assert all(f'href="/sweeps/{sweep}"' in listing.text for sweep in started)
    assert text_of(listing).count(f"failed {name}") == 6


def test_a_client_s_results_have_the_same_pages_beside_a_set_of_their_name(service):
    job = run(service.client, make_set(kernel("compiled")))
    wrong = {"name": "sloppy", "status": "wrong_result", "detail": "out: 3 elements differ"}
    key = " (1024, 'a/b?c&d') "
    publish(service, job.set, key, {"fused": 12.5, "plain": 40}, candidates=[wrong])
    version = messages.function_version(job.set, "1")
    listing = "".join(service.http.get(f"/sets?page={page}").text for page in range(1, 40))
    assert f'href="/sets/{job.set}"' in listing and f'href="/sets/{job.set}?version={version}"' in listing

    assert "N=100 compiled" in text_of(service.http.get(f"/sets/{job.set}"))
    reply = service.http.get(f"/sets/{job.set}?version={version}")
    assert re.search(r"cuda-example, 1 key .* \(1024, 'a/b\?c&d'\) fused 12.5 µs service", text_of(reply))
    page = text_of(service.http.get(html.unescape(re.search(r'href="([^"]*/ranking[^"]*)"', reply.text)[1])))
    assert re.search("Published by service .* node7:41 .* 1 fused 12.5 µs .* 2 plain 40 µs", page)
    assert "wrong result sloppy out: 3 elements differ" in page
    assert "stay in the programs" in text_of(service.http.get(f"/sets/{job.set}/source?version={version}"), 404)

    [cpu] = [device for device in service.client.devices() if device.kind == "cpu"]
    publish(service, job.set, key, {"on_the_cpu": 3}, device=cpu.hardware)
    assert "on_the_cpu" in text_of(service.http.get(f"/sets/{job.set}?version={version}&device={cpu.id}"))

    publish(service, job.set, key, {"fused": 25}, version="2")
    page = text_of(service.http.get(f"/sets/{job.set}/compare?old=1&new=2&device=cuda"))
    assert "fused 12.5 µs fused 25 µs 2.00\N{MULTIPLICATION SIGN} slower" in page
    assert "a client's functions" in text_of(service.http.get(f"/sets/{job.set}/compare?old=1"), 422)


@pytest.mark.slow
def test_a_waiting_tune_says_why_and_where_its_provisional_answer_is_from(start_service):
    service = start_service()
    job = run(service.client, document := make_set(kernel("k")))
    with store_of(service) as connection:
        [device] = service.client.devices()
        add_device(connection, device, "cpu-upgraded", **dict.fromkeys(device.toolchain, "99"))
    waiting = start_job(service, document, device="cpu-upgraded")
    page = text_of(service.http.get(f"/jobs/{waiting}"))
    assert "no worker is serving cpu-upgraded" in page
    assert f"provisional answer is k , which won at N=100 with the toolchain of {job.device}" in page

    with store_of(service) as connection:
        provisional_answer = {
            "name": "k",
            "tunable": "k",
            "params": {},
            "from_key": "N=100",
            "from_version": "0123456789abc",
        }
        connection.execute(
            sa.update(JobRow)
            .filter_by(id=waiting)
            .values(provisional_sought=True, provisional=provisional_answer, detail="paused")
        )
    assert "in version 0123456789 ." in text_of(service.http.get(f"/jobs/{waiting}"))
    assert "cpu-upgraded paused" in text_of(service.http.get("/"))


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
