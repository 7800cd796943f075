"""Several candidates in one compiler call give what each gives alone."""

import numpy as np
import pytest

from shapetune.devices.cpu import cc, unity
from shapetune.devices.cpu.launcher import NativeKernel
from shapetune.spec.recipe import Call, Entry, Step, Unit
from tests.sets import needs_cpp

C = r"""
#include <math.h>
#include "twice.h"
#ifndef OFFSET
#define OFFSET (K + \
    0)
#endif
typedef struct { int value; } box;  // void f(void) {
enum { FIRST = K, SECOND };
static const int table[] = {K, 0}, other = 0;
static const char *text = "/* }";
int counter;
static inline __attribute__((always_inline)) box wrap(int v) { return (box){v}; }
static int gamma_of(int v) { return (int)fabs((double)v); }
void f(int *out) { *out = twice(wrap(OFFSET).value) + FIRST + table[0] + other + gamma_of(counter++) + !text; }
"""
CPP = """
#include <algorithm>
#include <vector>
#include "twice.h"
using namespace std;
namespace detail { constexpr int k = K; }
template <int A, typename U = int> struct Holder { static U get() { return A; } };
class Adder final : public Holder<K> {};
static vector<int> table{K};
extern "C" { int helper(int v) { return max(v, 0); } }
void f(int *out) { *out = twice(detail::k) + Adder::get() + helper(table[0]); }
"""
HEADER = ("twice.h", "#ifndef TWICE_H\n#define TWICE_H\nstatic inline int twice(int v) { return v + K; }\n#endif\n")


def unit(language, source, k, **fields):
    return Unit(language, source, (Entry("f", (None,)),), macros=(("K", str(k)),), **fields)


def result_of(binary):
    out = np.zeros(1, np.int32)
    NativeKernel(binary, Call((Step(("out",)),)), {"out": out})()
    return int(out[0])


@pytest.mark.parametrize(
    ("language", "source"), [("c", C), pytest.param("c++", CPP, marks=needs_cpp)], ids=["c", "c++"]
)
def test_copies_in_one_library_keep_their_own_macros_and_state(language, source):
    units = [unit(language, source, k, headers=(HEADER,)) for k in (1, 2, 5)]
    assert unity.can_share(units[0])
    binaries = cc.compile_units(units)
    assert len({binary.digest for binary in binaries}) == 1
    assert [result_of(binary) for binary in binaries] == [4, 8, 20]


@pytest.mark.parametrize("line", ['#pragma GCC optimize("O0")', "#pragma once", "#undef assert", "#define NDEBUG"])
def test_what_would_reach_into_the_next_copy_is_compiled_alone(line):
    assert not unity.can_share(unit("c", f"{line}\nvoid f(int *out) {{}}", 1))


def test_a_kernel_named_like_a_libc_function_calls_itself():
    source = "int random(void) { return K; }\nvoid f(int *out) { *out = random(); }"
    assert result_of(*cc.compile_units([unit("c", source, 7, flags=("-O0",))])) == 7


def test_loading_a_fast_math_library_leaves_denormals_alone():
    result_of(*cc.compile_units([unit("c", "void f(int *out) { *out = K; }", 1, flags=("-ffast-math",))]))
    assert (np.array([1e-38], np.float32) / 16).view(np.uint32)[0] != 0
