"""Decompresses and decodes a file into lines, within size limits."""

import bz2
import gzip
import io
import lzma
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import chardet

from svae.errors import InputError
from svae.files.options import AmbiguousFormatError

# Limits on a file's size, compressed or not.
MAX_IN_MEMORY_BYTES = 500_000_000  # for files that are loaded into memory
MAX_STREAMED_BYTES = 10_000_000_000  # training text
MAX_LINE_LENGTH = 1_000_000  # characters

_DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".xz": lzma.open, ".bz2": bz2.open}
_SAMPLE_BYTES = 16_000_000  # for chardet
_MIN_CONFIDENCE = 0.5
_COMMON_CODE_PAGES = ("Windows-1252", "Windows-1251")  # accepted at any confidence


class Upload(NamedTuple):
    """An in-memory file. `name` determines the format and is never opened as a path."""

    name: str
    content: bytes

    def __str__(self) -> str:
        return self.name


Source = Path | Upload  # the path `-` is standard input


def get_file_format(source: Source) -> str:
    """Return the suffix of `source` without any compression suffix, such as `.csv`."""
    name = Path(source.name.lower())
    return Path(name.stem).suffix if name.suffix in _DECOMPRESSORS else name.suffix


class TextFile:
    """A reader of `source` that detects the encoding and rejects over `limit` bytes."""

    def __init__(
        self, source: Source, encoding: str | None, limit: int = MAX_IN_MEMORY_BYTES
    ) -> None:
        self.source, self.limit = buffer_pipe(source, limit), limit
        self.encoding = encoding  # if None, it is detected when reading starts
        self._line_count = 0  # lines decoded so far

    def read_text(self) -> str:
        with self._open_decoded() as text:
            return text.read().lstrip("\ufeff")

    def read_lines(self) -> Iterator[str]:
        """Yield the lines without line terminators."""
        with self._open_decoded() as text:
            for number, line in enumerate(iter(partial(text.readline, MAX_LINE_LENGTH + 1), ""), 1):
                if len(line := line.rstrip("\n")) > MAX_LINE_LENGTH:
                    problem = f"has over {MAX_LINE_LENGTH:,} characters"
                    raise InputError(f"Line {number} of {self.source} {problem}. Break it up.")
                self._line_count = number
                yield line.lstrip("\ufeff")

    @property
    def notes(self) -> list[str]:
        """The encoding, for the read summary. Empty for UTF-8."""
        is_utf8 = (self.encoding or "utf-8").lower().startswith("utf-8")
        return [] if is_utf8 else [f"in {self.encoding}"]

    @contextmanager
    def _open_decoded(self) -> Iterator[IO[str]]:
        with open_source(self.source) as file:
            check_stream_size(self.limit, file, self.source)
            self.encoding = self.encoding or _detect_encoding(file, self.source)
            try:
                text = io.TextIOWrapper(file, self.encoding)
            except LookupError:
                problem = f"There is no encoding {self.encoding!r}."
                raise InputError(f"{problem} Give one such as utf-8 or cp1250.") from None
            try:
                yield text
            except UnicodeError as error:
                problem = f"{self.source} is not all in {self.encoding}"
                if isinstance(error, UnicodeDecodeError):
                    prefix = error.object[: error.start].decode(self.encoding, "replace")
                    number = self._line_count + len(f"{prefix}.".splitlines())
                    problem += f": line {number} has the byte {error.object[error.start]:#04x}"
                raise _make_encoding_error(problem) from None


def buffer_pipe(source: Source, limit: int = MAX_IN_MEMORY_BYTES) -> Source:
    """Return `source` in a form that can be opened twice: a pipe is read into memory."""
    if str(source) == "-" and isinstance(source, Path):
        return Upload("-", sys.stdin.buffer.read(limit + 1))
    with suppress(OSError):  # `open_source` reports it
        if isinstance(source, Path) and not source.is_file():
            with source.open("rb") as file:
                return Upload(str(source), file.read(limit + 1))
    return source


@contextmanager
def open_source(source: Source) -> Iterator[IO[bytes]]:
    """Open `source` as decompressed bytes, and translate read errors to `InputError`."""
    try:
        with ExitStack() as stack:
            file: IO[bytes]
            if isinstance(source, Upload):
                file = io.BytesIO(source.content)
            else:
                file = stack.enter_context(source.open("rb"))
            decompress = _DECOMPRESSORS.get(Path(source.name.lower()).suffix)
            yield stack.enter_context(decompress(file)) if decompress else file
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {source}: {cause}. Check the name and the file.") from None


def check_stream_size(limit: int, file: IO[bytes], source: Source) -> None:
    """Rewind `file`, or raise `InputError` if it has over `limit` bytes."""
    file.seek(limit)
    check_size(limit + len(file.read(1)), source, limit)
    file.seek(0)


def check_size(size: int, source: Source, limit: int = MAX_IN_MEMORY_BYTES) -> None:
    if size > limit:
        raise InputError(f"{source} holds over {limit // 10**6:,} MB of text. Split it.")


def _detect_encoding(file: IO[bytes], source: Source) -> str:
    """Detect the encoding from the start of `file`, or raise `AmbiguousFormatError` if unsure."""
    sample = file.read(_SAMPLE_BYTES + 1)
    file.seek(0)
    # One stray byte makes chardet name a code page for UTF-8, which would garble every other line.
    text = sample.decode("utf-8", "replace")
    non_ascii_count = len(text) - len(text.encode("ascii", "ignore"))
    if non_ascii_count >= 2 * text.count("\ufffd") and "\0" not in text:
        return "utf-8"
    detection = chardet.detect(  # MacLatin2 would outscore Windows-1252 on a curly apostrophe
        sample, max_bytes=_SAMPLE_BYTES, prefer_superset=True, exclude_encodings=["MacLatin2"]
    )
    if not (encoding := detection["encoding"]):
        raise _make_encoding_error(f"{source} is not text in a usual encoding")
    if detection["confidence"] < _MIN_CONFIDENCE and encoding not in _COMMON_CODE_PAGES:
        raise _make_encoding_error(f"{source} is not UTF-8, and may be {encoding}")
    return encoding


def _make_encoding_error(problem: str) -> AmbiguousFormatError:
    remedy = "Save it as UTF-8, or name its encoding with --encoding."
    return AmbiguousFormatError("encoding", f"{problem}.", remedy)
