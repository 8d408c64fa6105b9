"""Sentences in one model's latent space: their cosines and nearest neighbours."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from svae.api import Model, Sentences, to_float_array, to_sentence_list
from svae.errors import InputError
from svae.metrics import compute_baseline_cosine, l2_normalize
from svae.reference import ReferenceModel

NEIGHBOUR_COUNT = 5
MAX_SAMPLED_ROWS = 1_000  # query rows for neighbour statistics; all rows are candidates
_CHUNK_SIZE = 2_000  # sentences between two calls of `on_progress`

EmbeddingModel = Model | ReferenceModel
ProgressCallback = Callable[[float], object]  # receives the completed fraction


@dataclass(frozen=True)
class Space:
    """The `latents` [n, Z] that `model` gives to `sentences`."""

    model: EmbeddingModel
    sentences: list[str]
    latents: np.ndarray

    def __post_init__(self) -> None:
        object.__setattr__(self, "sentences", to_sentence_list(self.sentences))
        object.__setattr__(self, "latents", to_float_array(self.latents))

    @classmethod
    def of(
        cls,
        model: EmbeddingModel,
        sentences: Sentences,
        on_progress: ProgressCallback = lambda fraction: None,
    ) -> "Space":
        """Encode `sentences` with `model`, and pass the completed fraction to `on_progress`.

        Raises `InputError` if there are no sentences, or one cannot be encoded.
        """
        if not (sentences := to_sentence_list(sentences)):
            raise InputError("There are no sentences. Give at least one.")
        parts = []
        for first in range(0, len(sentences), _CHUNK_SIZE):
            on_progress(first / len(sentences))
            parts.append(model.encode(sentences[first : first + _CHUNK_SIZE]))
        return cls(model, sentences, np.concatenate(parts))

    @cached_property
    def sampled_rows(self) -> np.ndarray:
        """The rows for statistics: all, or a fixed sample of `MAX_SAMPLED_ROWS`."""
        return sample_rows(len(self.sentences), MAX_SAMPLED_ROWS)

    @property
    def sampled_latents(self) -> np.ndarray:
        return self.latents[self.sampled_rows]

    @cached_property
    def baseline_cosine(self) -> float:
        """The mean cosine of two different sentences: the zero of this model's scale."""
        return compute_baseline_cosine(self.sampled_latents, self.sampled_latents)

    @cached_property
    def unit_deviations(self) -> np.ndarray:
        """Each unit's standard deviation [Z] across the sampled rows."""
        return self.sampled_latents.std(axis=0)

    @cached_property
    def neighbour_rows(self) -> np.ndarray:
        """The unordered neighbours of each sampled row [sampled rows, NEIGHBOUR_COUNT]."""
        parts = []
        for rows in np.array_split(self.sampled_rows, 5):
            cosines = self._compute_cosines(self.latents[rows])
            cosines[np.arange(len(rows)), rows] = -np.inf
            parts.append(np.argpartition(-cosines, NEIGHBOUR_COUNT - 1)[:, :NEIGHBOUR_COUNT].copy())
        return np.concatenate(parts)

    def neighbours(self, sentence: str, count: int = NEIGHBOUR_COUNT) -> pd.DataFrame:
        """Return the `count` rows nearest to `sentence`, with the columns sentence and cosine."""
        return self.find_nearest(self.model.encode([sentence])[0], count)

    def find_nearest(self, latent: ArrayLike, count: int = NEIGHBOUR_COUNT) -> pd.DataFrame:
        """Return the `count` rows nearest to `latent`, with the columns sentence and cosine."""
        cosines = self._compute_cosines(to_float_array(latent).reshape(1, -1))[0]
        rows = np.argpartition(-cosines, min(count, len(cosines)) - 1)[:count]
        rows = rows[np.argsort(-cosines[rows])]
        nearest = {"sentence": [self.sentences[row] for row in rows], "cosine": cosines[rows]}
        return pd.DataFrame(nearest, index=rows)

    @cached_property
    def _norms(self) -> np.ndarray:
        return np.linalg.norm(self.latents, axis=1)

    def _compute_cosines(self, latents: np.ndarray) -> np.ndarray:
        return l2_normalize(latents) @ self.latents.T / self._norms


def sample_rows(row_count: int, max_count: int) -> np.ndarray:
    """Return at most `max_count` sorted indices below `row_count`, from a fixed seed."""
    return np.sort(np.random.default_rng(0).permutation(row_count)[:max_count])


def compute_cosines(model: EmbeddingModel, sentences: list[str]) -> np.ndarray:
    """Return the cosine matrix of `sentences` under `model`."""
    return model.similarity(sentences, sentences)
