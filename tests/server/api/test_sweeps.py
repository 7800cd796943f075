import numpy as np
import pytest

import shapetune as st
from tests.service_process import TOKEN, eventually
from tests.sets import bowl, kernel, make_set, racing, run, sleeper, start_job


def registered(client, document):
    return client.register(document).name


def test_a_grid_and_a_list_are_tuned_once_for_each_key_from_the_middle(client):
    name = registered(client, make_set(kernel("k"), key={"N": "anchor(N)"}, requires=["N != 3"]))
    sweep = client.sweep(name, grid={"N": [3, 4, 7, 8, 16, 32, np.int64(64)]}, device="cpu")
    assert (sweep.status, sweep.total, sweep.counts, sweep.skipped) == ("done", 5, {"done": 5}, 1)
    shapes = client.sweep_shapes(sweep.sweep)
    assert [shape.key for shape in shapes][:3] == ["N=16", "N=4", "N=64"]
    assert all(client.winner(name, shape.key, device="cpu") == shape.winner for shape in shapes)
    again = client.sweep(name, [{"x": st.Shape([5])}, {"x": 100}], device="cpu")
    assert [(shape.key, shape.cached) for shape in client.sweep_shapes(again.sweep)] == [
        ("N=8", True),
        ("N=128", False),
    ]
    forced = client.sweep(name, [{"N": 8}], device="cpu", force=True)
    assert not client.sweep_shapes(forced.sweep)[0].cached


def test_each_shape_is_taken_at_each_point_of_the_grid(client):
    shapes = [{"a": np.ones((3, 5)).shape, "N": 2}, {"M": 4, "N": 4, "K": 4}]
    sweep = client.start_sweep("matmul", shapes, grid={"T": [np.float32, np.dtype("float64")]}, device="cpu")
    client.cancel_sweep(sweep.sweep)
    found = {tuple(shape.shape[name] for name in "MKNT") for shape in client.sweep_shapes(sweep.sweep)}
    assert found == {(*sizes, dtype) for sizes in [(3, 5, 2), (4, 4, 4)] for dtype in ("float32", "float64")}


def test_a_shape_that_fails_costs_only_itself(client):
    name = registered(client, make_set(kernel("k", requires=["N % 2 == 0"])))
    sweep = client.sweep(name, grid={"N": [2, 3, 4]}, device="cpu")
    assert sweep.counts == {"done": 2, "failed": 1}
    (failed,) = (shape for shape in client.sweep_shapes(sweep.sweep) if not shape.winner)
    assert "requires N % 2 == 0" in failed.detail


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({}, "shapes: give shapes, a grid, missed"),
        ({"grid": {"M": [1], "N": [1]}}, "K is not bound"),
        ({"grid": {"Q": [1]}}, "unknown name 'Q'"),
        ({"shapes": [{"M": 1, "N": 1, "K": 1}, {"M": 0, "N": 1, "K": 1}]}, "shapes[1]: M: expected a whole number"),
        ({"shapes": [{"M": 1}], "grid": {"M": [2]}}, "shapes[0]: M is in the grid too"),
        ({"grid": {"M": [1], "N": [1], "K": [1], "T": ["float33"]}}, "T: "),
        ({"grid": {"M": [2**20], "N": [2**20], "K": [1]}}, "M=1048576, N=1048576, K=1: inputs: too large"),
        ({"grid": {name: list(range(1, 1000)) for name in "MNK"}}, "a sweep may have 10000"),
    ],
)
def test_a_bad_sweep_is_refused_whole(service, body, message):
    reply = service.http.post("/v1/sweeps", json={"set": "matmul", "device": "cpu", **body})
    assert reply.status_code == 422
    assert message in reply.json()["detail"]


def test_a_request_goes_ahead_of_a_sweep_even_for_one_of_its_shapes(start_service, database_url):
    client = start_service(f"--database={database_url}").client
    name = registered(client, sleeper(0.03))
    sweep = client.start_sweep(name, grid={"N": range(1, 201)})
    last = client.sweep_shapes(sweep.sweep)[-1]
    assert client.tune(name, x=st.Shape([1000])).winner
    assert client.tune(name, x=st.Shape([last.shape["N"]])).job == last.job
    assert client.get_sweep(sweep.sweep).counts["queued"] > 180


@pytest.mark.slow
def test_a_sweeps_search_pauses_for_a_request_and_then_goes_on(start_service):
    service = start_service()
    client = service.client
    budget = {"evaluations": 100_000, "stop_early": False}
    sweep = client.start_sweep(registered(client, make_set(bowl((200, 200)))), [{"N": 5}], budget=budget)
    job = client.sweep_shapes(sweep.sweep)[0].job
    racing(service, job)
    assert run(client, make_set(kernel("k"))).winner
    paused_at = client.job(job).search.evaluated
    eventually(lambda: client.job(job).search.evaluated > paused_at)
    assert client.cancel_sweep(sweep.sweep).counts == {"cancelled": 1}


@pytest.mark.slow
def test_cancelling_spares_what_others_wait_for_and_a_sweep_outlasts_a_restart(start_service, database_url):
    api = start_service(f"--database={database_url}", devices=None, folder="api")
    worker = start_service(f"--database={database_url}", command="worker", folder="worker")
    eventually(lambda: api.client.devices())
    worker.stop()
    document = sleeper(0.001)
    first, second = (
        api.client.start_sweep(registered(api.client, document), grid={"N": sizes})
        for sizes in (range(1, 31), range(6, 46))
    )
    assert "no worker is serving" in first.detail
    asked = start_job(api, document, size=1)
    cancelled = api.client.cancel_sweep(first.sweep)
    assert (cancelled.status, cancelled.counts) == ("cancelled", {"cancelled": 4, "queued": 26})
    api.restart()
    worker.start()
    assert api.client.get_sweep(second.sweep, wait=90).counts == {"done": 40}
    assert api.client.job(asked).status == "done"
    assert api.client.cancel_sweep(second.sweep).status == "done"


def test_missed_keys_are_counted_and_swept(service, client):
    document = make_set(kernel("k"), key={"N": "anchor(N)"})
    name = registered(client, document)
    for key in ["N=64", "N=64", "N=64", "N=100", "N=100", "M=1"]:
        assert client.winner(name, key, device="cpu") is None
    with st.Client(service.url, TOKEN) as other, pytest.raises(st.NotTuned):
        other.kernel(name, on_miss="fail")(np.ones(1000, "float32"))
    listed = [(miss.key, miss.count, miss.shape) for miss in client.misses(name, device="cpu")]
    assert listed == [("N=64", 3, {"N": 64}), ("N=100", 2, None), ("N=1024", 1, {"N": 1000})]
    assert client.sweep(name, missed=True, device="cpu").counts == {"done": 2}
    assert [miss.key for miss in client.misses(name, device="cpu")] == ["N=100"]
    assert client.sweep(name, missed=True, device="cpu").total == 0
    client.register(document | {"tunables": [kernel("edited")]})
    assert client.sweep(name, missed=True, device="cpu").counts == {"done": 2}
