"""The dashboard in real Chromium."""

import re
import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

import pytest
import sqlalchemy as sa
from playwright.sync_api import expect, sync_playwright

from shapetune.server.store import changes, measurements, tokens
from shapetune.server.store.models import JobRow, MeasurementRow, WinnerRow
from shapetune.tuning.outcome import Outcome, Status
from tests.proxy_process import Proxy, needs_nginx
from tests.server.dashboard.visits import (
    add_device,
    get,
    make_token,
    mixed_field,
    publish,
    served_at_a_terminal,
    store_of,
    text_of,
)
from tests.service_process import TOKEN
from tests.sets import bowl, kernel, make_set, run, scripted, scripted_bowl, sleeper, start_job

CHROMIUM = shutil.which("chromium")
HOSTILE = "\"'></title></svg></pre><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}&amp;"
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs the system's chromium")]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@contextmanager
def page_at(browser, url):
    """It agrees to each question, and fails the test for any error, other dialog, or request outside `url`."""
    surprises = []

    def note(message):
        is_refusal = re.search("status of (401|403|404|422)", message.text)  # which the tests ask for
        if message.type in ("error", "warning") and not is_refusal:
            surprises.append(message.text)

    def answer(dialog):
        if dialog.type != "confirm":
            surprises.append(dialog.message)
        dialog.accept()

    with browser.new_context(base_url=f"{url}/", ignore_https_errors=True) as context:
        page = context.new_page()
        page.on("console", note)
        page.on("pageerror", surprises.append)
        page.on("dialog", answer)
        page.on("request", lambda sent: sent.url.startswith(f"{url}/") or surprises.append(sent.url))
        yield page
    assert not surprises


@pytest.fixture
def page(browser, service):
    with page_at(browser, service.url) as page:
        yield page


def press(within, label):
    within.get_by_role("button", name=label, exact=True).click()


def follow(within, label):
    within.get_by_role("link", name=label, exact=True).click()


def paste(page, token):
    page.get_by_label("Token").fill(token)
    press(page, "Sign in")
    expect(page.locator("#sign-in")).to_have_count(0)


def enter(page, path, token=TOKEN):
    page.goto(path)
    paste(page, token)


def test_from_the_form_to_a_live_search_that_is_cancelled(page, service):
    name = service.client.register(make_set(bowl(sides=(100, 100), floor=0.0005))).name
    enter(page, "/sign-in")
    expect(page).to_have_url(f"{service.url}/")
    overview = page.context.new_page()
    overview.goto("/")

    follow(page, "New tune")
    page.locator("select[name=set]").select_option(name)
    page.wait_for_url(f"**/tune?set={name}")
    page.get_by_label("N dimension").fill("1e3")
    page.get_by_label("Try every candidate").check()
    press(page, "Tune")
    expect(page.get_by_role("alert")).to_contain_text("in digits")
    expect(page.get_by_label("N dimension")).to_have_value("1e3")
    expect(page.get_by_label("N dimension")).to_be_focused()
    page.get_by_label("N dimension").fill("64")
    press(page, "Tune")
    page.wait_for_url("**/jobs/*")
    job = page.url.rpartition("/")[2]
    try:
        expect(page.locator("#search .trace")).to_be_attached()
        expect(page.locator("#search h2")).not_to_have_text(page.locator("#search h2").text_content())
        expect(overview.locator("#queue")).to_contain_text(re.compile(rf"running\s*{name}"))
        press(page, "Cancel")
        expect(page.locator("h1")).to_contain_text("cancelled")
    finally:
        service.client.cancel(job)
    expect(page.locator("main[data-live]")).to_have_count(0)
    expect(overview.locator("#queue")).not_to_contain_text(name)

    follow(page, "Tune again")
    expect(page.get_by_label("N dimension")).to_have_value("64")
    press(page, "Sign out")
    expect(overview.get_by_role("heading", name="Sign in")).to_be_visible()


def test_the_printed_link_signs_in_with_one_click_and_only_once(browser, tmp_path):
    with served_at_a_terminal(tmp_path) as served, page_at(browser, served.url) as page:
        for _ in range(2):
            page.goto(served.link)
            expect(page.get_by_role("heading", name="Overview")).to_be_visible()
            assert page.url == f"{served.url}/"
        press(page, "Sign out")
        page.wait_for_url("**/sign-in")
        page.goto(served.link)
        expect(page.get_by_role("alert")).to_contain_text("has been used")


def test_a_server_on_another_port_gets_nothing_and_can_do_nothing(page, service):
    name = service.client.register(make_set(kernel("k"))).name
    received = []

    class Neighbour(BaseHTTPRequestHandler):
        def do_GET(self):
            received.append(dict(self.headers))
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            inputs = f'<input name="set" value="{name}"><input name="value.N" value="8">'
            self.wfile.write(f'<form method="post" action="{service.url}/tune">{inputs}<button>Go</button>'.encode())

    enter(page, "/")
    with ThreadingHTTPServer(("127.0.0.1", 0), Neighbour) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            with page.context.expect_page() as opened:
                page.evaluate("address => void open(address)", f"http://127.0.0.1:{server.server_port}/sets")
            neighbour = opened.value
            neighbour.wait_for_load_state()
            seen = neighbour.evaluate("[document.cookie, document.referrer, localStorage.length, opener]")
            assert seen == ["", "", 0, None]
            read = "address => fetch(address, {credentials: 'include'}).then(reply => reply.text(), () => null)"
            assert neighbour.evaluate(read, f"{service.url}/") is None
            press(neighbour, "Go")
            neighbour.wait_for_url(f"{service.url}/tune")
        finally:
            server.shutdown()
    [session] = page.evaluate("Object.values(localStorage)")
    assert get(service, "/", session).status_code == 200
    assert received and session not in str(received) and not page.context.cookies()
    assert {get(service, "/", **headers).status_code for headers in received} == {401}
    assert name not in text_of(service.http.get("/jobs"))


def test_a_form_outlasts_its_sign_in_and_an_old_tab_signs_out(page, service):
    name = service.client.register(make_set(kernel("k"))).name
    enter(page, f"/tune?set={name}", token := make_token(service, "tune"))
    old = page.context.new_page()
    old.goto("/sets")
    page.get_by_label("N dimension").fill("77")
    with store_of(service) as connection:
        tokens.revoke(connection, token)
    press(page, "Tune")
    expect(page.locator("#kept")).to_be_visible()
    paste(page, TOKEN)
    expect(page.get_by_label("N dimension")).to_have_value("77")
    press(page, "Tune")
    expect(page.locator("h1")).to_contain_text("N=77")

    [session] = page.evaluate("Object.values(localStorage)")
    press(old, "Sign out")
    expect(old.get_by_role("heading", name="Sign in")).to_be_visible()
    assert get(service, "/", session).status_code == 401


def test_lists_agree_with_the_page_after_an_arrow_key_and_after_back(page, service):
    enter(page, "/tune?set=softmax")
    choice, tuned = page.locator("select[name=set]"), page.locator("#tune [name=set]")
    page.evaluate("window.isTheSamePage = true")
    choice.focus()
    page.keyboard.press("ArrowDown")
    expect(tuned).not_to_have_value("softmax")
    expect(tuned).to_have_value(choice.input_value())
    expect(choice).to_be_focused()
    assert page.evaluate("window.isTheSamePage")
    page.go_back()
    expect(tuned).to_have_value("softmax")
    expect(choice).to_have_value("softmax")

    first = run(service.client, document := make_set(kernel("first")))
    second = run(service.client, document | {"tunables": [kernel("second")]})
    for path, field, before, after, shown in [
        (f"/sets/{first.set}", "version", second.version, first.version, "N=100 second"),
        (f"/jobs?set={first.set}", "status", "", "failed", "N=100 second"),
    ]:
        page.goto(path)
        page.locator(f"select[name={field}]").select_option(after)
        expect(page.locator("main")).not_to_contain_text(shown)
        follow(page, "Overview")
        page.go_back()
        expect(page.locator(f"select[name={field}]")).to_have_value(after)
        page.go_back()
        expect(page.locator("main")).to_contain_text(shown)
        expect(page.locator(f"select[name={field}]")).to_have_value(before)


def test_a_log_stays_where_it_was_scrolled_while_the_page_changes(page, service):
    job = start_job(service, sleeper(1, timeout=60))
    service.client.cancel(job)
    log = "\n".join(f"line {number}" for number in range(300))

    def record(*outcomes):
        with store_of(service) as connection:
            measurements.clear(connection, job)
            measurements.add(connection, job, outcomes)

    def mark(status):
        with store_of(service) as connection:
            connection.execute(
                sa.update(JobRow).filter_by(id=job).values(status=status, queue_entry="none", worker=None)
            )

    broken = Outcome("broken", Status.COMPILE_ERROR, detail=log)
    record(broken)
    mark("running")
    try:
        enter(page, f"/jobs/{job}")
        page.locator("summary").click()
        page.locator("details pre").evaluate("log => log.scrollTop = 900")
        record(broken, Outcome("late", Status.TIMEOUT, detail="late"), Outcome("good", Status.MEASURED, 1e-3, 0, (1,)))
        expect(page.locator("#failed")).to_contain_text("2 candidates")
        assert page.locator("details[open] pre").evaluate("log => log.scrollTop") == 900
    finally:
        mark("cancelled")


def test_a_cell_leads_to_its_tune_in_either_theme(page, service):
    document = make_set(kernel("even", requires=["N % 2 == 0"]), kernel("odd", requires=["N % 2 == 1"]))
    jobs = [run(service.client, document, size=size) for size in (10, 9, 8)]
    enter(page, f"/sets/{document['name']}")
    expect(page.locator("a.cell b")).to_have_text(["A", "B", "A"])
    expect(page.locator(".legend li")).to_have_text(["A even 2 cells", "B odd 1 cell"])
    page.locator("a.cell").nth(1).click()
    page.wait_for_url(f"**/jobs/{jobs[1].job}")
    assert page.locator(".bar rect").bounding_box()["width"] > 100

    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).not_to_have_css("background-color", light)


def test_nothing_is_off_a_narrow_screen_or_too_small_to_read(page, service):
    document = make_set(scripted_bowl())
    document["name"] = document["name"].replace("-", "_").ljust(61, "w")
    job = run(service.client, document, budget={"evaluations": 12})
    service.client.register(document | {"tunables": [scripted(1e-3, "k" * 61)]})
    sweep = service.client.start_sweep(job.set, grid={"N": [100]}, device="cpu").sweep
    service.http.get(f"/v1/sweeps/{sweep}?wait=60")
    address, old = f"/sets/{job.set}", f"version={job.version}"
    enter(page, "/")
    outside = """parts => parts.filter(part => part.getBoundingClientRect().right > innerWidth)
        .map(part => part.outerHTML.slice(0, 200))"""
    for path in (
        *("/", "/sets", "/jobs", "/sweeps", f"/sweeps/{sweep}", f"/tune?set={job.set}", f"{address}?{old}"),
        *(f"{address}/source", f"{address}/compare", f"{address}/ranking?key={job.key}&{old}", f"/jobs/{job.job}"),
    ):
        page.goto(path)
        for width in (900, 390):
            page.set_viewport_size({"width": width, "height": 700})
            assert page.locator("body *:not(summary *)").evaluate_all(outside) == [], path
    sizes = "labels => labels.map(label => parseFloat(getComputedStyle(label).fontSize) * label.getScreenCTM().a)"
    assert min(page.locator(".chart text").evaluate_all(sizes)) >= 11

    page.goto("/")
    page.goto(f"/jobs/{job.job}#untimed")
    expect(page.locator("#untimed")).to_be_in_viewport()
    page.reload()
    expect(page.locator("#untimed")).to_be_in_viewport()


def test_hostile_names_keys_and_logs_stay_text(page, service):
    document = mixed_field(log=HOSTILE.replace("'", "").replace('"', ""))
    job = run(service.client, document)
    address = f"/sets/{job.set}"
    edited = service.client.register(document | {"tunables": [kernel("k", before=f"// {HOSTILE}")]}, current=False)
    publish(service, job.set, HOSTILE, {HOSTILE: 1}, origin=HOSTILE)
    with store_of(service) as connection:
        token = tokens.create(connection, "read", HOSTILE)[1]
        # Sets cannot have such names or keys, but a store that was imported can hold anything.
        winner = job.winner.model_dump() | {"name": HOSTILE, "requires": [HOSTILE], "serves_key": False}
        row = connection.execute(sa.select(WinnerRow).filter_by(version=job.version)).one()._asdict()
        connection.execute(sa.insert(WinnerRow), [row | {"key": f"N=1,T={HOSTILE}", "ranking": [winner]}])
        connection.execute(sa.update(JobRow).filter_by(id=job.job).values(key=HOSTILE, winner=winner, detail=HOSTILE))
        named = sa.update(MeasurementRow).filter_by(job=job.job)
        connection.execute(named.values(candidate=MeasurementRow.candidate + HOSTILE))
        changes.record(connection, changes.Actor("id", HOSTILE), "pin", job.set, key=HOSTILE, detail=HOSTILE)

    page.goto(f"/jobs/{job.job}")
    paste(page, token)
    page.locator("summary", has_text="broken").click()
    expect(page.locator("details[open] pre")).to_contain_text("#error ></title></svg></pre><img src=x")
    assert HOSTILE in page.title()
    functions = [f"{address}?version=1", f"{address}/ranking?{urlencode({'version': 1, 'key': HOSTILE})}"]
    code = [f"{address}/source?version={edited.version}", f"{address}/compare?old={job.version}&new={edited.version}"]
    for path in (f"/jobs/{job.job}", "/", "/jobs", *functions, *code, f"{address}?x=N&y=T", address):
        page.goto(path)
        assert HOSTILE in page.locator("main").text_content(), path
        assert page.locator("img, script").count() == 2, path  # the icon, and pages.js
    page.locator("select[name='at.T']").select_option(HOSTILE)
    page.wait_for_url("**at.T=*onerror*")
    expect(page.locator("a.cell")).to_have_attribute("title", f"N=1,T={HOSTILE}: {HOSTILE}")


def operate(page, service):
    """Each button in turn, by links alone. The page is at the overview."""
    document = make_set(scripted(1e-4, "quick"), scripted(1e-3, "slow"))
    old = run(service.client, document)
    new = service.client.register(document | {"tunables": [scripted(4e-4, "quick"), scripted(1e-3, "slow")]})

    def served():
        return service.http.get(f"/v1/winners/{old.set}/{old.key}", params={"device": old.device}).json()

    follow(page.locator("#latest"), old.set)
    follow(page.locator("#title"), "Source")
    expect(page.locator("main")).to_contain_text("took(0.0001)")
    page.go_back()
    follow(page, "Compare with current")
    expect(page.locator("del")).to_have_text(["    took(0.0001)"])
    expect(page.locator("ins")).to_have_text(["    took(0.0004)"])
    press(page, "Tune the new version at these shapes")
    expect(page.locator("h1")).to_contain_text("done")
    page.go_back()
    expect(page.locator("#times tr").last).to_contain_text(re.compile(r"100 µs.*400 µs\s*4.00.\s*slower", re.S))
    assert served()["version"] == new.version

    follow(page, old.set)
    press(page, "Roll back to this")
    expect(page.locator("#changes")).to_contain_text("rollback")
    assert served()["version"] == old.version
    follow(page.locator("#winners"), old.key)
    press(page.locator("tr", has_text="slow"), "Pin")
    expect(page.locator("#ranking tr").nth(1)).to_contain_text("slow pinned")
    assert served()["winner"]["name"] == "slow"
    press(page, "Unpin")
    expect(page.locator("#ranking")).not_to_contain_text("pinned")
    press(page, "Re-tune")
    expect(page.locator("h1")).to_contain_text(re.compile("Sweep of.*done"))
    assert served()["job"] != old.job
    page.go_back()

    # The page must load before the pin does, or it has no such button.
    expect(page.get_by_role("button", name="Invalidate", exact=True)).to_be_visible()
    service.client.pin(old.set, old.key, device=old.device)
    press(page, "Invalidate")
    expect(page.get_by_role("alert")).to_contain_text("unpin it first")
    service.client.unpin(old.set, old.key, device=old.device)
    press(page, "Invalidate")
    expect(page.locator("main")).to_contain_text("no winners on this device")
    assert served()["code"] == "not_tuned"

    busy = service.client.register(sleeper(0.5)).name
    sweep = service.client.start_sweep(busy, grid={"N": list(range(1, 30))}, device=old.device).sweep
    follow(page, "Sweeps")
    follow(page.locator(f"#sweep-{sweep}"), "29 shapes")
    press(page, "Cancel")
    expect(page.locator("h1")).to_contain_text("cancelled")


@needs_nginx
def test_an_operator_behind_a_proxy_with_tls_and_a_prefix(browser, service, tmp_path):
    with Proxy(tmp_path, service.url) as proxy, page_at(browser, proxy.url) as page:
        enter(page, "sign-in")
        expect(page).to_have_url(f"{proxy.url}/")
        assert page.locator(".brand img").evaluate("icon => icon.decode().then(() => icon.naturalWidth)")
        operate(page, service)
        page.goto("nothing/here")
        expect(page.get_by_role("alert")).to_contain_text("no page at this address")
        press(page, "Sign out")
        expect(page).to_have_url(f"{proxy.url}/sign-in")


def test_an_operator_on_postgresql_with_several_devices(browser, start_service, postgres_server):
    service = start_service(f"--database={(url := postgres_server.new_database())}")
    job = run(service.client, make_set(kernel("compiled")))
    with store_of(service, url) as connection:
        [device] = service.client.devices()
        add_device(connection, device, "cpu-other")
        add_device(connection, device, "cpu-with-scipy", scipy="99")
    for hardware, time in (("cuda-a100", 20), ("cuda-h100", 10)):
        publish(service, "attention", "(8, 64)", {"fused": time, "plain": 50}, device=hardware)

    with page_at(browser, service.url) as page:
        enter(page, f"/sets/{job.set}")
        choice = page.locator("select[name=device]")
        expect(choice.locator("option")).to_have_text(
            [f"{device.id}, 1 key", "cpu-with-scipy, 1 key", "cpu-other, 0 keys"]
        )
        choice.select_option("cpu-with-scipy")
        expect(page.locator("#winners")).to_contain_text("found with another toolchain")
        choice.select_option("cpu-other")
        expect(page.locator("main")).to_contain_text("no winners on this device")
        follow(page, "Tune a shape")
        page.get_by_label("N dimension").fill("8")
        press(page, "Tune")
        expect(page.locator("#waiting")).to_contain_text("no worker is serving cpu-other")
        press(page, "Cancel")
        expect(page.locator("h1")).to_contain_text("cancelled")

        follow(page, "Sets")
        follow(page, "attention")
        choice.select_option("cuda-h100")
        expect(page.locator("#winners")).to_contain_text("10 µs")
        follow(page, "(8, 64)")
        press(page.locator("tr", has_text="plain"), "Pin")
        expect(page.locator("#ranking")).to_contain_text("plain pinned")
        winners = [service.client.winners("attention", device=each)[0].winner for each in ("cuda-a100", "cuda-h100")]
        assert [winner.name for winner in winners] == ["fused", "plain"]

        follow(page, "Overview")
        expect(page.locator("#devices .card")).to_have_count(3)
        operate(page, service)
