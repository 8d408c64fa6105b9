"""A training job, built from the keywords of `svae.train` or the options of `svae train`."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast, get_args

from svae.api import MAX_SEED, check_int_range, to_sentence_list
from svae.errors import InputError
from svae.files.lines import Upload
from svae.files.options import DEFAULT_READ_OPTIONS, ReadOptions, parse_separator
from svae.text.tokenizer import TokenizerName

TextSource = str | Path | Iterable[str] | Iterable[Path]  # a file, sentences, or files


@dataclass(frozen=True, kw_only=True)
class Job:
    files: Sequence[Path]
    output_directory: Path
    options: dict[str, Any] = field(default_factory=dict)  # explicitly set recipe settings
    valid: Path | None = None
    read_options: ReadOptions = DEFAULT_READ_OPTIONS
    tokens: TokenizerName | None = None
    vectors: Path | None = None
    words_from: str | None = None
    init_from: str | None = None
    device: str = "auto"
    resume: bool = False
    overwrite: bool = False
    save_seconds: float = 30.0

    def __post_init__(self) -> None:
        if self.tokens not in (None, *get_args(TokenizerName)):
            choices = ", ".join(get_args(TokenizerName))
            raise InputError(f"tokens is {self.tokens!r}. Choose from: {choices}.")
        if not isinstance(self.save_seconds, int | float) or not self.save_seconds >= 0:
            raise InputError(f"save_seconds is {self.save_seconds!r}. Give a number of 0 or more.")
        check_int_range("seed", self.options.get("seed", 0), 0, MAX_SEED)
        if self.resume and self.overwrite:
            raise InputError("--resume and --overwrite contradict each other. Pass only one.")
        if self.words_from and self.init_from:
            raise InputError("--init-from supplies the embedding table. Omit --words-from.")
        if self.vectors and (self.for_imputer or self.words_from):
            raise InputError("This run reuses a model's embedding table. Omit --vectors.")
        if self.for_imputer and (self.words_from or self.init_from):
            raise InputError("An imputer reuses its model. Omit --words-from and --init-from.")

    @property
    def for_imputer(self) -> bool:
        return self.options.get("task") == "imputation"


def build_job(text: TextSource, out: str | Path, **keywords: Any) -> Job:
    """Split the `keywords` of `svae.train` into a job's fields, read options and settings."""
    options = {name: value for name, value in keywords.items() if value is not None}
    read_fields = {name: options.pop(name) for name in ReadOptions._fields if name in options}
    read_options = ReadOptions(**read_fields)
    read_options = read_options._replace(separator=parse_separator(read_options.separator))
    files = _to_sources(text, "the sentences", read_options)
    valid: list[Path] = []
    if "valid" in options:
        valid = _to_sources(options.pop("valid"), "the valid sentences", read_options)
    if len(valid) > 1:
        raise InputError(f"valid has {len(valid)} files. Give one, or a list of sentences.")
    in_memory = [isinstance(file, _InMemoryText) for file in files + valid]
    if any(in_memory):
        read_options = _get_list_read_options(read_options, has_files=not all(in_memory))
    flags = "tokens", "resume", "overwrite", "save_seconds"
    return Job(
        files=files,
        output_directory=_to_path("out", out),
        valid=valid[0] if valid else None,
        read_options=read_options,
        vectors=_to_path("vectors", options.pop("vectors")) if "vectors" in options else None,
        words_from=_to_model_name("words_from", options.pop("words_from", None)),
        init_from=_to_model_name("init_from", options.pop("init_from", None)),
        device=str(options.pop("device", "auto")),
        **{name: options.pop(name) for name in flags if name in options},
        options=options,
    )


class _InMemoryText(Upload):
    """A list of sentences with the interface of a text file. It is never written to disk."""

    def is_dir(self) -> bool:
        return False


def _to_sources(text: TextSource, name: str, read_options: ReadOptions) -> list[Path]:
    if isinstance(text, str | Path):
        return [Path(text).expanduser()]
    if not (items := to_sentence_list(cast(Iterable[Any], text))):
        raise InputError(f"The list of {name.removeprefix('the ')} is empty. Pass at least one.")
    if all(isinstance(item, Path) for item in items):
        return [Path(item).expanduser() for item in items]
    for number, item in enumerate(items, 1):
        if not isinstance(item, str):
            raise InputError(
                f"Item {number} of {name} is {type(item).__name__}, not text. "
                "Give only strings, or only Paths. Use .dropna() to remove nulls from a Series."
            )
    if all(map(os.path.isfile, items)):
        raise InputError(f"{items[0]} is a file, and a string in a list is a sentence. Give Paths.")
    separator = "\n\n" if read_options.split else "\n"  # `split` joins adjacent lines
    content = separator.join(" ".join(item.split()) for item in items)
    return [cast(Path, _InMemoryText(name, content.encode(errors="replace")))]


def _get_list_read_options(read_options: ReadOptions, has_files: bool) -> ReadOptions:
    """Return `read_options` for a list of sentences, which is UTF-8 text and never a table."""
    if read_options != ReadOptions(split=read_options.split, language=read_options.language):
        raise InputError("column, header, separator, encoding and sheet are for files, not lists.")
    return read_options if has_files else read_options._replace(separator="", encoding="utf-8")


def _to_path(name: str, value: str | Path) -> Path:
    if not isinstance(value, str | Path):
        raise InputError(f"{name} is {type(value).__name__}. Give a path.")
    return Path(value).expanduser()


def _to_model_name(name: str, model: str | Path | None) -> str | None:
    """Resolve a `Path` `model`, so that it cannot be mistaken for a shipped model's name."""
    return model if isinstance(model, str | None) else str(_to_path(name, model).resolve())
