"""T1 input, as a set."""

import copy
import json
from contextlib import suppress

import jsonschema
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as draw

from shapetune.devices.cuda import nvrtc
from shapetune.formats.reading import read_file, write_set
from shapetune.formats.t1.formulas import values_of
from shapetune.spec.errors import SpecError
from shapetune.spec.files import read_set
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem.resolve import resolve
from tests.formats.foreign import cache_text, notes_of, published_schema, read, real, t4_result
from tests.sets import EXAMPLES, GPU, problem_of

X = {"Name": "x", "Type": "float", "MemoryType": "Vector", "Size": 1000, "AccessType": "ReadOnly"}
Y = X | {"Name": "y", "AccessType": "WriteOnly"}
CONVOLUTION = """
__constant__ float d_filter[filter_height * filter_width];
extern "C" __global__ void convolution_kernel(float *output, float *input, float *filter) {
    output[blockIdx.x * block_size_x * tile_size_x] = input[block_size_z] * d_filter[grid_size_y % 2];
}"""
HOTSPOT = """
#ifndef kernel_tuner
#error the params would be given their defaults here
#endif
__global__ void calculate_temp(float *power, float *temp, float *next, float rx, float ry, float rz, float step) {
    #pragma unroll loop_unroll_factor_t
    for (int i = 0; i < temporal_tiling_factor; i++) next[i] = temp[i] + step * power[i];
}"""


def t1(params=({"Name": "B", "Type": "int", "Values": "[32, 64]"},), conditions=(), **kernel):
    specification = {"Language": "CUDA", "KernelName": "f", "KernelFile": "k.cu", "Arguments": [X, Y]}
    specification |= {"LocalSize": {"X": "B"}, "GlobalSize": {"X": "1000 / B"}}
    space = {"TuningParameters": list(params), "Conditions": [{"Expression": text} for text in conditions]}
    return {"ConfigurationSpace": space, "KernelSpecification": specification | kernel}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "k.cu").write_text("__global__ void f(float *x, float *y) {}")
    return tmp_path


def reference_of(reading):
    problem = problem_of(reading.contents.document, GPU)
    unit, call = resolve(problem.reference, problem)
    return problem, unit, call.steps[0]


@pytest.mark.parametrize(
    ("name", "source", "count", "grid", "sizes", "named"),
    [
        ("convolution", CONVOLUTION, 10_240, (256, 256, 1), [4096**2, 4110**2, 225], "its default configuration"),
        ("hotspot", HOTSPOT, 4_440_000, (16, 4096, 1), [25160256, 4096**2, 4096**2], "loop_unroll_factor_t is ruled"),
    ],
    ids=["convolution", "hotspot"],
)
def test_a_real_input_becomes_a_set_that_compiles(tmp_path, name, source, count, grid, sizes, named):
    (tmp_path / f"{name}_milo.cu").write_text(source)
    reading = read(tmp_path, real(f"t1_{name}.json").read_bytes())
    problem, unit, step = reference_of(reading)
    assert (len(problem.kernel_set.candidates), step.grid) == (count, grid)
    assert [array.shape[0] for array in problem.layout.arrays] == sizes
    assert nvrtc.compile_unit(unit, "sm_80").symbols
    assert named in notes_of(reading)
    assert "KernelSpecification.GlobalSize: not used" in notes_of(reading)


def test_a_real_opencl_input_needs_a_port(folder):
    with pytest.raises(SpecError, match=r"KernelSpecification\.Language: OpenCL does not run here"):
        read_file(real("t1_gemm.json"))
    notes = notes_of(read_file(real("t1_gemm.json"), kernel_file=folder / "k.cu"))
    assert "LocalSize.X: block_size_x is not a param" in notes
    assert "GridDivZ: there is none, so the grid has 4096 blocks" in notes


def test_the_example_compiles_for_a_gpu():
    assert nvrtc.compile_unit(reference_of(read_file(EXAMPLES / "from_kernel_tuner/t1.json"))[1], "sm_80").symbols


def test_the_example_is_valid_t1():
    example = json.loads((EXAMPLES / "from_kernel_tuner/t1.json").read_text())
    jsonschema.validate(example, published_schema("T1/1.0.0/input-schema.json"))


@pytest.mark.parametrize(
    ("text", "values"),
    [
        (" [1, -2.5, 'a b', true, False]", [1, -2.5, "a b", True, False]),
        ("1, 2", [1, 2]),
        ("[1] + list(range(32, 64+1, 32))", [1, 32, 64]),
        ("[2**i for i in range(4) if i != 1]", [1, 4, 8]),
    ],
)
def test_values_are_read_as_python_would(text, values):
    assert values_of(text, "Values") == values


@pytest.mark.parametrize(
    "text",
    ["range(10**12)", "[9**9**9]", "[0] * 10**9", "[i for i in range(10**12) if 0]", "range(1.5)", "[row]", "[1,"],
)
def test_values_that_are_endless_or_malformed_are_refused(text):
    with pytest.raises(SpecError, match=r"^Values: "):
        values_of(text, "Values")


def test_no_expression_is_run(folder):
    code = f"open({str(folder / 'ran')!r}, 'w').write('x')"
    for document in (
        t1([{"Name": "B", "Values": f"[{code}]"}]),
        t1(conditions=[code]),
        t1(Arguments=[X | {"Size": code}, Y]),
        t1(GlobalSize={"X": code}),
    ):
        with pytest.raises(SpecError, match="is not allowed in an expression"):
            read(folder, document)
    assert not (folder / "ran").exists()


@pytest.mark.parametrize(
    ("fields", "grid"),
    [
        ({}, (31, 1, 1)),
        (
            {"GlobalSize": {"X": 1000, "Y": "ProblemSize[1]"}, "GlobalSizeType": "OpenCL", "ProblemSize": [1, 3]},
            (32, 3, 1),
        ),
        ({"ProblemSize": [1000, 5], "GridDivX": ["B", "2 + 2"]}, (8, 5, 1)),
        ({"GlobalSize": None, "ProblemSize": 1000}, (32, 1, 1)),
    ],
)
def test_the_grid_counts_blocks_or_threads_or_divides_the_problem(folder, fields, grid):
    step = reference_of(read(folder, t1(**fields)))[2]
    assert (step.grid, step.block) == (grid, (32, 1, 1))


def test_each_kind_of_argument(folder):
    arguments = [
        X | {"Name": "in", "Type": "float16", "FillType": "Generator", "DataSource": "i"},
        X | {"Name": "k", "Type": "int32", "FillType": "Constant", "FillValue": 7},
        X | {"Name": "at", "Type": "uint8", "FillType": "Random"},
        X | {"Name": "c", "Type": "half", "MemoryType": "Symbol", "Size": "max(B) - min(B)"},
        {"Type": "double", "MemoryType": "Local", "Size": "B + 1"},
        {"Type": "int32", "MemoryType": "Scalar", "FillValue": 1000},
        {"Name": "y", "Type": "double", "MemoryType": "Vector", "Size": 5, "FillType": "Constant", "FillValue": 0},
    ]
    expected = {"TargetName": "y", "ValidationMethod": "SideBySideComparison", "ValidationThreshold": 0.5}
    reading = read(folder, t1(Arguments=arguments, SharedMemory=16, ReferenceArguments=[expected]))
    assert reading.contents.document["args"] == [
        {"name": "arg0", "dtype": "float32", "shape": [1000, 16]},
        {"name": "k", "dtype": "int32", "shape": [1000], "init": {"kind": "range", "low": 7, "high": 8}},
        {"name": "at", "dtype": "uint8", "shape": [1000], "init": "zeros"},
        {"name": "c", "dtype": "float16", "shape": [32], "memory": "constant"},
        {"name": "arg5", "dtype": "int32", "value": "1000"},
        {"name": "y", "dtype": "float64", "shape": [5], "role": "inout", "init": "zeros", "tolerance": {"atol": 0.5}},
    ]
    assert reference_of(reading)[2].shared == 16 + 33 * 8
    fields = ["Arguments[0].Name", "Arguments[0].FillType", "Arguments[0].DataSource", "Arguments[2].FillType"]
    assert {note.field for note in reading.notes} == {
        "reference",
        *(f"KernelSpecification.{field}" for field in [*fields, "ReferenceArguments[0]"]),
    }


def test_whatever_is_not_used_is_named(folder):
    document = t1(CompilerOptions=["-use_fast_math", "-I/include"], Profiling=True, Stream=None, Novelty=3)
    reading = read(folder, document | {"Search": {"Name": "Random"}, "Budget": [{"Type": "TuningDuration"}]})
    assert reading.contents.document["tunables"][0]["flags"] == ["-use_fast_math"]
    fields = {note.field.removeprefix("KernelSpecification.") for note in reading.notes}
    assert fields == {"reference", "CompilerOptions[1]", "Profiling", "Novelty", "Search", "Budget"}


@pytest.mark.parametrize(
    ("default", "conditions", "chosen"),
    [(64, [], 64), ([64], [], 64), (None, [], 32), (7, [], 32), (64, ["B != 64"], 32), (None, ["8 % (B - 32)"], 64)],
)
def test_the_reference_is_the_default_or_else_the_first_that_can_run(folder, default, conditions, chosen):
    document = t1([{"Name": "B", "Values": "[2048, 32, 64]", "Default": default}], conditions, GlobalSize={"X": "1"})
    assert read(folder, document).contents.document["reference"] == f"f[B={chosen}]"


def test_a_written_set_points_at_its_kernel_and_headers_and_is_the_same_version(folder):
    for name in ("inputs", "sets", "parts"):
        (folder / name).mkdir()
    (folder / "k.cu").write_text('#include "parts/a.h"\n#include "cuda_fp16.h"\n')
    (folder / "parts/a.h").write_text('#include "b.h"')
    (folder / "parts/b.h").write_text('#include "a.h"\nint n = block_size_y;')
    reading = read(folder / "inputs", t1())
    write_set(reading, path := folder / "sets/f.json")
    (tunable,) = json.loads(path.read_text())["tunables"]
    assert (tunable["source_file"], tunable["defines"]) == ("../k.cu", {"block_size_y": "1"})
    assert tunable["headers"] == {"parts/a.h": "../parts/a.h", "parts/b.h": "../parts/b.h"}
    assert KernelSet.parse(read_set(path)).version == KernelSet.parse(reading.contents.document).version
    assert '"cuda_fp16.h" is not in or below its folder' in notes_of(reading)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (t1(KernelFile="absent.cu"), "KernelFile: there is no absent.cu in"),
        (t1(conditions=["b > 1"]), r"Conditions\[0\].Expression: unknown param 'b'"),
        (t1(conditions=["B > 64"]), "no configuration meets them all"),
        (t1([{"Name": "B", "Values": "[]"}]), r"TuningParameters\[0\].Values: expected one or more"),
        (t1([{"Name": "B", "Values": "[32]"}, {"Name": "C", "Values": "['a;b']"}]), "'a;b' is not a number or"),
        (t1(Arguments=[X]), "there is nothing to check"),
        (t1(Arguments=[X | {"Type": "custom"}, Y]), r"Arguments\[0\].Type: 'custom'"),
        (t1(Arguments=[X | {"Size": "B"}, Y]), r"Arguments\[0\].Size: .* write max\(B\)"),
        (t1(Arguments=[X | {"Size": "ProblemSize[0]"}, Y]), r"there is no ProblemSize\[0\]"),
        (t1(GlobalSize=None), "ProblemSize: the grid needs this"),
        ({"ConfigurationSpace": {}}, "KernelSpecification: Field required"),
    ],
)
def test_what_cannot_become_a_set_is_refused_by_its_field(folder, document, message):
    with pytest.raises(SpecError, match=message):
        read(folder, document)


def places(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)) if isinstance(holder, list) else ():
        yield holder, key
        yield from places(holder[key])


SAMPLES = [
    json.loads((EXAMPLES / "from_kernel_tuner/t1.json").read_text().replace("transpose.cu", "k.cu")),
    {"metadata": {"timeunit": "ms"}, "results": [t4_result({"B": 1}, 2.0, shapetune={"tunable": "k"})]},
    json.loads(cache_text([{"B": 1, "time": 2.0}], objective="time")[:-1] + "}}"),
]
ODDITIES = [None, True, 0, -1, 1.5, 10**400, 1e-320, float("inf"), "", "\0", "\ud800", "a" * 999, "1/0", [], [[]], {}]


@settings(max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(draw.data())
def test_a_file_with_any_odd_value_is_read_or_refused(folder, data):
    document = copy.deepcopy(data.draw(draw.sampled_from(SAMPLES)))
    holder, key = data.draw(draw.sampled_from(list(places(document))))
    holder[key] = data.draw(draw.sampled_from(ODDITIES))
    with suppress(SpecError):
        for note in read(folder, document, name=data.draw(draw.sampled_from(["s", None]))).notes:
            note.model_dump_json()
