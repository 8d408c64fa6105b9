"""A scikit-learn transformer from sentences to latents."""

from pathlib import Path
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from svae.api import Model, Sentences, load
from svae.checkpoint.catalogue import DEFAULT_MODEL
from svae.errors import InputError


class SentenceEncoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Encode sentences as their posterior means [n, Z]. `fit` loads the model and learns nothing.

    `model` and `device` are those of `svae.load`. `errors` is that of `Model.encode`.
    """

    def __init__(
        self, model: str | Path = DEFAULT_MODEL, device: str | None = None, errors: str = "raise"
    ) -> None:
        self.model = model
        self.device = device
        self.errors = errors

    def fit(self, X: Sentences | None = None, y: object = None) -> Self:
        """Load `model` as `model_`. `X` and `y` are ignored."""
        if not isinstance(self.model, str | Path):
            raise InputError(f"model is {self.model!r}. Give a name, or a model's directory.")
        self.model_: Model = load(self.model, self.device)
        self._n_features_out = self.model_.architecture.latent_size
        return self

    def transform(self, X: Sentences) -> np.ndarray:
        """Return the float32 latents [n, Z] of `X`: a list, Series or single column of strings."""
        check_is_fitted(self)
        if isinstance(X, str):
            raise InputError("X is one string. Give a list of sentences.")
        shape: tuple[int, ...] = getattr(X, "shape", ())
        if len(shape) == 2:
            if shape[1] != 1:
                raise InputError(f"X has {shape[1]} columns. Give one column of sentences.")
            X = np.asarray(X, dtype=object)[:, 0]
        return self.model_.encode(X, errors=self.errors)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        tags.transformer_tags.preserves_dtype = []
        return tags
