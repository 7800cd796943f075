"""A program that knows nothing of shapetune. It prints its outputs, and the configs that made them."""

import json
import sys

import torch
import triton
import triton.language as tl

LIMIT = tl.constexpr(0.25)


def blocks(*sizes, **options):
    return [triton.Config({"BLOCK": size}, **options) for size in sizes]


@triton.jit
def clipped(value):
    return tl.minimum(value, LIMIT)


@triton.heuristics({"HAS_BIAS": lambda args: args["bias"] is not None})
@triton.autotune(blocks(16, 32, 64) + [triton.Config({"BLOCK": 64, "FAULT": f}) for f in ("short", "crash")], ["n"])
@triton.heuristics({"EVEN": lambda args: args["n"] % args["BLOCK"] == 0})
@triton.jit
def gated(
    x,
    gate,
    bias,
    out,
    stride,
    n,
    HAS_BIAS: tl.constexpr,
    EVEN: tl.constexpr,
    BLOCK: tl.constexpr,
    FAULT: tl.constexpr = "",
):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < (n - 1 if FAULT == "short" else n)
    if FAULT == "crash":
        tl.store(out + (1 << 44), 0.0)
    value = clipped(tl.load(x + at * stride, inside)) * tl.sqrt(tl.load(gate + at * stride, inside, 1.0))
    if HAS_BIAS:
        value += tl.load(bias + at, inside)
    tl.store(out + at, value, None if EVEN and not FAULT else inside)


@triton.autotune(blocks(16, 64, pre_hook=lambda args: args["out"].zero_()), ["n"])
@triton.jit
def gathered_sum(x, where, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out, tl.sum(tl.load(x + tl.load(where + at, at < n, 0), at < n, 0.0)))


def grid(meta):
    return (triton.cdiv(meta["n"], meta["BLOCK"]),)


def main(device="cpu"):
    pairs = torch.linspace(0, 1, 192, device=device).reshape(96, 2)
    out, total = torch.empty(96, device=device), torch.ones(1, device=device)
    gated[grid](pairs[:, 0], pairs[:, 1], None, out, 2, 96)
    gathered_sum[grid](out, torch.tensor([95, 3, 3, 40], device=device), total, 4)
    torch.testing.assert_close(out, pairs[:, 0].clamp(max=0.25) * pairs[:, 1].sqrt())
    torch.testing.assert_close(total[0], out[[95, 3, 3, 40]].sum())
    print(json.dumps({"gated": gated.fn.best_config.kwargs, "gathered_sum": gathered_sum.best_config.kwargs}))


if __name__ == "__main__":
    main(*sys.argv[1:])
