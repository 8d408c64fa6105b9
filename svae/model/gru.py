"""GRU execution: `nn.GRU`, the CUDA kernels of `kernels.py`, or a custom CPU autograd function.

    reset     = sigmoid(W_ir x + W_hr h)
    update    = sigmoid(W_iz x + W_hz h)
    candidate = tanh(W_in x + reset * W_hn h)
    h'        = update * h + (1 - update) * candidate

Autograd would compute each weight's gradient at every time step. The custom backward pass stores
only the gate gradients, and computes each weight's gradient in one matrix product. Under autocast,
matrix products are in bfloat16, while the gates and the state stay in float32.
"""

from typing import Any, cast

import torch
from torch import Tensor, nn

from svae.model.matmul import (
    apply_linear,
    get_compute_dtype,
    has_triton,
    optimize_layout,
    sum_outer_products,
)


def run_gru(
    gru: nn.GRU, words: Tensor, state: Tensor | None = None, context: Tensor | None = None
) -> list[Tensor]:
    """Return each direction's states [B, T, H] for `words` [B, T, E], from `state` [B, H].

    `context` [B, E] is concatenated to the input of every step.
    """
    is_fused = torch.is_grad_enabled() and gru.training and has_triton(words.device)
    if is_fused or not (words.is_cpu and torch.is_grad_enabled()):
        if context is not None:
            words = torch.cat([words, context[:, None].expand_as(words)], dim=-1)
        if is_fused:
            from svae.model.kernels import run_fused_gru

            return run_fused_gru(gru, words, state)
        states = gru(words, None if state is None else state[None])[0]
        return list(states.split(gru.hidden_size, dim=-1))

    steps = words.transpose(0, 1)  # [T, B, E]
    directions = []
    for backward, weights in enumerate(gru.all_weights):
        input_weight, state_weight, constant, state_bias = cast(list[Tensor], weights)
        if context is not None:  # constant over time, so it is multiplied once
            input_weight, context_weight = input_weight.chunk(2, dim=1)
            constant = constant + nn.functional.linear(context, context_weight)
        inputs = steps.flip(0) if backward else steps
        states = _Recurrence.apply(inputs, constant, state, input_weight, state_weight, state_bias)
        directions.append((states.flip(0) if backward else states).transpose(0, 1))
    return directions


class _Recurrence(torch.autograd.Function):
    """One GRU direction, time-major. `constant` [3H] or [B, 3H] is added to each step's input."""

    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        constant: Tensor,
        first_state: Tensor | None,
        input_weight: Tensor,
        state_weight: Tensor,
        state_bias: Tensor,
    ) -> Tensor:
        length, row_count, size = *inputs.shape[:2], state_weight.shape[1]
        state_dtype, dtype = state_weight.dtype, get_compute_dtype(state_weight)
        inputs, state_bias = inputs.to(dtype).contiguous(), state_bias.to(dtype)
        input_weight = optimize_layout(input_weight.to(dtype))
        state_weight = optimize_layout(state_weight.to(dtype))
        from_inputs = apply_linear(inputs, input_weight)  # [T, B, 3H]
        previous = inputs.new_empty(length, row_count, size)  # the input state of each step
        states = torch.empty_like(previous, dtype=state_dtype)
        state = torch.zeros_like(states[0]) if first_state is None else first_state.to(state_dtype)
        ctx.steps = []
        for step in range(length):
            previous[step] = state
            from_input = from_inputs[step].to(state_dtype).add_(constant)
            if step == 0 and first_state is None:
                gates = state_bias.to(state_dtype).repeat(row_count, 1)
            else:
                gates = apply_linear(previous[step], state_weight, state_bias).to(state_dtype)
            gates[:, : 2 * size].add_(from_input[:, : 2 * size]).sigmoid_()
            reset, update, from_state = gates.chunk(3, dim=1)
            candidate = _apply_tanh_(torch.addcmul(from_input[:, 2 * size :], reset, from_state))
            state = torch.lerp(candidate, state, update, out=states[step])
            ctx.steps.append((reset, update, from_state, candidate))
        ctx.save_for_backward(inputs, previous, states, input_weight, state_weight)
        ctx.constant_shape = constant.shape
        return states

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        """Backpropagate through time. `d_x` is dloss/dx; for a gate, x is the pre-activation."""
        (d_states,) = output_gradients
        inputs, previous, states, input_weight, state_weight = ctx.saved_tensors
        length, row_count, size = states.shape
        transposed_weight = optimize_layout(state_weight.T)
        all_d_gates = inputs.new_empty(length, row_count, 3 * size)
        all_d_candidates = torch.empty_like(previous)
        d_gates = states.new_empty(row_count, 3 * size)
        d_reset, d_update, d_from_state = d_gates.chunk(3, dim=1)
        d_state = states.new_zeros(row_count, size)
        for step in reversed(range(length)):
            reset, update, from_state, candidate = ctx.steps.pop()
            d_state += d_states[step]
            d_carry = d_state * update
            d_new = d_state.sub_(d_carry)
            d_candidate = torch.ops.aten.tanh_backward(d_new, candidate)
            torch.mul(d_new, states[step] - candidate, out=d_update)
            torch.mul(d_candidate, reset, out=d_from_state)
            torch.mul(d_from_state, from_state.addcmul_(from_state, reset, value=-1), out=d_reset)
            all_d_gates[step], all_d_candidates[step] = d_gates, d_candidate
            if step > 0 or ctx.needs_input_grad[2]:
                d_product = apply_linear(all_d_gates[step], transposed_weight)
                d_state = d_product.to(states.dtype).add_(d_carry)

        flat_d_gates = all_d_gates.flatten(0, 1)
        d_state_weight = sum_outer_products(flat_d_gates, previous.flatten(0, 1))
        d_state_bias = flat_d_gates.sum(0)
        all_d_gates[..., 2 * size :] = all_d_candidates  # the input term bypasses the reset gate
        d_input_weight = sum_outer_products(flat_d_gates, inputs.flatten(0, 1))
        d_constant = all_d_gates.sum_to_size(ctx.constant_shape)
        d_inputs = None
        if ctx.needs_input_grad[0]:
            d_inputs = apply_linear(all_d_gates, optimize_layout(input_weight.T))
        d_first_state = d_state if ctx.needs_input_grad[2] else None
        return d_inputs, d_constant, d_first_state, d_input_weight, d_state_weight, d_state_bias


def _apply_tanh_(values: Tensor) -> Tensor:
    """Apply tanh to `values` in place via sigmoid, which is several times faster on a CPU."""
    return values.mul_(2).sigmoid_().mul_(2).sub_(1)
