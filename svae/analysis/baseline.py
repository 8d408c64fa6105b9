"""Baselines that fit a model's vocabulary and the lengths of the sentences in question."""

from collections.abc import Sequence
from functools import lru_cache
from random import Random

import numpy as np

from svae.analysis.space import EmbeddingModel
from svae.api import Model
from svae.files.examples import load_example_sentences
from svae.metrics import l2_normalize
from svae.text.coverage import count_unknown_words
from svae.text.tokenizer import WORD_TOKENIZER, Tokenizer, Words

MAX_UNKNOWN_FRACTION = 0.2  # of a text's words; above it, a model cannot read the text
GROUP_SIZE = 24  # unrelated texts per length, in each of two independent groups


def can_read_texts(model: EmbeddingModel, texts: Sequence[str]) -> bool:
    """Return whether at most `MAX_UNKNOWN_FRACTION` of the words of `texts` are unknown."""
    if not isinstance(model, Model):  # a subword tokenizer has no unknown words
        return True
    fraction, _ = count_unknown_words(model.vocabulary, enumerate(map(model.tokenizer, texts)))
    return fraction <= MAX_UNKNOWN_FRACTION


@lru_cache(32)
def can_read_examples(model: EmbeddingModel) -> bool:
    """Return whether a rate that is measured on the English examples applies to `model`."""
    return can_read_texts(model, load_example_sentences().sentence.tolist())


def measure_unrelated_cosine(model: EmbeddingModel, sentences: Sequence[str]) -> float:
    """Return the mean cosine of unrelated texts with the lengths of two different `sentences`.

    The texts are made of example sentences or, if `model` cannot read those, of words that are
    drawn from its vocabulary by frequency. A single sentence gives the length of both texts.
    """
    tokenizer = _get_tokenizer(model)
    first, second = np.stack([compute_centroids(model, len(tokenizer(s))) for s in sentences], 1)
    cosines = first @ second.T
    return float(
        cosines[~np.eye(len(cosines), dtype=bool)].mean() if len(cosines) > 1 else cosines[0, 0]
    )


@lru_cache(1_024)
def compute_centroids(model: EmbeddingModel, length: int) -> np.ndarray:
    """Return the mean unit latents [2, Z] of two groups of unrelated texts of `length` words."""
    random, tokenizer = Random(length), _get_tokenizer(model)
    if isinstance(model, Model) and not can_read_examples(model):
        words = model.vocabulary.ordinary_words
        totals = np.cumsum(1 + model.checkpoint.embeddings.counts[-len(words) :]).tolist()
        texts = [random.choices(words, cum_weights=totals, k=length) for _ in range(2 * GROUP_SIZE)]
    else:
        texts = [_concatenate_examples(tokenizer, length, random) for _ in range(2 * GROUP_SIZE)]
    latents = l2_normalize(model.encode([*map(tokenizer.join, texts)]))
    return latents.reshape(2, GROUP_SIZE, -1).mean(axis=1)


def _concatenate_examples(tokenizer: Tokenizer, length: int, random: Random) -> Words:
    """Return `length` words of random examples, each close to the length that is still missing."""
    words: Words = []
    while (missing := length - len(words)) > 0:
        words += random.choice(_find_examples_by_length(tokenizer, missing))[:missing]
    return words


@lru_cache(1_024)
def _find_examples_by_length(tokenizer: Tokenizer, length: int) -> list[Words]:
    """Return the 200 examples whose lengths are nearest to `length`, preferring longer ones."""
    return sorted(_tokenize_examples(tokenizer), key=lambda w: abs(len(w) - length - 0.4))[:200]


@lru_cache(8)
def _tokenize_examples(tokenizer: Tokenizer) -> list[Words]:
    return [*map(tokenizer, load_example_sentences().sentence)]


def _get_tokenizer(model: EmbeddingModel) -> Tokenizer:
    return model.tokenizer if isinstance(model, Model) else WORD_TOKENIZER
