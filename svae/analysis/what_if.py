"""Encodes and decodes a sentence with replaced attention weights."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike

from svae.analysis.differences import Comparison, decode_and_compare
from svae.api import Model, to_float_array
from svae.errors import InputError
from svae.metrics import compute_cosine_matrix
from svae.text.tokenizer import Words


class WeightingResult(NamedTuple):
    latent: np.ndarray  # the posterior mean
    cosine: float  # with the latent under the original weights
    reconstruction: Comparison


def reassign_weight(weights: ArrayLike, position: int, share: float) -> np.ndarray:
    """Set `weights[position]` to `share`, and rescale the other weights so that they sum to 1."""
    changed = to_float_array(weights).copy()
    changed[position] = 0
    changed *= (1 - share) / (changed.sum() or 1)
    changed[position] = share
    return changed


def what_if(model: Model, sentence: str, weights: ArrayLike) -> WeightingResult:
    """Encode `sentence` with `weights` in eq. 9, and decode it. Zeros remove the document vector.

    Raises `InputError` unless `model` is an SVAE and there is one finite weight for each word.
    """
    return evaluate_weightings(model, sentence, [weights])[0]


def evaluate_weightings(
    model: Model, sentence: str, cases: Iterable[ArrayLike]
) -> list[WeightingResult]:
    """Return `what_if(model, sentence, weights)` for each of `cases`, from one search."""
    words = model.tokenizer.tokenize_sentence(sentence)
    latents = np.concatenate([_encode_with_weights(model, words, weights) for weights in cases])
    outputs = decode_and_compare(model.autoencoder, latents, words)
    cosines = compute_cosine_matrix(model.encode([sentence]), latents)[0].tolist()
    return list(map(WeightingResult, latents, cosines, outputs))


def _encode_with_weights(model: Model, words: Words, weights: ArrayLike) -> np.ndarray:
    autoencoder = model.autoencoder
    tensor = torch.tensor(to_float_array(weights), device=autoencoder.device)
    if not model.architecture.uses_document_vector:
        raise InputError("This model has no document vector, so weights do nothing. Use an SVAE.")
    if tensor.shape != (len(words),) or not tensor.isfinite().all():
        raise InputError(f"Give {len(words)} finite weights, one for each word.")
    return autoencoder.encode_vectors(autoencoder.embed_words(words), tensor[None]).cpu().numpy()
