"""Each word's attention weight, its departure from the expected weight, and its influence."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch

from svae.api import Model
from svae.inference.autoencoder import Autoencoder
from svae.text.tokenizer import Words

MAX_ROTATIONS = 40
REMOVAL_METHODS = ("influence", "deletion")


def build_weight_table(model: Model, sentence: str) -> pd.DataFrame:
    """Return `model.attention(sentence)`, with a `known` column for vocabulary membership."""
    table = model.attention(sentence)
    return table.assign(known=[word in model.vocabulary for word in table.word])


def explain_words(
    model: Model, sentence: str, removals: Sequence[str] = REMOVAL_METHODS
) -> pd.DataFrame:
    """Return a row for each word of `sentence`: `model.attention`, `known`, and these columns.

    - `expected`: the mean weight at its position, over rotations of the sentence.
    - `departure`: its weight above or below that, in percent.
    - `influence`: how far the latent moves when the word is blanked, in percent of its length.
    - `deletion`: the same when the word is deleted, which also shifts every later word.

    `removals` selects which of the last two are computed. Raises `InputError` if the sentence
    cannot be encoded.
    """
    words, autoencoder = model.tokenizer.tokenize_sentence(sentence), model.autoencoder
    table = build_weight_table(model, sentence)
    expected = compute_expected_weights(autoencoder, words)
    return table.assign(
        expected=expected,
        departure=100 * (table.weight / expected - 1),
        **{removal: measure_displacement(autoencoder, words, removal) for removal in removals},
    )


def compute_expected_weights(autoencoder: Autoencoder, words: Words) -> np.ndarray:
    """Return each position's mean attention weight over rotations of `words`."""
    vectors = autoencoder.embed_words(words)
    shifts = np.linspace(0, len(words), min(len(words), MAX_ROTATIONS), endpoint=False)
    rotations = torch.cat([vectors.roll(int(shift), dims=1) for shift in shifts])
    return autoencoder.compute_attention(rotations).mean.mean(0).cpu().numpy()


def measure_displacement(autoencoder: Autoencoder, words: Words, removal: str) -> np.ndarray:
    """Return how far the latent moves, in percent, on the `removal` of each of `words`."""
    if removal == "deletion" and len(words) == 1:  # nothing would be left to encode
        return np.array([np.nan])
    latent = autoencoder.encode_vectors(autoencoder.embed_words(words))
    moved = autoencoder.encode_leave_one_out(words, blank=removal == "influence")
    return (100 * (moved - latent).norm(dim=1) / latent.norm()).cpu().numpy()
