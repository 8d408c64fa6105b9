"""AE, VAE and SVAE: one network with two switches (section 3.2)."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from svae.model.architecture import Architecture
from svae.model.attention import ATTENTION_MODULES, AttentionWeights, compute_document_vector
from svae.model.gru import run_gru
from svae.model.matmul import PrepackedMatrix
from svae.text.vocabulary import BLANK_ID, REST_ID, UNKNOWN_ID


class Posterior(NamedTuple):
    mean: Tensor  # [B, Z]
    log_variance: Tensor | None  # None for an AE

    def sample_latents(self, noise: Tensor) -> Tensor:
        """Return the latents of eq. 12 for the standard Gaussian `noise` [B, Z]."""
        if self.log_variance is None:
            return self.mean
        return self.mean + (self.log_variance / 2).exp() * noise

    def compute_unit_kl(self) -> Tensor:
        """Return eq. 5's KL divergence from the prior in nats, per latent dimension [B, Z]."""
        if self.log_variance is None:
            return torch.zeros_like(self.mean)
        return (self.mean.square() + self.log_variance.exp() - self.log_variance - 1) / 2

    def compute_kl(self) -> Tensor:
        """Return the KL divergence per sentence [B]."""
        return self.compute_unit_kl().sum(-1)


class ExtraWords(NamedTuple):
    """N words outside the vocabulary, with ids from V, that replace `<unk>` in a tied decoder."""

    vectors: Tensor  # [N, E]
    offsets: Tensor  # [B, N], added to the bias of `<unk>`; -inf excludes a word from a row

    def select_rows(self, rows: Tensor | slice) -> "ExtraWords":
        return ExtraWords(self.vectors, self.offsets[rows])


class Encoder(nn.Module):
    def __init__(self, architecture: Architecture, embedding_size: int) -> None:
        super().__init__()
        self.architecture = architecture
        hidden, latent = architecture.hidden_size, architecture.latent_size
        feature_size = 2 * hidden + (embedding_size if architecture.uses_document_vector else 0)
        self.gru = nn.GRU(embedding_size, hidden, batch_first=True, bidirectional=True)
        self.mean = nn.Linear(feature_size, latent)
        self.log_variance = nn.Linear(feature_size, latent) if architecture.variational else None
        build_attention = ATTENTION_MODULES[architecture.attention]
        self.forward_attention = build_attention(hidden)
        self.backward_attention = build_attention(hidden)

    def compute_states(self, words: Tensor) -> tuple[Tensor, Tensor]:
        """Return eq. 1's forward and backward states [B, T, H] for `words` [B, T, E]."""
        forward, backward = run_gru(self.gru, words)
        return forward, backward

    def compute_attention(self, forward: Tensor, backward: Tensor) -> AttentionWeights:
        """Return each direction's weights. The backward one has its final state at word 0."""
        return AttentionWeights(
            self.forward_attention(forward, forward[:, -1]),
            self.backward_attention(backward, backward[:, 0]),
        )

    def forward(self, words: Tensor, weights: Tensor | None = None) -> Posterior:
        """Return the posterior for `words` [B, T, E]. `weights` [B, T] override the attention."""
        forward, backward = self.compute_states(words)
        parts = [forward[:, -1], backward[:, 0]]
        if self.architecture.uses_document_vector:
            weights = self.compute_attention(forward, backward).mean if weights is None else weights
            parts.append(compute_document_vector(weights, words))
        return self.compute_posterior(parts)

    def compute_posterior(self, parts: list[Tensor]) -> Posterior:
        """Apply eq. 10 and 11 to `parts`: both final states and an SVAE's document vector."""
        features = torch.cat(parts, dim=-1)
        mean = self.mean(features).float()
        if self.log_variance is None:
            return Posterior(mean, None)
        return Posterior(mean, self.log_variance(features).float())


class Decoder(nn.Module):
    """Eq. 4: the latent sets the initial state and is also an input of every step."""

    def __init__(self, architecture: Architecture, embedding_size: int, word_count: int) -> None:
        super().__init__()
        hidden, latent = architecture.hidden_size, architecture.latent_size
        self.first_state = nn.Linear(latent, hidden)
        self.context = nn.Linear(latent, embedding_size)
        self.gru = nn.GRU(2 * embedding_size, hidden, batch_first=True)
        output_size = embedding_size if architecture.tied else word_count
        self.output = nn.Linear(hidden, output_size, bias=False)
        self.word_bias = nn.Parameter(torch.zeros(word_count))

    def init_state(self, latent: Tensor) -> tuple[Tensor, Tensor]:
        """Return the initial state [B, H] and the per-step context [B, E] for `latent`."""
        return self.first_state(latent), self.context(latent)

    def forward(self, previous: Tensor, state: Tensor, context: Tensor) -> Tensor:
        """Return the states [B, T, H] for the `previous` tokens' embeddings [B, T, E]."""
        return run_gru(self.gru, previous, state, context)[0]


class Network(nn.Module):
    """An encoder and a decoder that are connected only by the latent."""

    table: Tensor  # [V, E]: frozen, and stored separately so that models can share it

    def __init__(
        self, architecture: Architecture, table: Tensor, fixed_table: PrepackedMatrix | None = None
    ) -> None:
        super().__init__()
        self.architecture = architecture
        self.register_buffer("table", table.float(), persistent=False)
        self.fixed_table = fixed_table  # `table`, prepacked for CPU decoding
        self.encoder = Encoder(architecture, table.shape[1])
        self.decoder = Decoder(architecture, table.shape[1], len(table))
        # Offsets for the most frequent words' embeddings, except column 0, which flags a marker.
        tuned = torch.zeros(min(architecture.tuned_words, len(table)), table.shape[1] - 1)
        self.shifts = nn.Parameter(tuned) if len(tuned) else None

    def embed_ids(self, ids: Tensor, extra: ExtraWords | None = None) -> Tensor:
        if extra is not None:
            is_extra = ids >= len(self.table)
            vectors = self.embed_ids(ids.masked_fill(is_extra, UNKNOWN_ID))
            vectors[is_extra] = extra.vectors[ids[is_extra] - len(self.table)]
            return vectors
        vectors = nn.functional.embedding(ids, self.table)
        if self.shifts is None:
            return vectors
        is_tuned = (ids < len(self.shifts)) & (ids != REST_ID)
        rows = ids.where(is_tuned, BLANK_ID)  # the shift of BLANK_ID stays zero
        shifts = nn.functional.embedding(rows, self.shifts, padding_idx=BLANK_ID)
        return vectors + nn.functional.pad(shifts, (1, 0))

    def encode_ids(self, ids: Tensor) -> Posterior:
        return self.encoder(self.embed_ids(ids))

    def compute_queries(self, states: Tensor) -> Tensor:
        """Return the queries of `states` [..., H]. A word's logit is key . query + bias."""
        return self.decoder.output(states) if self.architecture.tied else states

    def get_keys(self, ids: Tensor) -> Tensor:
        return self.embed_ids(ids) if self.architecture.tied else self.decoder.output.weight[ids]

    def compute_logits(self, states: Tensor, extra: ExtraWords | None = None) -> Tensor:
        """Return the logits [..., V], or [B, V + N] with `extra`, for `states` [..., H]."""
        queries, bias = self.compute_queries(states), self.decoder.word_bias
        if not self.architecture.tied:
            logits = nn.functional.linear(queries, self.decoder.output.weight, bias)
        elif self.fixed_table and _is_plain_cpu_inference(queries):
            rows = queries.reshape(-1, queries.shape[-1])
            logits = self.fixed_table.linear(rows).add_(bias).view(*queries.shape[:-1], -1)
        else:
            logits = nn.functional.linear(queries, self.table, bias)
        if self.shifts is not None and queries.ndim == 2 and _is_plain_cpu_inference(queries):
            logits[:, : len(self.shifts)].addmm_(queries[:, 1:], self.shifts.T)  # no temporary
        elif self.shifts is not None:
            logits[..., : len(self.shifts)] += nn.functional.linear(queries[..., 1:], self.shifts)
        if extra is None:
            return logits
        logits[:, UNKNOWN_ID].masked_fill_(extra.offsets.isfinite().any(-1), -math.inf)
        extra_logits = queries @ extra.vectors.T + bias[UNKNOWN_ID] + extra.offsets
        return torch.cat([logits, extra_logits], dim=-1)


def _is_plain_cpu_inference(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype == torch.float32 and not tensor.requires_grad
