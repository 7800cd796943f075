"""A header chooses as a locked program does, in C and in C++."""

import random
import subprocess
from contextlib import suppress

import pytest

import shapetune as st
from shapetune.client.kernels.guesses import RuleGuesser
from shapetune.formats.header import header_text
from shapetune.formats.lock_file import Lock
from shapetune.protocol.lock_records import LockedRule, record_name
from shapetune.spec.errors import SpecError
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem.shapes import bind_named
from shapetune.tuning.distillation import Example, distil
from tests.sets import CPU, kernel, make_set, needs_cpp, python, run

COMPILERS = [["cc", "-x", "c", "-std=c99"], pytest.param(["c++", "-x", "c++", "-std=c++11"], marks=needs_cpp)]
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-fsanitize=undefined,float-cast-overflow"]
STRICT += ["-fsanitize-undefined-trap-on-error"]
ARGS = [
    {"name": "x", "shape": ["M", "N"], "dtype": "T", "layouts": ["ji"]},
    {"name": "y", "shape": ["M", "N"], "dtype": "T", "role": "out"},
    {"name": "shift", "dtype": "int32", "value": 0},
    {"name": "area", "dtype": "int64", "value": "M * N"},
]
# Every operator and function, with failures, negative numbers and words.
CONDITIONS = [
    "N % P == 0",
    "area // P > 40 or T == 'float16'",
    "not (4 < M <= N < 900) and sizeof(T) * P >= 8",
    "T not in ('float64', 'float16') if M & 1 else (N | P) ^ 3 > 50",
    "shift != 0 and N % shift < 0",
    "100 / shift > -P",
    "cdiv(-M, P) + ceil(N / 7) - floor(shift / 2) + int(shift / 2) > abs(shift)",
    "min(M, N, 64) * max(M, +P) > anchor(N, max=512, base=4) << P >> 1",
    "sqrt(N) > log2(M) + shift ** 2",
    "x_layout == 'ji' or M in (1, P, cores)",
]
MAIN = """
#include <stdio.h>
#include "rule.h"
#include "rule.h"
int main(void) {
    long long m, n, shift;
    char dtype[20], layout[20];
    int tuned;
    while (scanf("%lld %lld %19s %19s %lld", &m, &n, dtype, layout, &shift) == 5) {
        const PREFIX_candidate *c = PREFIX_choose(m, n, dtype, layout[0] == 'j' ? layout : NULL, shift, &tuned);
        if (c) printf("%s %d %lld\\n", c->name, tuned, c->param_P);
        else puts("none");
    }
    return 0;
}
"""


def output_of(compiler, folder, header, main, lines=()):
    (folder / "rule.h").write_text(header)
    (folder / "main.c").write_text(main)
    subprocess.run([*compiler, *STRICT, "main.c", "-o", "main", "-lm"], cwd=folder, check=True)
    return subprocess.check_output([folder / "main"], input="\n".join(lines), text=True).splitlines()


def lock_of(kernel_set, rankings, rule=None):
    def name(kind, key=None):
        return record_name(kind, kernel_set.name, kernel_set.version, "cpu-x", key)

    stored = {"version": kernel_set.version, "document": kernel_set.document, "device": None, "properties": vars(CPU)}
    records = {name("winners", key): {"ranking": [{"name": each} for each in names]} for key, names in rankings.items()}
    return Lock(records | {name("set"): stored} | ({name("rule"): rule.model_dump()} if rule else {}))


def random_shape(rng):
    sizes = {name: max(1, round(2 ** rng.uniform(0, 12)) // (step := rng.choice([1, 1, 8])) * step) for name in "MN"}
    layout = "ij" if 1 in sizes.values() else rng.choice(["ij", "ji"])
    words = {"T": rng.choice(["float16", "float32", "float64"]), "x_layout": layout}
    return sizes | words | {"shift": rng.randint(-3, 3)}


@pytest.fixture(scope="module")
def case():
    """A header, shapes, and what Python chooses for each."""
    groups = {"g": "0 if N > 2 * P else -1"}
    tunables = [
        python("def f(x): return x", f"k{place}", params={"P": [2, 3]}, requires=[condition], groups=groups)
        for place, condition in enumerate(CONDITIONS)
    ]
    fields = {"key": {"M": "anchor(M, min=8)", "N": "anchor(N)"}, "groups": {"g": {"priority": "1 - (M > 2048) * 2"}}}
    kernel_set = KernelSet.parse(make_set(*tunables, args=ARGS, requires=["M != 5"], name="a-b.c+d", **fields))
    rng, names = random.Random(0), list(kernel_set.candidates)

    def problem_at(shape):
        return bind_named(kernel_set, CPU, shape)

    shapes = [random_shape(rng) for _ in range(2000)]
    rankings = {problem_at(shape).key: rng.sample(names, 3) for shape in shapes[:150] if shape["M"] != 5}
    measured = [shape for shape in shapes if shape["T"] != "float64"][:60]
    examples = [Example(shape, {name: rng.uniform(1, 3) for name in names}, names) for shape in measured]
    trees = [
        {"words": words, "candidates": [{"name": name, "builds": []} for name in chosen], "tree": tree}
        for words, chosen, tree in distil(examples, {name: {"": name} for name in names})
    ]
    rule = LockedRule(shapes=len(examples), trees=trees)
    guesser = RuleGuesser(kernel_set, rule)

    def expected(shape):
        with suppress(SpecError):
            problem = problem_at(shape)
            for name in rankings.get(problem.key, ()):
                with suppress(SpecError):
                    if problem.is_served_by(name):
                        return f"{name} 1 {name[-2]}"
            for guess in guesser.guesses(problem):
                assert problem.would_race(guess.name)
                return f"{guess.name} 0 {guess.name[-2]}"
        return "none"

    text, _ = header_text(lock_of(kernel_set, rankings, rule), kernel_set.name, kernel_set.version, "cpu-x")
    return text, shapes, list(map(expected, shapes))


@pytest.mark.parametrize("compiler", COMPILERS, ids=["c", "c++"])
def test_it_gives_pythons_answers(compiler, case, tmp_path):
    text, shapes, expected = case
    lines = [" ".join(map(str, shape.values())) for shape in shapes]
    assert output_of(compiler, tmp_path, text, MAIN.replace("PREFIX", "shapetune_a_b_c_d"), lines) == expected
    assert {line.partition("[")[0] for line in expected} == {"none", *(f"k{n}" for n in range(len(CONDITIONS)))}
    assert min(sum(f" {tuned} " in line for line in expected) for tuned in "01") > 200


@pytest.mark.parametrize("compiler", COMPILERS, ids=["c", "c++"])
def test_names_and_text_stay_harmless(compiler, tmp_path):
    args = [{"name": "x", "shape": ["NULL"], "dtype": "float32", "role": "inout"}]
    params = {"int": [-(2**63) + 1], "errno": ["a b.+"], "name": [0.5], "tuned": [True]}
    tunable = python("def f(x): return x", "main", params=params, requires=["errno != 'x' and NULL > 0"])
    kernel_set = KernelSet.parse(make_set(tunable, args=args, name="0", description="*/ #error\n??/"))
    hardware, (name,) = "cpu-*/\n#error $x ??/", kernel_set.candidates
    records = {key.replace("cpu-x", hardware): v for key, v in lock_of(kernel_set, {"NULL=3": [name]}).records.items()}
    text, _ = header_text(Lock(records), "0", kernel_set.version, hardware)
    main = """#include <errno.h>
    #include <stdio.h>
    #include "rule.h"
    int main(void) {
        const shapetune_0_candidate *c = shapetune_0_choose(3, NULL);
        printf("%s|%lld|%s|%g|%lld\\n", c->name, c->param_int, c->param_errno, c->param_name, c->param_tuned);
        return shapetune_0_choose(4, NULL) != NULL;
    }\n"""
    assert output_of(compiler, tmp_path, text, main) == [f"{name}|{-(2**63) + 1}|a b.+|0.5|1"]


def test_a_service_exports_it(client, tmp_path):
    name = run(client, make_set(kernel("k", params={"P": [4]}, requires=["N % P == 0"]))).set
    assert client.export(name, tmp_path / "winners.h").results == 1
    prefix = f"shapetune_{name.replace('-', '_')}"
    main = f"""#include "rule.h"
    int main(void) {{
        int a, b;
        return !({prefix}_choose(100, &a) && a && {prefix}_choose(8, &b)->param_P == 4 && !b && !{prefix}_choose(9, 0));
    }}\n"""
    assert output_of(COMPILERS[0], tmp_path, (tmp_path / "winners.h").read_text(), main) == []
    with pytest.raises(st.InvalidRequest, match="no winners"):
        client.export(client.register(make_set(kernel("k"))).name, tmp_path / "none.h")
    assert not (tmp_path / "none.h").exists()
