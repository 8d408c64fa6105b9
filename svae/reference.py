"""A pretrained sentence-transformers model as a baseline. Requires the `reference` extra."""

import threading

import numpy as np
import torch

from svae.api import Sentences, to_sentence_list
from svae.devices import select_device
from svae.errors import InputError
from svae.metrics import compute_cosine_matrix


class ReferenceModel:
    """An encoder with the interface of `Model`. It has no decoder and no unknown words."""

    def __init__(self, name: str, device: str | torch.device | None = None) -> None:
        """Load `name`, a directory or a Hugging Face model, which is downloaded once."""
        try:
            from sentence_transformers import SentenceTransformer
        except ImportError:
            raise InputError(
                'A reference model needs an extra. In the clone, run: pip install ".[reference]"'
            ) from None
        device_name = str(select_device(device))
        try:
            self._model = SentenceTransformer(name, device=device_name)
        except (OSError, ValueError) as error:
            cause = str(error).strip().splitlines()[0]
            raise InputError(f"Cannot load {name}: {cause} Give a hub name or a path.") from None
        self._lock = threading.Lock()  # the tokenizer is not thread-safe

    def encode(self, sentences: Sentences) -> np.ndarray:
        with self._lock:
            return self._model.encode(to_sentence_list(sentences), show_progress_bar=False)

    def similarity(self, first: Sentences, second: Sentences) -> np.ndarray:
        return compute_cosine_matrix(self.encode(first), self.encode(second))
