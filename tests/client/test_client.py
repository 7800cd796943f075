import asyncio
import pickle
import socket
import subprocess
import sys

import numpy as np
import pytest

import shapetune as st
from tests.service_process import TOKEN
from tests.sets import EXAMPLES, kernel, make_set, sleeper


def test_register_tune_and_look_up(client):
    registration = client.register(EXAMPLES / "saxpy/saxpy.toml")
    job = client.tune("saxpy", x=np.zeros(777, np.float32), alpha=np.float32(3), device="cpu")
    assert (job.version, job.key, job.checked) == (registration.version, "N=1024", "reference")
    assert client.winner("saxpy", job.key, device="cpu") == job.winner
    assert client.winner("saxpy", "N=2", device="cpu") is None
    assert client.tune("saxpy", {"y": st.Shape([900], np.float32)}, device="cpu").cached


def test_the_async_client_does_the_same(service):
    document = make_set(kernel("k"))

    async def main():
        async with st.AsyncClient(service.url, TOKEN) as client:
            await client.register(document)
            jobs = await asyncio.gather(
                *(client.tune(document["name"], x=st.Shape([9]), device="cpu") for _ in range(4))
            )
            with pytest.raises(st.NotFound):
                await client.tune("nothing")
            missing = await client.winner(document["name"], "N=1", device="cpu")
            return jobs, await client.winner(document["name"], "N=9", device="cpu"), missing

    jobs, winner, missing = asyncio.run(main())
    assert len({job.job for job in jobs}) == 1
    assert (winner, missing) == (jobs[0].winner, None)


def test_a_tune_that_outlasts_its_timeout_goes_on_and_reports_progress(client):
    name = client.register(sleeper()).name
    with pytest.raises(st.TuneTimeout) as caught:
        client.tune(name, x=st.Shape([5]), device="cpu", timeout=0.1)
    seen = []
    assert client.tune(name, x=st.Shape([5]), device="cpu", on_progress=seen.append).job == caught.value.job.job
    assert seen[-1].progress.planned == 1
    assert pickle.loads(pickle.dumps(caught.value)).job == caught.value.job


def test_errors_are_typed(service):
    with pytest.raises(st.Unauthorized):
        st.Client(service.url, "wrong").devices()
    for name in ("nothing", "../devices", "a?b#c", ".."):
        with pytest.raises(st.NotFound):
            service.client.winner(name, "N=1")
    with pytest.raises(st.InvalidRequest, match="a: expected an array"):
        service.client.tune("matmul", a="512x256")
    with pytest.raises(st.InvalidRequest, match="cannot read"):
        service.client.register("missing.toml")
    with pytest.raises(st.InvalidRequest, match="URL"):
        st.Client("localhost:8700")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(st.Unavailable):
            st.Client(f"http://127.0.0.1:{unused.getsockname()[1]}", TOKEN).devices()


def test_the_sdk_imports_nothing_of_the_server():
    code = "import sys; from shapetune import *; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "httpx" in loaded
    assert not loaded & {"fastapi", "sqlalchemy", "dbos", "cupy", "triton", "torch", "psutil", "cachetools"}


@pytest.mark.parametrize(
    ("mistake", "field"),
    [
        (lambda client: client.tune("matmul", a="512x256"), "a"),
        (lambda client: client.tune("matmul", cache="hot"), "cache"),
        (lambda client: client.tune("matmul", a=st.Shape([2, 2]), data=True), "data"),
        (lambda client: client.tune("matmul", a=np.ones((2, 2), object), data=True), "a"),
        (lambda client: client.register({}), "name"),
        (lambda client: client.register({"name": object()}), "name"),
        (lambda client: client.register({"name": "x", "timeout": float("nan")}), "body"),
        (lambda client: client.kernel(make_set(kernel("k"), timeout=-1)), "timeout"),
        (lambda client: client.winner("matmul", ""), "key"),
        (lambda client: client.winner("matmul", "N=" + "1" * 70_000), None),
        (lambda client: client.get_set("\ud800"), None),
        (lambda client: client.get_set("matmul", version="\ud800"), None),
    ],
)
def test_a_mistake_that_is_never_sent_has_a_code_and_a_field(client, mistake, field):
    with pytest.raises(st.InvalidRequest) as refused:
        mistake(client)
    assert (refused.value.code, refused.value.field) == ("invalid", field)
