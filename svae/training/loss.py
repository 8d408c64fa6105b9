"""The loss of one batch (eq. 5), with a softmax over a sample of the vocabulary.

N is the number of target tokens, and C the number of softmax candidates.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from svae.model.attention import compute_document_vector
from svae.model.matmul import (
    append_ones_column,
    apply_linear,
    get_compute_dtype,
    has_triton,
    optimize_layout,
    sum_outer_products,
)
from svae.model.network import Network
from svae.training.batches import Batch

SAMPLING_POWER = 0.6  # flattens the unigram distribution, so that rare words are sampled too
MAX_FUSED_CANDIDATES = 32_768  # the fused kernel holds a row of logits in registers
HALF_WEIGHT_FREQUENCY = 1e-3  # the word frequency with weight 0.5 in the alignment target


class Candidates(NamedTuple):
    ids: Tensor  # [C]
    log_inclusion: Tensor  # [C], log inclusion probabilities
    position: Tensor  # [V], the index of each word in `ids`


def sample_candidates(targets: Tensor, weights: Tensor, size: int | None) -> Candidates:
    """Return `size` candidates: `targets`, plus a priority sample with `weights` [V].

    Dividing each term by its inclusion probability keeps the softmax normalizer unbiased.
    If `size` is None or at least V, the candidates are the full vocabulary.
    """
    if size is None or size >= len(weights):
        all_ids = torch.arange(len(weights), device=weights.device)
        return Candidates(all_ids, torch.zeros_like(weights), all_ids)
    weights = weights.index_fill(0, targets.flatten(), torch.inf)
    priorities, ids = (weights / (1 - torch.rand_like(weights))).topk(size + 1)
    ids, threshold = ids[:-1], priorities[-1]
    position = torch.zeros_like(weights, dtype=torch.long)
    position.index_copy_(0, ids, torch.arange(size, device=ids.device))
    return Candidates(ids, (weights[ids] / threshold).log().clamp(max=0), position)


def compute_cross_entropy(queries: Tensor, keys: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """Return the nats of each of `targets` [N] under the logits `queries @ keys.T + bias`."""
    # As one more column of the keys, the bias needs no pass of its own over the logits.
    biased_keys = torch.cat([keys, bias[:, None]], dim=1)
    if queries.is_cpu and get_compute_dtype(keys) != torch.float16:  # too narrow for probabilities
        return _CrossEntropy.apply(pad(queries, (0, 1), value=1), biased_keys, targets)
    if has_triton(queries.device) and len(keys) <= MAX_FUSED_CANDIDATES:
        biased_keys = pad(biased_keys, (0, -biased_keys.shape[1] % 8))
        return _CrossEntropy.apply(append_ones_column(queries), biased_keys, targets)
    logits = nn.functional.linear(queries, keys, bias)
    return nn.functional.cross_entropy(logits, targets, reduction="none")


class _CrossEntropy(torch.autograd.Function):
    """Cross-entropy that computes the logit gradient in place; autograd makes four copies."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor, targets: Tensor) -> Tensor:
        dtype, compute_dtype = keys.dtype, get_compute_dtype(keys)
        queries, keys = queries.to(compute_dtype), keys.to(compute_dtype)
        if has_triton(queries.device):
            from svae.model.kernels import differentiate_logits_

            d_logits = apply_linear(queries, keys)
            losses = differentiate_logits_(d_logits, targets)
        else:
            d_logits = apply_linear(queries, keys).softmax(-1)
            target_index = torch.arange(len(targets)), targets  # `scatter_` would copy to float32
            losses = -d_logits[target_index].to(dtype).clamp(min=torch.finfo(dtype).tiny).log()
            # The target's gradient is its probability less one, which bfloat16 would round to 0.
            d_logits[target_index] = 0
            non_target_mass = apply_linear(d_logits, keys.new_ones(1, len(keys)))  # as would `sum`
            d_logits[target_index] = -non_target_mass[:, 0]
        ctx.save_for_backward(queries, keys, d_logits)
        return losses

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        queries, keys, d_logits = ctx.saved_tensors
        weights = output_gradients[0][:, None]
        d_queries = weights * apply_linear(d_logits, optimize_layout(keys.T))
        d_keys = sum_outer_products(d_logits, (weights * queries).to(queries.dtype))
        return d_queries, d_keys, None


class Shard(NamedTuple):
    """One worker's rows of a batch, with the random samples that their loss needs."""

    batch: Batch
    noise: Tensor  # [B, Z], for eq. 12
    candidates: Candidates
    frequencies: Tensor  # [V], of each word in the corpus


class Loss(NamedTuple):
    total: Tensor  # per target token
    cross_entropy: Tensor  # per target token
    kl: Tensor  # per sentence


def compute_loss(
    network: Network,
    shard: Shard,
    kl_weight: Tensor | float,
    free_bits: float = 0,
    bag_of_words_weight: float = 0,
    alignment_weight: float = 0,
    mixup: float = 0,
) -> Loss:
    """Return eq. 5 for `shard`, with each unit's mean KL clamped to at least `free_bits`."""
    (source, previous, target), noise, candidates, frequencies = shard
    posterior = network.encode_ids(source)
    latents = mix_latents(posterior.sample_latents(noise), mixup)
    states, context = run_teacher_forcing(network, latents, previous)
    reconstruction = compute_token_losses(network, states, target, candidates).mean()
    unit_kl = posterior.compute_unit_kl().mean(0)  # [Z]
    total = reconstruction + kl_weight * unit_kl.clamp(min=free_bits).sum() / target.shape[1]
    if bag_of_words_weight:
        bag_of_words = _compute_bag_of_words_loss(network, context, target, candidates)
        total = total + bag_of_words_weight * bag_of_words
    if alignment_weight:
        words = target[:, :-1]
        alignment = compute_alignment_loss(posterior.mean, network.table[words], frequencies[words])
        total = total + alignment_weight * alignment
    return Loss(total, reconstruction, unit_kl.sum())


def mix_latents(latents: Tensor, fraction: float) -> Tensor:
    """Move the first `fraction` of `latents` [B, Z] about halfway to another row, without gradient.

    The decoder then learns to write a whole sentence from an interpolated latent. The scale ranges
    from that of a straight line's midpoint to that of an arc's.
    """
    if not (count := int(fraction * len(latents))):
        return latents
    index = torch.arange(count, device=latents.device)[:, None]
    weights, scales = 0.35 + 0.15 * index / count, 1 + 0.1 * (index % 5)
    mixed = scales * latents[:count].lerp(latents[-count:], weights)
    return torch.cat([mixed.detach(), latents[count:]])


def compute_alignment_loss(mean: Tensor, vectors: Tensor, frequencies: Tensor) -> Tensor:
    """Return 1 minus the cosine of `mean` [B, Z] with a weighted mean of word vectors.

    The fixed `vectors` [B, T, E] lose their constant first column, and are weighted by the smooth
    inverse of `frequencies` [B, T] (Arora et al. 2017). They align with the first latent units.
    """
    weights = HALF_WEIGHT_FREQUENCY / (HALF_WEIGHT_FREQUENCY + frequencies)
    target = compute_document_vector(weights, vectors)[:, 1 : 1 + mean.shape[1]]
    products = normalize(mean)[:, : target.shape[1]] * normalize(target)
    return 1 - products.sum(-1).mean()


def run_teacher_forcing(network: Network, latents: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
    """Return the decoder states [B, T, H] and context for `latents` and the input `ids`."""
    state, context = network.decoder.init_state(latents)
    return network.decoder(network.embed_ids(ids), state, context), context


def compute_token_losses(
    network: Network, states: Tensor, target: Tensor, candidates: Candidates
) -> Tensor:
    """Return the cross-entropy of each token of `target` [B, T] over `candidates`."""
    queries = network.compute_queries(states).flatten(0, 1)
    keys, bias = network.get_keys(candidates.ids), _get_candidate_bias(network, candidates)
    positions = candidates.position[target].flatten()
    return compute_cross_entropy(queries, keys, bias, positions).view_as(target)


def _compute_bag_of_words_loss(
    network: Network, context: Tensor, target: Tensor, candidates: Candidates
) -> Tensor:
    """Predict the unordered `target` words from `context`, so that the latent encodes content."""
    logits = context @ network.embed_ids(candidates.ids).T
    logits = logits + _get_candidate_bias(network, candidates)
    return -logits.log_softmax(-1).gather(1, candidates.position[target]).mean()


def _get_candidate_bias(network: Network, candidates: Candidates) -> Tensor:
    return network.decoder.word_bias.index_select(0, candidates.ids) - candidates.log_inclusion
