"""The map's cells that nobody has tuned."""

import re

import pytest

from shapetune.server.store.predictors import Predictions
from tests.server.dashboard.visits import store_of, text_of
from tests.service_process import eventually
from tests.sets import N, X, Y, make_set, scripted

pytestmark = pytest.mark.slow


def test_a_vacant_cell_shows_its_predicted_winner_in_words_and_leads_to_the_form(service, client):
    kernel = scripted("1e-3 * (1 + abs(p['WIDE'] - (n > 40)))", params={"WIDE": [0, 1, 2]})
    args = [X | {"shape": ["M", "N"]}, Y | {"shape": ["M", "N"]}, N]
    document = make_set(kernel, args=args, requires=["M + N != 80"])
    version, name = client.register(document).version, document["name"]
    vacant = [(8, 16), (4, 128), (64, 16)]
    shapes = [{"M": m, "N": n} for m in (4, 8, 64) for n in (16, 32, 64, 128) if (m, n) not in vacant]
    device = client.sweep(name, shapes, device="cpu").device

    def is_fitted():
        with store_of(service) as connection:
            return Predictions().get(connection, version, device)

    eventually(is_fitted, seconds=120)
    page = service.http.get(f"/sets/{name}")
    cells = re.findall(r'<a class="cell predicted [^>]*title="(\S+): (\S+) is predicted[^>]*href="([^"]*)"', page.text)
    assert [cell[:2] for cell in cells] == [("M=4,N=128", "k[WIDE=1]"), ("M=8,N=16", "k[WIDE=0]")]
    assert len(re.findall(r"A\d\? predicted", text_of(page))) == 2
    assert page.text.count("cell vacant") == 1  # the set takes no such shape
    assert 'value="128"' in service.http.get(cells[0][2].replace("&amp;", "&")).text
