"""Triton kernels for training on CUDA: a GRU's recurrence, and a softmax's gradient.

G is the number of directions. P is the hidden size H padded to a multiple of 8, which tensor cores
need. Unit H of a state is always 1, as is one column of the input, so each bias is a column of a
weight matrix and needs no pass of its own.
"""

from typing import Any, cast

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from svae.model.matmul import append_ones_column, get_compute_dtype

BLOCK_SIZE = 1024


def run_fused_gru(gru: nn.GRU, inputs: Tensor, state: Tensor | None) -> list[Tensor]:
    """Return each direction's states [B, T, H] over `inputs` [B, T, I], from `state` [B, H]."""
    dtype, hidden_size = get_compute_dtype(inputs), gru.hidden_size
    directions = cast(list[list[Tensor]], gru.all_weights)
    if state is None:
        state = inputs.new_zeros(len(inputs), hidden_size)
    state = append_ones_column(state.float()).repeat(len(directions), 1, 1)  # [G, B, P]
    steps = append_ones_column(inputs.transpose(0, 1).to(dtype))
    steps = torch.stack([steps, steps.flip(0)]) if gru.bidirectional else steps[None]

    def join_bias(weight: Tensor, bias: Tensor) -> Tensor:
        gates = torch.cat([weight, bias[..., None]], -1).to(dtype).unflatten(1, (3, hidden_size))
        padding = 0, -gates.shape[-1] % 8, 0, state.shape[-1] - hidden_size
        return nn.functional.pad(gates, padding).flatten(1, 2)

    input_weight, state_weight, input_bias, state_bias = (
        torch.stack(parameters) for parameters in zip(*directions, strict=True)
    )
    weights = join_bias(input_weight, input_bias), join_bias(state_weight, state_bias)
    return list(_FusedRecurrence.apply(steps, state, *weights, hidden_size))


class _FusedRecurrence(torch.autograd.Function):
    """One matrix product and one kernel for each time step, for all directions at once.

    `steps` [G, T, B, I] and the buffers are in each direction's own order of time. The backward
    pass recomputes the gates, and overwrites their two input buffers with the gradients.
    """

    @staticmethod
    def forward(
        ctx: Any,
        steps: Tensor,
        first_state: Tensor,
        input_weight: Tensor,
        state_weight: Tensor,
        hidden_size: int,
    ) -> tuple[Tensor, ...]:
        direction_count, length, row_count, _ = steps.shape
        from_input = steps.flatten(1, 2) @ input_weight.mT  # [G, T * B, 3P]
        from_state = torch.empty_like(from_input).unflatten(1, (length, row_count))
        state = first_state.clone()
        history = steps.new_empty(direction_count, length + 1, *state.shape[1:])
        history[:, 0] = state
        output = steps.new_empty(direction_count, row_count, length, hidden_size)
        ctx.grid = triton.cdiv(state[0].numel(), BLOCK_SIZE), direction_count
        ctx.sizes = length, row_count, hidden_size, state.shape[-1], BLOCK_SIZE
        for step in range(length):
            torch.bmm(history[:, step], state_weight.mT, out=from_state[:, step])
            _run_forward_step[ctx.grid](
                from_input, from_state, history, state, output, step, *ctx.sizes
            )
        ctx.save_for_backward(steps, input_weight, state_weight, from_input, from_state, history)
        return output.unbind()

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        steps, input_weight, state_weight, from_input, from_state, history = ctx.saved_tensors
        d_output = torch.stack(output_gradients).contiguous()
        d_product = history.new_zeros(history[:, 0].shape)
        d_state = torch.zeros_like(d_product, dtype=torch.float32)
        buffers = from_input, from_state, history, d_state, d_product, d_output
        for step in reversed(range(steps.shape[1])):
            _run_backward_step[ctx.grid](*buffers, step, *ctx.sizes)
            torch.bmm(from_state[:, step], state_weight, out=d_product)
        d_steps = (from_input @ input_weight).view_as(steps)
        d_input_weight = _sum_outer_products(from_input, steps.flatten(1, 2))
        d_state_weight = _sum_outer_products(
            from_state.flatten(1, 2), history[:, :-1].flatten(1, 2)
        )
        return d_steps, d_state + d_product, d_input_weight, d_state_weight, None


def _sum_outer_products(first: Tensor, second: Tensor) -> Tensor:
    """Return `first.mT @ second` by direction, since a batched product would not split its rows."""
    return torch.stack([left.T @ right for left, right in zip(first, second, strict=True)])


@triton.jit
def _compute_offsets(
    step, length, row_count, H: tl.constexpr, P: tl.constexpr, BLOCK: tl.constexpr
):
    """Return this block's offsets into a state, the gates, the history and the output."""
    direction = tl.program_id(1).to(tl.int64)
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    row, unit = index // P, index % P
    position = tl.where(direction == 0, step, length - 1 - step)
    return (
        direction * row_count * P + index,
        ((direction * length + step) * row_count + row) * 3 * P + unit,
        (direction * (length + 1) + step) * row_count * P + index,
        ((direction * row_count + row) * length + position) * H + unit,
        index < row_count * P,
        unit,
    )


@triton.jit
def _load_float(pointer, mask):
    return tl.load(pointer, mask, other=0.0).to(tl.float32)


@triton.jit
def _compute_gates(from_input, from_state, mask, P: tl.constexpr):
    """Return the reset gate, the update gate, the candidate, and the state's term in it."""
    reset = tl.sigmoid(_load_float(from_input, mask) + _load_float(from_state, mask))
    update = tl.sigmoid(_load_float(from_input + P, mask) + _load_float(from_state + P, mask))
    recurrent = _load_float(from_state + 2 * P, mask)
    candidate = 2 * tl.sigmoid(2 * (_load_float(from_input + 2 * P, mask) + reset * recurrent)) - 1
    return reset, update, candidate, recurrent


@triton.jit(do_not_specialize=["step", "length", "row_count"])
def _run_forward_step(
    from_input, from_state, history, state, output, step, length, row_count,
    H: tl.constexpr, P: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    at_state, at_gates, at_history, at_output, mask, unit = _compute_offsets(
        step, length, row_count, H, P, BLOCK
    )
    _, update, candidate, _ = _compute_gates(from_input + at_gates, from_state + at_gates, mask, P)
    hidden = candidate + update * (_load_float(state + at_state, mask) - candidate)
    hidden = tl.where(unit == H, 1.0, hidden)
    tl.store(state + at_state, hidden, mask)
    tl.store(history + at_history + row_count * P, hidden, mask)
    tl.store(output + at_output, hidden, mask & (unit < H))


@triton.jit(do_not_specialize=["step", "length", "row_count"])
def _run_backward_step(
    from_input, from_state, history, d_state, d_product, d_output, step, length, row_count,
    H: tl.constexpr, P: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    at_state, at_gates, at_history, at_output, mask, unit = _compute_offsets(
        step, length, row_count, H, P, BLOCK
    )
    from_input, from_state = from_input + at_gates, from_state + at_gates
    reset, update, candidate, recurrent = _compute_gates(from_input, from_state, mask, P)
    d_hidden = _load_float(d_state + at_state, mask) + _load_float(d_product + at_state, mask)
    d_hidden += _load_float(d_output + at_output, mask & (unit < H))
    d_hidden = tl.where(unit < H, d_hidden, 0.0)
    previous = _load_float(history + at_history, mask)
    d_candidate = d_hidden * (1 - update) * (1 - candidate * candidate)
    d_update = d_hidden * (previous - candidate) * update * (1 - update)
    d_reset = d_candidate * recurrent * reset * (1 - reset)
    tl.store(d_state + at_state, d_hidden * update, mask)
    tl.store(from_input, d_reset, mask)
    tl.store(from_input + P, d_update, mask)
    tl.store(from_input + 2 * P, d_candidate, mask)
    tl.store(from_state, d_reset, mask)
    tl.store(from_state + P, d_update, mask)
    tl.store(from_state + 2 * P, d_candidate * reset, mask)


def differentiate_logits_(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the cross-entropy [N] of `targets`, and replace `logits` [N, C] by its gradient."""
    losses = torch.empty(len(logits), device=logits.device)
    block_size = triton.next_power_of_2(logits.shape[1])
    warp_count = min(32, max(4, block_size // 1024))
    arguments = logits, targets.contiguous(), losses, logits.shape[1], block_size
    _differentiate_row[(len(logits),)](*arguments, num_warps=warp_count)
    return losses


@triton.jit
def _differentiate_row(logits, targets, losses, column_count, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    pointers, mask = logits + row * column_count + columns, columns < column_count
    values = tl.load(pointers, mask, other=float("-inf")).to(tl.float32)
    values -= tl.max(values, 0)
    is_target = columns == tl.load(targets + row).to(tl.int32)
    exponentials = tl.exp(values)
    total = tl.sum(exponentials, 0)
    tl.store(losses + row, tl.log(total) - tl.sum(tl.where(is_target, values, 0.0), 0))
    tl.store(pointers, exponentials * (1 / total) - tl.where(is_target, 1.0, 0.0), mask)
