"""A cache of one table's latents under each set of models."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

import pandas as pd
import streamlit as st
import torch

from svae.analysis.collection import Collection, RowCallback
from svae.analysis.space import EmbeddingModel

_DEFAULT_THREAD_COUNT = torch.get_num_threads()


class CollectionCache:
    """Encodes the `valid_rows` of `table` on demand. With `only_latest`, it caches one set.

    `on_row` is called throughout long computations, and may pause them.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        valid_rows: Iterable[int] | None = None,
        only_latest: bool = False,
        on_row: RowCallback = lambda: None,
    ) -> None:
        self._latest = Collection(table, {}, valid_rows=valid_rows, on_row=on_row)
        self._on_row = on_row
        self._only_latest = only_latest
        self._by_set: dict[str, Collection] = {}
        self._lock = threading.Lock()

    def get_collection(self, model_set: str, models: Mapping[str, EmbeddingModel]) -> Collection:
        """Return the collection for `model_set`, and encode it if `models` are new or replaced."""
        if (collection := self._by_set.get(model_set)) and collection.models == models:
            return collection
        with self._lock:
            collection = self._by_set.get(model_set, self._latest)
            if collection.models != models:
                with _track_encoding(len(collection), self._on_row) as report_progress:
                    collection = collection.reencode_sentences(models, report_progress)
            if self._only_latest:
                self._by_set.clear()
            self._latest = self._by_set[model_set] = collection
            return collection


@contextmanager
def _track_encoding(count: int, on_row: RowCallback) -> Iterator[Callable[[float], object]]:
    """Show a progress bar for `count` sentences, and let torch use all cores but one meanwhile."""
    text = f"Encoding {count:,} sentences"
    bar = st.progress(0.0, text)

    def report_progress(fraction: float) -> None:
        on_row()
        bar.progress(fraction, text)

    torch.set_num_threads(max(1, _DEFAULT_THREAD_COUNT - 1))
    try:
        yield report_progress
    finally:
        torch.set_num_threads(1)
    bar.empty()
