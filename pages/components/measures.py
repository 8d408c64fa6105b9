"""Cached measurements that do not depend on the typed sentence.

Shipped models use the stored results. Other models are measured on first use.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import streamlit as st

from pages.components import cache, markup, state
from pages.components.config import AppConfig, load_model_cached
from pages.components.scheduling import yield_to_page_runs
from svae.analysis.baseline import MAX_UNKNOWN_FRACTION, can_read_examples, can_read_texts
from svae.analysis.bottleneck import build_unit_table
from svae.analysis.collection import Collection
from svae.analysis.space import MAX_SAMPLED_ROWS, ProgressCallback, Space, sample_rows
from svae.analysis.walks import Axis
from svae.api import Model
from svae.checkpoint.catalogue import SHIPPED_MODELS
from svae.errors import InputError
from svae.experiments import attention, directions, rate_distortion
from svae.experiments.directions import DIRECTION_PAIR_COUNT
from svae.experiments.report import Row, get_shared_tokenizer
from svae.files.examples import direction_pairs
from svae.release.results import get_untrained_key
from svae.training.recipes.learned import build_untrained_model

UNREADABLE_MESSAGE = "This model lacks too many words of the English examples to be rated on them."
_SPINNER_MESSAGE = "Measuring the model. The result will be cached."

# Keyed by model or collection. An entry is freed when its key is garbage-collected.
_measurements: WeakKeyDictionary[object, dict[Hashable, Any]] = WeakKeyDictionary()


def get_or_compute[T](owner: object, key: Hashable, compute: Callable[[], T]) -> T:
    """Return the value cached under `key` for `owner`, and call `compute` if there is none."""
    cached = _measurements.setdefault(owner, {})
    if key not in cached:
        with st.spinner(_SPINNER_MESSAGE):
            cached[key] = compute()
    return cached[key]


def measure_with_progress[T](
    owner: object, key: Hashable, title: str, compute: Callable[[ProgressCallback], T]
) -> T:
    """Like `get_or_compute`, but pass `compute` a callback that moves a bar with `title`."""
    cached, placeholder = _measurements.setdefault(owner, {}), st.empty()

    def report_progress(fraction: float) -> None:
        placeholder.progress(fraction, title)
        yield_to_page_runs()

    if key not in cached:
        report_progress(0.0)
        try:
            cached[key] = compute(report_progress)
        finally:
            placeholder.empty()
    return cached[key]


def select_measurable_models(
    collection: Collection, models: dict[str, Model] | None = None
) -> dict[str, Model]:
    """Return those of `models`, by default all, that can be compared on `collection`.

    They can read it, and tokenize it like the last one that can. A notice names the others.
    """
    models = models or cache.get_models()
    texts = [collection.sentences[row] for row in sample_rows(len(collection), MAX_SAMPLED_ROWS)]
    selected: dict[str, Model] = {}
    omitted: dict[str, list[str]] = defaultdict(list)
    for name, model in reversed(models.items()):
        if not get_or_compute(collection, ("reads", name), partial(can_read_texts, model, texts)):
            omitted[f"lack over {MAX_UNKNOWN_FRACTION:.0%} of this collection's words"].append(name)
            continue
        try:
            get_shared_tokenizer(selected | {name: model})
            selected = {name: model} | selected
        except InputError:
            omitted["tokenize this collection differently"].append(name)
    for reason, names in omitted.items():
        listed = markup.escape_markdown(", ".join(reversed(names)))
        st.info(f"These models {reason}, so they are not measured on it: {listed}.")
    return selected


def get_catalogue_name(name: str) -> str | None:
    """Return the catalogue name for the display name `name`, or None for a user's model."""
    source = AppConfig.get_current().get_sources(state.get_model_set())[name]
    return source if source in SHIPPED_MODELS else None


def _find_stored_row(
    subject: str | None, experiment: str, table: str, **filters: object
) -> Row | None:
    subjects = [subject] if subject else []
    rows = cache.get_stored_results().get_rows(experiment, table, subjects, **filters)
    return rows[0] if rows else None


def get_untrained_model(name: str) -> Model:
    """Return the untrained version of the model `name`, cached per architecture."""
    model = cache.get_models()[name]
    return _build_untrained_cached(
        repr(model.architecture), model.checkpoint.embeddings.fingerprint, model
    )


@st.cache_resource(show_spinner=False, max_entries=12)
def _build_untrained_cached(architecture: str, fingerprint: str, _model: Model) -> Model:
    """Cache by `architecture` and `fingerprint`: Streamlit does not hash `_model`."""
    return build_untrained_model(_model)


def get_position_shares(name: str, trained: bool = True) -> Row:
    """Return the variance shares of the model `name`'s attention, untrained unless `trained`.

    `name` is a display name or, for a trained model in no set, a catalogue name.
    """
    if name in cache.get_models():
        model, subject = cache.get_models()[name], get_catalogue_name(name)
    else:
        model, subject = load_model_cached(name), name
    if not trained:
        subject = subject and get_untrained_key(subject)

    def find_shares() -> Row:
        if row := _find_stored_row(subject, "attention", "shares"):
            return row
        measured = model if trained else get_untrained_model(name)
        return attention.compute_position_shares(measured)._asdict()

    return get_or_compute(model, ("shares", trained), find_shares)


def get_hit_rates(
    name: str, direction: str, amounts: Sequence[float]
) -> dict[float, directions.Hits]:
    """Return the model `name`'s hit rates on the built-in `direction`, for each of `amounts`."""
    model, subject = cache.get_models()[name], get_catalogue_name(name)

    def read_rates() -> dict[float, directions.Hits]:
        results, subjects = cache.get_stored_results(), [subject] if subject else []
        rows = results.get_rows("directions", "amounts", subjects, direction=direction)
        fields = directions.Hits._fields
        return {row["amount"]: directions.Hits(*(row[key] for key in fields)) for row in rows}

    rates = get_or_compute(model, ("hits", direction), read_rates)
    if missing := [amount for amount in amounts if amount not in rates]:
        pairs, closed = direction_pairs()[direction], model.with_closed_vocabulary()
        with st.spinner(_SPINNER_MESSAGE):
            rates |= directions.compute_hits_by_amount(
                closed, pairs.before, pairs.after, DIRECTION_PAIR_COUNT, missing
            )
    return {amount: rates[amount] for amount in amounts}


def get_direction_vector(name: str, direction: str) -> np.ndarray:
    """Return the latent offset [Z] of the built-in `direction` under the model `name`."""
    model = cache.get_models()[name]

    def compute_vector() -> np.ndarray:
        pairs = direction_pairs()[direction]
        return model.direction(pairs.before, pairs.after)

    return get_or_compute(model, ("offset", direction), compute_vector)


def get_rate_distortion_points() -> list[Row]:
    """Return a row for each stored or loaded model that can read the examples.

    A `shipped` row has its catalogue name.
    """
    subjects = SHIPPED_MODELS if AppConfig.get_current().shipped else ()
    rows = cache.get_stored_results().get_rows("rate_distortion", "points", subjects)
    rows, stored = [row | {"shipped": True} for row in rows], {row["model"] for row in rows}
    for name, model in cache.get_models().items():
        if (shipped := get_catalogue_name(name)) not in stored and can_read_examples(model):
            point = get_or_compute(model, "point", partial(rate_distortion.measure_point, model))
            rows.append({"model": shipped or name, "shipped": bool(shipped)} | point)
    return rows


def get_unit_table(collection: Collection, name: str) -> pd.DataFrame:
    """Return the per-unit KL of the model `name`, averaged over `collection`."""
    model, sampled_rows = cache.get_models()[name], collection.spaces[name].sampled_rows
    return get_or_compute(
        collection,
        ("units", name),
        lambda: build_unit_table(model, [collection.sentences[row] for row in sampled_rows]),
    )


def get_axes(
    collection: Collection, name: str, find_axes: Callable[[Space], list[Axis]]
) -> list[Axis]:
    """Return the axes that `find_axes` gives for `collection` under the model `name`."""
    return get_or_compute(collection, (find_axes, name), lambda: find_axes(collection.spaces[name]))
