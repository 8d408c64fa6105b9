"""Packs training runs into the compact checkpoint directories that ship."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from svae import storage
from svae.checkpoint import catalogue
from svae.checkpoint.format import (
    CLASSIFIER_FILE,
    EMBEDDING_FILES,
    IMPUTER_DIRECTORY,
    METADATA_FILE,
    WORDS_DIRECTORY,
    Checkpoint,
    contains_checkpoint,
    export_weights,
    is_svae_metadata,
    list_model_files,
    load_classifier,
    save_classifier,
)
from svae.checkpoint.transaction import lock_directory, replace_files
from svae.errors import InputError
from svae.text.embeddings import EmbeddingTable


def pack_models(runs: Sequence[Path], output_directory: Path, overwrite: bool = False) -> None:
    """Add the models in `runs` to `output_directory`, in half precision, sharing embeddings.

    The `imputer/` of a run becomes the shared imputer of its kind. Every other model and imputer
    in `output_directory` is unchanged.
    """
    checkpoints = _load_checkpoints(runs)
    with lock_directory(output_directory):
        has_embeddings = is_svae_metadata(output_directory / EMBEDDING_FILES[0], "words")
        embeddings = next(iter(checkpoints.values())).embeddings
        if has_embeddings:
            embeddings = EmbeddingTable.load(output_directory / WORDS_DIRECTORY)
        for checkpoint in checkpoints.values():
            if checkpoint.embeddings.fingerprint != embeddings.fingerprint:
                raise InputError(
                    f"{checkpoint.directory} has another word table than the other models. "
                    "Train it with --words-from."
                )
        old_files = []
        for path in checkpoints:
            if contains_checkpoint(target := output_directory / path) and not overwrite:
                raise InputError(f"{target} already holds a model. Add --overwrite.")
            old_files += [path / file for file in list_model_files(target)]
        with replace_files(output_directory, old_files) as staging:
            if not has_embeddings:
                embeddings.save(staging / WORDS_DIRECTORY)
            for path, checkpoint in checkpoints.items():
                _save_packed(checkpoint, staging, path)


def _load_checkpoints(runs: Sequence[Path]) -> dict[str, Checkpoint]:
    """Load the models and imputers of `runs`, keyed by their paths in the packed directory.

    A run keeps its name if the catalogue has it for that kind, and else takes its kind's alias.
    """
    checkpoints: dict[str, Checkpoint] = {}
    for run in map(catalogue.locate_model, runs):
        model = Checkpoint.load(run)
        name, kind = run.absolute().name, model.architecture.kind
        is_catalogued = name in catalogue.SHIPPED_MODELS and catalogue.get_model_kind(name) == kind
        parts = {name if is_catalogued else catalogue.ALIASES[kind]: model}
        if storage.resolve_pending_path(run / IMPUTER_DIRECTORY / METADATA_FILE).exists():
            parts[catalogue.IMPUTER_PATHS[kind]] = Checkpoint.load(run / IMPUTER_DIRECTORY)
        for path, checkpoint in parts.items():
            if path in checkpoints:
                raise InputError(
                    f"{checkpoints[path].directory} and {checkpoint.directory} would both ship as "
                    f"{path}. Give only one of them."
                )
        checkpoints |= parts
    return checkpoints


def _save_packed(checkpoint: Checkpoint, root: Path, path: str) -> None:
    """Save `checkpoint` and its classifier at `root`/`path`, pointing to the shared parts."""
    to_root = "../" * len(Path(path).parts)
    imputer_path = catalogue.IMPUTER_PATHS[checkpoint.architecture.kind]
    packed = replace(
        checkpoint,
        weights=_to_half_precision(checkpoint.weights),
        shared_imputer=None if path == imputer_path else to_root + imputer_path,
    )
    packed.save(root / path, to_root + WORDS_DIRECTORY)
    if storage.resolve_pending_path(checkpoint.directory / CLASSIFIER_FILE).exists():
        weights = export_weights(load_classifier(checkpoint))
        save_classifier(root / path, _to_half_precision(weights), packed)


def _to_half_precision(weights: storage.Arrays) -> storage.Arrays:
    return {name: array.astype(np.float16) for name, array in weights.items()}
