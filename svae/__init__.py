"""Sentence autoencoders (AE, VAE and SVAE), and an explorer for what they have learned."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from svae.errors import InputError
from svae.text.tokenizer import tokenize

if TYPE_CHECKING:
    from svae import plot
    from svae.api import Model, load
    from svae.estimator import SentenceEncoder
    from svae.experiments.probe import probe
    from svae.model.attention import register_attention
    from svae.release.results import models
    from svae.training.run import train

__all__ = [
    "InputError",
    "Model",
    "SentenceEncoder",
    "load",
    "models",
    "plot",
    "probe",
    "register_attention",
    "tokenize",
    "train",
]
__version__ = "0.6.0"

_LAZY_IMPORTS = {
    "Model": "api",
    "SentenceEncoder": "estimator",
    "load": "api",
    "models": "release.results",
    "probe": "experiments.probe",
    "register_attention": "model.attention",
    "train": "training.run",
}


def __getattr__(name: str) -> Any:
    """Import the module of `name` on first use, so that `svae --help` does not import torch."""
    if name == "plot":
        return import_module("svae.plot")
    if name in _LAZY_IMPORTS:
        return getattr(import_module(f"svae.{_LAZY_IMPORTS[name]}"), name)
    raise AttributeError(f"module 'svae' has no attribute {name!r}")


def __dir__() -> list[str]:
    """List the lazy names too, for tab completion."""
    return sorted({*globals(), *__all__})
