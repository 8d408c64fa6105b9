"""A sentence's KL, in total and per latent unit, and what the decoder recovers from it."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from svae.analysis.differences import Comparison, decode_and_compare
from svae.api import MAX_SAMPLE_COUNT, MAX_SEED, NO_KL_MESSAGE, Model, Sentences, check_int_range
from svae.errors import InputError
from svae.metrics import MIN_ACTIVE_VARIANCE
from svae.model.network import Posterior


class BottleneckResult(NamedTuple):
    """One model's KL, reconstruction and posterior samples for one sentence."""

    kl: float | None  # in nats; an AE has none
    reconstruction: Comparison  # from the posterior mean
    samples: list[Comparison]  # each from one draw of the posterior; an AE has none


def analyze_bottleneck(
    model: Model, sentence: str, draw_count: int = 3, seed: int = 0
) -> BottleneckResult:
    """Return the KL of `sentence` under `model`, its reconstruction, and `draw_count` samples.

    `seed` determines the samples. An AE has no KL and no samples.
    """
    check_int_range("draws", draw_count, 0, MAX_SAMPLE_COUNT)
    check_int_range("seed", seed, 0, MAX_SEED)
    autoencoder, words = model.autoencoder, model.tokenizer.tokenize_sentence(sentence)
    latents, kl = autoencoder.encode_sentences([words]), None
    if model.architecture.variational:
        posterior = autoencoder.compute_posterior([words])
        noise = autoencoder.sample_noise([words], draw_count, seed)[:, 0]
        latents = np.concatenate([latents, posterior.sample_latents(noise).numpy()])
        kl = posterior.compute_kl().item()
    first, *others = decode_and_compare(autoencoder, latents, words)
    return BottleneckResult(kl, first, others)


@lru_cache(64)
def generate_examples(model: Model, first: str, second: str, seed: int) -> tuple[str, str | None]:
    """Return the midpoint of `first` and `second` under `model`, and a prior sample from `seed`.

    An AE has no prior sample. The results are cached, so pass no private text.
    """
    midpoint = model.interpolate(first, second, steps=3)[1]
    return midpoint, model.sample(1, seed)[0] if model.architecture.variational else None


def build_unit_table(model: Model, sentences: Sentences) -> pd.DataFrame:
    """Return each latent `unit`'s mean `kl` over `sentences`, in descending order.

    A unit is `active` if the `variance` of its mean across the sentences is above 0.01.
    """
    posterior = _compute_posterior(model, sentences)
    variance = posterior.mean.numpy().var(axis=0)
    kl = posterior.compute_unit_kl().mean(0).numpy()
    table = pd.DataFrame({"kl": kl, "variance": variance, "active": variance > MIN_ACTIVE_VARIANCE})
    return table.rename_axis("unit").sort_values("kl", ascending=False, kind="stable")


def compute_unit_kl(model: Model, sentences: Sentences) -> np.ndarray:
    """Return each latent unit's KL [Z] in nats under `model`, averaged over `sentences`."""
    return _compute_posterior(model, sentences).compute_unit_kl().mean(0).numpy()


def _compute_posterior(model: Model, sentences: Sentences) -> Posterior:
    if not model.architecture.variational:
        raise InputError(f"{NO_KL_MESSAGE} Use a VAE or an SVAE.")
    if not (tokenized := model.tokenize_sentences(sentences)):
        raise InputError("There are no sentences. Give at least one.")
    return model.autoencoder.compute_posterior(tokenized)
