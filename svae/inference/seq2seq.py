"""Shared inference code of autoencoders and imputers: batching, seeded noise and search."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from svae.model.network import ExtraWords, Network, Posterior
from svae.model.search import run_beam_search
from svae.text.embeddings import WORD_FLAG_COLUMN
from svae.text.tokenizer import MAX_SEQUENCE_LENGTH, WORD_TOKENIZER, Tokenizer, Words
from svae.text.vocabulary import (
    END_WORD,
    MARKER_IDS,
    NON_WORD_IDS,
    UNKNOWN_ID,
    UNKNOWN_WORD,
    Vocabulary,
)

DEFAULT_BEAM_SIZE, DEFAULT_SAMPLE_COUNT = 7, 5  # section 4.1.2

# An unknown word's embedding is a multiple of that of `<unk>` plus a code from its spelling.
# A larger `CODE_NORM` separates unknown words more, but lowers the BLEU of `decode`.
UNKNOWN_WEIGHT, CODE_NORM = 0.85, 3.4
EXTRA_WORD_OFFSET = -3.0  # an unknown word's output bias, relative to that of `<unk>`


def is_capped(words: Words) -> bool:
    """Return whether the length limit ended the output `words`, and not the end token."""
    return len(words) == MAX_SEQUENCE_LENGTH


class Output(NamedTuple):
    words: Words
    log_probability: float
    tokenizer: Tokenizer = WORD_TOKENIZER

    @property
    def text(self) -> str:
        return self.tokenizer.join(self.words)

    @property
    def probability(self) -> float:
        return math.exp(self.log_probability)

    @property
    def capped(self) -> bool:
        return is_capped(self.words)


@dataclass(frozen=True)
class Seq2Seq:
    """A network and its vocabulary. Input is not validated here: `svae.api.Model` does that."""

    network: Network
    vocabulary: Vocabulary
    open_vocabulary: bool = False  # if false, every unknown word is encoded as `<unk>`

    @property
    def device(self) -> torch.device:
        return self.network.table.device

    @cached_property
    def _code_scales(self) -> Tensor:
        """Return the magnitudes [E] of a spelling code: 0 in the flag column and unused columns."""
        is_used = self.network.table.any(0).float()
        is_used[WORD_FLAG_COLUMN] = 0
        return is_used * CODE_NORM / is_used.sum().sqrt()

    @torch.no_grad()
    def embed_unknown_words(self, words: Sequence[str]) -> Tensor:
        """Return embeddings [N, E] that mix that of `<unk>` with a hash of each of `words`."""
        unknown = self.network.embed_ids(torch.tensor([UNKNOWN_ID], device=self.device))
        spellings = (word.encode(errors="surrogatepass") for word in words)
        digests = [list(hashlib.shake_128(text).digest(unknown.shape[1])) for text in spellings]
        signs = 2 * (torch.tensor(digests, device=self.device) & 1) - 1
        vectors = UNKNOWN_WEIGHT * unknown + signs * self._code_scales
        vectors[:, WORD_FLAG_COLUMN] = unknown[:, WORD_FLAG_COLUMN]
        vectors[[word == UNKNOWN_WORD for word in words]] = unknown  # in pre-tokenized text
        return vectors

    def embed_batch(self, sentences: Sequence[Words], ids: Tensor) -> Tensor:
        """Return the embeddings [B, T, E] of equal-length `sentences`, whose ids are `ids`."""
        vectors = self.network.embed_ids(ids)
        if self.open_vocabulary and (is_unknown := ids == UNKNOWN_ID).any():
            words = [sentences[row][index] for row, index in is_unknown.nonzero().tolist()]
            vectors[is_unknown] = self.embed_unknown_words(words)
        return vectors

    def embed_words(self, words: Words) -> Tensor:
        """Return the embeddings of `words` as a batch [1, T, E]."""
        ids = torch.tensor([self.vocabulary.to_ids(words)], device=self.device)
        return self.embed_batch([words], ids)

    def build_extra_words(self, sources: Sequence[Words]) -> tuple[Words, ExtraWords | None]:
        """Return the unknown words of `sources`, and the decoder's candidates for each source."""
        columns: dict[str, int] = {}
        cells = [
            (row, columns.setdefault(word, len(columns)))
            for row, words in enumerate(sources if self.open_vocabulary else ())
            for word in words
            if word == UNKNOWN_WORD or word not in self.vocabulary
        ]
        if not cells:
            return [], None
        offsets = torch.full((len(sources), len(columns)), -math.inf, device=self.device)
        offsets[tuple(zip(*cells, strict=True))] = 0
        words = list(columns)
        offsets[:, [word != UNKNOWN_WORD for word in words]] += EXTRA_WORD_OFFSET
        return words, ExtraWords(self.embed_unknown_words(words), offsets)

    def build_output(
        self, ids: Sequence[int], log_probability: float, extra_words: Sequence[str] = ()
    ) -> Output:
        words = self.vocabulary.to_words(ids, extra_words)
        return Output(words, log_probability, self.vocabulary.tokenizer)

    def iterate_batches(
        self, sentences: Sequence[Words], copy_count: int = 1
    ) -> Iterator[tuple[list[int], Tensor]]:
        """Yield row indices and token ids of equal-length `sentences`, which need no padding.

        The batch size is divided by `copy_count`, the number of times that the caller repeats it.
        """
        max_tokens = 4_096 if self.device.type == "cpu" else 65_536
        by_length = defaultdict(list)
        for row, words in enumerate(sentences):
            by_length[len(words)].append(row)
        for length, rows in by_length.items():
            batch_size = max(1, max_tokens // (length * copy_count))
            for start in range(0, len(rows), batch_size):
                batch = rows[start : start + batch_size]
                ids = [self.vocabulary.to_ids(sentences[row]) for row in batch]
                yield batch, torch.tensor(ids, device=self.device)

    @torch.no_grad()
    def compute_posterior(self, sentences: Sequence[Words]) -> Posterior:
        """Return the posterior of `sentences` on the CPU, in input order."""
        architecture = self.network.architecture
        mean = torch.empty(len(sentences), architecture.latent_size)
        log_variance = torch.empty_like(mean) if architecture.variational else None
        for rows, ids in self.iterate_batches(sentences):
            posterior = self.network.encoder(self.embed_batch([sentences[i] for i in rows], ids))
            mean[rows] = posterior.mean.cpu()
            if log_variance is not None and posterior.log_variance is not None:
                log_variance[rows] = posterior.log_variance.cpu()
        return Posterior(mean, log_variance)

    def encode_sentences(
        self, sentences: Sequence[Words], samples: int = 0, seed: int = 0
    ) -> np.ndarray:
        """Return the posterior means of `sentences`, or the means of `samples` seeded draws."""
        posterior = self.compute_posterior(sentences)
        if not samples or posterior.log_variance is None:
            return posterior.mean.numpy()
        # The mean of n Gaussian draws is one draw with 1/n of the variance.
        noise = self.sample_noise(sentences, 1, seed)[0] / samples**0.5
        return posterior.sample_latents(noise).numpy()

    def sample_noise(self, sentences: Sequence[Words], draw_count: int, seed: int) -> Tensor:
        """Return Gaussian noise [draw_count, B, Z], seeded by `seed` and each sentence's ids."""
        latent_size = self.network.architecture.latent_size
        noise = np.empty((len(sentences), draw_count, latent_size), np.float32)
        for rows, words in zip(noise, sentences, strict=True):
            rng = np.random.default_rng([seed, *self.vocabulary.to_ids(words)])
            rng.standard_normal(dtype=np.float32, out=rows)
        return torch.from_numpy(noise).transpose(0, 1)

    def search_outputs(
        self,
        latents: np.ndarray,
        beam: int = DEFAULT_BEAM_SIZE,
        top_k: int = 1,
        max_words: int = MAX_SEQUENCE_LENGTH,
        sources: Sequence[Words] = (),
        allow_unknown: bool = True,
        **options: Any,
    ) -> list[list[Output]]:
        """Return the `top_k` outputs of each of `latents`. `options` go to `run_beam_search`.

        `sources` has a sentence for each latent, whose unknown words its outputs may contain.
        `allow_unknown=False` excludes `<unk>`.
        """
        options.setdefault("banned", MARKER_IDS if allow_unknown else NON_WORD_IDS)
        batch_size = max(1, (2_048 if self.device.type == "cpu" else 8_192) // beam)
        outputs: list[list[Output]] = []
        for start in range(0, len(latents), batch_size):
            batch = torch.tensor(latents[start : start + batch_size], device=self.device)
            words, extra = self.build_extra_words(sources[start : start + batch_size])
            results = run_beam_search(
                self.network,
                batch,
                beam=beam,
                top_k=top_k,
                max_words=max_words,
                extra=extra,
                **options,
            )
            outputs += [
                [self.build_output(ids, score, words) for score, ids in row] for row in results
            ]
        return outputs

    @torch.no_grad()
    def compute_log_probs(self, latent: np.ndarray, words: Words) -> Tensor:
        """Return next-token log-probabilities [T + 1, V] for each prefix of `words`."""
        state, context = self.network.decoder.init_state(torch.tensor(latent, device=self.device))
        states = self.network.decoder(self.embed_words([END_WORD, *words]), state, context)
        return self.network.compute_logits(states[0]).log_softmax(-1)
