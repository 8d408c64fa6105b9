"""Writes latents to .npy files that later runs can identify as svae's output."""

import struct
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from svae.errors import InputError
from svae.storage import open_atomic

# A header may be padded with any number of spaces, and NumPy's own has 118 bytes for a matrix.
# This length therefore identifies svae's output, and is valid for every .npy reader.
_HEADER_LENGTH = 438
_SIGNATURE = np.lib.format.magic(1, 0) + struct.pack("<H", _HEADER_LENGTH)


def check_destination(output_path: Path, source: Path, overwrite: bool) -> None:
    """Raise `InputError` unless the latents of `source` may be written to `output_path`."""
    if output_path.suffix != ".npy" or output_path.is_dir():
        raise InputError(f"--out is {output_path}. Give a file name that ends in .npy.")
    if not output_path.exists():
        return
    if source.exists() and output_path.samefile(source):
        raise InputError(f"{output_path} is the file to encode. Choose another --out.")
    with output_path.open("rb") as file:
        if not overwrite and file.read(len(_SIGNATURE)) != _SIGNATURE:
            raise InputError(
                f"{output_path} exists, and is not known to be from svae encode. "
                "Choose another --out, or add --overwrite."
            )


def write_latents(
    output_path: Path, latents: Iterable[np.ndarray | None], shape: tuple[int, int]
) -> None:
    """Stream `latents` to `output_path` as an array of `shape`. None becomes a row of NaN."""
    header = repr({"descr": "<f4", "fortran_order": False, "shape": shape})
    with open_atomic(output_path) as file:
        file.write(_SIGNATURE + f"{header:<{_HEADER_LENGTH - 1}}\n".encode())
        for latent in latents:
            file.write((np.full(shape[1], np.nan) if latent is None else latent).astype("<f4").data)
