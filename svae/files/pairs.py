"""Reads sentence pairs with labels or scores: MRPC, STS-B, SICK, or three columns."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from svae.errors import InputError
from svae.files.formats import RawTable, read_raw_table
from svae.files.lines import Source
from svae.files.options import DEFAULT_READ_OPTIONS, ReadOptions
from svae.files.reader import LogCallback, discard_message, format_count, format_read_summary
from svae.files.table_layout import SAMPLE_ROW_COUNT, compute_mean_word_count, normalize_name
from svae.text.tokenizer import tokenize_sentence

_HEADERS = (
    ("#1 string", "#2 string", "quality"),
    ("sentence1", "sentence2", "score"),
    ("sentence1", "sentence2", "label"),
    ("sentence_a", "sentence_b", "relatedness_score"),
)
_SCORE_NAMES = ("score", "label", "similarity", "quality", "is_duplicate")
_STSB_WIDTH = 7  # the columns of STS-B's first release; some rows add notes
_REMEDY = "Give three columns (sentence1, sentence2, score), or the layout of MRPC, STS-B or SICK."


@dataclass(frozen=True)
class Pairs:
    first: list[str]
    second: list[str]
    values: np.ndarray  # 0 or 1 for paraphrases, any scale for similarity

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> "Pairs":
        return Pairs(self.first[rows], self.second[rows], self.values[rows])

    def iterate_with_locations(self) -> Iterator[tuple[str, str]]:
        """Yield `(location, sentence)` for both sentences of every pair."""
        for number, pair in enumerate(zip(self.first, self.second, strict=True), 1):
            for side, sentence in enumerate(pair, 1):
                yield f"Sentence {side} of pair {number}", sentence


def read_pairs(
    source: Source,
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    log_message: LogCallback = discard_message,
) -> Pairs:
    """Read the scored pairs in `source`, and raise `InputError` at the first invalid row."""
    table = read_raw_table(source, read_options, {name for names in _HEADERS for name in names[:2]})
    rows = [  # a nested or binary value counts as an empty cell
        (number, [str(cell) if isinstance(cell, str | int | float) else "" for cell in row])
        for number, row in table.rows
    ]
    rows = [(number, row) for number, row in rows if "".join(row).strip()]
    table = table._replace(rows=rows)
    first_row = table.header or (rows[0][1] if rows else [])
    width = max((number for number, cell in enumerate(first_row, 1) if cell), default=0)
    columns = _find_pair_columns(table, width)
    if columns is None:
        raise InputError(f"The rows of {source} do not split into pairs and scores. {_REMEDY}")

    first: list[str] = []
    second: list[str] = []
    values = []
    for number, row in rows:
        location = f"{table.row_noun} {number} of {source}"
        if len(row) <= max(columns) or (width != _STSB_WIDTH and "".join(row[width:]).strip()):
            raise InputError(f"{location} has {len(row)} columns, not {width}. {_REMEDY}")
        for side, column, name in (first, columns[0], "first"), (second, columns[1], "second"):
            tokenize_sentence(row[column], f"{location}: the {name} sentence")
            side.append(row[column])
        if (value := _parse_number(cell := row[columns[2]])) is None:
            raise InputError(f"{location} has {cell[:40]!r}, not a score or label. {_REMEDY}")
        values.append(value)
    if len(set(values)) < 2:
        raise InputError(f"{source} needs pairs with at least two different scores or labels.")
    if columns[2] == 0 and len(values) > 6 and (np.diff(values) == 1).all():
        raise InputError(f"The first column of {source} counts the rows. {_REMEDY}")
    score_column = repr(table.header[columns[2]]) if table.header else columns[2] + 1
    facts = format_count(len(values), "pair"), f"scored in column {score_column}"
    log_message(format_read_summary(source, *facts, *table.notes))
    return Pairs(first, second, np.array(values))


def read_labelled_pairs(
    source: Source,
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    log_message: LogCallback = discard_message,
) -> Pairs:
    """Call `read_pairs`, and raise `InputError` unless the values in `source` are 0 and 1."""
    pairs = read_pairs(source, read_options, log_message)
    if set(pairs.values) != {0, 1}:
        raise InputError(f"{source} has scores. Give labels: 1 for a paraphrase, and 0 otherwise.")
    return pairs


def _find_pair_columns(table: RawTable, width: int) -> list[int] | None:
    """Return the column indices of both sentences and the score in `table`, or None if unclear."""
    names = [normalize_name(name) for name in table.header]
    for expected in _HEADERS:
        if set(expected) <= set(names):
            return [names.index(name) for name in expected]
    if width < 3 or not table.rows:
        return None
    rows = [row + [""] * width for _, row in table.rows[:SAMPLE_ROW_COUNT]]
    samples = [[row[index] for row in rows] for index in range(width)]
    lengths = [compute_mean_word_count(cells) for cells in samples]
    *_, third, second, first = sorted(range(width), key=lengths.__getitem__)
    texts = sorted([first, second])
    if not table.header and width == _STSB_WIDTH and texts == [5, 6]:
        return [5, 6, 4]
    has_one_text = lengths[second] <= 1 and lengths[first] >= 3  # beside a label or an id
    if has_one_text or (
        width > 3 and lengths[second] <= max(lengths[third], 2 * lengths[third] - 1)
    ):
        return None
    scores = [index for index in range(width) if index not in texts]
    if width > 3:
        scores = [i for i in scores if any(_parse_number(cell) is not None for cell in samples[i])]
        named = [i for i in scores if "".join(names[i : i + 1]).endswith(_SCORE_NAMES)]
        scores = named or [index for index in scores if not _is_row_counter(samples[index])]
    return [*texts, *scores] if len(scores) == 1 else None


def _is_row_counter(cells: list[str]) -> bool:
    return all(map(str.isdecimal, cells)) and bool((np.diff([*map(float, cells)]) == 1).all())


def _parse_number(cell: str) -> float | None:
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None
