"""The custom GRU, cross-entropy and matrix products against torch, in values and gradients."""

import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from svae.model import matmul
from svae.model.gru import run_gru
from svae.model.matmul import PrepackedMatrix
from svae.training.loss import compute_cross_entropy

DTYPES = st.sampled_from([torch.float64, torch.float32, torch.bfloat16])
TOLERANCE = {torch.float64: 1e-10, torch.float32: 1e-4, torch.bfloat16: 0.05}


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "onednn"])
def uses_onednn(request):
    """Force each branch of `matmul`, whichever this CPU would select."""
    if request.param and not torch.backends.mkldnn.is_available():
        pytest.skip("needs a torch build with oneDNN")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matmul, "_PREFER_ONEDNN", request.param)
        yield request.param


def assert_matches_torch(compute_actual, compute_expected, inputs, precision):
    """Compare outputs and gradients, with a tolerance relative to each tensor's maximum."""
    with torch.autocast("cpu", enabled=precision == torch.bfloat16):
        actual = compute_actual()
    expected = compute_expected()
    weights = torch.randn_like(expected)
    results = (
        [output, *torch.autograd.grad((weights * output).sum(), inputs)]
        for output in (actual, expected)
    )
    for result, reference in zip(*results, strict=True):
        scale = max(0.1, reference.abs().max().item())
        assert_close(result, reference, atol=TOLERANCE[precision] * scale, rtol=0)


def make_leaf_tensors(precision, *shapes):
    dtype = torch.promote_types(precision, torch.float32)
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


@given(st.integers(1, 5), st.integers(1, 9), DTYPES)
def test_encoder_gru_matches_torch(uses_onednn, row_count, length, precision):
    torch.manual_seed(row_count * length)
    (words,) = make_leaf_tensors(precision, (row_count, length, 4))
    gru = nn.GRU(4, 6, batch_first=True, bidirectional=True, dtype=words.dtype)
    assert_matches_torch(
        lambda: torch.cat(run_gru(gru, words), dim=-1),
        lambda: gru(words)[0],
        [words, *gru.parameters()],
        precision,
    )


@given(st.integers(1, 5), st.integers(1, 9), DTYPES)
def test_decoder_gru_matches_torch(uses_onednn, row_count, length, precision):
    torch.manual_seed(row_count * length)
    words, state, context = make_leaf_tensors(
        precision, (row_count, length, 4), (row_count, 6), (row_count, 4)
    )
    gru = nn.GRU(8, 6, batch_first=True, dtype=words.dtype)
    assert_matches_torch(
        lambda: run_gru(gru, words, state, context)[0],
        lambda: gru(torch.cat([words, context[:, None].expand_as(words)], -1), state[None])[0],
        [words, state, context, *gru.parameters()],
        precision,
    )


@given(st.integers(1, 9), st.integers(2, 30), DTYPES)
def test_cross_entropy_matches_torch(uses_onednn, row_count, word_count, precision):
    torch.manual_seed(row_count * word_count)
    queries, keys, bias = inputs = make_leaf_tensors(
        precision, (row_count, 4), (word_count, 4), (word_count,)
    )
    targets = torch.randint(word_count, (row_count,))
    assert_matches_torch(
        lambda: compute_cross_entropy(queries, keys, bias, targets),
        lambda: nn.functional.cross_entropy(queries @ keys.T + bias, targets, reduction="none"),
        inputs,
        precision,
    )


def test_cross_entropy_preserves_small_gradient_in_bfloat16():
    bias = torch.tensor([8.0, 0.0], requires_grad=True)
    with torch.autocast("cpu"):
        compute_cross_entropy(
            torch.zeros(1, 2), torch.zeros(2, 2), bias, torch.tensor([0])
        ).backward()
    assert bias.grad.tolist() == pytest.approx([-3.35e-4, 3.35e-4], rel=0.02)


@given(st.integers(1, 40), st.integers(1, 300), st.sampled_from([torch.float16, torch.float32]))
def test_prepacked_matrix_preserves_precision(row_count, word_count, storage_dtype):
    torch.manual_seed(row_count)
    matrix, queries = (
        torch.randn(word_count, 100).to(storage_dtype).float(),
        torch.randn(row_count, 100),
    )
    prepacked, expected = PrepackedMatrix(matrix), queries.double() @ matrix.double().T
    assert_close(prepacked.linear(queries).double(), expected, atol=1e-4, rtol=0)
    assert_close(pickle.loads(pickle.dumps(prepacked)).linear(queries), prepacked.linear(queries))


def trace_operators(function, *arguments):
    """Return the result of `function(*arguments)` and the names of the operators it dispatched."""
    names = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            names.append(str(operator))
            return operator(*args, **kwargs or {})

    with Recorder():
        return function(*arguments), " ".join(names)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("has_bias", [False, True])
def test_apply_linear_matches_torch_on_selected_backend(uses_onednn, dtype, has_bias):
    torch.manual_seed(0)
    inputs, weight, bias = (torch.randn(shape).to(dtype) for shape in ((2, 3, 4), (5, 4), (5,)))
    bias = bias if has_bias else None
    optimized = matmul.optimize_layout(weight)
    assert torch.equal(optimized, weight)
    assert optimized.is_contiguous() == (uses_onednn or dtype != torch.float32)
    actual, operators = trace_operators(matmul.apply_linear, inputs, optimized, bias)
    assert_close(actual, nn.functional.linear(inputs, weight, bias))
    assert ("mkldnn" in operators) == (uses_onednn and dtype == torch.float32)


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_sum_outer_products_matches_torch_on_selected_backend(uses_onednn, dtype):
    torch.manual_seed(0)
    first, second = torch.randn(7, 5).to(dtype), torch.randn(7, 3).to(dtype)
    actual, operators = trace_operators(matmul.sum_outer_products, first, second)
    assert_close(actual, first.T @ second)
    assert ("mkldnn" in operators) == (uses_onednn and dtype == torch.float32)


@pytest.mark.parametrize("is_float16_exact", [False, True])
def test_prepacked_matrix_uses_fbgemm_only_if_lossless(is_float16_exact):
    torch.manual_seed(0)
    matrix, queries = torch.randn(9, 4), torch.randn(3, 4)
    matrix = matrix.half().float() if is_float16_exact else matrix
    actual, operators = trace_operators(PrepackedMatrix(matrix).linear, queries)
    assert_close(actual, queries @ matrix.T)
    has_fbgemm = torch.backends.quantized.engine == "x86"
    assert ("linear_dynamic_fp16" in operators) == (is_float16_exact and has_fbgemm)
