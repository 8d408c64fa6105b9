"""The output directory of a run: locking, overwrite checks, resume state and the final commit."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from svae import storage
from svae.checkpoint.format import (
    CHECKPOINT_ENTRIES,
    EMBEDDING_FILES,
    IMPUTER_DIRECTORY,
    METADATA_FILE,
    NETWORK_FILES,
    RUN_CONFIG_FILE,
    RUN_DIRECTORY,
    RUN_STATE_FILE,
    WORDS_DIRECTORY,
    Checkpoint,
    contains_checkpoint,
    list_model_files,
    list_run_files,
    read_metadata,
)
from svae.checkpoint.transaction import (
    check_path_conflicts,
    check_paths_unused,
    lock_directory,
    replace_files,
)
from svae.errors import InputError
from svae.text.embeddings import EmbeddingTable
from svae.training.recipes import Recipe, restore_recipe


@dataclass(frozen=True)
class RunDirectory:
    """Stores a run in `unfinished-run/`. An existing model is preserved until the final commit."""

    model_directory: Path
    for_imputer: bool

    @property
    def path(self) -> Path:
        return self.model_directory / (IMPUTER_DIRECTORY if self.for_imputer else "")

    @property
    def has_model(self) -> bool:
        return contains_checkpoint(self.path)

    @property
    def has_run(self) -> bool:
        return (self.path / RUN_CONFIG_FILE).exists()

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Lock `model_directory`, even for an imputer, so that its model cannot change."""
        with lock_directory(self.model_directory):
            for path in self.path, self.path / RUN_DIRECTORY:
                if path != self.model_directory and path.is_symlink():
                    raise InputError(f"{path} is a link, which a run does not follow. Remove it.")
            yield

    def check_writable(self, overwrite: bool) -> None:
        """Reject unmanaged files, and an existing model or run unless `overwrite` is set."""
        if self.has_run and (self.path / RUN_STATE_FILE).exists() and not overwrite:
            raise InputError(
                f"{self.path} holds an unfinished run. "
                "Add --resume to continue it, or --overwrite to restart."
            )
        if self.has_model and not overwrite:
            raise InputError(f"{self.path} already holds a model. Change --out or add --overwrite.")
        if not (self.has_model or self.has_run):
            check_paths_unused(self.path, (*CHECKPOINT_ENTRIES, RUN_DIRECTORY))
        new_files = [*NETWORK_FILES, RUN_CONFIG_FILE, RUN_STATE_FILE]
        new_files += [] if self.for_imputer else EMBEDDING_FILES
        check_path_conflicts(self.path, new_files, self._list_managed_files())

    def create_run(self, config: dict[str, Any], table: EmbeddingTable) -> None:
        with self._replace_files(list_run_files(self.path)) as staged:
            table.save(staged / RUN_DIRECTORY / WORDS_DIRECTORY)
            storage.write_json(staged / RUN_CONFIG_FILE, config)

    def read_run_config(self) -> tuple[Recipe, dict[str, Any]]:
        """Return the recipe and data fingerprints of the unfinished run, else of the model."""
        path = self.path / (RUN_CONFIG_FILE if self.has_run else METADATA_FILE)
        config = storage.read_json(path) if self.has_run else read_metadata(self.path)["training"]
        with storage.translate_read_errors(path):
            return restore_recipe(config["settings"]), dict(config["data"])

    def load_embeddings(self) -> EmbeddingTable:
        return EmbeddingTable.load(self.path / RUN_DIRECTORY / WORDS_DIRECTORY)

    def load_state(self) -> storage.Arrays | None:
        path = self.path / RUN_STATE_FILE
        return storage.read_arrays(path) if path.exists() else None

    def save_state(self, state: storage.Arrays) -> None:
        storage.write_arrays(self.path / RUN_STATE_FILE, state)

    def commit_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Atomically replace the run files and any existing model with `checkpoint`."""
        words_path = WORDS_DIRECTORY
        if self.for_imputer:
            metadata = storage.read_json(self.model_directory / METADATA_FILE)
            words_path = "../" + metadata["words"]["folder"]
        with self._replace_files(self._list_managed_files()) as staged:
            checkpoint.save(staged, words_path)

    def _list_managed_files(self) -> list[Path]:
        return list_model_files(self.path) + list_run_files(self.path)

    @contextmanager
    def _replace_files(self, old: list[Path]) -> Iterator[Path]:
        """Replace `old` in a transaction in `model_directory`, for its lock holder to recover."""
        prefix = self.path.relative_to(self.model_directory)
        with replace_files(self.model_directory, [prefix / name for name in old]) as staged:
            yield staged / prefix
