"""Who may see the pages and send the form."""

import re
import subprocess
import sys
import time

import pytest
import sqlalchemy as sa

from shapetune.server.dashboard.forms import MAX_FORM_BYTES
from shapetune.server.store import database, tokens
from shapetune.server.store.models import TokenRow
from tests.server.dashboard.visits import get, make_token, post, served_at_a_terminal, sign_in, store_of, text_of
from tests.service_process import TOKEN, clean_environment
from tests.sets import kernel, make_set

PAGES = ["/", "/sets", "/sets/matmul", "/jobs", "/jobs/any", "/sweeps/any", "/tune", "/sets?page=0"]
PAGES += ["/sweeps", "/rejections", "/sets/matmul/source", "/sets/matmul/compare", "/sets/matmul/ranking?key=_"]


@pytest.fixture
def form(service):
    return {"set": service.client.register(make_set(kernel("k"))).name, "device": "cpu", "value.N": "8"}


def test_every_page_needs_a_token_and_is_confined(service):
    for path in PAGES:
        replies = [get(service, path), get(service, path, authorization="Bearer no"), service.http.get(path)]
        assert [reply.status_code == 401 for reply in replies] == [True, True, False], path
        assert replies[0].headers["www-authenticate"] == "Bearer"
        assert "matmul" not in text_of(replies[0], 401)
        for reply in replies:
            assert reply.headers["cache-control"] == "no-store"
            assert {"default-src 'none'", "frame-ancestors 'none'"} < {
                *reply.headers["content-security-policy"].split("; ")
            }
    assert post(service, "/tune").status_code == 401
    assert not {*PAGES, "/sign-in", "/sets/{name}"} & service.http.get("/openapi.json").json()["paths"].keys()


def test_sessions_last_as_long_as_their_tokens_in_every_process(start_service, database_url):
    options = {"devices": None, "SHAPETUNE_LOG_LEVEL": "debug"}
    first = start_service(f"--database={database_url}", **options)
    second = start_service(f"--database={database_url}", folder="second", SHAPETUNE_TOKEN="another", **options)

    own = sign_in(first, TOKEN)
    assert get(first, "/", own).status_code == 200
    assert get(second, "/", own).status_code == 401  # where the service's token is another

    token = make_token(first, "tune", database_url)
    session = sign_in(first, token)
    assert "the tune token · tune" in text_of(get(second, "/", session))
    with store_of(first, database_url) as connection:
        assert [row.name for row in tokens.listing(connection)] == ["the tune token"]
        stored = str(connection.execute(sa.select(TokenRow)).all())
        tokens.revoke(connection, token)
    assert [get(each, "/", session).status_code for each in (first, second)] == [401, 401]

    with store_of(first, database_url) as connection:
        connection.execute(
            sa.update(TokenRow).where(TokenRow.expires_at.is_not(None)).values(expires_at=time.time() - 1)
        )
    assert get(first, "/", own).status_code == 401

    logs = first.log.read_text() + second.log.read_text()
    assert not any(secret in stored + logs for secret in (TOKEN, token, own, session))
    assert first.process.stdout.readline() == f"Dashboard (sign in with a token): {first.url}/\n"


@pytest.mark.slow
def test_a_terminal_gets_a_link_that_works_once_and_only_while_its_service_runs(tmp_path):
    with served_at_a_terminal(tmp_path) as served:
        address, _, code = served.link.partition("#code=")
        assert address == f"{served.url}/sign-in"
        assert get(served, "/", code).status_code == 401
        session = post(served, "/sign-in", {"code": code}).json()["session"]
        assert "service · publish" in text_of(get(served, "/", session))
        assert "has been used" in text_of(post(served, "/sign-in", {"code": code}), 401)
        assert post(served, "/sign-in", {"code": code}, session).json() == {"session": session}
        pasted = sign_in(served, TOKEN)
    with served_at_a_terminal(tmp_path) as again:
        assert [get(again, "/", each).status_code for each in (session, pasted)] == [401, 200]


def test_an_embedded_service_prints_no_link(tmp_path):
    command = [sys.executable, "-m", "shapetune", "serve", "--embedded", "--no-worker", "--port=0"]
    with subprocess.Popen(
        command, env=clean_environment(tmp_path), stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as served:
        assert re.fullmatch(rb"Serving on http://\S+\n", served.stdout.readline())
        served.stdin.close()
        assert served.stdout.read() == b""


def test_passes_do_not_pile_up(database_url, monkeypatch):
    monkeypatch.setattr(tokens, "_MOST_PASSES", 3)
    engine = database.open_database(database_url)
    with engine.begin() as connection:
        holder, token = tokens.create(connection, "read", "kept")
        tokens.add_pass(connection, "expired", "service", "publish", -1)
        tokens.add_pass(connection, "another's", "service", "publish", 60)
        for digest in "abcde":
            tokens.add_pass(connection, digest, holder, "read", 60)
        assert {*connection.scalars(sa.select(TokenRow.digest))} == {
            *"cde",
            "another's",
            tokens.digest_of(token.encode()),
        }
        assert tokens.find(connection, "e") is None
    engine.dispose()


def test_a_session_is_no_token_and_no_cookie_and_ends_on_signing_out(service):
    reply = post(service, "/sign-in", {"token": f" {make_token(service, 'publish')}\n"})
    session = reply.json()["session"]
    assert "set-cookie" not in reply.headers
    for path in ("/v1/devices", "/metrics"):
        assert get(service, path, session, authorization=f"Bearer {session}").status_code == 401
    assert [post(service, "/sign-in", {field: session}).status_code for field in ("token", "code")] == [401, 401]

    assert get(service, "/", session).status_code == 200
    for _ in range(2):
        assert post(service, "/sign-out", session=session).headers["location"] == "/sign-in"
        assert get(service, "/", session).status_code == 401


def test_a_cookie_from_release_0_2_0_is_no_session(service):
    with store_of(service) as connection:
        holder = tokens.create(connection, "publish", "old")[0]
        tokens.add_pass(connection, tokens.digest_of(b"session leaked"), holder, "publish", 60)
    cookie = f"shapetune-session-{service.url.rpartition(':')[2]}=leaked"
    assert get(service, "/", "leaked", cookie=cookie).status_code == 401


def test_the_form_needs_the_tune_scope(service, form):
    token = make_token(service, "read")
    session = sign_in(service, token)
    assert "You cannot start a tune" in text_of(get(service, "/tune", session))
    for headers in ({"session": session}, {"authorization": f"Bearer {token}"}):
        assert "the scope tune" in text_of(post(service, "/tune", form, **headers), 403)
    assert form["set"] not in text_of(service.http.get("/jobs"))


def test_a_token_that_a_proxy_adds_counts_only_for_our_own_forms(service, form):
    added = {"authorization": f"Bearer {TOKEN}"}
    for headers in ({"origin": "http://127.0.0.1:1"}, {"origin": "null"}, {"sec-fetch-site": "same-site"}):
        for path in ("/tune", f"/sets/{form['set']}/invalidate"):
            assert post(service, path, form, **added, **headers).status_code == 403
    assert form["set"] not in text_of(service.http.get("/jobs"))
    assert post(service, "/tune", form, origin=service.url, **added).status_code == 303
    assert form["set"] in text_of(service.http.get("/jobs"))


@pytest.mark.parametrize("path", ["/tune", "/sign-in"])
def test_a_form_has_a_limit_whether_or_not_it_declares_its_length(service, path):
    body = b"a" * (MAX_FORM_BYTES + 1)
    assert [service.http.post(path, content=content).status_code for content in (body, iter([body]))] == [413, 413]
