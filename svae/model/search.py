"""Beam search, nucleus sampling and teacher forcing. R counts hypotheses; K is the beam size."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from svae.model.network import ExtraWords, Network
from svae.text.vocabulary import END_ID, MARKER_IDS, NON_WORD_IDS

PRUNING_MARGIN = 6.0  # nats below the best hypothesis at which another is pruned
_BLOCK_SIZE = 128  # tokens that share one maximum in `select_top_tokens`
_MAX_CHUNK_LOGITS = 1 << 22  # fits in a CPU's cache
_MAX_CHUNK_TOKENS = 4_096


class Hypothesis(NamedTuple):
    log_probability: float
    ids: list[int]  # without the end token; `max_words` long if the length limit ended it


@torch.inference_mode()
def run_beam_search(
    network: Network,
    latents: Tensor,
    *,
    beam: int,
    max_words: int,
    top_k: int = 1,
    margin: float = PRUNING_MARGIN,
    banned: Sequence[int] = MARKER_IDS,
    allow_repeats: bool = True,
    extra: ExtraWords | None = None,
) -> list[list[Hypothesis]]:
    """Return the `top_k` most probable outputs for each of `latents` [B, Z], best first.

    Scores decrease with length, so pruning a hypothesis below `top_k` finished outputs is exact.
    With `top_k=1`, one that is `margin` nats below the best is also pruned, which is approximate.
    """
    to_device = partial(torch.as_tensor, device=latents.device)
    branch_count = min(beam, len(network.table))
    beams = _Beams(len(latents), beam, top_k, margin if top_k == 1 else math.inf)
    state, context = network.decoder.init_state(latents)
    for length in range(1, max_words + 1):
        history, batch_index = to_device(beams.history), to_device(beams.batch_index)
        previous = network.embed_ids(history[:, -1:], extra)
        state = network.decoder(previous, state, context[batch_index])[:, 0]
        banned_ids = [*banned, END_ID] if length == 1 else banned  # no output is empty
        used_ids = None if allow_repeats else history[:, 1:]
        row_extra = extra and extra.select_rows(batch_index)
        top = select_top_tokens(network, state, branch_count, banned_ids, used_ids, row_extra)
        log_probs, token_ids = (part.cpu().numpy() for part in top)
        parents = beams.extend_hypotheses(log_probs, token_ids, is_last=length == max_words)
        if not len(parents):
            break
        state = state[to_device(parents)]
    return [sorted(outputs, reverse=True)[:top_k] for outputs in beams.finished]


class _Beams:
    """The hypotheses of a batch, in NumPy, which has less overhead per call than torch."""

    def __init__(self, batch_size: int, beam: int, top_k: int, margin: float) -> None:
        self.shape, self.margin = (batch_size, beam), margin
        self.finished: list[list[Hypothesis]] = [[] for _ in range(batch_size)]
        self.finished_scores = np.full((batch_size, top_k), -np.inf, np.float32)  # ascending
        self.batch_index = np.arange(batch_size)  # [R], each active hypothesis's sentence
        self.slot = np.zeros_like(self.batch_index)  # [R], its index in that sentence's beam
        self.scores = np.zeros(batch_size, np.float32)
        self.history = np.full((batch_size, 1), END_ID)  # END_ID is also the start token

    def extend_hypotheses(
        self, log_probs: np.ndarray, token_ids: np.ndarray, is_last: bool
    ) -> np.ndarray:
        """Append the best of `token_ids` [R, any]. Return each active hypothesis's previous row."""
        scores, parents, branches = self._select_candidates(log_probs)
        next_ids = token_ids[parents, branches]
        ends = ((next_ids == END_ID) | is_last) & (scores > self.finished_scores[:, :1])
        if ends.any():
            outputs = np.column_stack([self.history[parents[ends], 1:], next_ids[ends]])
            self._store_outputs(outputs.tolist(), scores, ends)

        is_active = ~ends & (scores > self.finished_scores[:, :1])
        is_active &= scores >= scores[:, :1] - self.margin
        self.batch_index, self.slot = is_active.nonzero()
        self.scores = scores[is_active]
        self.history = np.column_stack([self.history[parents[is_active]], next_ids[is_active]])
        return parents[is_active]

    def _select_candidates(self, log_probs: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the score, row and column [B, K] of the best entries of `log_probs`."""
        (batch_size, beam), branch_count = self.shape, log_probs.shape[1]
        candidates = np.full((*self.shape, branch_count), -np.inf, np.float32)
        candidates[self.batch_index, self.slot] = self.scores[:, None] + log_probs
        top = torch.from_numpy(candidates.reshape(batch_size, -1)).topk(beam)  # NumPy has none
        slots, branches = np.divmod(top.indices.numpy(), branch_count)
        rows = np.zeros(self.shape, np.int64)
        rows[self.batch_index, self.slot] = np.arange(len(self.slot))
        return top.values.numpy(), rows[np.arange(batch_size)[:, None], slots], branches

    def _store_outputs(
        self, outputs: list[list[int]], scores: np.ndarray, ends: np.ndarray
    ) -> None:
        """Store `outputs`, the ids of the candidates that `ends` [B, K] selects from `scores`."""
        indices, totals = ends.nonzero()[0].tolist(), scores[ends].tolist()
        for index, total, ids in zip(indices, totals, outputs, strict=True):
            self.finished[index].append(Hypothesis(total, ids[:-1] if ids[-1] == END_ID else ids))
        merged = np.hstack([self.finished_scores, np.where(ends, scores, -np.inf)])
        self.finished_scores = np.sort(merged)[:, scores.shape[1] :]


@torch.inference_mode()
def run_nucleus_sampling(
    network: Network, latents: Tensor, top_p: float, noise: Tensor
) -> list[list[int]]:
    """Sample word ids for each of `latents` [B, Z], using the uniform `noise` [B, max_words].

    Each token is drawn from the most probable ones that total `top_p` (Holtzman et al. 2020).
    """
    outputs: list[list[int]] = [[] for _ in latents]
    state, context = network.decoder.init_state(latents)
    rows = torch.arange(len(latents), device=latents.device)
    ids = torch.full_like(rows, END_ID)
    for step, draws in enumerate(noise.T):
        state = network.decoder(network.embed_ids(ids[:, None]), state, context[rows])[:, 0]
        logits = network.compute_logits(state)
        logits[:, NON_WORD_IDS if step else (END_ID, *NON_WORD_IDS)] = -math.inf
        probabilities = logits.softmax(-1)
        # Tokens below this threshold total less than 1 - top_p, so they need no sorting.
        is_candidate = probabilities > (1 - top_p) / (2 * len(network.table))
        top = probabilities.topk(int(is_candidate.sum(-1).max()))
        cumulative = top.values.cumsum(-1)
        last = torch.searchsorted(cumulative, top_p * cumulative.new_ones(len(rows), 1))
        total = cumulative.gather(1, last.clamp(max=cumulative.shape[1] - 1))
        ids = top.indices.gather(1, torch.searchsorted(cumulative, draws[rows, None] * total))[:, 0]
        is_active = ids != END_ID
        rows, ids, state = rows[is_active], ids[is_active], state[is_active]
        for row, token_id in zip(rows.tolist(), ids.tolist(), strict=True):
            outputs[row].append(token_id)
        if not len(rows):
            break
    return outputs


@torch.no_grad()
def compute_token_nll(
    network: Network, latents: Tensor, ids: Tensor, extra: ExtraWords | None = None
) -> Tensor:
    """Return the teacher-forced NLL [B, T + 1] of `ids` [B, T] and the end token."""
    previous = nn.functional.pad(ids, (1, 0), value=END_ID)
    target = nn.functional.pad(ids, (0, 1), value=END_ID)
    row_index = torch.arange(len(ids), device=ids.device)[:, None].expand_as(target)
    chunk_rows = max(1, _MAX_CHUNK_TOKENS // target.shape[1])
    chunk_tokens = max(1, _MAX_CHUNK_LOGITS // len(network.table))
    nll = latents.new_empty(target.shape)
    for start in range(0, len(ids), chunk_rows):
        rows = slice(start, start + chunk_rows)
        state, context = network.decoder.init_state(latents[rows])
        states = network.decoder(network.embed_ids(previous[rows], extra), state, context)
        columns = states, target[rows], row_index[rows], nll[rows]
        chunks = (column.flatten(0, 1).split(chunk_tokens) for column in columns)
        for chunk_states, targets, indices, chunk_nll in zip(*chunks, strict=True):
            logits = network.compute_logits(chunk_states, extra and extra.select_rows(indices))
            chunk_nll[:] = nn.functional.cross_entropy(logits, targets, reduction="none")
    return nll


@torch.no_grad()
def select_top_tokens(
    network: Network,
    states: Tensor,
    count: int,
    banned: Sequence[int],
    used: Tensor | None = None,
    extra: ExtraWords | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the top log-probabilities and ids [R, count] of the next token for `states`.

    The `banned` ids are excluded in every row, and the `used` ids [R, any] in their own row.
    """
    chunk_size = max(1, _MAX_CHUNK_LOGITS // len(network.table)) if states.is_cpu else len(states)
    chunks = []
    for start in range(0, len(states), chunk_size):
        rows = slice(start, start + chunk_size)
        logits = network.compute_logits(states[rows], extra and extra.select_rows(rows))
        # In place on a CPU, where allocating a second buffer is slow.
        log_probs = torch.log_softmax(logits, -1, out=logits if logits.is_cpu else None)
        log_probs[:, banned] = -math.inf
        if used is not None:
            log_probs.scatter_(1, used[rows], -math.inf)
        chunks.append(_compute_top_k(log_probs, count))
    values, ids = zip(*chunks, strict=True)
    return torch.cat(values), torch.cat(ids)


def _compute_top_k(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return `values.topk(count)`, searching only the `count` blocks with the highest maxima."""
    row_count, width = values.shape
    block_count = width // _BLOCK_SIZE
    if block_count <= count:
        return values.topk(count)
    tail_start = block_count * _BLOCK_SIZE
    maxima = values[:, :tail_start].view(row_count, block_count, _BLOCK_SIZE).amax(-1)
    offsets = torch.arange(_BLOCK_SIZE, device=values.device)
    in_blocks = (maxima.topk(count).indices[..., None] * _BLOCK_SIZE + offsets).flatten(1)
    tail = torch.arange(tail_start, width, device=values.device).expand(row_count, -1)
    columns = torch.cat([in_blocks, tail], dim=1)
    top = values.gather(1, columns).topk(count)
    return top.values, columns.gather(1, top.indices)
