"""Splits paragraphs into sentences, and joins hard-wrapped lines first."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate

import sentencex

from svae.errors import InputError
from svae.files.lines import Source
from svae.files.options import AmbiguousFormatError
from svae.text.tokenizer import MAX_SEQUENCE_LENGTH, tokenize

MAX_WRAPPED_LINE_LENGTH = 120  # characters; a longer line is a paragraph of its own

_MAX_LINES = 1_000  # per paragraph; past this, the next sentence terminator ends it
_TERMINATOR = re.compile("[.?!\u3002\uff01\uff1f\u0964\u061f\u06d4\u0589\u1362\u104b]")


def split_sentences(text: str, language: str | None = None) -> list[str]:
    return [sentence for _, sentence in iterate_sentences(text.split("\n"), language)]


def iterate_sentences(
    lines: Iterable[str], language: str | None = None
) -> Iterator[tuple[int, str]]:
    """Yield `(line_number, sentence)` for `lines`, split by the rules for `language`."""
    if not (code := re.fullmatch(r"([a-z]{2,3})([-_]\w+)*", str(language or "en").lower())):
        raise InputError(f"--language is {language!r}. Give an ISO 639 code, such as de or fr.")
    for start_line, paragraph in _iterate_paragraphs(lines):
        text = " ".join(paragraph)
        if not _TERMINATOR.search(text):  # a title or a list
            yield from enumerate(paragraph, start_line)
            continue
        ends, offset = list(accumulate(len(line) + 1 for line in paragraph)), 0
        for sentence in filter(None, map(str.strip, sentencex.segment(code[1], text))):
            offset = text.find(sentence, offset)
            yield start_line + bisect_right(ends, offset), sentence
            offset += len(sentence)


def _iterate_paragraphs(lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
    start_line = 1
    buffer: list[str] = []
    for number, line in enumerate(map(str.strip, lines), 1):
        if buffer and _is_paragraph_end(buffer, line):
            yield start_line, buffer
            buffer = []
        if line:
            start_line = start_line if buffer else number
            buffer.append(line)
    if buffer:
        yield start_line, buffer


def _is_paragraph_end(lines: list[str], next_line: str) -> bool:
    if not next_line or max(len(next_line), len(lines[-1])) > MAX_WRAPPED_LINE_LENGTH:
        return True
    return len(lines) >= (_MAX_LINES if _TERMINATOR.match(lines[-1][-1]) else 2 * _MAX_LINES)


def reject_paragraphs(source: Source, texts: list[str]) -> None:
    """Raise `AmbiguousFormatError` if most words of `texts` are in long, multi-sentence lines."""
    lengths = {text: len(tokenize(text)) for text in texts[:1_000]}
    long_texts = (text for text in lengths if lengths[text] >= MAX_SEQUENCE_LENGTH)
    if sum(lengths[t] for t in long_texts if split_sentences(t)[1:]) > sum(lengths.values()) / 2:
        problem = f"{source} holds paragraphs, not a sentence a line."
        raise AmbiguousFormatError("split", problem, "Add --split to cut them up.")
