"""Install gensim where it has no wheel: `python -m svae.text.install_gensim`.

The source archive of gensim 4.4.0 does not compile on Python 3.14 or later. It contains C files
from an old Cython and lacks `fastss.pyx` (gensim issue 3634), so it is patched before the build.
"""

import os
import subprocess
import sys
import tarfile
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from svae.errors import InputError

INSTALL_COMMAND = "python -m svae.text.install_gensim"
_PATCHED_RELEASE = "gensim==4.4.0"


def has_gensim() -> bool:
    """Return whether gensim is installed, without the second that importing it takes."""
    return find_spec("gensim") is not None


def require_gensim(feature: str) -> None:
    """Raise `InputError`, naming `feature` and the install command, if gensim is missing."""
    if not has_gensim():
        raise InputError(f"{feature} needs gensim. Install it with: {INSTALL_COMMAND}")


def patch_source(source_directory: Path) -> None:
    """Make the build run Cython again. Only Levenshtein similarity, unused here, is disabled."""
    package = source_directory / "gensim"
    for generated_file in [*package.rglob("*.c"), *package.rglob("*.cpp")]:
        generated_file.unlink()
    (package / "similarities" / "fastss.pyx").write_text("FastSS = editdist = None\n")


def install_gensim() -> None:
    """Install a gensim wheel if this Python has one, and otherwise build the patched source."""
    if has_gensim():
        return
    if find_spec("pip") is None:  # uv creates environments without it
        subprocess.run([sys.executable, "-m", "ensurepip"], check=True)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    install_wheel = [*pip, "install", "--only-binary", "gensim", "gensim>=4.4,<5"]
    if subprocess.run(install_wheel, capture_output=True).returncode == 0:
        return
    print("Building gensim from source. This takes about a minute.", file=sys.stderr)
    with TemporaryDirectory() as name:
        directory = Path(name)
        download = [*pip, "download", "--no-deps", "--no-binary", "gensim", "--dest", name]
        subprocess.run([*download, _PATCHED_RELEASE], check=True)
        with tarfile.open(next(directory.glob("*.tar.gz"))) as archive:
            archive.extractall(directory, filter="data")
        patch_source(source_directory := next(directory.glob("*/setup.py")).parent)
        config = directory / "parallel.cfg"
        config.write_text(f"[build_ext]\nparallel = {os.cpu_count() or 1}\n")
        environment = os.environ | {"DIST_EXTRA_CONFIG": str(config)}
        subprocess.run([*pip, "install", str(source_directory)], check=True, env=environment)


if __name__ == "__main__":
    try:
        install_gensim()
    except subprocess.CalledProcessError:
        sys.exit("Cannot install gensim. It needs the package index, and a C and C++ compiler.")
