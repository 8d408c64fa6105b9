"""The paper's equations against analytically computed values."""

import math

import pytest
import torch
from conftest import build_tiny_network
from torch.testing import assert_close

from svae.model.attention import ATTENTION_MODULES, compute_document_vector
from svae.model.network import Posterior
from svae.training.batches import Batch
from svae.training.loss import (
    Shard,
    compute_alignment_loss,
    compute_loss,
    mix_latents,
    sample_candidates,
)

FORWARD = torch.tensor(
    [[[1.0, 0.0], [1.0, 1.0], [1.0, 2.0]]]
)  # scores with the last state: 1, 3, 5
BACKWARD = torch.tensor([[[2.0, 0.0], [1.0, 5.0], [1.0, 0.0]]])  # with the first: 4, 2, 2


def test_eq_7_and_8_normalize_and_average_scores():
    weights = build_tiny_network().encoder.compute_attention(FORWARD, BACKWARD)
    assert_close(weights.forward, torch.tensor([[1 / 9, 3 / 9, 5 / 9]]))
    assert_close(weights.backward, torch.tensor([[1 / 2, 1 / 4, 1 / 4]]))
    assert_close(weights.mean, torch.tensor([[22 / 72, 21 / 72, 29 / 72]]))


@pytest.mark.parametrize(
    "scores, expected", [([-4.0, 1.0, 3.0], [0, 0.25, 0.75]), ([-1.0, 0.0], [0.5, 0.5])]
)
def test_eq_7_clamps_nonpositive_scores(scores, expected):
    assert_close(
        ATTENTION_MODULES["ratio"](1).normalize_scores(torch.tensor(scores)), torch.tensor(expected)
    )


def test_softmax_attention_normalizes_scores():
    scores = torch.tensor([0, math.log(3)])
    assert_close(
        ATTENTION_MODULES["softmax"](1).normalize_scores(scores), torch.tensor([0.25, 0.75])
    )


def test_uniform_attention_gives_equal_weights():
    assert_close(ATTENTION_MODULES["uniform"](2)(FORWARD, FORWARD[:, -1]), torch.ones(1, 3) / 3)


def test_additive_attention_follows_bahdanau():
    attention = ATTENTION_MODULES["additive"](2).requires_grad_(False)
    for parameter in attention.parameters():
        parameter.zero_()
    attention.state.weight[0, 1], attention.final_state.weight[0, 0] = 1, -1
    attention.score.weight[0, 0] = 2
    expected = (2 * torch.tensor([[-1.0, 0.0, 1.0]]).tanh()).softmax(-1)
    assert_close(attention(FORWARD, FORWARD[:, -1]), expected)


def test_alignment_loss_is_cosine_distance_to_weighted_embeddings():
    vectors = torch.tensor([[[1.0, 6.0, 0.0], [1.0, 0.0, 4.0]]])
    frequencies = torch.tensor([[1e-3, 0.0]])  # weights 1/2 and 1, so the target is (3, 4) / 5
    for mean, expected in ([6.0, 8.0, 0.0], 0), ([3.0, 4.0, 12.0], 8 / 13), ([-2.0], 2):
        loss = compute_alignment_loss(torch.tensor([mean]), vectors, frequencies)
        assert loss.item() == pytest.approx(expected, abs=1e-6)


def test_mixup_interpolates_first_rows_without_gradient():
    latents = torch.eye(10, requires_grad=True)
    assert mix_latents(latents, 0.05) is latents
    mixed = mix_latents(latents, 0.2)
    assert_close(mixed[0], 0.65 * latents[0] + 0.35 * latents[8])
    assert_close(mixed[1], 1.1 * (0.575 * latents[1] + 0.425 * latents[9]))
    assert mixed[2:].equal(latents[2:])
    (gradient,) = torch.autograd.grad(mixed.sum(), latents)
    assert gradient[:, 0].tolist() == [0] * 2 + [1] * 8


def test_eq_9_sums_weighted_embeddings():
    words = torch.tensor([[[4.0, 0.0], [0.0, 8.0]]])
    assert compute_document_vector(torch.tensor([[0.25, 0.75]]), words).tolist() == [[1.0, 6.0]]


def test_eq_10_and_11_project_final_states_and_document_vector(monkeypatch):
    encoder = build_tiny_network().encoder
    monkeypatch.setattr(encoder, "compute_states", lambda words: (FORWARD, BACKWARD))
    encoder.mean, encoder.log_variance = torch.nn.Identity(), torch.nn.Linear(5, 1)
    torch.nn.init.ones_(encoder.log_variance.weight)
    torch.nn.init.constant_(encoder.log_variance.bias, -1)
    posterior = encoder(torch.tensor([[[72.0], [0.0], [-72.0]]]))  # the document vector is 22 - 29
    assert_close(posterior.mean, torch.tensor([[1.0, 2.0, 2.0, 0.0, -7.0]]), atol=1e-4, rtol=0)
    assert posterior.log_variance.item() == pytest.approx(-3, abs=1e-4)


def test_eq_12_sample_and_eq_5_kl_match_closed_form():
    posterior = Posterior(torch.tensor([[1.0, 0.0]]), torch.tensor([[math.log(4), 0.0]]))
    assert_close(posterior.sample_latents(torch.tensor([[0.5, -1.0]])), torch.tensor([[2.0, -1.0]]))
    assert posterior.compute_kl().item() == pytest.approx((1 + 4 - math.log(4) - 1) / 2)


def test_ae_posterior_is_deterministic_with_zero_kl():
    posterior = build_tiny_network("ae").encode_ids(torch.tensor([[4, 5]]))
    assert torch.equal(posterior.sample_latents(torch.ones(1, 5)), posterior.mean)
    assert posterior.compute_kl().item() == 0


@pytest.mark.parametrize("kind, input_size", [("ae", 12), ("vae", 12), ("svae", 16)])
def test_only_svae_uses_document_vector(kind, input_size):
    assert build_tiny_network(kind).encoder.mean.in_features == input_size


def test_eq_5_loss_matches_closed_form_for_zero_weights():
    network = build_tiny_network()
    for parameter in network.parameters():
        torch.nn.init.zeros_(parameter)
    torch.nn.init.constant_(network.encoder.mean.bias, 2)  # KL is 5 * 2^2 / 2
    source, target = torch.tensor([[4]]), torch.tensor([[4, 0]])
    all_words = sample_candidates(target, torch.ones(7), None)
    shard = Shard(
        Batch.from_target(source, target), torch.zeros(1, 5), all_words, torch.ones(7) / 7
    )
    loss = compute_loss(network, shard, kl_weight=0.5)
    assert [loss.cross_entropy.item(), loss.kl.item()] == pytest.approx([math.log(7), 10])
    assert loss.total.item() == pytest.approx(math.log(7) + 0.5 * 10 / 2)

    for free_bits, has_gradient in (1.9, True), (2.1, False):  # each unit has 2 nats
        total = compute_loss(network, shard, kl_weight=0.5, free_bits=free_bits).total
        assert torch.autograd.grad(total, network.encoder.mean.bias)[0].any() == has_gradient


def test_sampled_candidates_include_targets_and_are_unbiased():
    torch.manual_seed(0)
    counts, terms, targets = 1000 / torch.arange(1.0, 201), torch.rand(200), torch.tensor([150, 3])
    estimates = []
    for _ in range(2000):
        ids, log_inclusion, position = sample_candidates(targets, counts**0.6, 42)
        assert torch.equal(ids[position[targets]], targets)
        estimates.append((terms[ids] / log_inclusion.exp()).sum())
    assert torch.stack(estimates).mean().item() == pytest.approx(terms.sum().item(), rel=0.015)
