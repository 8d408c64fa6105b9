"""Matrix products, dispatched to the fastest backend for the hardware."""

import os
import warnings
from collections.abc import Callable
from functools import cache, cached_property

import torch
from torch import Tensor

# Torch dispatches float32 products to MKL, which does not use AVX-512 on AMD CPUs. oneDNN does,
# and is twice as fast there. On Intel CPUs, or without AVX-512, MKL is faster.
_PREFER_ONEDNN = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
)


@cache
def has_triton(device: torch.device) -> bool:
    """Return whether `device` trains with Triton kernels and CUDA graphs.

    They need Linux and a C compiler, and are opt-in because they have not run on a GPU.
    """
    if device.type != "cuda" or os.environ.get("SVAE_FUSED_CUDA") != "1":
        return False
    try:
        from svae.model.kernels import differentiate_logits_

        logits = torch.zeros(1, 2, device=device)
        differentiate_logits_(logits, logits.new_zeros(1, dtype=torch.long))
    except Exception as error:  # import, compiler and driver errors share no base class
        warnings.warn(f"Training without fused kernels, which is slower: {error}", stacklevel=2)
        return False
    return True


def get_compute_dtype(tensor: Tensor) -> torch.dtype:
    """Return the autocast dtype if autocast is enabled, or else the dtype of `tensor`."""
    device = tensor.device.type
    is_mixed = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    return torch.get_autocast_dtype(device) if is_mixed else tensor.dtype


def append_ones_column(values: Tensor) -> Tensor:
    """Append a column of ones to `values`, and zero-pad to a multiple of 8 for tensor cores."""
    columns = torch.eye(1, 8 - values.shape[-1] % 8, dtype=values.dtype, device=values.device)[0]
    return torch.cat([values, columns.expand(*values.shape[:-1], -1)], dim=-1)


def optimize_layout(weight: Tensor) -> Tensor:
    """Return `weight` in row-major or column-major order, whichever `apply_linear` prefers."""
    is_column_major = weight.dtype == torch.float32 and not _PREFER_ONEDNN
    return weight.T.contiguous().T if is_column_major else weight.contiguous()


def apply_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `nn.functional.linear(inputs, weight, bias)`, without autograd support."""
    if inputs.is_cpu and inputs.dtype == torch.float32 and _PREFER_ONEDNN:
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return torch.nn.functional.linear(inputs, weight, bias)


def sum_outer_products(first: Tensor, second: Tensor) -> Tensor:
    """Return `first.T @ second`, a weight's gradient summed over the rows of a batch."""
    if first.is_cpu and first.dtype == torch.float32 and _PREFER_ONEDNN:
        shape = first.new_empty(first.shape[1], second.shape[1])
        rows = first.to_mkldnn(), second.to_mkldnn()
        return torch.mkldnn_linear_backward_weights(*rows, shape, False)[0]
    if first.dtype == torch.float32:  # MKL is a sixth faster with the narrow factor first
        return (second.T @ first).T
    return first.T @ second


class PrepackedMatrix:
    """A constant float32 matrix [V, E] for repeated products with a few rows.

    Such products are memory-bound, so the matrix is packed once into the fastest layout.
    """

    def __init__(self, matrix: Tensor) -> None:
        self._matrix = matrix

    def __reduce__(self) -> tuple[type, tuple[Tensor]]:
        return PrepackedMatrix, (self._matrix,)  # the packed form is not picklable

    @cached_property
    def linear(self) -> Callable[[Tensor], Tensor]:
        """Return a function that maps rows [N, E] to [N, V], without autograd support."""
        matrix, quantized = self._matrix, torch.ops.quantized
        if torch.backends.quantized.engine == "x86" and matrix.half().float().equal(matrix):
            # FBGEMM stores float16 and multiplies in float32: equally precise, and 3x as fast.
            packed = quantized.linear_prepack_fp16(matrix)
            return lambda rows: quantized.linear_dynamic_fp16(rows, packed)
        columns = matrix.T.contiguous()
        return lambda rows: rows @ columns
