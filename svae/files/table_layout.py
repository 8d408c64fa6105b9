"""Detects a table's separator, quoting, header and text column, and raises if ambiguous."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from statistics import fmean, mode
from typing import Any

from svae.errors import InputError
from svae.files.lines import MAX_LINE_LENGTH, Source, get_file_format
from svae.files.options import SEPARATORS, AmbiguousColumnError, AmbiguousFormatError

MAX_COLUMNS = 1_000
TEXT_COLUMN_NAMES = ("sentence", "sentences", "text", "texts")
SAMPLE_ROW_COUNT = 200  # rows that detection samples

_DELIMITERS = [char for char in SEPARATORS.values() if char]
_MAX_HEADER_ROWS = 20  # non-blank rows that are searched for a header
_SAMPLE_LENGTH = 20_000  # characters
_QUOTED = re.compile(r'"((?:[^"]++|"")*+)"')
_NUMERIC = re.compile(r"[\W_]*\d[\W\deETZ]*")  # a number, a date or a time
_WORD = re.compile(r"\W*[^\W\d_]+(?:\W[^\W\d_]+)?\W*")

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))

NumberedRow = tuple[int, list[Any]]  # a row's first line, and its cells


def normalize_name(name: str) -> str:
    """Case-fold the column `name` and collapse its whitespace, for comparison."""
    return " ".join(name.casefold().split())


def _sample_lines(lines: Sequence[str]) -> list[str]:
    return [line[:_SAMPLE_LENGTH] for line in islice(filter(str.strip, lines), SAMPLE_ROW_COUNT)]


def find_separator(lines: Sequence[str], known_columns: Collection[str], source: Source) -> str:
    """Return the separator beside one of `known_columns` in the header, or else CleverCSV's."""
    head = _sample_lines(lines)
    if get_file_format(source) == ".tsv" and any("\t" in line for line in head):
        return "\t"
    if (separator := find_separator_in_header(head[:_MAX_HEADER_ROWS], known_columns)) is not None:
        return separator

    import clevercsv

    sample = _QUOTED.sub('"text"', "\n".join(head)[:_SAMPLE_LENGTH])  # mask quoted cells
    dialect = clevercsv.Detector().detect(sample, delimiters=_DELIMITERS) if sample else None
    detected = (dialect and dialect.delimiter) or ""
    rows = sample.split("\n")
    if 2 * sum(detected in row for row in rows) < len(rows):
        detected = ""
    candidates = [char for char in _DELIMITERS if _is_separator(char, rows)]
    if detected in candidates or not (detected or candidates):
        return detected
    if not detected and candidates == ["\t"]:  # prose has commas, but seldom tabs
        return "\t"
    raise make_separator_error((candidates or [detected])[0], source)


def make_separator_error(separator: str, source: Source) -> AmbiguousFormatError:
    """Return the error that asks whether `separator` separates the columns of `source`."""
    name = next(name for name, char in SEPARATORS.items() if char == separator)
    problem = f"It is not clear whether the {name}s in {source} separate columns."
    remedy = f"Add --separator {name} if they do, or --separator none to keep each line whole."
    return AmbiguousFormatError("separator", problem, remedy)


def find_separator_in_header(lines: Sequence[str], known_columns: Collection[str]) -> str | None:
    """Return the separator beside one of `known_columns` in `lines`: empty if it is alone."""
    for line in lines:
        for char in sorted(["", *_DELIMITERS], key=lambda char: -line.count(char) if char else 0):
            cells = line.split(char) if char else [line]
            if len(cells) > 1 or not char:
                names = [normalize_name(_unquote_cell(cell.strip())) for cell in cells]
                is_punctuation = f"{char} " in line and any(map(_is_sentence, names))
                if any(name in known_columns for name in names) and not is_punctuation:
                    return char
    return None


def is_prose(lines: Sequence[str], known_columns: Collection[str]) -> bool:
    """Return whether `lines` have neither a header with one of `known_columns` nor a separator."""
    head = [line[:_SAMPLE_LENGTH] for line in lines if line.strip()]
    has_header = find_separator_in_header(head[:_MAX_HEADER_ROWS], known_columns) is not None
    return not has_header and not any(_is_separator(char, head) for char in _DELIMITERS)


def find_separator_in_text(lines: Sequence[str]) -> str | None:
    """Return the separator of an id or a label, if most `lines` of a text file have one."""
    rows = _sample_lines(lines)
    if 2 * sum("\t" in row.strip() for row in rows) > len(rows):
        return "\t"
    for char in ",;|":
        field = rf"^\w+[{char}][^\s\d]|^\d+[{char}]\D|\D[{char}](\w+| ?-?\d+(\.\d+)?)$"
        pattern = re.compile(r"\S ?\| ?\S" if char == "|" else field, re.ASCII)
        if sum(bool(pattern.search(row)) for row in rows) >= max(2, 0.9 * len(rows)):
            return char
    return None


def count_cells(line: str, separator: str) -> int:
    """Return the number of cells in `line`, without building them."""
    return 1 + (_QUOTED.sub("", line) if '"' in line else line).count(separator)


def _is_separator(char: str, rows: Sequence[str]) -> bool:
    """Return whether at least half of `rows` have `char` at a position unusual for punctuation."""
    sep = re.escape(char)
    pattern = re.compile(rf'(?<!\d){sep}\S|{sep}(?!\d{{3}}\b)\S|(^\d+|"){sep}|{sep} ?[\d.]+$')
    matches = (char in row if char in "\t|" else pattern.search(row) for row in rows)
    return 2 * sum(map(bool, matches)) >= len(rows)


def parse_delimited_rows(lines: Sequence[str], separator: str, source: Source) -> list[NumberedRow]:
    """Parse `lines` by `separator`. A blank line is a row only in a single-column table."""
    if not separator:
        return _parse_single_column(lines)
    for line in lines[:_MAX_HEADER_ROWS]:
        if line.count(separator) >= MAX_COLUMNS and '"' not in line:
            raise InputError(f"{source} has over {MAX_COLUMNS:,} columns. Keep those you need.")
    if separator == "\t":
        return _parse_tab_rows(lines)
    try:
        return [row for row in _parse_csv_rows(lines, separator) if lines[row[0] - 1].strip()]
    except csv.Error as error:
        raise InputError(f"{source}, {error}. Put the cell in quotes, doubling its own.") from None


def _parse_tab_rows(lines: Sequence[str]) -> list[NumberedRow]:
    """Parse `lines` as TSV. Quotes are literal unless CSV quoting gives fewer ragged rows."""
    rows = [
        (number, [*map(_unquote_cell, line.split("\t"))] if '"' in line else line.split("\t"))
        for number, line in enumerate(lines, 1)
        if line.strip(" ")
    ]
    with suppress(csv.Error):
        if _count_ragged_rows(rows):
            quoted = [row for row in _parse_csv_rows(lines, "\t") if row[1]]
            return min(rows, quoted, key=_count_ragged_rows)
    return rows


def _parse_single_column(lines: Sequence[str]) -> list[NumberedRow]:
    """Parse `lines` as one column of CSV, or else as literal lines that may contain commas."""
    with suppress(csv.Error):
        rows = list(_parse_csv_rows(lines, ","))
        if all(len(cells) <= 1 for _, cells in rows):
            return rows
    return [(n, [_unquote_cell(line)] if line.strip() else []) for n, line in enumerate(lines, 1)]


def _parse_csv_rows(lines: Sequence[str], separator: str) -> Iterator[NumberedRow]:
    """Parse `lines` as CSV. Spaces after `separator` are skipped only if the file is padded."""
    first = next((line for line in lines[:_MAX_HEADER_ROWS] if separator in line), "")
    is_padded = first.count(separator) == first.count(f"{separator} ")
    is_padded = is_padded or any(f'{separator} "' in line for line in lines[:SAMPLE_ROW_COUNT])
    stream = (f"{line}\n" for line in lines)
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=is_padded, strict=True)
    number = 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {number}: a quote is out of place ({error})") from None


def _unquote_cell(cell: str) -> str:
    match = _QUOTED.fullmatch(cell)
    return match[1].replace('""', '"') if match else cell


def _count_ragged_rows(rows: list[NumberedRow]) -> int:
    return len(rows) - max(Counter(len(cells) for _, cells in rows).values(), default=0)


def find_header(
    rows: list[NumberedRow], has_header: bool | None, known_columns: Collection[str], source: Source
) -> int | None:
    """Return the index of the header in `rows`, or None. Earlier rows are titles."""
    if has_header is False:
        return None
    non_blank = (i for i, (_, cells) in enumerate(rows) if "".join(cells).strip())
    indices = list(islice(non_blank, SAMPLE_ROW_COUNT))
    head = [[cell.strip() for cell in rows[i][1]] for i in indices]
    cell_counts = [sum(map(bool, cells)) for cells in head[:_MAX_HEADER_ROWS]]
    for index, cells in enumerate(head[:_MAX_HEADER_ROWS]):
        after_gap = index and rows[indices[index]][0] > rows[indices[index - 1]][0] + 1
        below_titles = after_gap or max(cell_counts[:index], default=0) < len(cells)
        if below_titles and any(normalize_name(cell) in known_columns for cell in cells):
            below = head[index + 1 :]
            if has_header or _collect_header_votes(cells, below) != {False}:
                if has_header or not _is_possibly_data(cells, below):
                    return indices[index]
                raise _make_header_error(cells, source)
    # A title row has a single cell.
    wide = (i for i, cells in enumerate(head[:_MAX_HEADER_ROWS]) if any(cells[1:]))
    index = next(wide, cell_counts.index(max(cell_counts)))
    if _is_header_group(head[index], head[index + 1 :]):
        index += 1
    cells = head[index]
    votes = {True} if has_header else _collect_header_votes(cells, head[index + 1 :])
    if any(map(_is_sentence, cells)):
        votes = votes or {False}
    elif any(normalize_name(cell) in known_columns for cell in cells):
        votes.add(True)
    elif len(cells) > 1 and all(map(str.isidentifier, cells)):
        votes = votes or {True}
    if len(votes) == 1:
        return indices[index] if votes.pop() else None
    raise _make_header_error(cells, source)


def _is_possibly_data(row: list[str], below: list[list[str]]) -> bool:
    """Return whether `text` in `row` may be a label: it heads single words, beside a phrase."""
    is_label_column = (
        normalize_name(cell) in TEXT_COLUMN_NAMES
        and all(" " not in "".join(r[index : index + 1]) for r in below)
        for index, cell in enumerate(row)
    )
    has_phrase = any(" " in cell for cell in row) and any(" " in "".join(r) for r in below)
    return has_phrase and any(is_label_column) and True not in _collect_header_votes(row, below)


def _make_header_error(cells: list[str], source: Source) -> AmbiguousFormatError:
    problem = f"It is not clear whether {' | '.join(cells)[:80]!r} in {source} is a header."
    return AmbiguousFormatError("header", problem, "Add --header if it is, or --no-header.")


def _is_header_group(row: list[str], below: list[list[str]]) -> bool:
    """Return whether `row` holds merged group titles above a header in `below[0]`."""
    names = below[0] if below else []
    has_more_names = len(names) == len(set(names) - {""}) > len(set(row) - {""})
    if not has_more_names or any(map(_is_sentence, names)):
        return False
    return _collect_header_votes(names, below) == {True}


def _collect_header_votes(first: list[str], below: list[list[str]]) -> set[bool]:
    """Vote on `first` by column: True for text above numbers, False for a number or a repeat."""
    votes = set()
    for index, cell in enumerate(first):
        column = [row[index] for row in below if row != first and any(row[index : index + 1])]
        if cell and column:
            if fmean(bool(_NUMERIC.fullmatch(other)) for other in column) >= 0.5:
                votes.add(not _NUMERIC.fullmatch(cell))
            elif cell in column:
                votes.add(False)
    return votes


def _is_sentence(cell: str) -> bool:
    """Return whether `cell` cannot be a column name. A question can be one, as in a survey."""
    length = len(cell.split())
    return not cell.endswith("?") and (length > 6 or (length > 1 and cell.endswith((".", "!"))))


def find_text_column(
    columns: list[str], rows: list[list[Any]], name: str | None, source: Source
) -> int:
    """Return the index of the column `name`, or `sentence` or `text`, or the only prose column."""
    if name in columns:
        return columns.index(name)
    expected = [normalize_name(name)] if name else TEXT_COLUMN_NAMES
    matches = [i for i, column in enumerate(columns) if normalize_name(column) in expected]
    if not name and not matches:  # a nested key, such as data.text
        keys = [normalize_name(column).split(".")[-1] for column in columns]
        matches = [i for i, key in enumerate(keys) if key in expected]
    if name and not matches:
        raise AmbiguousColumnError(f"{source} has no column {name!r}.", columns, rows)
    if not matches and len(columns) == 1:
        return 0
    if not matches and columns:
        samples = list(zip(*rows[:SAMPLE_ROW_COUNT], strict=True))
        lengths = [compute_mean_word_count(cells) for cells in samples]
        second, longest = sorted(lengths)[-2:]
        # Beside a named column that is empty or holds lists, single words are probably labels.
        has_other_candidate = any(
            not column.isdecimal() and all(c in ("", None) or isinstance(c, list) for c in cells)
            for column, cells in zip(columns, samples, strict=True)
        )
        if longest >= max(3, 2 * second) or (longest > 0 == second and not has_other_candidate):
            return lengths.index(longest)
    if len(matches) != 1:
        problem = f"It is not clear which column of {source} holds the text."
        raise AmbiguousColumnError(problem, columns, rows)
    return matches[0]


def compute_mean_word_count(cells: Sequence[Any]) -> float:
    """Return the mean word count of `cells`. An address or a proper name counts as one word."""
    counts = []
    for cell in cells:
        if isinstance(cell, str) and (parts := cell[:1_000].split()):
            word_count = sum(bool(_WORD.fullmatch(part)) for part in parts)
            number_count = sum(any(map(str.isdigit, part)) for part in parts)
            is_text = word_count > 2 * number_count and not cell.istitle()
            counts.append(word_count if is_text else int(not _NUMERIC.fullmatch(cell)))
    return fmean(counts or [0])


def get_modal_width(rows: list[NumberedRow]) -> int:
    return mode([len(cells) for _, cells in rows[:SAMPLE_ROW_COUNT] if cells] or [1])
