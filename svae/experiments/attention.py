"""Decomposes the variance of the attention weights into position and word effects."""

from typing import NamedTuple

import numpy as np
import torch

from svae.api import Model, Sentences
from svae.errors import InputError
from svae.experiments.report import CLOSED_VOCABULARY_NOTE, Models, Report, get_fingerprints
from svae.files.examples import sample_examples
from svae.text.tokenizer import MAX_SEQUENCE_LENGTH

SENTENCE_COUNT = 100
METHOD = (
    f"Each of {SENTENCE_COUNT} model-written example sentences is rotated so that every word "
    "occurs once at every position. The variance of the attention weights (eq. 8) is decomposed "
    "into the percentages explained by position, by word, and by neither (rest). Rotation "
    "preserves most of a word's neighbours, so the word effect includes their effect. Lowest and "
    "highest are the 5th and 95th percentiles of the weights, as multiples of the uniform weight. "
    f"{CLOSED_VOCABULARY_NOTE}"
)


class VarianceShares(NamedTuple):
    """The variance decomposition and the weight percentiles that `METHOD` defines."""

    position: float
    word: float
    rest: float
    lowest: float
    highest: float


def evaluate_attention(models: Models) -> Report:
    rows = [
        {"model": name, "sentences": SENTENCE_COUNT} | compute_position_shares(model)._asdict()
        for name, model in models.items()
    ]
    return Report("attention", METHOD, get_fingerprints(models), {"shares": rows})


def compute_position_shares(model: Model, sentences: Sentences | None = None) -> VarianceShares:
    """Decompose the attention variance of `model` on `sentences`, by default the examples."""
    texts = sample_examples(SENTENCE_COUNT) if sentences is None else sentences
    autoencoder, grids, tokenized = model.autoencoder, [], model.tokenize_sentences(texts)
    truncated = [words[:MAX_SEQUENCE_LENGTH] for words in tokenized if len(words) > 1]
    if not truncated:
        raise InputError("A lone word always has weight 1. Give a sentence of at least 2 words.")
    for _, ids in autoencoder.iterate_batches(truncated, copy_count=MAX_SEQUENCE_LENGTH):
        positions = torch.arange(length := ids.shape[1], device=ids.device)
        word_index = (positions[:, None] + positions) % length  # [rotation, position]
        rotations = autoencoder.network.embed_ids(ids[:, word_index].flatten(0, 1))
        weights = autoencoder.compute_attention(rotations).mean
        rotation_index = (positions[:, None] - positions) % length  # [word, position]
        grid = weights.view(-1, length, length)[:, rotation_index, positions]
        grids += list(length * grid.cpu())
    return decompose_variance([grid.double().numpy() for grid in grids])


def decompose_variance(grids: list[np.ndarray]) -> VarianceShares:
    """Run a two-way analysis of variance, pooled over `grids` of weights [word, position]."""
    position = sum(grid.size * grid.mean(axis=0).var() for grid in grids)
    word = sum(grid.size * grid.mean(axis=1).var() for grid in grids)
    total = sum(grid.size * grid.var() for grid in grids)
    shares = 100 * np.array([position, word, max(0, total - position - word)]) / (total or 1)
    percentiles = np.percentile(np.concatenate(grids, axis=None), [5, 95])
    return VarianceShares(*shares.tolist(), *percentiles.tolist())
