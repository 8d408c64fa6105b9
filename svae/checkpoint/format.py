"""Reading, writing and listing the files of a checkpoint directory (see docs/checkpoints.md).

A file is listed as managed, and so may be replaced, only if valid svae metadata accompanies it.
"""

import json
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch

from svae import storage
from svae.errors import InputError
from svae.model.architecture import Architecture
from svae.model.attention import get_attention_type
from svae.model.classifier import build_pair_features, build_perceptron
from svae.model.matmul import PrepackedMatrix
from svae.model.network import Network
from svae.text.embeddings import EmbeddingTable

METADATA_FILE, WEIGHTS_FILE, LOG_FILE = "model.json", "weights.safetensors", "log.json"
WORDS_DIRECTORY, IMPUTER_DIRECTORY, CLASSIFIER_FILE = "words", "imputer", "paraphrase.safetensors"
_NETWORK_ENTRIES = METADATA_FILE, WEIGHTS_FILE, LOG_FILE
CHECKPOINT_ENTRIES = *_NETWORK_ENTRIES, WORDS_DIRECTORY, IMPUTER_DIRECTORY, CLASSIFIER_FILE
NETWORK_FILES = [Path(name) for name in _NETWORK_ENTRIES]
EMBEDDING_FILES = [Path(WORDS_DIRECTORY, n) for n in ("vocabulary.json", "vectors.safetensors")]
OWNER_KEY = "owner"  # in a classifier file: prefixes of its model's fingerprint and of its own
PREFIX_LENGTH = 8

RUN_DIRECTORY = "unfinished-run"
RUN_CONFIG_FILE = Path(RUN_DIRECTORY, "run.json")
RUN_STATE_FILE = Path(RUN_DIRECTORY, "state.safetensors")

# An embedding table and its derived tensors are larger than a model, so equal ones are shared.
_shared_objects: WeakValueDictionary[tuple, Any] = WeakValueDictionary()


def _get_or_create(factory: Callable[[], Any], *key: object) -> Any:
    if (value := _shared_objects.get(key)) is None:
        value = _shared_objects[key] = factory()
    return value


def _load_embeddings(directory: Path) -> EmbeddingTable:
    table = EmbeddingTable.load(directory)
    counts = storage.compute_fingerprint(table.counts)
    return _get_or_create(lambda: table, "words", table.fingerprint, counts, table.whitened)


def build_network(embeddings: EmbeddingTable, architecture: Architecture) -> Network:
    """Build an untrained network, which shares its table with others on the same `embeddings`."""

    def build_table() -> torch.Tensor:
        vectors = embeddings.build_coded_vectors() if architecture.coded else embeddings.vectors
        return torch.from_numpy(vectors).float()

    get_attention_type(architecture.attention)  # imports its entry point, or raises InputError
    key = embeddings.fingerprint, architecture.coded
    table = _get_or_create(build_table, "table", *key)
    prepacked = _get_or_create(lambda: PrepackedMatrix(table), "prepacked", *key)
    return Network(architecture, table, prepacked)


@dataclass(frozen=True)
class Checkpoint:
    architecture: Architecture
    weights: storage.Arrays
    embeddings: EmbeddingTable
    training: dict[str, Any] = field(default_factory=dict)  # settings, data and totals
    log: list[dict[str, float]] = field(default_factory=list)
    directory: Path = Path()  # the directory that it was loaded from
    shared_imputer: str | None = None  # a path relative to `directory`

    @cached_property
    def fingerprint(self) -> str:
        return _hash_weights(self.weights)

    @property
    def imputer_path(self) -> str:
        """Return the imputer's relative path. A local imputer overrides `shared_imputer`."""
        path = storage.resolve_pending_path(self.directory / IMPUTER_DIRECTORY / METADATA_FILE)
        return IMPUTER_DIRECTORY if path.exists() else self.shared_imputer or IMPUTER_DIRECTORY

    def load_network(self) -> Network:
        with storage.translate_read_errors(self.directory / METADATA_FILE):
            factory = partial(build_network, self.embeddings, self.architecture)
            return _load_module(factory, self.weights)

    def save(self, directory: Path, words_path: str = WORDS_DIRECTORY) -> None:
        """Write to `directory`. The metadata is written last, since it marks a complete model."""
        if words_path == WORDS_DIRECTORY:
            self.embeddings.save(directory / WORDS_DIRECTORY)
        storage.write_arrays(directory / WEIGHTS_FILE, self.weights)
        storage.write_json(directory / LOG_FILE, {"log": self.log})
        metadata: dict[str, Any] = {
            "architecture": asdict(self.architecture),
            "fingerprint": self.fingerprint,
            "words": {"folder": words_path, "fingerprint": self.embeddings.fingerprint},
            "training": self.training,
        }
        if self.shared_imputer:
            metadata["imputer"] = self.shared_imputer
        metadata["checksum"] = _compute_checksum(metadata)
        storage.write_json(directory / METADATA_FILE, metadata)

    @classmethod
    def load(cls, directory: Path) -> "Checkpoint":
        try:
            return cls._read_files(directory)
        except InputError:  # a transaction may have committed between two reads
            return cls._read_files(directory)

    @classmethod
    def _read_files(cls, directory: Path) -> "Checkpoint":
        metadata = read_metadata(directory)
        with storage.translate_read_errors(directory / METADATA_FILE):
            words_directory = directory / metadata["words"]["folder"]
            log = storage.read_json(directory / LOG_FILE)["log"]
            architecture = Architecture(**metadata["architecture"])
            weights = storage.read_arrays(directory / WEIGHTS_FILE)
            embeddings, training = _load_embeddings(words_directory), metadata["training"]
            imputer = str(metadata.get("imputer") or "") or None
            checkpoint = cls(architecture, weights, embeddings, training, log, directory, imputer)
            for path, actual, expected in (
                (directory / WEIGHTS_FILE, checkpoint.fingerprint, metadata["fingerprint"]),
                (words_directory, embeddings.fingerprint, metadata["words"]["fingerprint"]),
            ):
                if actual != expected:
                    raise InputError(
                        f"{path} does not belong to the model that {directory / METADATA_FILE} "
                        f"describes. Copy all of {directory} again."
                    )
        return checkpoint


def read_metadata(directory: Path) -> dict[str, Any]:
    """Read the metadata in `directory`. Edits are rejected, since they can corrupt the output."""
    metadata = storage.read_json(path := directory / METADATA_FILE)
    with storage.translate_read_errors(path):
        if "checksum" in metadata:
            is_valid = metadata["checksum"] == _compute_checksum(metadata)
        else:  # before format 3, the training settings duplicate the architecture
            architecture = asdict(Architecture(**metadata["architecture"]))
            settings = metadata["training"]["settings"]
            is_valid = all(
                settings.get(name, value) == value for name, value in architecture.items()
            )
    if not is_valid:
        raise InputError(f"{path} was edited or damaged. Undo the change, or copy it again.")
    return metadata


def save_classifier(directory: Path, weights: storage.Arrays, model: Checkpoint) -> None:
    prefixes = model.fingerprint[:PREFIX_LENGTH] + _hash_weights(weights)[:PREFIX_LENGTH]
    owner = np.frombuffer(prefixes.encode(), np.uint8)
    storage.write_arrays(directory / CLASSIFIER_FILE, weights | {OWNER_KEY: owner})


def load_classifier(model: Checkpoint) -> torch.nn.Module:
    """Load the classifier of `model`, or raise `InputError` if it is damaged or another's."""
    weights = storage.read_arrays(path := model.directory / CLASSIFIER_FILE)
    is_intact = all(np.isfinite(array).all() for array in weights.values())
    if OWNER_KEY in weights:
        owner = weights.pop(OWNER_KEY).tobytes().decode(errors="replace")
        is_compatible = owner[:PREFIX_LENGTH] == model.fingerprint[:PREFIX_LENGTH]
        if owner != model.fingerprint:  # which is what a file without a checksum holds
            is_intact &= owner[PREFIX_LENGTH:] == _hash_weights(weights)[:PREFIX_LENGTH]
    else:  # before format 3: requires a model of that age, whose metadata may hold its digest
        metadata, digest = read_metadata(model.directory), _hash_weights(weights)
        is_compatible = "checksum" not in metadata and metadata.get("classifier", digest) == digest
    with storage.translate_read_errors(path):
        latents = torch.empty(0, model.architecture.latent_size)
        input_size = build_pair_features(latents, latents).shape[1]
        if not is_compatible or weights["0.weight"].shape[1] != input_size:
            raise InputError(
                f"{path} was trained for another model. Train one for this model with: "
                f"svae train FILE --task paraphrase --out {model.directory} --overwrite"
            )
        if not is_intact:
            raise ValueError("its weights are not those that were saved")
        return _load_module(lambda: build_perceptron(input_size), weights).eval()


def _hash_weights(weights: storage.Arrays) -> str:
    return storage.compute_fingerprint(*(weights[name] for name in sorted(weights)))


def _compute_checksum(metadata: dict[str, Any]) -> str:
    """Hash `metadata` without the embedding and imputer paths, whose targets have fingerprints."""
    parts = [metadata[name] for name in ("architecture", "fingerprint", "training")]
    return storage.compute_fingerprint(json.dumps(parts, sort_keys=True))


def _load_module[M: torch.nn.Module](factory: Callable[[], M], weights: storage.Arrays) -> M:
    tensors = {name: torch.from_numpy(array) for name, array in weights.items()}
    with torch.random.fork_rng(devices=[]):  # preserves the caller's RNG state
        module = factory()
    try:
        module.load_state_dict(tensors)
    except RuntimeError:
        raise ValueError("the weights do not match the architecture") from None
    return module


def export_weights(module: torch.nn.Module) -> storage.Arrays:
    return {name: tensor.cpu().numpy().copy() for name, tensor in module.state_dict().items()}


def is_svae_metadata(path: Path, *keys: str) -> bool:
    """Return whether `path` is a JSON file in a supported format that contains all `keys`."""
    try:
        return storage.read_json(path).keys() >= set(keys)
    except InputError:
        return False


def contains_checkpoint(directory: Path) -> bool:
    return is_svae_metadata(directory / METADATA_FILE, "architecture", "fingerprint", "words")


def contains_run(directory: Path) -> bool:
    return is_svae_metadata(directory / RUN_CONFIG_FILE, "settings", "data")


def list_model_files(directory: Path) -> list[Path]:
    """List the model's files in `directory`, with imputer and classifier but no shared files."""
    if not contains_checkpoint(directory):
        return []
    with storage.translate_read_errors(directory / METADATA_FILE):
        words_path = storage.read_json(directory / METADATA_FILE)["words"]["folder"]
    imputer = directory / IMPUTER_DIRECTORY
    parts = (NETWORK_FILES if contains_checkpoint(imputer) else []) + list_run_files(imputer)
    names = [*NETWORK_FILES, Path(CLASSIFIER_FILE), *(IMPUTER_DIRECTORY / name for name in parts)]
    names += EMBEDDING_FILES if words_path == WORDS_DIRECTORY else []
    return filter_existing_files(directory, names)


def list_run_files(directory: Path) -> list[Path]:
    """List the files of the unfinished run in `directory`, including a partially written state."""
    partial_paths = storage.list_partial_paths(directory / RUN_STATE_FILE)
    names = [RUN_CONFIG_FILE, RUN_STATE_FILE, *(p.relative_to(directory) for p in partial_paths)]
    names += [RUN_DIRECTORY / name for name in EMBEDDING_FILES]
    return filter_existing_files(directory, names) if contains_run(directory) else []


def filter_existing_files(directory: Path, names: Iterable[Path]) -> list[Path]:
    return [name for name in names if (directory / name).is_file()]
