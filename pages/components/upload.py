"""Parses and encodes an uploaded file or pasted text."""

from dataclasses import dataclass, field
from itertools import islice

import pandas as pd

from pages.components import cache
from pages.components.collection_cache import CollectionCache
from pages.components.scheduling import yield_to_page_runs
from svae.analysis.collection import validate_rows
from svae.errors import InputError
from svae.files.lines import TextFile, Upload
from svae.files.options import AmbiguousColumnError, AmbiguousFormatError, ReadOptions
from svae.files.paragraphs import reject_paragraphs
from svae.files.reader import read_table

PREVIEW_ROW_COUNT = 5
LARGE_SENTENCE_COUNT = 10_000  # above it, a session caches only one set of latents


@dataclass
class UploadResult:
    """The messages and the preview that the page shows for an upload."""

    summary: str = ""  # describes the parsed file, or the ambiguity
    ambiguous_option: str = ""  # the option that resolves the ambiguity
    error: str = ""
    columns: list[str] = field(default_factory=list)
    preview: pd.DataFrame = field(default_factory=pd.DataFrame)
    problems: list[str] = field(default_factory=list)


def parse_upload(
    upload: Upload, read_options: ReadOptions, keep_paragraphs: bool
) -> tuple[CollectionCache | None, UploadResult]:
    """Read `upload` with `read_options`, and encode it. The cache is None on failure.

    Paragraphs are rejected unless they are split or `keep_paragraphs` is set.
    """
    result = UploadResult()
    try:
        table = read_table(upload, read_options)
        result.summary, result.columns = table.describe_source(), table.columns
        result.preview = _build_preview(table.rows, table.columns)
        if not (keep_paragraphs or read_options.split):
            reject_paragraphs(upload, table.texts)
        rows = validate_rows(table, cache.get_models().values(), yield_to_page_runs)
        is_large = len(rows.locations) > LARGE_SENTENCE_COUNT
        collection_cache = CollectionCache(rows.table, rows.locations, is_large, yield_to_page_runs)
        collection = cache.encode_collection(collection_cache)
    except AmbiguousFormatError as ambiguity:
        result.summary, result.ambiguous_option = ambiguity.problem, ambiguity.option
        if isinstance(ambiguity, AmbiguousColumnError):
            result.columns = ambiguity.columns
            result.preview = _build_preview(ambiguity.rows, ambiguity.columns)
        elif result.preview.empty:
            result.preview = _preview_first_lines(upload, read_options)
        return None, result
    except InputError as error:
        result.error = str(error)
        return None, result
    result.problems = rows.problems + [
        f"{rows.locations[row]} has no word known to {', '.join(names)}."
        for row, names in collection.all_unknown_rows.items()
    ]
    return collection_cache, result


def _build_preview(rows: list[list[object]], columns: list[str]) -> pd.DataFrame:
    cells = [
        ["" if cell is None else str(cell) for cell in row] for row in rows[:PREVIEW_ROW_COUNT]
    ]
    return pd.DataFrame(cells, columns=columns)


def _preview_first_lines(upload: Upload, read_options: ReadOptions) -> pd.DataFrame:
    try:
        lines = islice(TextFile(upload, read_options.encoding).read_lines(), PREVIEW_ROW_COUNT)
        return _build_preview([[line] for line in lines], ["first lines"])
    except InputError:  # binary file
        return pd.DataFrame()
