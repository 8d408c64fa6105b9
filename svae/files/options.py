"""The options for reading a file, and the errors for an ambiguous format."""

from typing import Any, NamedTuple

from svae.errors import InputError

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "none": ""}


class ReadOptions(NamedTuple):
    """Options for reading a file. A field that is None is detected from the content."""

    column: str | None = None
    split: bool = False  # split paragraphs into sentences
    header: bool | None = None
    separator: str | None = None  # empty if each line is one cell
    encoding: str | None = None
    sheet: str | None = None  # of a workbook, or a list in a JSON object
    language: str | None = None  # for `split`; English if None


DEFAULT_READ_OPTIONS = ReadOptions()


def parse_separator(separator: str | None) -> str | None:
    """Return the character for `separator`, which is a character or a name such as `tab`."""
    char = separator and {**SEPARATORS, r"\t": "\t"}.get(separator.lower(), separator)
    if char and (len(char) > 1 or char in '"\r\n'):
        raise InputError(f"--separator is {char!r}. Give {', '.join(SEPARATORS)} or one character.")
    return char


class AmbiguousFormatError(InputError):
    """A file has several valid parses. The `ReadOptions` field named `option` selects one."""

    def __init__(self, option: str, problem: str, remedy: str) -> None:
        super().__init__(f"{problem} {remedy}")
        self.option, self.problem = option, problem


class AmbiguousColumnError(AmbiguousFormatError):
    def __init__(self, problem: str, columns: list[str], rows: list[list[Any]]) -> None:
        remedy = f"Its columns are: {', '.join(columns)}. Name one with --column."
        super().__init__("column", problem, remedy)
        self.columns, self.rows = columns, rows
