"""Reads sentences and tables, for the app and every command."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, filterfalse, islice
from pathlib import Path
from typing import Any

from svae.errors import InputError
from svae.files.formats import TABLE_FORMATS, check_shape, is_json, load_lines, read_raw_table
from svae.files.lines import MAX_STREAMED_BYTES, Source, TextFile, buffer_pipe, get_file_format
from svae.files.options import DEFAULT_READ_OPTIONS, AmbiguousFormatError, ReadOptions
from svae.files.paragraphs import iterate_sentences, reject_paragraphs, split_sentences
from svae.files.table_layout import (
    SAMPLE_ROW_COUNT,
    TEXT_COLUMN_NAMES,
    find_separator_in_header,
    find_separator_in_text,
    find_text_column,
    get_modal_width,
    is_prose,
    make_separator_error,
    normalize_name,
)
from svae.text.corpus import Corpus
from svae.text.tokenizer import WORD_TOKENIZER, Tokenizer, tokenize_sentence

LogCallback = Callable[[str], object]


def discard_message(message: str) -> None:
    """Ignore `message`. This is the default `LogCallback`."""


@dataclass(frozen=True)
class Table:
    """The rows of `source`. A text file is a table of one column that includes its blank lines."""

    source: Source
    columns: list[str]
    text_column: int
    rows: list[list[Any]]
    line_numbers: list[int]  # where each row starts in the file
    notes: list[str]  # the detected options, for the read summary
    row_errors: dict[int, str] = field(default_factory=dict)  # of malformed rows, by line
    row_noun: str = "Line"  # or "Row", in a format that has no lines
    is_plain_text: bool = False

    @property
    def texts(self) -> list[str]:
        cells = (row[self.text_column] for row in self.rows)
        return [str(c) if isinstance(c, str | int | float) and c == c else "" for c in cells]

    def format_location(self, row: int) -> str:
        return f"{self.row_noun} {self.line_numbers[row]}"

    def describe_source(self) -> str:
        column = [] if self.is_plain_text else [f"column {self.columns[self.text_column]!r}"]
        row_count = format_count(len(self.rows), "row")
        return format_read_summary(self.source, row_count, *column, *self.notes)

    def validate_texts(
        self, check: Callable[[str, str], object] = tokenize_sentence
    ) -> tuple[dict[int, str], list[str]]:
        """Return the texts that pass `check`, by row index, and error messages for the others."""
        valid_texts, problems = {}, []
        for row, (line, text) in enumerate(zip(self.line_numbers, self.texts, strict=True)):
            if line in self.row_errors:
                problems.append(self.row_errors[line])
            elif text.strip() or not self.is_plain_text:
                try:
                    check(text, f"{self.row_noun} {line}")
                    valid_texts[row] = text
                except InputError as error:
                    problems.append(str(error))
        if not valid_texts:
            problems.append(f"{self.source} is empty. Give it a sentence.")
            raise InputError(problems[0])
        return valid_texts, problems


def format_read_summary(source: Source, *facts: str) -> str:
    return f"Read {'standard input' if str(source) == '-' else source}: {', '.join(facts)}."


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def read_table(source: Source, read_options: ReadOptions = DEFAULT_READ_OPTIONS) -> Table:
    """Read all of `source` into memory. Raises `InputError` if it is invalid or ambiguous."""
    source = buffer_pipe(source)
    text = TextFile(source, read_options.encoding)
    if _is_table(source, read_options) or is_json(lines := load_lines(text), read_options):
        table = _parse_table(source, read_options)
        return _split_rows(table, read_options.language) if read_options.split else table
    _reject_table(source, lines, read_options)
    numbers = list(range(1, len(lines) + 1))
    if read_options.split:
        sentences = list(iterate_sentences(lines, read_options.language))
        numbers, lines = [n for n, _ in sentences], [sentence for _, sentence in sentences]
    rows, notes = [[line] for line in lines], _list_text_notes(text, read_options)
    return Table(source, ["sentence"], 0, rows, numbers, notes, is_plain_text=True)


def read_sentences(
    source: Source,
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    log_message: LogCallback = discard_message,
) -> Iterator[str]:
    """Return the texts of `source`, without length validation. A text file is streamed."""
    source = buffer_pipe(source, MAX_STREAMED_BYTES)
    text = TextFile(source, read_options.encoding, MAX_STREAMED_BYTES)
    texts = text.read_lines()
    is_table = _is_table(source, read_options) and not _is_text_beside_tables(source, read_options)
    if is_table or is_json(head := list(islice(texts, 1_000)), read_options):
        table = read_table(source, read_options)
        if table.row_errors:
            raise InputError(f"{source}: {next(iter(table.row_errors.values()))}")
        texts = iter(table.texts)
        head, summary = list(islice(texts, 1_000)), table.describe_source()
    else:
        _reject_table(source, head, read_options)
        if read_options.split:
            sentences = iterate_sentences(chain(head, texts), read_options.language)
            texts = (sentence for _, sentence in sentences)
            head = list(islice(texts, 1_000))
        summary = format_read_summary(source, *_list_text_notes(text, read_options))
    if not read_options.split:
        reject_paragraphs(source, head)
    log_message(summary)
    return chain(head, texts)


def _is_table(source: Source, read_options: ReadOptions) -> bool:
    if read_options.language and not read_options.split:
        raise InputError("--language selects the rules for --split. Add --split, or remove it.")
    table_option = read_options.column or read_options.header or read_options.separator
    return get_file_format(source) in TABLE_FORMATS or bool(table_option)


def _is_text_beside_tables(source: Source, read_options: ReadOptions) -> bool:
    """Return whether `source` is prose, so that `--column` applies only to a command's tables."""
    if get_file_format(source) != ".txt" or not read_options.column or read_options.separator:
        return False
    lines = TextFile(source, read_options.encoding, MAX_STREAMED_BYTES).read_lines()
    return is_prose([*islice(lines, SAMPLE_ROW_COUNT)], [normalize_name(read_options.column)])


def _reject_table(source: Source, lines: list[str], read_options: ReadOptions) -> None:
    """Raise `AmbiguousFormatError` if a text file has a header, or labels beside its sentences."""
    if read_options.separator is not None:
        return
    first = [line for line in lines[:1] if len(line) < 10_000]
    if find_separator_in_header(first, TEXT_COLUMN_NAMES):
        problem = f"{source} starts like a table: {first[0][:80]!r}."
        remedy = "Name its text with --column, or add --separator none to keep each line whole."
        raise AmbiguousFormatError("separator", problem, remedy)
    if separator := find_separator_in_text(lines):
        raise make_separator_error(separator, source)


def _list_text_notes(text: TextFile, read_options: ReadOptions) -> list[str]:
    return ["cut into sentences" if read_options.split else "a sentence a line", *text.notes]


def _parse_table(source: Source, read_options: ReadOptions) -> Table:
    column = read_options.column
    names = [normalize_name(column)] if column and not column.isdecimal() else []
    raw = read_raw_table(source, read_options, [*names, *TEXT_COLUMN_NAMES])
    header = raw.header or [""] * get_modal_width(raw.rows)
    check_shape(len(raw.rows), len(header), source)
    columns = deduplicate_names([name or str(number) for number, name in enumerate(header, 1)])
    width, rows, row_errors = len(columns), [], {}
    # Some programs end every row with a separator. A row longer than the others is shifted.
    max_length = min((len(cells) for _, cells in raw.rows if len(cells) >= width), default=width)
    for line, cells in raw.rows:
        if len(cells) > width and "".join(cells[0 if len(cells) > max_length else width :]).strip():
            row_errors[line] = (
                f"{raw.row_noun} {line} has {len(cells)} cells, and the table has {width} columns. "
                "Put quotes around a cell that holds the separator."
            )
            cells = [*cells[: width - 1], (raw.separator or ",").join(cells[width - 1 :])]
        rows.append(cells if len(cells) == width else cells[:width] + [""] * (width - len(cells)))
    index = find_text_column(columns, rows, column, source)
    for (line, _), row in zip(raw.rows, rows, strict=True):
        if isinstance(row[index], bytes | list | dict):
            row_errors[line] = (
                f"{raw.row_noun} {line} has {type(row[index]).__name__}, not text, in "
                f"{columns[index]!r}. Give a string, or name another column with --column."
            )
    lines = [line for line, _ in raw.rows]
    return Table(source, columns, index, rows, lines, raw.notes, row_errors, raw.row_noun)


def _split_rows(table: Table, language: str | None) -> Table:
    """Return `table` with a row for each sentence. A row with no sentence is preserved."""
    rows, lines, index = [], [], table.text_column
    for row, line, text in zip(table.rows, table.line_numbers, table.texts, strict=True):
        for sentence in split_sentences(text, language) or [row[index]]:
            rows.append([*row[:index], sentence, *row[index + 1 :]])
            lines.append(line)
    return replace(table, rows=rows, line_numbers=lines, notes=[*table.notes, "cut into sentences"])


def deduplicate_names(names: list[str]) -> list[str]:
    """Return `names` with a numeric suffix on each repeated name."""
    unique: dict[str, None] = {}
    for name in names:
        candidates = chain([name], (f"{name} ({number})" for number in range(2, len(names) + 2)))
        unique[next(filterfalse(unique.__contains__, candidates))] = None
    return list(unique)


def load_corpus(
    paths: Sequence[Path],
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    tokenizer: Tokenizer = WORD_TOKENIZER,
    log_message: LogCallback = discard_message,
) -> Corpus:
    """Tokenize the files in `paths`, or load the corpus of a single prepared directory."""
    if len(paths) == 1 and paths[0].is_dir():
        return Corpus.load(paths[0])
    lines = (line for path in paths for line in read_sentences(path, read_options, log_message))
    return Corpus.from_sentences(map(tokenizer, lines), tokenizer=tokenizer)
