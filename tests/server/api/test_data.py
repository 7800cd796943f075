"""Tunes on the caller's own arrays."""

import asyncio
import json
import socket
from contextlib import closing

import httpx
import ml_dtypes
import numpy as np
import pytest
import sqlalchemy as sa

import shapetune as st
from shapetune.client.upload import Upload
from shapetune.protocol import messages
from shapetune.server.store import database, uploads
from shapetune.server.store.models import UploadChunkRow
from tests.server.api.test_access import new_token
from tests.service_process import TOKEN, eventually
from tests.sets import DOUBLE, X, Y, by_name, dawdle, kernel, make_set, python, racing, run, sleeper

CPU = {"device": "cpu"}
MARK = 12345.5
MARKED = np.full(100, MARK, np.float32)


def registered(client, document):
    return client.register(document).name


def chunks_in(engine):
    with engine.connect() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(UploadChunkRow))


def body_of(name, array, **fields):
    line = {"set": name, "inputs": {"x": {"shape": array.shape}}, "data": ["x"], "wait": 0, **CPU, **fields}
    return json.dumps(line).encode() + b"\n" + array.tobytes()


def start(service, name, array=MARKED):
    response = service.http.post("/v1/tune/data", content=body_of(name, array))
    assert response.status_code == 202, response.text
    return response.json()["job"]


def test_the_winner_on_the_callers_data_replaces_the_one_from_random_data(client):
    is_marked = f"x[0] == {MARK}f"
    bound = {"throughput": 1, "threshold": 1, "ops_count": 1}  # which every candidate meets
    document = make_set(
        kernel("dense", f"if ({is_marked}) {{ {dawdle(100_000)} }}" + DOUBLE),
        kernel("sparse", f"if (!({is_marked})) {{ {dawdle(100_000)} }}" + DOUBLE),
        bounds=[bound],
    )
    first = run(client, document)
    assert first.winner.name == "dense"
    job = client.tune(first.set, x=MARKED, y=np.empty(100, np.float32), data=True, **CPU)
    assert (job.winner.name, job.cached, job.has_data, job.key) == ("sparse", False, True, first.key)
    assert client.tune(first.set, x=MARKED, data=False, **CPU).winner.name == "sparse"
    assert client.changes(first.set)[0].detail == "on the caller's arrays"


def test_an_incumbent_that_is_wrong_on_the_data_goes_and_no_value_is_quoted(service, client):
    raises = python(f"def f(x):\n    assert x[0] != {MARK}, x[:2]\n    return 2 * x", "raises")
    document = make_set(
        kernel("wrong", DOUBLE + f"if (x[0] == {MARK}f) y[0] = 0;"), kernel("right", dawdle(30_000) + DOUBLE), raises
    )
    first = run(client, document)
    job = client.tune(first.set, x=MARKED, data=True, **CPU)
    assert (first.winner.name, job.winner.name, by_name(job)["wrong"].status) == ("wrong", "right", "wrong_result")
    assert [entry.name for entry in client.ranking(job.set, job.key, **CPU).ranking] == ["right"]
    assert "AssertionError: [# #]" in by_name(job)["raises"].detail
    with pytest.raises(st.TuneFailed, match=r"the reference failed.*AssertionError") as failed:
        client.tune(registered(client, make_set(kernel("k"), reference=raises)), x=MARKED, data=True, **CPU)
    for text in (job.model_dump_json(), failed.value.job.model_dump_json(), service.log.read_text()):
        assert str(MARK) not in text and str(int(2 * MARK)) + "." not in text


def test_arrays_cross_chunks_whole_and_a_shape_is_filled_as_usual(service):
    size = uploads.CHUNK_BYTES // 4 + 3
    check = (
        "import numpy as np\ndef f(x, a, b):\n"
        f"    if len(x) == {size} and x[1] == 1 and b[0] == 7:\n"
        "        whole = np.array_equal(x, np.arange(len(x))) and np.array_equal(b, np.arange(7, 12))\n"
        "        raise RuntimeError('whole' if whole and a.std() > 0 else 'damaged')\n"
        "    return 2 * x"
    )
    more = [X | {"name": "a", "shape": [50]}, X | {"name": "b", "shape": [5], "dtype": "float64"}]
    name = registered(
        service.client, make_set(python("def f(x): return 2 * x", "k"), args=[X, Y, *more], reference=check)
    )

    async def tune():
        async with st.AsyncClient(service.url, TOKEN) as client:
            arrays = {"b": np.arange(7.0, 12), "x": np.arange(size, dtype=">f4"), "a": st.Shape([50])}
            await client.tune(name, **arrays, data=True, **CPU)

    with pytest.raises(st.TuneFailed, match="RuntimeError: whole"):
        asyncio.run(tune())


def sent(array):
    upload = Upload({"x": array})
    content = b"".join(upload.pieces(b""))
    assert len(content) == upload.size
    return upload.dtypes["x"], content


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "float16", "float64", "complex64", ml_dtypes.bfloat16])
def test_any_layout_is_sent_in_c_order_and_little_endian(dtype):
    plain = np.random.default_rng(0).integers(0, 100, (600, 300)).astype(dtype)
    layouts = [np.asfortranarray(plain), np.repeat(plain, 2, axis=1)[:, ::2], plain[::-1].copy()[::-1]]
    layouts += [plain.view("V2")] if dtype is ml_dtypes.bfloat16 else [plain.astype(plain.dtype.newbyteorder(">"))]
    for array in (plain, *layouts):
        assert sent(array) == (plain.dtype.name, plain.tobytes())


@pytest.mark.slow
def test_tensors_are_sent_as_their_values():
    torch = pytest.importorskip("torch")
    plain = np.arange(12).reshape(3, 4)
    for dtype in ("bfloat16", "float16", "float32", "complex64"):
        tensor = torch.tensor(plain).to(getattr(torch, dtype)).requires_grad_()
        assert sent(tensor.T) == (dtype, plain.T.astype(dtype).tobytes())
    pairs = torch.tensor(plain * 1j)
    assert sent(pairs.conj().imag) == ("float64", (-(1.0 * plain)).tobytes())
    assert sent(pairs.conj()) == ("complex128", (plain * 1j).conj().tobytes())
    for tensor in (torch.eye(2).to_sparse(), torch.empty(2, device="meta")):
        with pytest.raises(st.InvalidRequest, match="only a dense tensor"):
            sent(tensor)


@pytest.mark.cuda
def test_an_array_on_a_gpu_is_sent_as_its_values():
    import cupy

    plain = np.arange(12, dtype=np.float32).reshape(3, 4)
    assert sent(cupy.asarray(plain).T) == ("float32", plain.T.tobytes())


def test_an_argument_that_is_named_data_is_still_that_argument(client):
    double = "def f(data): return 2 * data"
    name = registered(client, make_set(python(double, "k"), args=[X | {"name": "data"}, Y], reference=double))
    for form in (MARKED, st.Shape([100]), (100,)):
        assert not client.tune(name, data=form, **CPU).has_data
    assert client.tune(name, {"data": MARKED}, data=True, **CPU).has_data

    args = [X, Y, {"name": "data", "dtype": "bool", "value": False}]
    name = registered(client, make_set(python("def f(x): return 2 * x", "k"), args=args, key={"on": "data"}))
    job = client.tune(name, x=MARKED, data=True, **CPU)
    assert (job.key, job.has_data) == ("on=1", False)


def test_what_cannot_be_sent_is_refused_before_anything_is(client):
    name = registered(client, make_set(kernel("k")))
    for x, cause in [
        (st.Shape([100]), "no array to send; give one for x"),
        ([1.0, 2.0], "x: expected a NumPy, CuPy or PyTorch array, not a list"),
        (np.ma.masked_all(3, np.float32), "not a MaskedArray"),
        (np.array([None]), "x: .*'object'"),
        (np.ones(3), "the set takes float32 here, not float64"),
        (np.broadcast_to(np.float32(1), [messages.MAX_DATA_BYTES // 4 + 1]), "may be sent 2 GiB"),
    ]:
        with pytest.raises(st.InvalidRequest, match=cause):
            client.tune(name, x=x, data=True, **CPU)
    assert client.jobs(set=name) == []


def test_a_malformed_body_is_refused_and_leaves_nothing(service):
    name, engine = registered(service.client, make_set(kernel("k"))), engine_of(service)
    whole, large = body_of(name, MARKED), body_of(name, np.zeros(uploads.CHUNK_BYTES // 2, np.float32))
    for content, status, cause in [
        (b"", 422, "one line of JSON"),
        (b"x" * 100_000, 422, "one line of JSON"),
        (b"\x80\x04pickle\n", 422, "first line"),
        (body_of(name, MARKED, data=["y"]), 422, "input array 'y'"),
        (body_of(name, MARKED, data=["x", "x"]), 422, "named twice"),
        (body_of(name, MARKED, inputs={"x": {"shape": [2**29 + 1]}}), 413, "may be sent 2 GiB"),
        (whole[:-1], 422, "take 400 bytes, but 399 follow"),
        (iter([large[:-1]]), 422, "but 8388607 follow"),
        (iter([large, b"!"]), 422, "but more follow"),
    ]:
        response = service.http.post("/v1/tune/data", content=content)
        assert (response.status_code, cause in response.text) == (status, True), response.text
    reader = {"Authorization": f"Bearer {new_token(service, 'read')}"}
    assert service.http.post("/v1/tune/data", content=whole, headers=reader).status_code == 403

    address = httpx.URL(service.url)
    with closing(socket.create_connection((address.host, address.port))) as caller:
        head = f"POST /v1/tune/data HTTP/1.1\r\nHost: here\r\nAuthorization: Bearer {TOKEN}\r\n"
        caller.sendall(f"{head}Content-Length: {len(large)}\r\n\r\n".encode() + large[:-1])
        eventually(lambda: chunks_in(engine))
    eventually(lambda: not chunks_in(engine))  # the caller has gone
    assert service.client.jobs(set=name) == []


def engine_of(service):
    return sa.create_engine(sa.URL.create("sqlite", database=str(service.data / "shapetune.db")), poolclass=sa.NullPool)


def test_a_job_with_data_is_shared_with_no_request_and_its_end_deletes_the_data(service, client):
    name, engine = registered(client, sleeper(0.05)), engine_of(service)
    first, second = start(service, name), start(service, name)
    plain = service.http.post("/v1/tune", json={"set": name, "inputs": {"x": {"shape": [100]}}, "wait": 0, **CPU})
    assert len({first, second, plain.json()["job"]}) == 3 and chunks_in(engine) == 2
    client.cancel(second)
    assert chunks_in(engine) == 1
    assert client.job(first, wait=60).status == "done" and chunks_in(engine) == 0
    eventually(
        lambda: not any(MARKED[:8].tobytes() in path.read_bytes() for path in service.data.glob("shapetune.db*"))
    )


@pytest.mark.slow
def test_data_reaches_another_host_is_never_exported_and_goes_when_the_worker_dies(
    start_service, database_url, tmp_path
):
    api = start_service(f"--database={database_url}", devices=None)
    worker = start_service(f"--database={database_url}", folder="elsewhere", command="worker")
    eventually(lambda: any(device.workers for device in api.client.devices()), 60)
    engine, name = database.open_database(database_url), registered(api.client, sleeper(1))
    job = start(api, name, np.full(17 * uploads.CHUNK_BYTES // 4 + 1, MARK, np.float32))
    racing(api, job)
    with st.Store(database=database_url) as store:
        store.export(tmp_path / "export.db")
    assert MARKED[:8].tobytes() not in (tmp_path / "export.db").read_bytes()

    with engine.begin() as connection:
        connection.execute(sa.text("UPDATE jobs SET attempts = 3"))  # as after two deaths
    assert chunks_in(engine) == 18
    worker.descendants("shapetune.server.worker")[0].kill()
    assert "worker died" in api.client.job(job, wait=60).detail
    eventually(lambda: not chunks_in(engine))

    with st.Store(data=tmp_path / "moved", create=True) as store:
        store.import_file(tmp_path / "export.db")
        with store.engine.connect() as connection:
            assert connection.scalar(sa.text("SELECT status FROM jobs")) == "cancelled"
    engine.dispose()
