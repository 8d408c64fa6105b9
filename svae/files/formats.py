"""Parses the rows of a table from delimited text, JSON, Excel or Parquet."""

import json
import re
import zipfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from typing import IO, Any, NamedTuple

from svae.errors import InputError
from svae.files.lines import (
    MAX_IN_MEMORY_BYTES,
    Source,
    TextFile,
    buffer_pipe,
    check_size,
    check_stream_size,
    get_file_format,
    open_source,
)
from svae.files.options import SEPARATORS, AmbiguousColumnError, AmbiguousFormatError, ReadOptions
from svae.files.table_layout import (
    MAX_COLUMNS,
    SAMPLE_ROW_COUNT,
    NumberedRow,
    count_cells,
    find_header,
    find_separator,
    normalize_name,
    parse_delimited_rows,
)

JSON_FORMATS = (".json", ".jsonl", ".ndjson")
EXCEL_FORMATS = (".xlsx", ".xlsm")
_UNSUPPORTED_FORMATS = (".xls", ".xlsb", ".ods", ".numbers")
TABLE_FORMATS = (".csv", ".tsv", ".parquet", *EXCEL_FORMATS, *JSON_FORMATS, *_UNSUPPORTED_FORMATS)

MAX_ROWS = 5_000_000
MAX_CELLS = 100_000_000

_MAX_JSON_DEPTH = 1_000
_JSON_STRING = r'"(?:[^"\\]++|\\.)*+"'
_JSON_START = re.compile(rf"\s*(\[?\s*{{\s*{_JSON_STRING}\s*:|(\[\s*){{1,2}}{_JSON_STRING}\s*,)")
_JSON_PUNCTUATION = re.compile(rf'(?:[^][{{}},"]++|{_JSON_STRING})*+(.?)', re.DOTALL)


class RawTable(NamedTuple):
    header: list[str]  # empty if the file has none
    rows: list[NumberedRow]
    notes: list[str]  # the detected options, for the read summary
    row_noun: str = "Line"  # "Row" in a format that has no lines
    separator: str = ""


def read_raw_table(source: Source, options: ReadOptions, names: Collection[str]) -> RawTable:
    """Parse `source` by its format. The normalized column `names` identify the header."""
    source = buffer_pipe(source)
    suffix, text = get_file_format(source), TextFile(source, options.encoding)
    if suffix in _UNSUPPORTED_FORMATS:
        raise InputError(f"Cannot read {source}: {suffix} is not supported. Save it as .xlsx.")
    if suffix == ".parquet":
        table = _read_parquet(source, names)
    elif suffix in EXCEL_FORMATS:
        table = _read_workbook(source, options, names)
    elif suffix == ".json":
        table = _read_json(text.read_text(), source, options, names)
    elif is_json(lines := load_lines(text), options) or suffix in JSON_FORMATS:
        table = _read_json("\n".join(lines), source, options, names)
    else:
        table = _read_delimited(lines, source, options, names)
    if not table.rows:
        state = "has a header but no rows" if table.header else "is empty"
        raise InputError(f"{source} {state}. Give a sentence a row.")
    return table._replace(notes=[*table.notes, *text.notes])


def load_lines(text: TextFile) -> list[str]:
    lines = list(islice(text.read_lines(), MAX_ROWS + 1))
    check_shape(len(lines), 1, text.source)
    return lines


def is_json(lines: Sequence[str], read_options: ReadOptions) -> bool:
    """Return whether `lines` start as JSON records or a list, unless a separator was given."""
    return read_options.separator is None and bool(_JSON_START.match("\n".join(lines[:10])))


def check_shape(row_count: int, column_count: int, source: Source) -> None:
    if column_count > MAX_COLUMNS:
        raise InputError(f"{source} has over {MAX_COLUMNS:,} columns. Keep those that you need.")
    if row_count > MAX_ROWS:
        raise InputError(f"{source} has over {MAX_ROWS:,} lines or rows. Split it.")
    _check_cell_count(row_count * column_count, source)


def _check_cell_count(cell_count: int, source: Source) -> None:
    if cell_count > MAX_CELLS:
        raise InputError(f"{source} has over {MAX_CELLS:,} cells. Split it.")


def _read_delimited(
    lines: list[str], source: Source, options: ReadOptions, names: Collection[str]
) -> RawTable:
    separator = options.separator
    if lines and len(lines[0]) == 5 and lines[0].startswith("sep="):  # Excel's hint
        separator, lines[0] = lines[0][-1] if separator is None else separator, ""
    if separator is None:
        separator = find_separator(lines, names, source)
    if separator and sum(map(len, lines)) + len(lines) > MAX_CELLS:
        check_shape(0, count_cells(lines[0], separator), source)
        _check_cell_count(sum(count_cells(line, separator) for line in lines), source)
    name = next((name for name, char in SEPARATORS.items() if char == separator), repr(separator))
    rows = parse_delimited_rows(lines, separator, source)
    table = RawTable([], rows, [f"{name}-separated"] if separator else [], separator=separator)
    return _extract_header(table, source, options, names)


def _extract_header(
    table: RawTable, source: Source, options: ReadOptions, names: Collection[str]
) -> RawTable:
    """Move the header out of the rows of `table`, and drop title rows and trailing empty rows."""
    rows = table.rows
    while rows and len(rows[-1][1]) != 1 and not "".join(rows[-1][1]).strip():
        rows.pop()
    if not any("".join(cells).strip() for _, cells in rows):
        return table._replace(rows=[])
    index = find_header(rows, options.header, names, source)
    if index is None:
        return table._replace(notes=["without a header", *table.notes])
    number, cells = rows[index]
    note = f"with a header on {table.row_noun.lower()} {number}" if index else "with a header"
    header = [cell.strip() for cell in cells]
    return table._replace(header=header, rows=rows[index + 1 :], notes=[note, *table.notes])


def _check_json_size(content: str, source: Source) -> None:
    """Apply the row and cell limits to `content` before parsing builds every value."""
    if content.count(",") < MAX_ROWS:
        return
    lengths, value_count = [1], 1  # of each open list or object; in total
    for match in _JSON_PUNCTUATION.finditer(content):
        if match[1] == ",":
            lengths[-1], value_count = lengths[-1] + 1, value_count + 1
            if lengths[-1] > MAX_ROWS or value_count > MAX_CELLS:
                check_shape(lengths[-1], 1, source)
                _check_cell_count(value_count, source)
        elif match[1] in ("[", "{"):
            lengths.append(1)
            if len(lengths) > _MAX_JSON_DEPTH:
                raise InputError(f"{source} is nested over {_MAX_JSON_DEPTH:,} deep. Flatten it.")
        elif match[1] in ("]", "}") and len(lengths) > 1:
            lengths.pop()
        else:  # the end, or a syntax error that the parser will report
            return


def _parse_json_lines(content: str, source: Source) -> Iterator[tuple[int, Any]]:
    check_shape(content.count("\n"), 1, source)
    for number, line in enumerate(content.split("\n"), 1):
        if line.strip():
            try:
                yield number, json.loads(line)
            except (ValueError, RecursionError) as error:
                raise InputError(f"Line {number} of {source} is not JSON ({error}).") from None


def _read_json(
    content: str, source: Source, options: ReadOptions, names: Collection[str]
) -> RawTable:
    """Parse `content` as JSON lines, a list of rows, or an object that contains a table."""
    _check_json_size(content, source)
    row_noun = "Row"
    try:
        value = json.loads(content) if content.strip() else []
    except (ValueError, RecursionError) as error:
        if getattr(error, "msg", None) != "Extra data":
            raise InputError(f"{source} is not JSON ({error}).") from None
        records, row_noun = dict(_parse_json_lines(content, source)), "Line"
    else:
        if isinstance(value, dict) and get_file_format(source) not in (".jsonl", ".ndjson"):
            with _translate_parse_errors("a table", source):
                value = _extract_records(value, source, options, names)
        records = dict(enumerate(value if isinstance(value, list) else [value], 1))
    if records and all(isinstance(row, list) for row in records.values()):
        rows = [(number, [*map(_to_text, row)]) for number, row in records.items()]
        if not any(isinstance(cell, list | dict) for _, cells in rows for cell in cells):
            return _extract_header(RawTable([], rows, [], row_noun), source, options, names)
    return _tabulate_records(records, source, names, row_noun)


def _extract_records(
    value: dict[str, Any], source: Source, options: ReadOptions, names: Collection[str]
) -> list[Any]:
    """Return the rows of a JSON object: one of pandas's layouts, one of its lists, or itself."""
    if {"columns", "data"} <= value.keys() and all(isinstance(r, list) for r in value["data"]):
        return [dict(zip(value["columns"], row, strict=True)) for row in value["data"]]
    if all(key.isdecimal() for key in value):
        return list(value.values())
    fields = dict(_flatten_record(value))
    lists = {key: item for key, item in fields.items() if isinstance(item, list) and item}
    if not lists and all(isinstance(item, dict) for item in value.values()):
        first_record = next(iter(value.values()))
        if any(normalize_name(key) in names for key in first_record):  # records keyed by id
            return list(value.values())
        index = {key: None for column in value.values() for key in column}
        check_shape(len(index), len(value), source)
        return [{name: column.get(key) for name, column in value.items()} for key in index]
    if any(normalize_name(key) in names and isinstance(item, str) for key, item in value.items()):
        return [value]
    if "data" in lists and "schema.fields" in lists:
        return lists["data"]

    # Lists of records or phrases may hold the text. Lists of one length are columns.
    nested = [key for key, items in lists.items() if isinstance(items[0], list | dict)]
    phrases = [key for key in lists if any(" " in str(i) for i in lists[key][:SAMPLE_ROW_COUNT])]
    if not nested and not phrases and any(isinstance(v, str) and " " in v for v in value.values()):
        return [value]
    if options.sheet is not None:
        return lists[_match_sheet(options.sheet, lists, source)]
    if len({*map(len, lists.values())}) == 1 and (not nested or {*phrases} - {*nested}):
        return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    if len(candidates := list(dict.fromkeys(nested + phrases)) or list(lists)) <= 1:
        key = candidates[0] if candidates else None
        return [value] if key is None else lists[key] if nested else [{key: i} for i in lists[key]]
    columns: list[str] = []
    for key in candidates:  # each column is named after its list: train, or train.text
        rows = (dict(enumerate(i, 1)) if isinstance(i, list) else i for i in lists[key])
        records = [dict(_flatten_record({key: row})) for row in rows]
        paths = list({path: None for record in records for path in record})
        if options.column and normalize_name(options.column) in map(normalize_name, paths):
            return records
        columns += paths
    problem = f"{source} has several lists: {', '.join(candidates)}. --sheet NAME selects one."
    raise AmbiguousColumnError(problem, columns, [])


def _flatten_record(record: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield every value in nested objects under its dotted path, such as `data.text`."""
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten_record(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _tabulate_records(
    records: dict[int, Any], source: Source, names: Collection[str], row_noun: str = "Row"
) -> RawTable:
    """Build a column for each key in `records`, with nested keys unless a top-level one is text."""
    objects = {n: row if isinstance(row, dict) else {"sentence": row} for n, row in records.items()}
    fields = (field for row in islice(objects.values(), SAMPLE_ROW_COUNT) for field in row.items())
    has_text = any(isinstance(item, str) and normalize_name(key) in names for key, item in fields)
    if not has_text or any("." in name for name in names):
        with _translate_parse_errors("a table", source):
            for record in objects.values():
                record.update(list(_flatten_record(record)))
    header = list({key: None for record in objects.values() for key in record})
    check_shape(len(objects), len(header), source)
    rows = [(number, [record.get(key) for key in header]) for number, record in objects.items()]
    return RawTable([str(key) for key in header], rows, [], row_noun)


def list_sheets(source: Source) -> list[str]:
    """Return the names of the visible sheets in the workbook `source`."""
    with _open_workbook(source) as book:
        return [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]


def _match_sheet(name: str, names: Collection[str], source: Source) -> str:
    if name in names:
        return name
    for candidate in names:
        if normalize_name(candidate) == normalize_name(str(name)):
            return candidate
    remedy = f"Give --sheet one of: {', '.join(names)}."
    raise AmbiguousFormatError("sheet", f"{source} has no {name!r}.", remedy)


@contextmanager
def _open_workbook(source: Source) -> Iterator[Any]:
    import openpyxl

    with _open_binary(source, "an Excel workbook") as file:
        check_size(sum(part.file_size for part in zipfile.ZipFile(file).infolist()), source)
        yield openpyxl.load_workbook(file, read_only=True, data_only=True)


def _read_workbook(source: Source, options: ReadOptions, names: Collection[str]) -> RawTable:
    """Read the sheet that `read_options` names, or else the one that `_select_sheet` finds."""
    with _open_workbook(source) as book:
        sheets = {sheet.title: sheet for sheet in book.worksheets}
        if (name := options.sheet) is None:
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            name = _select_sheet(visible, names, source)
        name = _match_sheet(name, sheets, source)
        cells = list(_read_sheet(sheets[name], source))
    width = max(map(len, cells), default=0)
    rows = [(n, row and row + [""] * (width - len(row))) for n, row in enumerate(cells, 1)]
    table = RawTable([], rows, [f"sheet {name!r}"] if len(sheets) > 1 else [], "Row")
    return _extract_header(table, source, options, names)


def _select_sheet(sheets: list[Any], names: Collection[str], source: Source) -> str:
    """Return the title of the only sheet with a column in `names`, content, or a table."""
    heads = {s.title: list(islice(filter(None, _read_sheet(s, source)), 20)) for s in sheets}
    heads = {title: rows for title, rows in heads.items() if rows} or {sheets[0].title: []}
    named = [t for t in heads if any(normalize_name(cell) in names for cell in chain(*heads[t]))]
    *others, longest = sorted(heads, key=lambda title: len(heads[title]))
    if len(named) == 1 or not others:
        return named[0] if named else longest
    tables = [title for title, rows in heads.items() if max(map(len, rows)) > 1]
    if not named and tables == [longest] and len(heads[others[-1]]) < len(heads[longest]):
        return longest
    problem = f"{source} has several sheets: {', '.join(heads)}."
    raise AmbiguousFormatError("sheet", problem, "Name one with --sheet.")


def _read_sheet(sheet: Any, source: Source) -> Iterator[list[str]]:
    """Yield each row up to its last value: pandas would fill the sheet's whole rectangle."""
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()
    size = width = 0
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        if (tail := values[MAX_COLUMNS:]).count(None) == len(tail):  # formatting without content
            values = values[:MAX_COLUMNS]
        cells = [
            re.sub("\r\n?", "\n", unescape(cell)) if "_x" in cell else cell
            for cell in map(_to_text, values)
        ]
        while cells and not cells[-1]:
            cells.pop()
        size, width = size + sum(map(len, cells)), max(width, len(cells))
        check_shape(number, width, source)
        check_size(size, source)  # a string is stored once, however many cells hold it
        yield cells


def _read_parquet(source: Source, column_names: Collection[str]) -> RawTable:
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    with _open_binary(source, "Parquet") as file:
        parquet = ParquetFile(file)
        metadata = parquet.metadata
        check_shape(metadata.num_rows, metadata.num_columns, source)
        sizes = [metadata.row_group(n).total_byte_size for n in range(metadata.num_row_groups)]
        check_size(sum(sizes), source)
        # A repeated value is stored once, so measure in batches that cannot be too large.
        decoded_schema = pa.schema(
            field.with_type(field.type.value_type) if pa.types.is_dictionary(field.type) else field
            for field in parquet.schema_arrow
        )
        size = 0
        for batch in parquet.iter_batches(min(10_000, MAX_IN_MEMORY_BYTES // max([1, *sizes]))):
            check_size(size := size + batch.cast(decoded_schema).nbytes, source)
        table = parquet.read()
        columns = [map(_to_text, column.to_pylist()) for column in table.columns]
        rows = list(enumerate(map(list, zip(*columns, strict=True)), 1))
    names = table.column_names
    if any(pa.types.is_struct(field.type) for field in table.schema):
        records = {number: dict(zip(names, row, strict=True)) for number, row in rows}
        return _tabulate_records(records, source, column_names)
    return RawTable(names, rows, [], "Row")


def _to_text(value: Any) -> Any:
    """Convert a scalar to text. Nested values, and bytes that are not UTF-8, keep their type."""
    if isinstance(value, bytes):
        with suppress(UnicodeDecodeError):
            return value.decode()
    if isinstance(value, bytes | list | dict):
        return value
    return "" if value is None or value != value else str(value)  # only NaN differs from itself


@contextmanager
def _open_binary(source: Source, kind: str) -> Iterator[IO[bytes]]:
    with open_source(source) as file, _translate_parse_errors(kind, source):
        check_stream_size(MAX_IN_MEMORY_BYTES, file, source)
        yield file


@contextmanager
def _translate_parse_errors(kind: str, source: Source) -> Iterator[None]:
    """Translate any parser error to `InputError`: libraries raise many types for a corrupt file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"Cannot read {source} as {kind} ({error}). Save it again.") from None
