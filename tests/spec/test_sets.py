import copy
import json

import pytest

from shapetune.spec.errors import SpecError
from shapetune.spec.files import read_set
from shapetune.spec.kernel_set import KernelSet
from tests.sets import EXAMPLES, kernel, make_set

SAXPY = read_set(EXAMPLES / "saxpy/saxpy.toml")
ABSENT = object()


def edited(path, value):
    document = holder = copy.deepcopy(SAXPY)
    *parents, last = (int(part) if part.isdigit() else part for part in path.split("."))
    for part in parents:
        holder = holder[part]
    if value is ABSENT:
        del holder[last]
    else:
        holder[last] = value
    return document


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("name", "a/b", "name: 'a/b' is not a name"),
        ("reference", ABSENT, "reference: Field required"),
        ("reference", "lop", "reference: unknown tunable 'lop'; did you mean 'loop'"),
        ("reference.language", "rust", "reference.language: "),
        ("reference.entry", ABSENT, "reference.entry: name the function"),
        ("timeout", 0, "timeout: "),
        ("tunabels", [], "tunabels: unknown field"),
        ("tunables", [], "tunables: "),
        ("key.N", "anchor(M)", "key.N: unknown name 'M'"),
        ("key.N", "9**9**9", "key.N: in '9**9**9': the result is too large"),
        ("key.cache", "N", "key.cache: "),
        ("bounds.0.throughput", "peak_byte", "bounds[0].throughput: unknown name 'peak_byte'; did you mean"),
        ("groups.wide.priority", 128, "groups.wide.priority: '128' must be at most 127"),
        ("groups.wide.priority", "n", "groups.wide.priority: unknown key field 'n'"),
        ("args.0.role", "in", "args: no argument has the role"),
        ("args.1.name", "y", "args: 'y' is used twice"),
        ("args.1.dtype", "flaot32", "args[1].dtype: unknown dtype 'flaot32'; did you mean 'float32'"),
        ("args.1.dtype", "Float32", "args[1].dtype: unknown dtype"),
        ("args.1.dtype", "float8_e4m3fnuz", "args[1].dtype: of the 8-bit and smaller floats, sets take"),
        ("args.1.strides", [2], "args[1].strides[0]: expected a name for the stride, or 1"),
        ("args.1.dtype", "int32", "args[1].init: x is an integer array: random integers"),
        ("args.1.init", "indices", "args[1].init: indices takes high"),
        ("args.1.shape", [0], "args[1].shape[0]: '0' must be at least 1"),
        ("args.1.shape", ["Q + 1"], "args[1].shape[0]: unknown name 'Q'"),
        ("args.0.memory", "constant", "args[0].memory: "),
        ("args.2.value", ABSENT, "args[2].value: alpha needs a value"),
        ("args.2.dtype", "T", "args[2].dtype: no array has the dtype variable T"),
        ("args.3.value", 2.5, "args[3].value: 2.5 does not fit in int32"),
        ("args.3.value", "n + 1", "args[3].value: unknown name 'n'"),
        ("tunables.1.name", "vector", "tunables: 'vector' is used twice"),
        ("tunables.0.grid", ABSENT, "tunables[0].grid: a cuda kernel needs"),
        ("tunables.0.grid", ["cdiv(N, BLOK)"], "tunables[0].grid[0]: unknown name 'BLOK'; did you mean 'BLOCK'"),
        ("tunables.1.block", [32], "tunables[1].block: only a cuda kernel"),
        ("tunables.0.groups", {"narrow": 1}, "tunables[0].groups: unknown group 'narrow'"),
        ("tunables.0.baseline", True, "tunables[0].groups: a baseline is outside the plan"),
        ("tunables.0.params.VEC", [], "tunables[0].params.VEC: "),
        ("tunables.0.params.VEC", [1, 1], "tunables[0].params.VEC: '1' is used twice"),
        ("tunables.0.params.VEC", ["1\n#include </etc/passwd>"], "tunables[0].params.VEC[0]: "),
        ("tunables.0.params.N", [1], "tunables[0].params: 'N' is used twice"),
        (
            "tunables.0.params",
            {name: list(range(1, 100)) for name in ("BLOCK", "VEC", *"ABCDEF")},
            "tunables: their params make more than the 1e+15",
        ),
        ("tunables.0.launches", [{"entry": "f"}], "tunables[0].entry: with launches"),
        ("tunables.0.headers", {"../up.h": ""}, "tunables[0].headers"),
        ("tunables.0.source_file", "a.cu", "tunables[0]: source_file works in a set's file only"),
        ("tunables.1.entry", "f<1>", "tunables[1].entry: c has no templates"),
        ("tunables.1.entry", "f(); int g", "tunables[1].entry: "),
        *(
            ("tunables.1.flags", ["-O2", flag], "tunables[1].flags[1]: ")
            for flag in ("-fplugin=x", "-o/tmp/x", "-include/etc/passwd", "@file", "-Wl,-rpath", "-B.", "-specs=x")
        ),
    ],
)
def test_a_mistake_is_refused_by_its_field(path, value, message):
    with pytest.raises(SpecError) as caught:
        KernelSet.parse(edited(path, value))
    assert str(caught.value).startswith(message)


def test_each_combination_of_params_is_a_named_candidate():
    candidates = KernelSet.parse(edited("tunables.1", {"name": "loop", "language": "c", "entry": "f", "source": ""}))
    assert list(candidates.candidates)[:2] == ["vector[BLOCK=128,VEC=1]", "vector[BLOCK=128,VEC=2]"]
    assert list(candidates.candidates)[9:] == ["loop"]


def test_the_version_ignores_spelling_and_nothing_else():
    version = KernelSet.parse(SAXPY).version
    source = SAXPY["tunables"][1]["source"]
    same = [
        json.loads(json.dumps(SAXPY, sort_keys=True)),
        KernelSet.parse(SAXPY).document,
        edited("key.N", " anchor( N )"),
        edited("args.1.role", "in"),
        edited("groups.wide.priority", 0),
        edited("tunables.1.source", source.replace("\n", "\r\n")),
    ]
    different = [
        edited("tunables.1.source", source + " "),
        edited("tunables.1.headers", {"a.h": "1"}),
        edited("tunables.1.headers", {"a.h": "2"}),
        edited("tunables.1.flags", ["-O2"]),
        edited("args.2.value", 2),
        edited("args.2.value", "2"),
        edited("reference.source", "def saxpy(y, x, alpha, n): pass"),
    ]
    assert {KernelSet.parse(document).version for document in same} == {version}
    assert len({version, *(KernelSet.parse(document).version for document in different)}) == len(different) + 1


def test_a_file_saved_on_windows_is_the_same_set(tmp_path):
    for path in (EXAMPLES / "reduction").iterdir():
        (tmp_path / path.name).write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    clean = read_set(EXAMPLES / "reduction/reduction.toml")
    assert read_set(tmp_path / "reduction.toml") == clean
    assert "warp_sum" in clean["tunables"][0]["headers"]["block_sum.cuh"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.toml", b'name = "x"\nargs = [', "a.toml: "),
        ("a.json", b'{"name": "x",\n "args": }', "line 2"),
        ("a.json", b'{"name": "x", "name": "y"}', "'name' is given twice"),
        ("a.json", b"[" * 100_000, "a.json: "),
        ("a.json", b"[]", "a set is an object"),
        ("a.json", '{"name": "x"}'.encode("utf-16"), "not UTF-8"),
        ("a.json", b'{"tunables": [{"source_file": "gone.c"}]}', r"tunables\[0\].source_file: cannot read"),
        ("a.json", b'{"reference": {"source_file": "a.json", "source": ""}}', "not both"),
        ("a.yaml", b"name: x", "must end in .toml or .json"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_names_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SpecError, match=message):
        read_set(tmp_path / name)


def test_a_stored_set_opens_though_its_flag_is_refused_now():
    document = make_set(kernel("k", flags=["-foffload=disable"]))
    with pytest.raises(SpecError, match="flags"):
        KernelSet.parse(document)
    assert list(KernelSet.stored(document).candidates) == ["k"]
