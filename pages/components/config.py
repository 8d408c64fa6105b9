"""The arguments of `svae app`, and the models that they name. No session can change them."""

import json
import os
import threading
from dataclasses import asdict, dataclass, field
from functools import cache, cached_property
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING

import svae
from svae import storage
from svae.checkpoint.catalogue import ADDITIVE_MODEL, DEFAULT_SET, MODEL_SETS, locate_model
from svae.errors import InputError
from svae.files.options import DEFAULT_READ_OPTIONS, ReadOptions
from svae.files.paragraphs import reject_paragraphs
from svae.files.reader import Table, deduplicate_names, read_table
from svae.plot.palette import MODEL_COLOURS, Colours
from svae.progress import Reporter

if TYPE_CHECKING:
    from svae.api import Model
    from svae.reference import ReferenceModel

KIND_TITLES = ("AE", "VAE", "SVAE")  # the display names of each set's models
MAX_NAME_LENGTH = 20  # characters

_ENVIRONMENT_VARIABLE = "SVAE_APP"
_model_cache: dict[str, tuple[object, "Model"]] = {}
_model_cache_lock = threading.Lock()


def load_model_cached(source: str) -> "Model":
    """Load the model `source` on the CPU, which is fastest for one sentence and thread-safe.

    It is reloaded if its directory changes, so that parts of two versions are never mixed.
    """
    version = _get_version(locate_model(source))
    with _model_cache_lock:
        if source not in _model_cache or _model_cache[source][0] != version:
            _model_cache[source] = version, svae.load(source, "cpu")
        return _model_cache[source][1]


def _get_version(directory: Path) -> object:
    """Return a value that changes whenever the checkpoint in `directory` is replaced."""
    from svae.checkpoint.format import (  # deferred: imports torch
        CLASSIFIER_FILE,
        IMPUTER_DIRECTORY,
        METADATA_FILE,
    )

    paths = (directory / name for name in (METADATA_FILE, IMPUTER_DIRECTORY, CLASSIFIER_FILE))
    return [get_file_version(storage.resolve_pending_path(path)) for path in paths]


def get_file_version(path: Path) -> tuple[int, int] | None:
    """Return a value that changes whenever the file `path` is replaced, or None if it is absent."""
    try:
        return (stat := path.stat()).st_ino, stat.st_mtime_ns
    except FileNotFoundError:
        return None


@cache
def load_reference_cached(source: str) -> "ReferenceModel":
    """Load the sentence-transformers model `source` on the CPU, once per process."""
    from svae.reference import ReferenceModel

    return ReferenceModel(source, "cpu")


@dataclass(frozen=True)
class AppConfig:
    """The arguments of `svae app`, which reach the server through an environment variable."""

    file: str | None = None
    read_options: ReadOptions = DEFAULT_READ_OPTIONS
    models: list[str] = field(default_factory=list)  # directories or hf:// addresses
    reference: str | None = None
    shipped: bool = True  # False hides the shipped models

    @staticmethod
    def get_current() -> "AppConfig":
        return _parse_config(os.environ.get(_ENVIRONMENT_VARIABLE, "{}"))

    def validate_inputs(self) -> None:
        """Load the file and the models, so that errors and warnings appear in the terminal."""
        if not (self.shipped or self.models):
            raise InputError("--no-shipped leaves no model to show. Add --model DIRECTORY.")
        if self.file:
            self._report_problems(self.read_file())
        for directory in self.models:
            load_model_cached(directory)
        if self.reference:
            load_reference_cached(self.reference)

    def read_file(self) -> Table:
        """Read `file`, or raise `InputError` if it is missing or contains paragraphs."""
        if self.file is None or not Path(self.file).is_file():
            raise InputError(f"{self.file} is not a file. Pass the path of an existing file.")
        table = read_table(Path(self.file), self.read_options)
        reject_paragraphs(table.source, table.texts)
        return table

    def _report_problems(self, table: Table) -> None:
        from svae.analysis.collection import validate_rows
        from svae.text.coverage import describe_unknown_words

        models = {
            name: load_model_cached(source)
            for name, source in self.get_sources(DEFAULT_SET).items()
        }
        rows, texts = validate_rows(table, models.values()), table.texts
        vocabularies = {name: model.vocabulary for name, model in models.items()}
        unknown = describe_unknown_words(
            vocabularies, ((location, texts[row]) for row, location in rows.locations.items())
        )
        Reporter().log_message("\n".join([table.describe_source(), *rows.problems, *unknown]))

    def set_current(self) -> None:
        """Make this the configuration that `get_current` returns."""
        os.environ[_ENVIRONMENT_VARIABLE] = json.dumps(asdict(self))

    @cached_property
    def names(self) -> list[str]:
        """The models' short, unique display names. A reference model is last."""
        paths = [Path(source) for source in (*self.models, *filter(None, [self.reference]))]
        base_names = [path.name for path in paths]
        labels = [
            f"{p.parent.name}/{p.name}" if base_names.count(p.name) > 1 else p.name for p in paths
        ]
        reserved = ["chance", ADDITIVE_MODEL]  # a table's column, and a model outside the sets
        names = deduplicate_names([*reserved, *KIND_TITLES, *map(shorten_name, labels)])
        return names[len(reserved) + (0 if self.shipped else len(KIND_TITLES)) :]

    def get_sources(self, model_set: str) -> dict[str, str]:
        """Map each display name, except the reference's, to its source under `model_set`."""
        shipped = MODEL_SETS[model_set] if self.shipped else ()
        return dict(zip(self.names, [*shipped, *self.models], strict=False))


@cache
def _parse_config(serialized: str) -> AppConfig:
    fields = json.loads(serialized)
    return AppConfig(**fields | {"read_options": ReadOptions(*fields.get("read_options", ()))})


def shorten_name(name: str) -> str:
    """Elide the middle of a long `name`, since runs usually differ in their prefix or suffix."""
    half = MAX_NAME_LENGTH // 2
    return name if len(name) <= MAX_NAME_LENGTH else f"{name[: half - 1]}…{name[-half:]}"


def get_model_colours() -> Colours:
    """Return each model's colour, which is the same on every page, by display name."""
    colours = dict(zip(AppConfig.get_current().names, cycle(MODEL_COLOURS)))
    return colours | {ADDITIVE_MODEL: MODEL_COLOURS[KIND_TITLES.index("SVAE")]}
