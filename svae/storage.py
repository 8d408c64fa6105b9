"""Atomic writes and checked reads of svae's JSON and safetensors files. Nothing is pickled."""

import hashlib
import json
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from svae.errors import InputError

FORMAT_VERSION = 3

# A committed transaction that is not yet applied (see checkpoint/transaction.py). It holds the new
# files in ADDED_DIRECTORY, and an empty marker in REMOVED_DIRECTORY for each file to delete.
PENDING_DIRECTORY, ADDED_DIRECTORY, REMOVED_DIRECTORY = ".svae-pending", "added", "removed"
MAX_PATH_DEPTH = 5  # svae/imputer/unfinished-run/words/vocabulary.json

_READ_ERRORS = (
    *(OSError, EOFError, SafetensorError, RecursionError),
    *(ValueError, LookupError, TypeError, AttributeError),
)

Arrays = dict[str, np.ndarray]


@contextmanager
def open_atomic(path: Path) -> Iterator[IO[bytes]]:
    """Open a temporary file that atomically replaces `path` once it is written and synced.

    Its name is unique, so of several concurrent writers the last to finish replaces `path` whole.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{_get_partial_prefix(path)}.{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def list_partial_paths(path: Path) -> list[Path]:
    """List the temporary files of `path` that `open_atomic` is writing, or left when killed."""
    pattern = re.escape(_get_partial_prefix(path)) + r"(\.[0-9a-f]{16})?\.partial"  # none in 0.3.0
    return [other for other in path.parent.glob(".*.partial") if re.fullmatch(pattern, other.name)]


def _get_partial_prefix(path: Path) -> str:
    return f".{path.name[:50]}"  # a file name has at most 255 bytes


def resolve_pending_path(path: Path) -> Path:
    """Return where to read `path`, given any pending transaction. Nothing is written."""
    absolute_paths = os.path.normpath(path.absolute()), os.path.realpath(path)
    for absolute in map(Path, dict.fromkeys(absolute_paths)):
        for directory in absolute.parents[:MAX_PATH_DEPTH]:
            if os.path.lexists(pending := directory / PENDING_DIRECTORY):
                name = absolute.relative_to(directory)
                added = pending / ADDED_DIRECTORY / name
                if os.path.lexists(added) or os.path.lexists(pending / REMOVED_DIRECTORY / name):
                    return added
    return path


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert an error in reading or parsing `path` to an `InputError` that names it."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{path} is missing. Copy its directory again.") from None
    except _READ_ERRORS as error:
        raise InputError(f"{path} is damaged ({error}). Copy its directory again.") from None


def write_json(path: Path, content: dict[str, Any], indent: int | None = 1) -> None:
    text = json.dumps({"format": FORMAT_VERSION, **content}, indent=indent, ensure_ascii=False)
    with open_atomic(path) as file:
        file.write(text.encode() + b"\n")


def read_json(path: Path) -> dict[str, Any]:
    with translate_read_errors(path):
        content = dict(json.loads(resolve_pending_path(path).read_bytes()))
        if (version := content.pop("format")) > FORMAT_VERSION:
            raise InputError(
                f"{path} has format {version}, and this svae reads up to {FORMAT_VERSION}. "
                "Upgrade svae."
            )
        return content


def write_arrays(path: Path, arrays: Arrays) -> None:
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    with open_atomic(path) as file:
        file.write(safetensors.numpy.save(contiguous))


def read_arrays(path: Path) -> Arrays:
    with translate_read_errors(path):
        return safetensors.numpy.load_file(resolve_pending_path(path))


def compute_fingerprint(*parts: str | np.ndarray) -> str:
    """Return the first 16 hexadecimal digits of the SHA-256 digest of `parts`."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.encode() if isinstance(part, str) else np.ascontiguousarray(part).data)
    return digest.hexdigest()[:16]
