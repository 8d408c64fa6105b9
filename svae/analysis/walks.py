"""Generates latents: interpolation, noise, samples, analogies and directions."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from svae.analysis.bottleneck import compute_unit_kl
from svae.analysis.differences import Comparison, decode_and_compare
from svae.analysis.projection import project_point
from svae.analysis.space import Space
from svae.api import DEFAULT_TEMPERATURE, MAX_OUTPUT_COUNT, Model, to_float_array
from svae.errors import InputError

GRID_SIZE = 13  # cells per side of a map; a numbered marker fits in one cell


def between(space: Space, start: str, end: str, stops: int) -> np.ndarray:
    """Return `stops` evenly spaced latents in `space` from `start` to `end`, both included."""
    first, last = space.model.encode([start, end])
    return np.linspace(first, last, stops)


def sample_around(
    space: Space, sentence: str, noise: float, count: int, seed: int = 0
) -> np.ndarray:
    """Draw `count` latents around `sentence`. `noise` is in each unit's deviation in `space`."""
    offsets = noise * space.unit_deviations * sample_prior(space, count, seed)
    return space.model.encode([sentence]) + offsets


def sample_prior(space: Space, count: int, seed: int = 0) -> np.ndarray:
    """Draw `count` latents from the prior of the model of `space`, the standard Gaussian."""
    assert isinstance(space.model, Model)  # a reference model has no prior
    return space.model.autoencoder.sample_prior(count, seed)


def sample_fitted_normal(
    space: Space, count: int, seed: int = 0, temperature: float = 1.0
) -> np.ndarray:
    """Draw `count` latents from the Gaussian of `space`, with deviations times `temperature`."""
    latents = space.sampled_latents
    weights = np.random.default_rng(seed).standard_normal((count, len(latents)), np.float32)
    weights *= temperature
    return latents.mean(axis=0) + weights @ (latents - latents.mean(axis=0)) / len(latents) ** 0.5


def compute_analogy(model: Model, a: str, b: str, c: str) -> np.ndarray:
    """Return the latent [1, Z] of `a` minus that of `b` plus that of `c`."""
    first, second, third = model.encode([a, b, c])
    return (first - second + third)[None]


def decode_points(
    model: Model,
    latents: np.ndarray,
    inputs: Sequence[str] = (),
    top_p: float | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Return the `text` that each of `latents` decodes to, and its `log_probability` in nats.

    Beam search can output the unknown words of `inputs`. With `top_p`, nucleus sampling from `seed`
    replaces it. Neither outputs `<unk>`.
    """
    autoencoder = model.autoencoder
    if top_p is None:
        sources = [[word for text in inputs for word in model.tokenizer(text)]] * len(latents)
        searched = autoencoder.search_outputs(latents, sources=sources, allow_unknown=False)
        texts, scores = zip(
            *((best.text, best.log_probability) for (best,) in searched), strict=True
        )
    else:
        outputs = autoencoder.sample_outputs(latents, top_p, seed)
        texts = tuple(map(model.tokenizer.join, outputs))
        scores = tuple(autoencoder.compute_sentence_log_probs(outputs, latents).tolist())
    return pd.DataFrame({"text": texts, "log_probability": scores})


def find_matching_input(model: Model, output: str, inputs: Mapping[str, str]) -> str | None:
    """Return the key of the first of `inputs` that equals `output` or is reconstructed as it."""
    decoded = model.reconstruct(inputs.values())
    for (name, text), reconstruction in zip(inputs.items(), decoded, strict=True):
        if output in (reconstruction, model.tokenizer.join(model.tokenizer(text))):
            return name
    return None


@lru_cache(16)
def get_first_sample(model: Model) -> list[str]:
    """Return the words of `model.sample(1)`, cached for all sessions."""
    latent = DEFAULT_TEMPERATURE * model.autoencoder.sample_prior(1)
    return model.autoencoder.decode_latents(latent, allow_unknown=False)[0]


def project_latents(points: np.ndarray, space: Space, latents: np.ndarray) -> np.ndarray:
    """Return coordinates for `latents` among the `points` of `space`, each in its own grid cell."""
    from scipy.optimize import linear_sum_assignment

    corner, size = points.min(axis=0), np.ptp(points, axis=0)
    projected = np.array([project_point(points, space.find_nearest(z)) for z in latents])
    targets = (projected - corner) / np.where(size, size, 1)
    cells = np.indices((GRID_SIZE, GRID_SIZE)).reshape(2, -1).T / (GRID_SIZE - 1)
    _, assignment = linear_sum_assignment(np.square(targets[:, None] - cells).sum(axis=-1))
    return corner + cells[assignment] * size


class Axis(NamedTuple):
    """A direction in a latent space: one unit, or a principal component."""

    number: int  # of the unit, or of the principal axis; from 0
    offset: np.ndarray  # [Z]: one standard deviation of the sentences along it
    variance_percent: float  # of the sentences' variance, in percent
    kl: float | None = None  # in nats a sentence: only a VAE's or an SVAE's unit has it


def steer_sentence(
    model: Model, sentence: str, offset: ArrayLike, amounts: ArrayLike = (1.0,)
) -> list[Comparison]:
    """Decode the posterior mean of `sentence` plus each of `amounts` times `offset` [Z]."""
    words, step = model.tokenizer.tokenize_sentence(sentence), model.validate_latents(offset)
    if len(step) != 1:
        raise InputError(f"The shift has {len(step)} rows. Give one, such as direction returns.")
    try:
        scales = to_float_array(amounts).reshape(-1, 1)
    except (TypeError, ValueError):
        raise InputError("The amounts are not numbers. Give some, such as [0, 1, 2].") from None
    if len(scales) > MAX_OUTPUT_COUNT:
        raise InputError(f"There are {len(scales):,} amounts. Give at most {MAX_OUTPUT_COUNT:,}.")
    latents = model.validate_latents(model.autoencoder.encode_sentences([words]) + scales * step)
    return decode_and_compare(model.autoencoder, latents, words)


def find_unit_axes(space: Space) -> list[Axis]:
    """Return every unit of `space`, in descending order of KL or, for an AE, of variance."""
    model, variance = space.model, _centre_latents(space).var(axis=0)
    kl = None
    if isinstance(model, Model) and model.architecture.variational:
        kl = compute_unit_kl(model, [space.sentences[row] for row in space.sampled_rows])
    offsets, percents = np.diag(variance**0.5), 100 * variance / variance.sum()
    return [
        Axis(unit, offsets[unit], float(percents[unit]), None if kl is None else float(kl[unit]))
        for unit in np.argsort(-(variance if kl is None else kl), kind="stable").tolist()
    ]


def find_principal_axes(space: Space) -> list[Axis]:
    """Return the principal components of `space`, in descending order of variance."""
    centred = _centre_latents(space)
    _, singular, axes = np.linalg.svd(centred, full_matrices=False)
    largest = np.take_along_axis(axes, np.abs(axes).argmax(axis=1)[:, None], axis=1)
    axes *= np.sign(largest)  # the sign of a singular vector depends on the library
    deviations, percents = singular / len(centred) ** 0.5, 100 * singular**2 / (singular**2).sum()
    return [
        Axis(number, deviations[number] * axes[number], float(percents[number]))
        for number in range(min(len(axes), len(centred) - 1))
    ]


def _centre_latents(space: Space) -> np.ndarray:
    latents = space.sampled_latents
    if not np.ptp(latents, axis=0).any():
        raise InputError("These sentences all have one latent. Give some that encode differently.")
    return latents - latents.mean(axis=0)
