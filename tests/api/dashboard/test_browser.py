"""The dashboard in real Chromium."""

import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import sqlalchemy as sa
from playwright.sync_api import expect, sync_playwright

from shapetune.api.access import Access
from shapetune.api.answers import Answers
from shapetune.api.dashboard.sessions import Sessions
from shapetune.store import changes, tokens
from shapetune.store.models import Job, Measurement, Winner
from tests.api.dashboard.visits import mixed_field, store_of, text_of
from tests.service_process import TOKEN
from tests.sets import bowl, kernel, make_set, run

CHROMIUM = shutil.which("chromium")
HOSTILE = "\"'></title></svg></pre><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}&amp;"
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs the system's chromium")]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser, service):
    """It fails the test for any error, dialog, or request to another host."""
    surprises = []

    def note(message):
        is_refusal = re.search("status of (401|403|422)", message.text)  # which the tests ask for
        if message.type in ("error", "warning") and not is_refusal:
            surprises.append(message.text)

    with browser.new_context(base_url=service.url) as context:
        page = context.new_page()
        page.on("console", note)
        page.on("pageerror", surprises.append)
        page.on("dialog", lambda dialog: (surprises.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda sent: sent.url.startswith(service.url) or surprises.append(sent.url))
        yield page
    assert not surprises


@pytest.fixture
def link(service):
    with store_of(service) as connection:
        engine = connection.engine
        return Sessions(engine, Access(engine, TOKEN, Answers(1))).link(service.url)


def paste(page, token):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()


def test_from_the_link_through_the_form_to_a_live_search(page, service, link):
    name = service.client.register(make_set(bowl(sides=(100, 100), floor=0.0005))).name
    page.goto(link)
    assert page.url == f"{service.url}/"
    assert page.evaluate("document.cookie") == ""
    overview = page.context.new_page()
    overview.goto("/")

    page.get_by_role("link", name="New tune").click()
    page.locator("select[name=set]").select_option(name)
    page.wait_for_url(f"**/tune?set={name}")
    page.get_by_label("N dimension").fill("many")
    page.get_by_label("Try every candidate").check()
    page.get_by_role("button", name="Tune").click()
    expect(page.get_by_role("alert")).to_contain_text("expected a whole number")
    expect(page.get_by_label("N dimension")).to_have_value("many")
    page.get_by_label("N dimension").fill("64")
    page.get_by_role("button", name="Tune").click()
    page.wait_for_url("**/jobs/*")
    try:
        expect(page.locator("#search .trace")).to_be_attached()
        expect(page.locator("#search h2")).not_to_have_text(page.locator("#search h2").text_content())
        expect(overview.locator("#queue")).to_contain_text(re.compile(rf"running\s*{name}"))
    finally:
        service.client.cancel(page.url.rpartition("/")[2])
    expect(page.locator("h1")).to_contain_text("cancelled")
    expect(page.locator("main[data-live]")).to_have_count(0)
    expect(overview.locator("#queue")).not_to_contain_text(name)

    page.get_by_role("button", name="Sign out").click()
    expect(overview.get_by_role("heading", name="Sign in")).to_be_visible()
    page.goto(link)
    expect(page.get_by_role("alert")).to_contain_text("has been used")


def test_a_cell_leads_to_its_tune_in_either_theme_and_on_a_phone(page, service, link):
    document = make_set(kernel("even", requires=["N % 2 == 0"]), kernel("odd", requires=["N % 2 == 1"]))
    jobs = [run(service.client, document, size=size) for size in (10, 9, 8)]
    page.goto(link)
    page.goto(f"/sets/{document['name']}")
    expect(page.locator("a.cell b")).to_have_text(["A", "B", "A"])
    expect(page.locator(".legend li")).to_have_text(["A even 2 cells", "B odd 1 cell"])
    page.locator("a.cell").nth(1).click()
    page.wait_for_url(f"**/jobs/{jobs[1].job}")
    assert page.locator(".bar rect").bounding_box()["width"] > 100

    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).not_to_have_css("background-color", light)
    page.set_viewport_size({"width": 375, "height": 700})
    for path in (page.url, "/", f"/sets/{document['name']}", "/tune"):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") == 375, path


def test_hostile_names_keys_and_logs_stay_text(page, service):
    document = mixed_field(log=HOSTILE.replace("'", "").replace('"', ""))
    job = run(service.client, document)
    with store_of(service) as connection:
        token = tokens.create(connection, "read", HOSTILE)[1]
        # Sets cannot have such names or keys, but a store that was imported can hold anything.
        winner = job.winner.model_dump() | {"name": HOSTILE, "requires": [HOSTILE], "serves_key": False}
        row = connection.execute(sa.select(Winner).filter_by(version=job.version)).one()._asdict()
        connection.execute(sa.insert(Winner), [row | {"key": f"N=1,T={HOSTILE}", "ranking": [winner]}])
        connection.execute(sa.update(Job).filter_by(id=job.job).values(key=HOSTILE, winner=winner, detail=HOSTILE))
        named = sa.update(Measurement).filter_by(job=job.job)
        connection.execute(named.values(candidate=Measurement.candidate + HOSTILE))
        changes.record(connection, changes.Actor("id", HOSTILE), "pin", job.set, key=HOSTILE, detail=HOSTILE)

    page.goto(f"/jobs/{job.job}")
    paste(page, token)
    page.locator("summary", has_text="broken").click()
    expect(page.locator("details[open] pre")).to_contain_text("#error ></title></svg></pre><img src=x")
    assert HOSTILE in page.title()
    for path in (f"/jobs/{job.job}", "/", "/jobs", f"/sets/{job.set}?x=N&y=T", f"/sets/{job.set}"):
        page.goto(path)
        assert HOSTILE in page.locator("main").text_content(), path
        assert page.locator("img, script").count() == 2, path  # the icon, and live.js
    page.locator("select[name='at.T']").select_option(HOSTILE)
    page.wait_for_url("**at.T=*onerror*")
    expect(page.locator("a.cell")).to_have_attribute("title", f"N=1,T={HOSTILE}: {HOSTILE}")


def test_a_page_on_another_port_cannot_send_the_form(page, service, link):
    name = service.client.register(make_set(kernel("k"))).name
    page.goto(link)
    fields = {"set": name, "value.N": 8, "proof": page.locator("[name=proof]").input_value()}

    class Neighbour(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            inputs = "".join(f'<input name="{field}" value="{value}">' for field, value in fields.items())
            self.wfile.write(f'<form method="post" action="{service.url}/tune">{inputs}<button>Go</button>'.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Neighbour) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            neighbour = page.context.new_page()
            neighbour.goto(f"http://127.0.0.1:{server.server_port}")
            neighbour.get_by_role("button").click()
            expect(neighbour.get_by_role("alert")).to_have_text("this form was sent from another site")
        finally:
            server.shutdown()
    assert name not in text_of(service.http.get("/jobs"))
