"""A Triton kernel, with one line changed. With no GPU, run it with TRITON_INTERPRET=1."""

import torch
import triton
import triton.language as tl

import shapetune.triton


@shapetune.triton.autotune(configs=[triton.Config({"BLOCK": size}) for size in (256, 512, 1024)], key=["n"])
@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)


x, y, out = (torch.rand(5000, device="cuda" if torch.cuda.is_available() else "cpu") for _ in range(3))
add[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, y, out, len(x))
print("right:", torch.equal(out, x + y))
print("best:", add.best_config)
