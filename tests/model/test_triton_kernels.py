"""The Triton kernels against torch: on a GPU if there is one, and else in Triton's interpreter."""

import os

import pytest
import torch
from conftest import build_tiny_network
from torch import nn
from torch.testing import assert_close

from svae.training import loss
from svae.training.batches import Batch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
if DEVICE == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"  # read when a kernel is defined
kernels = pytest.importorskip("svae.model.kernels")


@pytest.mark.parametrize("bidirectional", [True, False])
@pytest.mark.parametrize(("row_count", "length", "hidden_size"), [(1, 1, 6), (70, 3, 16)])
def test_fused_gru_matches_torch(bidirectional, row_count, length, hidden_size):
    torch.manual_seed(0)
    gru = nn.GRU(5, hidden_size, batch_first=True, bidirectional=bidirectional).to(DEVICE)
    inputs = torch.randn(row_count, length, 5, device=DEVICE, requires_grad=True)
    state = torch.randn(row_count, hidden_size, device=DEVICE, requires_grad=True)
    actual = torch.cat(kernels.run_fused_gru(gru, inputs, state), dim=-1)
    with torch.backends.cudnn.flags(enabled=False):  # cuDNN would multiply in TF32
        expected = gru(inputs, state.repeat(1 + bidirectional, 1, 1))[0]
    weights, leaves = torch.randn_like(expected), [inputs, state, *gru.parameters()]
    gradients = [torch.autograd.grad(output, leaves, weights) for output in (actual, expected)]
    assert_close(actual, expected, atol=1e-5, rtol=1e-4)
    assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("column_count", [1, 7, 300])
def test_fused_cross_entropy_matches_torch(column_count):
    torch.manual_seed(0)
    logits = (10 * torch.randn(5, column_count, device=DEVICE)).requires_grad_()
    targets = torch.randint(column_count, (5,), device=DEVICE)
    expected = nn.functional.cross_entropy(logits, targets, reduction="none")
    gradient = logits.detach().clone()
    assert_close(kernels.differentiate_logits_(gradient, targets), expected)
    assert_close(gradient, torch.autograd.grad(expected.sum(), logits)[0])


def test_fused_loss_gradients_match_float32_under_half_precision(monkeypatch):
    network = build_tiny_network(vocabulary_size=30, tuned_words=10).to(DEVICE)
    batch = Batch.from_sentences(torch.randint(4, 30, (3, 4), device=DEVICE))
    weights = torch.ones(30, device=DEVICE)
    candidates = loss.sample_candidates(batch.target, weights, 24)
    shard = loss.Shard(batch, torch.randn(3, 5, device=DEVICE), candidates, weights / 30)

    def compute_gradients():
        total = loss.compute_loss(network, shard, kl_weight=0.5, alignment_weight=1).total
        return torch.autograd.grad(total, list(network.parameters()))

    expected = compute_gradients()
    for module in "model.gru", "training.loss":
        monkeypatch.setattr(f"svae.{module}.has_triton", lambda device: True)
    with torch.autocast(DEVICE, torch.float16):
        actual = compute_gradients()
    assert_close(actual, expected, atol=5e-3, rtol=2e-2)
