"""Reads word vectors with gensim: word2vec text and binary, GloVe and fastText."""

import re
import struct
import zlib
from collections.abc import Iterable, Sequence
from itertools import chain
from lzma import LZMAError
from pathlib import Path
from typing import Any

import numpy as np

from svae.errors import InputError
from svae.text.install_gensim import require_gensim

MAX_VECTOR_COUNT = 5_000_000
_PARSE_ERRORS = (ValueError, EOFError, OSError, AssertionError, struct.error, zlib.error, LZMAError)
_FASTTEXT_MAGIC = struct.pack("<i", 793712314)
_HEADER = re.compile(rb"(\d+) (\d+)\s*")
_TEXT_ROW = re.compile(rb"[^ ]+( [-+.\deEinfaN]+)+\s*")
_NOT_TEXT = re.compile("[\x00-\x08\x0e-\x1f\ufffd]")
_MAX_ROW_BYTES = 1 << 20


def read_vectors(path: Path, words: Sequence[str]) -> dict[str, np.ndarray]:
    """Return the vectors in `path` for `words`, matched exactly or else case-insensitively."""
    require_gensim("--vectors")
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give --vectors a file of word vectors.")
    try:
        vectors = _load_keyed_vectors(path)
    except InputError:
        raise
    except (*_PARSE_ERRORS, MemoryError) as error:
        raise InputError(
            f"Cannot read {path} as word vectors: {str(error)[:80] or 'out of memory'}. Give a "
            "whole word2vec, GloVe or fastText file: not a .zip, nor one from gensim's save()."
        ) from None
    # The most frequent spelling is first in a file. fastText builds any word from its subwords.
    spellings = {key.lower(): key for key in reversed(vectors.index_to_key)}
    keys = {word: word if word in vectors else spellings.get(word.lower()) for word in words}
    matches = {word: vectors[key] for word, key in keys.items() if key}
    for word, vector in matches.items():
        if not (np.abs(vector) < 1_000).all():
            raise InputError(f"In {path}, {word!r} has a value that is not finite, or huge.")
    return {word: vector for word, vector in matches.items() if vector.any()}


def _load_keyed_vectors(path: Path) -> Any:
    from gensim import utils
    from gensim.models import KeyedVectors
    from gensim.models.fasttext import load_facebook_vectors

    name = str(path.absolute())  # gensim would fetch a name that looks like a URL
    with utils.open(name, "rb") as file:
        first = file.readline(_MAX_ROW_BYTES)
        if first.startswith(_FASTTEXT_MAGIC):
            return load_facebook_vectors(name)
        if not (header := _HEADER.fullmatch(first)) and not _TEXT_ROW.fullmatch(first):
            raise ValueError("its first line is neither two sizes nor a word and its numbers")
        rows = [file.readline(_MAX_ROW_BYTES) for _ in range(3)]
        has_binary_data = _NOT_TEXT.search(b"".join(rows).decode(errors="replace"))
        binary = bool(header and has_binary_data and not _TEXT_ROW.fullmatch(rows[0]))
        width = int(header[2]) if header else first.rstrip().count(b" ")
        row_count = 0 if binary else _count_text_rows(chain(rows, file), width)
    if (count := int(header[1]) if header else 1 + row_count) > MAX_VECTOR_COUNT:
        raise InputError(f"{path} has {count:,} vectors, and the limit is {MAX_VECTOR_COUNT:,}.")
    return KeyedVectors.load_word2vec_format(
        name, binary=binary, no_header=not header, limit=count, unicode_errors="replace"
    )


def _count_text_rows(lines: Iterable[bytes], width: int) -> int:
    """Count the rows after line 1. gensim would broadcast a short row, and names no line."""
    row_count = 0
    for number, line in enumerate(map(bytes.rstrip, lines), 2):
        if line and line.count(b" ") != width:
            raise ValueError(f"line {number} is not one word followed by {width} numbers")
        row_count += bool(line)
    return row_count
