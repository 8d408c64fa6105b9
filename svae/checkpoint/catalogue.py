"""The names of the shipped models, and the lookup of a model's directory."""

from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from svae.errors import InputError
from svae.paths import CHECKPOINTS_DIRECTORY

if TYPE_CHECKING:
    from svae.checkpoint.format import Checkpoint

# A set is an AE, a VAE and an SVAE to compare. Each name is a directory in checkpoints/.
MODEL_SETS = {
    "tight": ("ae-learned", "vae-tight", "svae-tight"),
    "medium": ("ae-learned", "vae-medium", "svae-medium"),
    "loose": ("ae-learned", "vae-loose", "svae-loose"),
}
DEFAULT_SET = "medium"
ADDITIVE_MODEL = "svae-additive"  # svae-medium with additive attention; it belongs to no set
SHIPPED_MODELS = (*dict.fromkeys(chain(*MODEL_SETS.values())), ADDITIVE_MODEL)
ALIASES = dict(zip(("ae", "vae", "svae"), MODEL_SETS[DEFAULT_SET], strict=True))
DEFAULT_MODEL = ALIASES["svae"]

# Each kind's imputer, relative to checkpoints/. It is outside every model's directory, so that
# replacing a model cannot delete it.
IMPUTER_PATHS = {kind: f"imputers/{kind}" for kind in ALIASES}
NETWORK_PATHS = *SHIPPED_MODELS, *IMPUTER_PATHS.values()


def get_model_kind(name: str) -> str:
    """Return the kind of the shipped model `name`, which is the prefix of the name."""
    return name.partition("-")[0]


def get_set_name(name: str) -> str | None:
    """Return the set of the shipped model `name`, or None. The shared AE counts as `loose`."""
    return next((title for title in reversed(MODEL_SETS) if name in MODEL_SETS[title]), None)


def list_packed_models(directory: Path) -> list[str]:
    """List the catalogue's models in `directory`, which is laid out like `checkpoints/`."""
    from svae.checkpoint.format import contains_checkpoint  # imports torch

    return [name for name in SHIPPED_MODELS if contains_checkpoint(directory / name)]


def derives_from_shipped(checkpoint: "Checkpoint") -> bool:
    """Return whether `checkpoint` contains, or was trained from, shipped weights or embeddings."""
    from svae.checkpoint.format import read_metadata  # imports torch

    data = checkpoint.training.get("data", {})
    names = list_packed_models(CHECKPOINTS_DIRECTORY)
    return bool(data.get("from_shipped")) or any(
        metadata["words"]["fingerprint"] == checkpoint.embeddings.fingerprint
        or metadata["fingerprint"] == data.get("init_from")
        for metadata in (read_metadata(CHECKPOINTS_DIRECTORY / name) for name in names)
    )


def locate_model(model: str | Path) -> Path:
    """Return the directory of `model`: a shipped name or alias as a string, or else a path.

    A string that starts with `hf://` is downloaded from the Hugging Face Hub.
    """
    from svae.checkpoint.format import METADATA_FILE  # imports torch, which `svae --help` avoids
    from svae.checkpoint.hub import download_model

    if isinstance(model, str) and model.startswith("hf://"):
        return download_model(model)
    name = ALIASES.get(model, model) if isinstance(model, str) else model
    directory = CHECKPOINTS_DIRECTORY / name if name in SHIPPED_MODELS else Path(model).expanduser()
    if not (directory / METADATA_FILE).is_file():
        raise InputError(
            f"There is no model at {directory}: {METADATA_FILE} is missing. "
            f"Give {', '.join(SHIPPED_MODELS)}, or a directory that `svae train` has finished."
        )
    return directory
