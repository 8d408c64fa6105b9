"""Reads and writes `results.json`, which ties each figure to the weights it was measured on."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from svae import storage
from svae.checkpoint.catalogue import ADDITIVE_MODEL, NETWORK_PATHS, get_model_kind
from svae.checkpoint.format import (
    METADATA_FILE,
    WORDS_DIRECTORY,
    contains_checkpoint,
    read_metadata,
)
from svae.checkpoint.transaction import lock_directory
from svae.experiments.report import Row
from svae.paths import CHECKPOINTS_DIRECTORY

RESULTS_FILE = "results.json"

# A subject is what was measured: a shipped model's name, or a key that starts with one of these.
BASELINES_KEY = "baselines"
UNTRAINED_PREFIX, IMPUTER_PREFIX, SEED_PREFIX = "untrained", "imputer", "seed"

Entry = dict[str, Any]  # one experiment on one subject: fingerprints, data, method, sizes, tables


def get_untrained_key(name: str) -> str:
    """Return the subject of the untrained network that has the architecture of the model `name`."""
    return f"{UNTRAINED_PREFIX} {name if name == ADDITIVE_MODEL else get_model_kind(name)}"


def get_imputer_key(name: str) -> str:
    """Return the subject of the imputer that the model or kind `name` uses."""
    return f"{IMPUTER_PREFIX} {get_model_kind(name)}"


def get_seed_key(seed: str, kind: str) -> str:
    return f"{SEED_PREFIX} {seed} {kind}"


@dataclass(frozen=True)
class Results:
    measured: dict[str, dict[str, Entry]]  # by subject, then by experiment

    @classmethod
    def read(cls, directory: Path = CHECKPOINTS_DIRECTORY) -> "Results":
        """Read the results in `directory`, omitting entries measured on other weights.

        Raise `InputError` if `results.json` is malformed. A missing file gives empty results.
        """
        current = _read_fingerprints(directory)

        def is_current(entry: Entry) -> bool:
            stored = entry["fingerprints"].items()
            return all(current.get(path, digest) == digest for path, digest in stored)

        with storage.translate_read_errors(directory / RESULTS_FILE):
            measured = {
                subject: {name: entry for name, entry in entries.items() if is_current(entry)}
                for subject, entries in _read_file(directory).get("measured", {}).items()
            }
        return cls(measured)

    @property
    def seeds(self) -> list[str]:
        keys = (subject.split() for subject in self.measured)
        return sorted({words[1] for words in keys if words[0] == SEED_PREFIX})

    def get_entry(self, subject: str, experiment: str) -> Entry | None:
        return self.measured.get(subject, {}).get(experiment)

    def get_rows(
        self, experiment: str, table: str, subjects: Iterable[str], **filters: object
    ) -> list[Row]:
        """Return the rows of `table` for `subjects` that have every value in `filters`."""
        entries = filter(None, (self.get_entry(subject, experiment) for subject in subjects))
        rows = (row for entry in entries for row in entry["tables"].get(table, ()))
        return [row for row in rows if filters.items() <= row.items()]

    def get_value(
        self, subject: str, experiment: str, table: str, key: str, **filters: object
    ) -> float:
        """Return `key` of the first row that matches `filters`, or NaN if there is none."""
        rows = self.get_rows(experiment, table, [subject], **filters)
        return float(rows[0][key]) if rows else math.nan


def list_result_sources() -> list[Path]:
    """List the files that `Results.read()` depends on."""
    metadata_files = (CHECKPOINTS_DIRECTORY / path / METADATA_FILE for path in NETWORK_PATHS)
    return [CHECKPOINTS_DIRECTORY / RESULTS_FILE, *metadata_files]


def store_entry(directory: Path, subject: str, experiment: str, entry: Entry) -> None:
    """Add `entry` to the results in `directory`, under a lock: several commands may measure."""
    with lock_directory(directory, timeout=60):
        content = _read_file(directory)
        with storage.translate_read_errors(directory / RESULTS_FILE):
            content.setdefault("measured", {}).setdefault(subject, {})[experiment] = entry
        storage.write_json(directory / RESULTS_FILE, content)


def _read_file(directory: Path) -> dict[str, Any]:
    path = directory / RESULTS_FILE
    return storage.read_json(path) if storage.resolve_pending_path(path).exists() else {}


def _read_fingerprints(directory: Path) -> dict[str, str]:
    """Read the network and embedding fingerprints in `directory` from metadata, keyed by path."""
    fingerprints = {}
    for path in NETWORK_PATHS:
        if contains_checkpoint(directory / path):
            metadata = read_metadata(directory / path)
            fingerprints[path] = metadata["fingerprint"]
            fingerprints[WORDS_DIRECTORY] = metadata["words"]["fingerprint"]
    return fingerprints
