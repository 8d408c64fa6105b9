"""An imputer's recipe under any preset but `paper`, and its loss on every gap of a sentence.

`init_gap_gates` gives each direction of the encoder two flag units, which freeze its state at a
marker. The final state is then the state before the gap, with the flags set. One pass over the
unmasked sentence gives that state at every position, so it replaces T + 1 passes: one for a blank
at each of the T words, and one for the missing ending.
"""

from dataclasses import dataclass
from typing import Any, cast

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import pad

from svae.model.attention import AttentionWeights, RatioAttention
from svae.model.network import Network, Posterior
from svae.text.embeddings import WORD_FLAG_COLUMN
from svae.text.tokenizer import get_span_length
from svae.text.vocabulary import BLANK_ID, END_ID, REST_ID
from svae.training.batches import Batch, BatchSampler
from svae.training.initialization import get_gates, init_xavier, set_log_variance, set_word_bias
from svae.training.loss import Loss, Shard, compute_token_losses, run_teacher_forcing
from svae.training.recipes.base import Recipe, get_crop_length
from svae.training.settings import Start, Task, make_non_negative_field

GAP_FLAG, REST_FLAG = slice(0, 1), slice(1, 2)  # the flag units
SATURATED_BIAS = 30.0  # saturates a gate to exactly 1 in float32
# The paper's scenarios mask words near the end, so those have a loss weight above 1.
LAST_FIFTH_WEIGHT, LAST_WORD_WEIGHT = 2.0, 4.0


@dataclass(frozen=True, kw_only=True)
class GapFillingRecipe(Recipe):
    task: Task = "imputation"
    start: Start = "split"
    every_gap: bool = True  # train on all gaps in one pass; needs the split start and eq. 7
    tuned_words: int = make_non_negative_field(7000)
    batch_tokens: int = 1800
    kl_weight: float = make_non_negative_field(0.001)

    summary = "an imputer"
    allows_bfloat16 = False  # the gate inputs are small differences of large numbers

    @classmethod
    def get_defaults(cls, options: dict[str, Any]) -> dict[str, Any]:
        if options.get("start") == "xavier":
            return {"rate": 1e-3, "every_gap": False}
        return {"every_gap": options.get("attention", "ratio") in ("ratio", "softmax")}

    def init_weights(self, network: Network, counts: Tensor) -> None:
        init_xavier(network)
        if self.start == "split":
            init_gap_gates(network)
        set_word_bias(network, counts, power=0.5)

    def sample_batch(self, sampler: BatchSampler, rng: Generator, progress: float) -> Batch:
        if self.every_gap:
            return Batch.from_sentences(sampler.sample_sentences(rng))
        # A sentence yields one target at any length, so short crops are the most efficient.
        return sampler.sample_gap_batch(rng, get_crop_length(8, 5 * progress - 4))

    def get_noise_shape(self, batch: Batch) -> tuple[int, ...]:
        if self.every_gap:
            return *batch.target.shape, self.latent_size
        return super().get_noise_shape(batch)

    def compute_loss(self, network: Network, shard: Shard, kl_weight: Tensor) -> Loss:
        if self.every_gap:
            return compute_every_gap_loss(network, shard, kl_weight)
        return super().compute_loss(network, shard, kl_weight)


def init_gap_gates(network: Network) -> None:
    """Initialize two flag units that freeze each encoder direction of `network` at a marker.

    The final state then encodes one side of the gap, at any distance. The gates are saturated, so
    they receive no gradient.
    """
    set_log_variance(network, -6)
    for gates in get_gates(network)[:2]:
        gates.update_bias.fill_(SATURATED_BIAS)  # freeze at a marker
        gates.update_input[:, WORD_FLAG_COLUMN] -= SATURATED_BIAS
        gates.update_recurrent[:, GAP_FLAG] = SATURATED_BIAS  # and at every later step
        for flag in GAP_FLAG, REST_FLAG:
            for weights in gates:
                weights[flag] = 0
            gates.update_bias[flag] = -SATURATED_BIAS
            gates.update_input[flag, WORD_FLAG_COLUMN] = 2 * SATURATED_BIAS
        gates.candidate_bias[GAP_FLAG] = SATURATED_BIAS
        gates.candidate_input[REST_FLAG] = network.table[REST_ID]


def compute_every_gap_loss(network: Network, shard: Shard, kl_weight: Tensor) -> Loss:
    """Return the loss over all gaps of `shard`, whose source is [B, T] and noise [B, T + 1, Z]."""
    (source, _, target), noise, candidates, _ = shard
    length = source.shape[1]
    posterior = compute_gap_posteriors(network, source)
    latents = posterior.sample_latents(noise)

    starts = source.new_full((source.numel(), 1), END_ID)
    blank_states, _ = run_teacher_forcing(network, latents[:, :-1].flatten(0, 1), starts)
    ending = Batch.from_target(source, target[:, -get_span_length(length) - 1 :])
    ending_states, _ = run_teacher_forcing(network, latents[:, -1], ending.previous)
    states = torch.cat([blank_states.view(*source.shape, -1), ending_states], dim=1)
    targets = torch.cat([source, ending.target], dim=1)
    losses = compute_token_losses(network, states, targets, candidates).mean(0)

    weights = torch.ones_like(losses)
    weights[length - get_span_length(length) : length] = LAST_FIFTH_WEIGHT
    weights[length - 1 : length] = LAST_WORD_WEIGHT
    cross_entropy = (weights * losses).sum() / weights.sum()
    kl = posterior.compute_kl().mean()
    return Loss(cross_entropy + kl_weight * kl, cross_entropy, kl)


def compute_gap_posteriors(network: Network, ids: Tensor) -> Posterior:
    """Return the posterior [B, T + 1, Z] of each masked variant of the sentences `ids` [B, T]."""
    words, length = network.embed_ids(ids), ids.shape[1]
    forward, backward = (states.float() for states in network.encoder.compute_states(words))
    positions = torch.arange(length, device=ids.device)
    ending = length - get_span_length(length)  # the start index of the masked ending
    gaps = pad(positions, (0, 1), value=ending)  # [T + 1], marker positions

    flags = forward.new_zeros(length + 1, forward.shape[2])
    flags[:, GAP_FLAG] = flags[-1, REST_FLAG] = 1
    before = pad(forward, (0, 0, 1, 0)).index_select(1, gaps) + flags
    after = pad(backward[:, 1:], (0, 0, 0, 2)) + flags  # nothing follows the last word, or `...`
    if not network.architecture.uses_document_vector:
        return network.encoder.compute_posterior([before, after])

    def compute_attention(final: Tensor, states: Tensor, active: Tensor) -> Tensor:
        """Return eq. 7 [B, T + 1, T]. Where `active` is false, the state equals `final`."""
        scores = (final @ states.mT).float().where(active, final.square().sum(-1, keepdim=True))
        scores[:, -1, ending + 1 :] = -torch.inf  # the ending is masked
        return cast(RatioAttention, network.encoder.forward_attention).normalize_scores(scores)

    offsets = positions - gaps[:, None]
    weights = AttentionWeights(
        compute_attention(before, forward, offsets < 0),
        compute_attention(after, backward, offsets > 0),
    ).mean
    markers = network.embed_ids(pad(torch.full_like(positions, BLANK_ID), (0, 1), value=REST_ID))
    at_marker = (weights * (offsets == 0)).sum(-1, keepdim=True)
    document = (weights * (offsets != 0)) @ words + at_marker * markers
    return network.encoder.compute_posterior([before, after, document])
