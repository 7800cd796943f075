"""A matrix product and a softmax in Triton, with their configs and a way to launch each."""

import torch
import triton
import triton.language as tl


@triton.jit
def matmul(a, b, c, m, n, k, a_row, b_row, c_row, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows, columns = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    depth = tl.arange(0, BK)
    left = a + (rows % m)[:, None] * a_row + depth[None, :]
    right = b + depth[:, None] * b_row + (columns % n)[None, :]
    sums = tl.zeros((BM, BN), tl.float32)
    for front in range(0, k, BK):
        inside = depth < k - front
        sums = tl.dot(tl.load(left, inside[None, :], 0.0), tl.load(right, inside[:, None], 0.0), sums)
        left += BK
        right += BK * b_row
    tl.store(c + rows[:, None] * c_row + columns[None, :], sums, (rows < m)[:, None] & (columns < n)[None, :])


@triton.jit
def softmax(x, y, m, n, WIDTH: tl.constexpr, ROWS: tl.constexpr):
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, WIDTH)
    at, inside = rows[:, None] * n + columns[None, :], (rows < m)[:, None] & (columns < n)[None, :]
    values = tl.load(x + at, inside, -float("inf"))
    weights = tl.exp(values - tl.max(values, 1)[:, None])
    tl.store(y + at, weights / tl.sum(weights, 1)[:, None], inside)


def matmul_call(size, device):
    a, b, c = (torch.randn(size, size, device=device, dtype=torch.float16) for _ in range(3))

    def grid(meta):
        return triton.cdiv(size, meta["BM"]), triton.cdiv(size, meta["BN"])

    return grid, (a, b, c, *[size] * 6), {}


def softmax_call(size, device):
    x, y = (torch.randn(size, 2000, device=device) for _ in range(2))
    return (lambda meta: (triton.cdiv(size, meta["ROWS"]),)), (x, y, size, 2000), {"WIDTH": 2048}


KERNELS = {
    "matmul": (
        matmul,
        [
            triton.Config({"BM": bm, "BN": bn, "BK": bk}, num_warps=8 if bm * bn > 128 * 128 else 4, num_stages=stages)
            for bm, bn in [(64, 64), (64, 128), (128, 64), (128, 128), (128, 256), (256, 128)]
            for bk in (32, 64)
            for stages in (3, 4)
        ],
        ["m", "n", "k"],
        matmul_call,
    ),
    "softmax": (
        softmax,
        [triton.Config({"ROWS": rows}, num_warps=warps) for rows in (1, 2, 4, 8) for warps in (2, 4, 8, 16)],
        ["m", "n"],
        softmax_call,
    ),
}
