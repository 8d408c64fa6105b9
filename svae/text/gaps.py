"""The syntax of a sentence with words missing: `___` is one word, a final `...` is the rest."""

import re
from random import Random

from svae.errors import InputError
from svae.text.tokenizer import (
    SPACE_TOKENIZER,
    WORD_TOKENIZER,
    Tokenizer,
    check_length,
    get_span_length,
)
from svae.text.vocabulary import BLANK_WORD, REST_WORD

MAX_GAPS = 10
ENDING_SCENARIO = 3  # the one scenario that masks several words

_BLANK = re.compile("[_\uff3f]{2,}")
_SPACED_LETTER = r"[A-Za-z\d_\u00c0-\u0dff]"  # of scripts with spaces, where a_b is one name
_LONE_UNDERSCORE = re.compile(rf"(?<!{_SPACED_LETTER})[_\uff3f](?!{_SPACED_LETTER})")
_FINAL_DOTS = re.compile(r"\.\s?\.\s?\.")
_DOTS = re.compile(r"(?:\u2026|\.(?: ?\.)+)+")


def tokenize_with_gaps(text: str, tokenizer: Tokenizer = WORD_TOKENIZER) -> list[str]:
    """Tokenize `text`, with a marker for each gap.

    In a text with no other gap, `..` at the end is the rest, and dots before a word are one blank.
    Beside another gap they are punctuation.
    """
    if tokenizer == SPACE_TOKENIZER:
        return _mark_spaced_gaps(text)
    words = _mark_gaps(_LONE_UNDERSCORE.sub("___", _BLANK.sub("___", text)), tokenizer)
    if find_gap_positions(words):
        return words
    *pieces, tail = _DOTS.split(text)
    last_marker = " ___ " if tokenizer(tail) else "..."
    return _mark_gaps(" ___ ".join(pieces) + last_marker + tail, tokenizer) if pieces else words


def _mark_gaps(text: str, tokenizer: Tokenizer) -> list[str]:
    words: list[str] = []
    for piece in _BLANK.split(text):
        words += [*tokenizer(piece), BLANK_WORD]
    words.pop()
    after_last_word = re.split(r"\w", text.replace("\u2026", "..."))[-1]
    if _FINAL_DOTS.search(after_last_word):
        words.append(REST_WORD)
    return words


def _mark_spaced_gaps(text: str) -> list[str]:
    """Mark the gaps in pre-tokenized `text`. Only a whole token is a gap: `__init__` is a word."""
    words: list[str] = []
    for token in (tokens := text.split()):
        words += [BLANK_WORD] if _BLANK.fullmatch(token) else SPACE_TOKENIZER(token)
    if tokens and tokens[-1] == REST_WORD:
        words[-1] = REST_WORD
    if words and not find_gap_positions(words):
        if _DOTS.fullmatch(words[-1]):
            return [*words[:-1], REST_WORD]
        return [BLANK_WORD if word == "_" or _DOTS.fullmatch(word) else word for word in words]
    return words


def parse_gaps(
    text: str, name: str = "The sentence", tokenizer: Tokenizer = WORD_TOKENIZER
) -> list[str]:
    """Tokenize `text` for imputation, and raise `InputError`, citing `name`, if it is invalid."""
    words = tokenize_with_gaps(text, tokenizer) if tokenizer(text, name) else []
    if (count := len(find_gap_positions(words))) == len(words):
        raise InputError(f"{name} has no words. Give at least one beside the gap: we need more ___")
    if not count:
        raise InputError(f"{name} has no gap. Write ___ for one word, or end it with ...")
    if count > MAX_GAPS:
        raise InputError(f"{name} has {count} gaps, and the limit is {MAX_GAPS}. Fill some in.")
    check_length(words, name)
    return words


def find_gap_positions(words: list[str]) -> list[int]:
    return [index for index, word in enumerate(words) if word in (BLANK_WORD, REST_WORD)]


def infer_ending_length(word_count: int) -> int:
    """Return the length of the last 20% of a sentence whose first 80% has `word_count` words."""
    return max(1, round(word_count / 4))


def mask_position(words: list[str], position: int) -> list[str]:
    return [*words[:position], BLANK_WORD, *words[position + 1 :]]


def get_mask_window(scenario: int, length: int) -> int:
    """Return the number of final positions, out of `length`, that `scenario` may mask.

    Scenario 1 masks the last word, 2 one word of the last 20%, and 3 all of the last 20%.
    Scenario 4, which the paper lacks, masks any one word.
    """
    return {1: 1, 4: length}.get(scenario, get_span_length(length))


def mask_tokens(words: list[str], scenario: int, random: Random) -> tuple[list[str], list[str]]:
    """Return `words` masked by `scenario` (section 4.2), and the masked words."""
    window = get_mask_window(scenario, len(words))
    if scenario == ENDING_SCENARIO:
        return [*words[:-window], REST_WORD], words[-window:]
    position = len(words) - 1 - random.randrange(window)
    return mask_position(words, position), [words[position]]
