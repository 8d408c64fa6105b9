"""Caches the models and collections that all sessions share. It stores no session's text."""

from functools import lru_cache

import streamlit as st
import torch

from pages.components import state
from pages.components.collection_cache import CollectionCache
from pages.components.config import (
    KIND_TITLES,
    AppConfig,
    get_file_version,
    load_model_cached,
    load_reference_cached,
)
from svae.analysis.collection import Collection, validate_rows
from svae.analysis.space import EmbeddingModel
from svae.api import Model
from svae.checkpoint.catalogue import ADDITIVE_MODEL
from svae.devices import configure_allocator
from svae.files.examples import EXAMPLE_SETS
from svae.release.results import Results, list_result_sources

FILE_COLLECTION = "file"  # the collection that `svae app FILE` names


def get_models() -> dict[str, Model]:
    """Return the selected set as AE, VAE and SVAE, unless it is hidden, then the user's models."""
    session = state.get_session_state()
    if session.models is None:
        _configure_process()
        sources = AppConfig.get_current().get_sources(state.get_model_set())
        session.models = {name: load_model_cached(source) for name, source in sources.items()}
    return session.models


def get_primary_name() -> str:
    """Return the name of the first SVAE in `get_models()` or, without one, of the first model."""
    models = get_models()
    return max(models, key=lambda name: models[name].architecture.uses_document_vector)


def get_attention_models() -> dict[str, Model]:
    """Return the shipped SVAE and its additive variant, unless hidden, then the user's models."""
    models = get_models()
    given = {name: model for name, model in models.items() if name not in KIND_TITLES}
    if not AppConfig.get_current().shipped:
        return given
    return {"SVAE": models["SVAE"], ADDITIVE_MODEL: load_model_cached(ADDITIVE_MODEL), **given}


def get_encoders() -> dict[str, EmbeddingModel]:
    """Return `get_models()`, followed by the reference model if there is one."""
    config = AppConfig.get_current()
    reference = (
        {config.names[-1]: load_reference_cached(config.reference)} if config.reference else {}
    )
    return {**get_models(), **reference}


def get_collection(name: str) -> Collection:
    """Return the collection `name` (`examples`, `lee` or `file`), encoded by the selected set."""
    return encode_collection(_get_collection_cache(name))


def encode_collection(collection_cache: CollectionCache) -> Collection:
    """Return the sentences of `collection_cache`, encoded by the selected set."""
    return collection_cache.get_collection(state.get_model_set(), get_encoders())


def get_stored_results() -> Results:
    """Return the shipped models' results, which are read again only if they or a model change."""
    return _read_results_cached(tuple(map(get_file_version, list_result_sources())))


@lru_cache(1)
def _read_results_cached(file_versions: tuple) -> Results:
    return Results.read()


@st.cache_resource(show_spinner=False)
def _get_collection_cache(name: str) -> CollectionCache:
    if name != FILE_COLLECTION:
        return CollectionCache(EXAMPLE_SETS[name]())
    rows = validate_rows(AppConfig.get_current().read_file(), get_models().values())
    return CollectionCache(rows.table, rows.locations)


@st.cache_resource(show_spinner=False)
def _configure_process() -> None:
    configure_allocator()
    torch.set_num_threads(1)  # for one sentence, more threads only add contention
