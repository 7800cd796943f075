"""What the dashboard's tests share."""

import html
import re
from contextlib import contextmanager
from urllib.parse import quote

import httpx

from shapetune.store import database
from tests.sets import DOUBLE, dawdle, kernel, make_set, python

BOUNDS = [
    {"ops_count": "N", "throughput": "peak_ops", "threshold": 0},
    {"ops_count": "8 * N", "throughput": "peak_bytes", "threshold": 0},
]


@contextmanager
def store_of(service, url=None):
    engine = database.open_database(url or f"sqlite:///{quote(str(service.data))}/shapetune.db")
    try:
        with engine.begin() as connection:
            yield connection
    finally:
        engine.dispose()


def get(service, path, **headers):
    """With no token and no cookie but those given."""
    return httpx.get(service.url + path, headers=headers, trust_env=False, verify=False)


def post(service, path, form, **headers):
    return httpx.post(service.url + path, data=form, headers=headers, trust_env=False, verify=False)


def cookie_of(reply):
    assert reply.status_code == 303, reply.text
    return reply.headers["set-cookie"].partition(";")[0]


def sign_in(service, token):
    return cookie_of(post(service, "/sign-in", {"token": token}))


def printed_link(service):
    """Its path and query. It can be read once."""
    return service.process.stdout.readline().split()[-1].removeprefix(service.url)


def text_of(reply, status=200):
    assert reply.status_code == status, reply.text
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", reply.text.replace("<wbr>", ""))).split())


def mixed_field(log="no good"):
    """One candidate for each fate."""
    return make_set(
        kernel("quick"),
        kernel("slow", dawdle(300) + DOUBLE),
        kernel("broken", before=f"#error {log}"),
        kernel("idle", ""),
        kernel("fussy", requires=["N < 3"]),
        python(f"def f(x):\n    raise ValueError({log!r})", "thrower"),
        bounds=BOUNDS,
    )
