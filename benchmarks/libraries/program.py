"""An ordinary PyTorch program, which calls other projects' autotuned Triton kernels through their own functions.

    python benchmarks/libraries/program.py [--output FILE] [CASE...]

It runs on a GPU, or with TRITON_INTERPRET=1 on the CPU. A CASE is a name or a pattern, such as 'mamba_*', and `--list`
prints the names. Inputs are seeded and small. FILE gets each case's outputs and gradients, or its error.
"""

import argparse
import fnmatch
import sys
import traceback

import stand_ins
import torch
import torch.nn.functional as F

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def normal(*shape, dtype=torch.float32, scale=1.0):
    return (scale * torch.randn(shape)).to(DEVICE, dtype)


def integers(low, high, *shape, dtype=torch.int64):
    return torch.randint(low, high, shape, dtype=dtype).to(DEVICE)


def offsets(*lengths):
    """Where each of several packed sequences starts, and where the last one ends."""
    return torch.tensor([0, *lengths]).cumsum(0).to(DEVICE, torch.int32)


def with_gradients(function, *inputs):
    """The outputs of a call, and then the gradient of each input."""
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    returned = function(*inputs)
    outputs = [output for output in (returned if isinstance(returned, tuple) else [returned]) if output is not None]
    seeds = [normal(*output.shape, dtype=output.dtype) for output in outputs]
    return [*outputs, *torch.autograd.grad(outputs, inputs, seeds)]


# flash-linear-attention


@case
def fla_activations():
    from fla.modules.activations import logsigmoid, sigmoid, swish

    x = normal(3, 40)
    return [tensor for function in (sigmoid, logsigmoid, swish) for tensor in with_gradients(function, x)]


@case
def fla_swiglu_of_views():
    from fla.modules.activations import swiglu

    return with_gradients(lambda both: swiglu(*both.chunk(2, -1)), normal(3, 80, dtype=torch.float16))


@case
def fla_l2norm():
    from fla.modules.norm.l2norm import l2norm

    return with_gradients(l2norm, normal(5, 24))


@case
def fla_rms_norm_without_bias():
    from fla.modules.norm.layernorm import rms_norm

    return with_gradients(lambda x, weight: rms_norm(x, weight, None), normal(5, 24), normal(24))


@case
def fla_layer_norm_of_wide_rows():
    from fla.modules.norm.layernorm import layer_norm

    return with_gradients(layer_norm, normal(2, 520), normal(520), normal(520), normal(2, 520))


@case
def fla_gated_norm():
    from fla.modules.norm.fused_norm_gate import rms_norm_gated

    return with_gradients(lambda *inputs: rms_norm_gated(*inputs, None), normal(5, 24), normal(5, 24), normal(24))


@case
def fla_rotary_in_place():
    from fla.modules.rotary import rotary_embedding

    x, angles = normal(1, 12, 1, 16), normal(12, 8)
    rotary_embedding(x, angles.cos(), angles.sin(), inplace=True, cu_seqlens=offsets(5, 7))
    return [x]


@case
def fla_token_shift():
    from fla.modules.token_shift import token_shift

    return with_gradients(lambda x: token_shift(x, cu_seqlens=offsets(2, 3)), normal(1, 5, 16))


@case
def fla_convolution():
    from fla.modules.causal_conv1d import causal_conv1d

    return with_gradients(causal_conv1d, normal(1, 10, 16), normal(16, 4), normal(16))


@case
def fla_convolution_step_in_place():
    from fla.modules.causal_conv1d import causal_conv1d_update

    return causal_conv1d_update(normal(2, 16), normal(2, 16, 4), weight=normal(16, 4), activation="silu")


@case
def fla_cumulative_sums():
    from fla.ops.utils import chunk_global_cumsum

    return [chunk_global_cumsum(normal(1, 20, 1), cu_seqlens=offsets(7, 13)), chunk_global_cumsum(normal(1, 20, 1, 16))]


@case
def fla_softmax():
    from fla.ops.utils import logsumexp_fwd, softmax_bwd, softmax_fwd

    x = normal(3, 40)
    probabilities = softmax_fwd(x)
    return [probabilities, softmax_bwd(probabilities, normal(3, 40)), logsumexp_fwd(x)]


@case
def fla_mean_pooling():
    from fla.ops.utils import mean_pooling

    return with_gradients(lambda x: mean_pooling(x, 16), normal(1, 20, 1, 16))


@case
def fla_packing():
    from fla.ops.utils import pack_sequence

    return [pack_sequence(normal(2, 2, 16), offsets(1, 2))]


@case
def fla_matmul_of_a_transpose():
    from fla.ops.utils import matmul

    return [matmul(normal(20, 32, dtype=torch.float16), normal(24, 32, dtype=torch.float16).T)]


@case
def fla_hgrn():
    from fla.ops.hgrn import fused_recurrent_hgrn

    return with_gradients(fused_recurrent_hgrn, normal(1, 4, 16), F.logsigmoid(normal(1, 4, 16)))


@case
def fla_simple_gla_of_packed_sequences():
    from fla.ops.simple_gla import parallel_simple_gla

    q, k, v = normal(3, 1, 20, 1, 16)
    return with_gradients(
        lambda *inputs: parallel_simple_gla(*inputs, cu_seqlens=offsets(7, 13)), q, k, v, F.logsigmoid(normal(1, 20, 1))
    )


@case
def fla_rwkv6_with_a_state():
    from fla.ops.rwkv6 import fused_recurrent_rwkv6

    def attend(r, k, v, decay, bonus, state):
        return fused_recurrent_rwkv6(r, k, v, decay, bonus, initial_state=state, output_final_state=True)

    r, k, v, decay = normal(4, 1, 4, 1, 16)
    return with_gradients(attend, r, k, v, F.logsigmoid(decay), normal(1, 16), normal(1, 1, 16, 16))


@case
def fla_stick_breaking_attention():
    from fla.ops.stickbreaking_attn import parallel_stickbreaking_attn

    return with_gradients(parallel_stickbreaking_attn, *normal(3, 1, 12, 1, 16))


@case
def fla_delta_rule_inverse_of_packed_sequences():
    from fla.ops.common.chunk_scaled_dot_kkt import chunk_scaled_dot_kkt_fwd
    from fla.ops.utils import solve_tril

    k, beta, starts = F.normalize(normal(1, 20, 1, 16), dim=-1), normal(1, 20, 1).sigmoid(), offsets(7, 13)
    products = chunk_scaled_dot_kkt_fwd(k=k, beta=beta, cu_seqlens=starts, chunk_size=16)
    return [products, solve_tril(products, cu_seqlens=starts)]


# Liger


@case
def liger_mixture_of_experts():
    from liger_kernel.ops.fused_moe import LigerFusedMoEFunction

    scores, experts = normal(4, 2).softmax(-1).topk(2)
    return with_gradients(
        lambda x, up, down, scores: LigerFusedMoEFunction.apply(x, up, down, experts.int(), scores),
        *(normal(4, 32), normal(2, 32, 32, scale=0.2), normal(2, 32, 16, scale=0.2), scores),
    )


@case
def liger_mlp_of_descriptors():
    from liger_kernel.ops.mlp import gemm_swiglu

    x, (gate, up) = normal(1, 8, 32, dtype=torch.float16), normal(2, 16, 32, dtype=torch.float16, scale=0.2)
    return [gemm_swiglu(x, gate, up, 1.0, store_preact=training)[0] for training in (False, True)]


@case
def liger_two_bit_matmul():
    from liger_kernel.ops.experimental.mm_int8int2 import matmul

    return [matmul(integers(-100, 100, 4, 512, dtype=torch.int8), integers(0, 255, 128, 16, dtype=torch.uint8))]


# Mamba


def _scan_inputs(length):
    """x, dt, A, B and C. As in the model, x, B and C are views of one projection."""
    x, B, C = normal(1, length, 1, 48).chunk(3, -1)
    return x, normal(1, length, 1).abs() / 4, -normal(1).exp(), B, C


@case
def mamba_scan():
    from mamba_ssm.ops.triton.ssd_combined import mamba_chunk_scan_combined

    def scan(x, dt, A, B, C, D, z):
        return mamba_chunk_scan_combined(x, dt, A, B, C, 16, D=D, z=z, dt_softplus=True)

    return with_gradients(scan, *_scan_inputs(24), normal(1), normal(1, 24, 1, 16))


@case
def mamba_scan_of_packed_sequences():
    from mamba_ssm.ops.triton.ssd_combined import mamba_chunk_scan_combined

    sequence = torch.tensor([[0] * 7 + [1] * 17], dtype=torch.int32, device=DEVICE)
    return mamba_chunk_scan_combined(
        *_scan_inputs(24), 16, seq_idx=sequence, cu_seqlens=offsets(7, 17), return_varlen_states=True
    )


@case
def mamba_layer_norm():
    from mamba_ssm.ops.triton.layer_norm import layer_norm_fn

    return with_gradients(layer_norm_fn, normal(3, 40), normal(40), normal(40), normal(3, 40))


@case
def mamba_swiglu():
    from mamba_ssm.ops.triton.k_activations import swiglu

    return with_gradients(swiglu, normal(2, 48))


# torchao


@case
def torchao_float8_matmul():
    from torchao.prototype.blockwise_fp8_training import kernels

    x, x_scales = kernels.triton_fp8_blockwise_act_quant_lhs(normal(4, 256))
    weight, weight_scales = kernels.triton_fp8_blockwise_weight_quant_rhs(normal(256, 128))
    return [
        x,
        x_scales,
        weight,
        weight_scales,
        kernels.triton_fp8_gemm_1x128_128x128(x, weight, x_scales, weight_scales),
    ]


@case
def torchao_four_bit_matmul():
    from torchao.prototype.hqq.mixed_mm import pack_2xint4, triton_mixed_mm

    # It reads the right scales only if the columns fill its widest block, and a group is no deeper than any block.
    weight = pack_2xint4(integers(0, 16, 32, 256, dtype=torch.uint8))
    scales, zeros = normal(2, 1, 256, dtype=torch.float16, scale=0.1)
    return [triton_mixed_mm(normal(16, 32, dtype=torch.float16), weight, scales, zeros, 32)]


def run(name):
    """A case's tensors, on the CPU."""
    torch.manual_seed(0)
    return [tensor.detach().to("cpu", copy=True) for tensor in CASES[name]()]


def main(run=run):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=["*"], metavar="CASE")
    parser.add_argument("--output", metavar="FILE")
    parser.add_argument("--list", action="store_true")
    arguments = parser.parse_args()
    if unknown := [pattern for pattern in arguments.cases if not fnmatch.filter(CASES, pattern)]:
        parser.error(f"no case matches {', '.join(unknown)}")
    names = [name for name in CASES if any(fnmatch.fnmatch(name, pattern) for pattern in arguments.cases)]
    if arguments.list:
        print(*names, sep="\n")
        return 0

    stand_ins.install()
    outputs, errors = {}, {}
    for name in names:
        try:
            outputs[name] = run(name)
        except Exception as error:  # the other cases still run
            errors[name] = f"{type(error).__name__}: {error}"
            traceback.print_exc()
        print(name, "failed" if name in errors else "ran", flush=True)
    if arguments.output:
        torch.save({"outputs": outputs, "errors": errors}, arguments.output)
    return 1 if errors else 0


if __name__ == "__main__":
    sys.exit(main())
