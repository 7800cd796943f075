"""What a recording says of a Triton call, and the file that holds it."""

import base64
import os
import re
import types
import zlib

import ml_dtypes
import numpy as np
import pytest

import shapetune as st
from shapetune.client import recording
from shapetune.devices.identity import cpu_hardware
from shapetune.devices.python_kernel import PythonCall, load_function, load_module
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem.resolve import resolve
from shapetune.spec.problem.shapes import bind_named
from tests.gpu import gpus

if gpus():
    pytest.skip("these replay calls in Triton's interpreter", allow_module_level=True)
os.environ["TRITON_INTERPRET"] = "1"
torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = triton.language
BLOCKS = [triton.Config({"BLOCK": size}) for size in (16, 32)]
HEADER = "import triton\nimport triton.language as tl\n"


def grid(meta):
    return (triton.cdiv(meta["n"], meta["BLOCK"]),)


@pytest.fixture
def record(tmp_path, monkeypatch):
    monkeypatch.setenv("SHAPETUNE_RECORD", str(tmp_path / "calls"))

    def call(kernel, *args, configs=BLOCKS, **options):
        st.triton.autotune(configs, key=["n"], tuner=st.Tuner(), **options)(kernel)[grid](*args)
        return recording.read(tmp_path / "calls")[-1]

    return call


def args_of(call):
    return {arg["name"]: arg for arg in call.document["args"]}


def replayed(call, **arrays):
    """Each config's outputs, from nothing but the recording."""
    problem = bind_named(KernelSet.parse(call.document), cpu_hardware().properties, {})
    for candidate in problem.kernel_set.candidates.values():
        unit, launch = resolve(candidate, problem)
        own = {name: array.copy() for name, array in arrays.items()}
        PythonCall(load_function(unit.source, unit.entries[0].name, np), launch, problem.layout, np)(own)
        yield own


@triton.jit
def copy(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, at < n), at < n)


@triton.jit
def gather(x, where, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + tl.load(where + at, at < n, 0)), at < n)


def test_helpers_of_one_name_from_two_modules_stay_apart(record):
    source = HEADER + "STEP = tl.constexpr({})\n@triton.jit\ndef helper(v, by=STEP):\n    return v * 10 + by + STEP\n"
    first, second = (load_module(source.format(step), np) for step in (1, 2))
    helper, package = first.helper, types.ModuleType("package")
    package.second = second

    @triton.jit
    def kernel(y, n, ACTIVATE: tl.constexpr, OUT: tl.constexpr, sizes, BLOCK: tl.constexpr, scale=0.5):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        helper_ = package.second.helper(helper(at))
        tl.store(y + at, (ACTIVATE(helper_) * scale + sizes[1]).to(OUT), at < n)

    kernel.fn.__globals__.update(helper=helper, package=package)
    y = torch.zeros(20)
    call = record(kernel, y, 20, second.helper, tl.float32, (3, 7))
    assert y[1] == ((1 * 10 + 2) * 10 + 4) * 10 / 2 + 2 + 7
    for outputs in replayed(call, y=np.zeros(20, "float32")):
        assert outputs["y"].tolist() == y.tolist()


@pytest.mark.parametrize("seed", range(5))
def test_views_keep_their_places_in_a_storage(record, seed):
    start, gap, n = np.random.default_rng(seed).integers(1, 40, 3).tolist()
    storage = torch.arange(200.0)
    call = record(copy, storage[start:], storage[start + n + gap :], n)
    assert args_of(call).keys() == {"x"} and args_of(call)["x"]["role"] == "inout"
    for outputs in replayed(call, x=np.arange(200, dtype="float32")):
        assert outputs["x"].tolist() == storage.tolist() != list(range(200))


def test_a_slice_of_a_large_pool_does_not_bring_the_pool(record):
    call = record(copy, torch.zeros(2**22)[1001:1021], torch.zeros(20), 20)
    assert args_of(call)["x"]["shape"] == ["21"] and call.document["tunables"][0]["args"][0]["offset"] == 1


@pytest.mark.parametrize(("values", "limits"), [([0, 731.5], "0 1"), ([-731.5, 0], "-1 0"), ([-731.5, 2], "-1 1")])
def test_of_floats_only_the_sign_leaves_the_process(record, tmp_path, values, limits):
    init = args_of(record(copy, torch.tensor(values), torch.zeros(2), 2))["x"]["init"]
    assert f"{init['low']} {init['high']}" == limits and "731.5" not in (tmp_path / "calls").read_text()


def test_indices_are_recorded_only_if_allowed_and_only_those_of_the_view(record, monkeypatch):
    x, where = torch.rand(9), torch.tensor([77, 8, 2, 99], dtype=torch.int32)[1:3]
    call = record(gather, x, where, torch.zeros(2), 2)
    assert call.document is None and re.match("where holds indices.*--indices", call.reason)
    monkeypatch.setenv("SHAPETUNE_RECORD_INDICES", "1")
    source = args_of(record(gather, x, where, torch.zeros(2), 2))["where"]["init"]["source"]
    assert np.frombuffer(zlib.decompress(base64.b64decode(source.split('"')[1])), "int32").tolist() == [0, 8, 2, 0]


@pytest.mark.parametrize(
    ("line", "indices"),
    [
        ("tl.store(y, (tl.load(a) >> 4) * tl.load(b))", ""),
        ("tl.atomic_add(y, val=tl.load(a))", ""),
        ("tl.store(y + tl.load(a), tl.load(b))", "a"),
        ("tl.store(y, 1, mask=tl.load(b) > 0)", "b"),
        ("i = tl.load(a + tl.load(b)); j = i * 2; tl.store(y, tl.load(y + j))", "ab"),
        ("for _ in range(tl.load(a)): tl.store(y, tl.load(b))", "a"),
        ("while tl.atomic_cas(b, 0, 1) == 1: pass", "b"),
        ("tl.store(y + fetch(a), fetch(b))", "a"),
        ("put(y, tl.load(b), tl.load(a))", "b"),
        ("put_at(y, b, a)", "b"),
        ("p = tl.make_block_ptr(y, (tl.load(a),), (1,), (0,), (8,), (0,)); tl.store(p, tl.load(b))", "a"),
    ],
)
def test_integers_count_as_indices_if_they_decide_an_address_a_mask_or_a_loop(line, indices):
    from shapetune.triton.effects import effects_of

    functions = {
        "fetch(p)": "return tl.load(p)",
        "put(p, at, v)": "tl.store(p + at, v)",
        "put_at(p, at, v)": "put(p, fetch(at), fetch(v))",
        "kernel(a, b, y)": line,
    }
    module = load_module(HEADER + "".join(f"@triton.jit\ndef {k}:\n    {v}\n" for k, v in functions.items()), np)
    assert effects_of(module.kernel.fn).indices - {"y"} == set(indices)


def test_packed_weights_are_made_up(record):
    init = args_of(record(copy, torch.full((4,), 12345, dtype=torch.int32), torch.zeros(4), 4))["x"]["init"]
    assert init["kind"] == "range"


def test_tensors_that_are_cleared_start_as_zeros(record):
    hooked = [triton.Config({"BLOCK": 16}, pre_hook=lambda args: args["y"].zero_()), BLOCKS[1]]
    for n, options in enumerate([{"configs": hooked}, {"reset_to_zero": ["y"]}], 3):
        assert args_of(record(copy, torch.ones(4), torch.ones(4), n, **options))["y"]["init"] == {"kind": "zeros"}


def test_a_config_that_is_listed_twice_is_two_candidates(record):
    call = record(copy, torch.ones(4), torch.ones(4), 4, configs=[*BLOCKS, BLOCKS[0]])
    assert len(KernelSet.parse(call.document).candidates) == len(set(call.document["recorded"]["names"])) == 3


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"compare": lambda got, expected: True}, "its compare is a function of the program"),
        ({"configs": [triton.Config({"BLOCK": n}, pre_hook=lambda a: a["y"].add_(1)) for n in (8, 16)]}, "pre_hook"),
        ({"configs": [triton.Config({"BLOCK": 8, "waves_per_eu": n}) for n in (1, 2)]}, "option waves_per_eu"),
    ],
)
def test_what_cannot_be_replayed_has_a_reason(record, options, words):
    y = torch.zeros(4)
    call = record(copy, torch.ones(4), y, 4, **options)
    assert call.document is None and words in call.reason and (y == 1).all()


def test_eight_bit_floats_and_a_constant_that_only_the_program_reads(record):
    @triton.jit
    def quantise(x, y, n, FORMAT: tl.constexpr, BLOCK: tl.constexpr):
        copy(x, y, n, BLOCK)

    call = record(quantise, torch.ones(4), torch.zeros(4, dtype=torch.float8_e4m3fn), 4, torch.float8_e4m3fn)
    assert args_of(call)["y"]["dtype"] == "float8_e4m3fn"
    for outputs in replayed(call, x=np.full(4, 1.5, "float32"), y=np.zeros(4, ml_dtypes.float8_e4m3fn)):
        assert outputs["y"].tolist() == [1.5] * 4


def test_two_dtypes_in_one_storage_cannot_be_replayed(record):
    storage = torch.zeros(8)
    assert "share memory, but not a dtype" in record(copy, storage, storage.view(torch.int32)[4:], 4).reason


@pytest.mark.parametrize(("text", "words"), [(b"\n{}", "line 2 is not a recorded call"), (b"\xff\xfe", "cannot read")])
def test_another_file_is_refused(tmp_path, text, words):
    (tmp_path / "calls").write_bytes(text)
    with pytest.raises(st.InvalidRequest, match=words):
        recording.read(tmp_path / "calls")
