"""Paths of the data files that are distributed with the package."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent

# A wheel bundles the app and the checkpoints in the package. A clone has them in its root.
ROOT = _PACKAGE / "bundle" if (_PACKAGE / "bundle").is_dir() else _PACKAGE.parent
CHECKPOINTS_DIRECTORY = ROOT / "checkpoints"
EXAMPLES_DIRECTORY = _PACKAGE / "examples"
