"""Formats results as text that is safe for spreadsheets, terminals and JSON parsers."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable

_FORMULA = re.compile(r"\s*[=+\-@]")
_AMOUNT = r"[+-]?[$\u20ac\u00a3]?(?:[\d.,]++(?:e[+-]?\d+)?|inf) ?[%\u20ac]?"
_NON_FORMULA = re.compile(  # a signed amount with its error or interval, or a dash for no value
    rf"\s*({_AMOUNT}(?: ?(?:\u00b1|to|[(\[]) ?{_AMOUNT}[)\]]?|(?<= ){_AMOUNT}[)\]])*|-+|[+=@])\s*",
    re.IGNORECASE,
)
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def escape_control_characters(text: str) -> str:
    """Replace the control characters in `text` with hexadecimal escapes."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def format_delimited(rows: Iterable[Iterable[object]], separator: str = ",") -> str:
    """Format `rows` as CSV or TSV, with an apostrophe before any cell that parses as a formula."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator="\n")
    writer.writerows(map(_format_cell, row) for row in rows)
    return text.getvalue()


def _format_cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.7g}"
    if isinstance(value, list | dict):
        return escape_control_characters(json.dumps(value, ensure_ascii=False, default=str))
    if not isinstance(value, str):
        return value
    is_formula = _FORMULA.match(value) and not _NON_FORMULA.fullmatch(value)
    return escape_control_characters(f"'{value}" if is_formula else value)


def format_json(value: object, indent: int | None = None) -> str:
    """Serialize `value` as strict JSON, with null for NaN and infinity."""
    return json.dumps(_replace_non_finite(value), indent=indent, allow_nan=False)


def _replace_non_finite(value: object) -> object:
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_non_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
