"""The source of the Triton sets in these tests."""

import triton
import triton.language as tl


@triton.jit
def scaled(value, alpha):
    return alpha * value


@triton.jit
def axpy(x, y, alpha, n, BLOCK: tl.constexpr, FAULT: tl.constexpr = ""):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < (n - 1 if FAULT == "short" else n + 1 if FAULT == "long" else n)
    if FAULT == "assert":
        tl.static_assert(False, "not this one")
    if FAULT == "crash":
        tl.store(y + (1 << 44), 0.0)
    tl.store(y + at, scaled(tl.load(x + at, inside), alpha) + tl.load(y + at, inside), inside)


@triton.jit
def matmul(a, b, c, M, N, K, bias, gain, steps, OUT: tl.constexpr, TILE: tl.constexpr, DESCRIBED: tl.constexpr = False):
    row, column = tl.program_id(0) * TILE, tl.program_id(1) * TILE
    rows, columns, inner = row + tl.arange(0, TILE), column + tl.arange(0, TILE), tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), tl.float32)
    for k in range(0, K, TILE):
        left = tl.load(a + rows[:, None] * K + k + inner, (rows[:, None] < M) & (k + inner < K), 0.0)
        right = tl.load(b + (k + inner[:, None]) * N + columns, (k + inner[:, None] < K) & (columns < N), 0.0)
        total += tl.dot(left, right)
    total *= gain * steps[0] / steps[1]
    if bias is not None:
        total += tl.load(bias + columns)
    if DESCRIBED:
        tl.make_tensor_descriptor(c, [M, N], [N, 1], [TILE, TILE]).store([row, column], total.to(OUT))
    else:
        tl.store(c + rows[:, None] * N + columns, total.to(OUT), (rows[:, None] < M) & (columns < N))


tuned = triton.heuristics({"BLOCK": lambda _: 64})(axpy)
