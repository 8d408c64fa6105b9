"""Inference with a network that reconstructs its input (section 4.1)."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from svae.inference.seq2seq import DEFAULT_BEAM_SIZE, Output, Seq2Seq
from svae.model.attention import AttentionWeights, compute_dot_scores
from svae.model.search import compute_token_nll, run_nucleus_sampling
from svae.text.tokenizer import MAX_SEQUENCE_LENGTH, Words


class Autoencoder(Seq2Seq):
    @cached_property
    def mean_embedding(self) -> Tensor:
        return self.network.table.mean(0)

    @torch.no_grad()
    def compute_attention(self, vectors: Tensor) -> AttentionWeights:
        """Return eq. 7's weights [B, T] for the embeddings `vectors` [B, T, E]."""
        encoder = self.network.encoder
        return encoder.compute_attention(*encoder.compute_states(vectors))

    @torch.no_grad()
    def iterate_attention_scores(self, sentences: Sequence[Words]) -> Iterator[Tensor]:
        """Yield eq. 7's unnormalized scores [B, T] for each batch of `sentences` and direction."""
        for rows, ids in self.iterate_batches(sentences):
            vectors = self.embed_batch([sentences[row] for row in rows], ids)
            forward, backward = self.network.encoder.compute_states(vectors)
            yield compute_dot_scores(forward, forward[:, -1])
            yield compute_dot_scores(backward, backward[:, 0])

    @torch.no_grad()
    def encode_vectors(self, vectors: Tensor, weights: Tensor | None = None) -> Tensor:
        """Return posterior means [B, Z] of `vectors` [B, T, E]. `weights` override attention."""
        return self.network.encoder(vectors, weights).mean

    @torch.no_grad()
    def encode_leave_one_out(self, words: Words, blank: bool) -> Tensor:
        """Return posterior means [T, Z], where row i encodes `words` without word i.

        With `blank`, or if T is 1, the mean embedding replaces the word, preserving positions.
        """
        vectors, length = self.embed_words(words), len(words)
        mask = torch.eye(length, dtype=torch.bool, device=self.device)
        if blank or length == 1:
            variants = torch.where(mask[..., None], self.mean_embedding, vectors)
        else:
            variants = vectors.expand(length, -1, -1)[~mask].view(length, length - 1, -1)
        return torch.cat([self.encode_vectors(batch) for batch in variants.split(64)])

    def try_exact_reconstruction(self, latent: np.ndarray, words: Words) -> Output | None:
        """Return `words` as an output if its probability under `latent` exceeds 0.5, else None.

        Beam search would return the same output, but with one decoder pass per word.
        """
        if len(words) >= MAX_SEQUENCE_LENGTH:
            return None
        if not self.open_vocabulary:
            words = self.vocabulary.to_words(self.vocabulary.to_ids(words))
        log_probability = self.compute_sentence_log_probs([words], latent).item()
        output = Output(words, log_probability, self.vocabulary.tokenizer)
        return output if output.probability > 0.5 else None

    def compute_output_nll(
        self, latents: Tensor, outputs: Sequence[Words], source: Sequence[str] = ()
    ) -> Tensor:
        """Return the NLL [B, T + 1] of each token of the equal-length `outputs` under `latents`.

        A row's candidates include the unknown words of its output and of `source`.
        """
        extra_words, extra = self.build_extra_words([[*source, *words] for words in outputs])
        # One lookup for all rows, since `to_ids` indexes `extra_words` on each call.
        ids = self.vocabulary.to_ids(chain.from_iterable(outputs), extra_words)
        targets = torch.tensor(ids, device=self.device).view(len(outputs), -1)
        return compute_token_nll(self.network, latents, targets, extra)

    def compute_sentence_log_probs(
        self, sentences: Sequence[Words], latents: np.ndarray
    ) -> np.ndarray:
        """Return log p(x | z) [n] for each of `sentences` and the same row of `latents`."""
        log_probs = np.empty(len(sentences), np.float32)
        for rows, _ in self.iterate_batches(sentences):
            batch = torch.tensor(latents[rows], device=self.device)
            nll = self.compute_output_nll(batch, [sentences[row] for row in rows])
            log_probs[rows] = -nll.sum(-1).cpu().numpy()
        return log_probs

    def sample_prior(self, count: int, seed: int = 0) -> np.ndarray:
        """Return standard Gaussian latents [count, Z]. Row i depends only on `seed` and i."""
        shape = count, self.network.architecture.latent_size
        return np.random.default_rng(seed).standard_normal(shape, np.float32)

    def decode_latents(
        self, latents: np.ndarray, beam: int = DEFAULT_BEAM_SIZE, **options: Any
    ) -> list[Words]:
        """Return the best output of each of `latents`. `options` go to `search_outputs`."""
        return [best.words for (best,) in self.search_outputs(latents, beam, **options)]

    def sample_outputs(self, latents: np.ndarray, top_p: float, seed: int) -> list[Words]:
        """Decode `latents` by nucleus sampling. Row i's noise depends only on `seed` and i."""
        noise = np.random.default_rng(seed).random((len(latents), MAX_SEQUENCE_LENGTH), np.float32)
        batch_size = 64 if self.device.type == "cpu" else 1_024
        outputs = []
        for start in range(0, len(latents), batch_size):
            rows = slice(start, start + batch_size)
            batch, draws = (torch.tensor(x[rows], device=self.device) for x in (latents, noise))
            outputs += run_nucleus_sampling(self.network, batch, top_p, draws)
        return [self.vocabulary.to_words(ids) for ids in outputs]
