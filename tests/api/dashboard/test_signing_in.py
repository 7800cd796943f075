"""Who may see the pages and send the form."""

import re
import subprocess
import sys
import time

import pytest
import sqlalchemy as sa

from shapetune.api.dashboard.forms import MAX_FORM_BYTES
from shapetune.store import database, tokens
from shapetune.store.models import Token
from tests.api.dashboard.visits import cookie_of, get, post, printed_link, sign_in, store_of, text_of
from tests.service_process import TOKEN, clean_environment
from tests.sets import kernel, make_set

PAGES = ["/", "/sets", "/sets/matmul", "/jobs", "/jobs/any", "/sweeps/any", "/tune", "/sets?page=0"]


def make_token(service, scope, url=None):
    with store_of(service, url) as connection:
        return tokens.create(connection, scope, f"a {scope}r")[1]


def proof_in(service, cookie):
    return re.search(r'name="proof" value="(\w+)"', get(service, "/tune", cookie=cookie).text)[1]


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
    assert [post(service, path, {}).status_code for path in ("/tune", "/sign-out")] == [401, 401]
    assert not {*PAGES, "/sign-in", "/sets/{name}"} & service.http.get("/openapi.json").json()["paths"].keys()


def test_sessions_last_as_long_as_their_tokens_in_every_process(start_service, database_url):
    options = {"devices": None, "SHAPETUNE_LOG_LEVEL": "debug"}
    first = start_service(f"--database={database_url}", **options)
    second = start_service(f"--database={database_url}", folder="second", SHAPETUNE_TOKEN="another", **options)
    host = {"host": first.url.removeprefix("http://")}  # as behind one load balancer

    link = printed_link(first)
    code = link.rpartition("=")[2]
    assert TOKEN not in link
    own = cookie_of(reply := get(first, link))
    assert {"httponly", "samesite=lax"} < {*reply.headers["set-cookie"].lower().split("; ")}
    assert "has been used" in text_of(get(first, link), 401)
    assert get(first, link, cookie=own).status_code == 303
    assert get(first, "/", cookie=own).status_code == 200
    assert get(second, "/", cookie=own, **host).status_code == 401  # where the service's token is another

    token = make_token(first, "tune", database_url)
    cookie = sign_in(first, token)
    assert "a tuner · tune" in text_of(get(second, "/", cookie=cookie, **host))
    with store_of(first, database_url) as connection:
        assert [row.name for row in tokens.listing(connection)] == ["a tuner"]
        stored = str(connection.execute(sa.select(Token)).all())
        tokens.revoke(connection, token)
    assert [get(each, "/", cookie=cookie, **host).status_code for each in (first, second)] == [401, 401]

    with store_of(first, database_url) as connection:
        connection.execute(sa.update(Token).where(Token.expires_at.is_not(None)).values(expires_at=time.time() - 1))
    assert get(first, "/", cookie=own).status_code == 401
    assert get(second, printed_link(second)).status_code == 401

    secrets = [TOKEN, token, code, own.partition("=")[2], cookie.partition("=")[2]]
    assert not any(secret in stored + first.log.read_text() + second.log.read_text() for secret in secrets)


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
        assert {*connection.scalars(sa.select(Token.digest))} == {*"cde", "another's", tokens.digest_of(token.encode())}
        assert tokens.find(connection, "e") is None
    engine.dispose()


def test_a_session_is_no_token_and_ends_on_signing_out(service):
    cookie = sign_in(service, make_token(service, "publish"))
    secret = cookie.partition("=")[2]
    for path in ("/v1/devices", "/metrics"):
        assert get(service, path, cookie=cookie, authorization=f"Bearer {secret}").status_code == 401
        assert get(service, path, cookie=cookie).status_code == 401
    assert post(service, "/sign-in", {"token": secret}).status_code == 401
    assert get(service, f"/sign-in?code={secret}").status_code == 401

    assert post(service, "/sign-out", {}, cookie=cookie).status_code == 403
    assert post(service, "/sign-out", {"proof": proof_in(service, cookie)}, cookie=cookie).status_code == 303
    assert get(service, "/", cookie=cookie).status_code == 401


def test_signing_in_leads_back_only_to_our_own_pages(service):
    assert 'name="back_to" value="/sets/matmul?x=N"' in get(service, "/sets/matmul?x=N").text
    for back_to in ("/sets/matmul?x=N", "//elsewhere.invalid", "/\\elsewhere.invalid", "https://elsewhere.invalid", ""):
        reply = post(service, "/sign-in", {"token": f" {TOKEN}\n", "back_to": back_to})
        assert reply.headers["location"] == (back_to if back_to.startswith("/sets") else "/")
    assert "Secure" not in reply.headers["set-cookie"]
    behind_tls = post(service, "/sign-in", {"token": TOKEN}, **{"x-forwarded-proto": "https"})
    assert "Secure" in behind_tls.headers["set-cookie"]


def test_the_form_needs_the_tune_scope(service, form):
    token = make_token(service, "read")
    cookie = sign_in(service, token)
    assert "You cannot start a tune" in text_of(get(service, "/tune", cookie=cookie))
    form |= {"proof": proof_in(service, cookie)}
    for headers in ({"cookie": cookie}, {"authorization": f"Bearer {token}"}):
        assert "the scope tune" in text_of(post(service, "/tune", form, **headers), 403)
    assert form["set"] not in text_of(service.http.get("/jobs"))


def test_the_form_is_taken_only_from_our_own_page(service, form):
    cookie, other = sign_in(service, TOKEN), sign_in(service, TOKEN)
    proven = form | {"proof": proof_in(service, cookie)}
    for sent, headers in [
        (form, {}),
        (form | {"proof": proof_in(service, other)}, {}),
        (form | {"proof": "é"}, {}),
        (proven, {"origin": "http://127.0.0.1:1"}),
        (proven, {"origin": "null"}),
        (proven, {"sec-fetch-site": "same-site"}),
    ]:
        assert post(service, "/tune", sent, cookie=cookie, **headers).status_code == 403
    assert post(service, "/sign-in", {"token": TOKEN}, origin="http://127.0.0.1:1").status_code == 403
    assert form["set"] not in text_of(service.http.get("/jobs"))
    assert post(service, "/tune", proven, cookie=cookie, origin=service.url).status_code == 303
    assert form["set"] in text_of(service.http.get("/jobs"))


@pytest.mark.parametrize("path", ["/tune", "/sign-in"])
def test_a_form_has_a_limit_whether_or_not_it_declares_its_length(service, path):
    body = b"a" * (MAX_FORM_BYTES + 1)
    assert [service.http.post(path, content=content).status_code for content in (body, iter([body]))] == [413, 413]
