"""Sentence likelihoods under the full softmax, and word influence. K is the number of draws."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from svae.inference.autoencoder import Autoencoder
from svae.model.network import Posterior
from svae.text.tokenizer import Words


class SentenceScores(NamedTuple):
    """Per-sentence scores in nats. For an AE, all but `reconstruction` are NaN."""

    reconstruction: np.ndarray  # -log p(x | z), the mean over the draws
    kl: np.ndarray
    log_likelihood: np.ndarray  # log p(x), by importance weighting (Burda et al. 2016)

    @property
    def elbo(self) -> np.ndarray:
        return -(self.reconstruction + self.kl)


@torch.no_grad()
def score_sentences(
    autoencoder: Autoencoder, sentences: Sequence[Words], draw_count: int = 1, seed: int = 0
) -> SentenceScores:
    """Return eq. 5's terms and the likelihood of `sentences`, from `draw_count` draws each."""
    scores = np.full((len(SentenceScores._fields), len(sentences)), np.nan)
    for rows, ids in autoencoder.iterate_batches(sentences, draw_count):
        batch = [sentences[row] for row in rows]
        posterior = autoencoder.network.encoder(autoencoder.embed_batch(batch, ids))
        if posterior.log_variance is None:
            scores[0, rows] = (
                autoencoder.compute_output_nll(posterior.mean, batch).sum(-1).cpu().numpy()
            )
            continue
        noise = autoencoder.sample_noise(batch, draw_count, seed).to(ids.device)
        latents = posterior.sample_latents(noise)  # [K, B, Z]
        nll = autoencoder.compute_output_nll(latents.flatten(0, 1), batch * draw_count)
        nll = nll.sum(-1).view(draw_count, -1)  # [K, B]
        # log p(z) - log q(z | x), in which the Gaussians' constants cancel
        log_ratio = (noise.square() + posterior.log_variance - latents.square()).sum(-1) / 2
        log_likelihood = (log_ratio - nll).logsumexp(0) - math.log(draw_count)
        batch_scores = torch.stack([nll.mean(0), posterior.compute_kl(), log_likelihood])
        scores[:, rows] = batch_scores.cpu().numpy()
    return SentenceScores(*scores)


def compute_influence(
    autoencoder: Autoencoder, words: Words, output: Words, blank: bool
) -> np.ndarray:
    """Return the drop in each `output` word's log-probability (columns) without each word (rows).

    The decoder input is always `output`, so a value reflects only the change in the latent.
    """
    full_latent = autoencoder.encode_vectors(autoencoder.embed_words(words))
    latents = torch.cat([full_latent, autoencoder.encode_leave_one_out(words, blank)])
    nll = autoencoder.compute_output_nll(latents, [output] * len(latents), words)[:, :-1]
    return (nll[1:] - nll[0]).cpu().numpy()


def estimate_mutual_information(posterior: Posterior, seed: int = 0) -> float:
    """Estimate I(x; z) in nats from the `posterior` of N sentences. It is at most log N.

    It is the mean of log q(z | x) - log q(z), where q(z) mixes the N posteriors (He et al. 2019).
    """
    assert posterior.log_variance is not None
    mean, log_variance = posterior.mean.double(), posterior.log_variance.double()
    noise = torch.from_numpy(np.random.default_rng(seed).standard_normal(mean.shape))
    latents, precision = Posterior(mean, log_variance).sample_latents(noise), (-log_variance).exp()
    # Each latent's log-density under each posterior [N, N], with the square expanded.
    squares = latents.square() @ precision.T - 2 * latents @ (mean * precision).T
    log_density = -(squares + (mean.square() * precision + log_variance).sum(-1)) / 2
    return math.log(len(mean)) + log_density.log_softmax(-1).diagonal().mean().item()
