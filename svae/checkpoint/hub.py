"""Downloads a model from the Hugging Face Hub. It needs the `hub` extra."""

import re
from functools import cache
from pathlib import Path

from svae.checkpoint.format import (
    CLASSIFIER_FILE,
    EMBEDDING_FILES,
    IMPUTER_DIRECTORY,
    METADATA_FILE,
    NETWORK_FILES,
)
from svae.errors import InputError

_MODEL_FILES = [
    *NETWORK_FILES,
    *EMBEDDING_FILES,
    Path(CLASSIFIER_FILE),
    *(IMPUTER_DIRECTORY / name for name in NETWORK_FILES),
]


@cache  # the app locates its models on every page run
def download_model(address: str) -> Path:
    """Download `hf://USER/REPOSITORY[@REVISION]` unless it is cached, and return its directory."""
    if not (match := re.fullmatch(r"hf://([\w.-]+/[\w.-]+)(?:@(\S+))?/?", address)):
        raise InputError(f"{address} is not of the form hf://USER/REPOSITORY[@REVISION].")
    try:
        from huggingface_hub import errors, snapshot_download
    except ImportError:
        raise InputError(f"{address} needs the hub extra: pip install huggingface_hub") from None
    repository, revision = match.groups()
    patterns = [path.as_posix() for path in _MODEL_FILES]
    try:
        directory = Path(snapshot_download(repository, revision=revision, allow_patterns=patterns))
    except errors.RepositoryNotFoundError:
        raise InputError(
            f"The Hub has no repository {repository} that you may read. Check the name, or run "
            "`hf auth login` if it is private or gated."
        ) from None
    except errors.RevisionNotFoundError:
        raise InputError(f"The repository {repository} has no revision {revision}.") from None
    except (OSError, errors.HTTPError, errors.HFValidationError) as error:
        cause = " ".join(str(error.__cause__ or error).split())
        raise InputError(f"Cannot download {address}: {cause}") from None
    if not (directory / METADATA_FILE).is_file():
        raise InputError(f"{address} is not an svae model: it has no {METADATA_FILE}.")
    return directory
