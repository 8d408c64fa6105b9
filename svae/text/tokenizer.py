"""Tokenizers, and the limits on sentence length."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

from svae.errors import InputError

MAX_SEQUENCE_LENGTH = 40  # training and evaluation skip this length and above; an output ends here
MAX_INPUT_LENGTH = 256  # the limit for encoding and analysis

Words = list[str]  # a tokenized sentence
TokenizerName = Literal["words", "spaces", "characters"]  # what `--tokens` takes

_UNMARKED_WORD = re.compile(r"[^\W_]+(?:'[^\W_]+)*")
_DETACHED_NEGATION = re.compile(r"(?<=[a-z]) +n't\b")
_APOSTROPHE = re.compile("[\u2018\u2019\u02bc\u00b4`]")
_INVISIBLE = re.compile("[\u00ad\u2060\ufeff]")  # soft hyphens and joiners, from pasted text

# In the syntax of the `regex` library, since `re` has no class for combining marks.
_MARKS = r"(?:(?!\p{Variation_Selector})[\p{Mn}\p{Mc}])*"
_CHARACTER = rf"[\p{{L}}\p{{N}}]{_MARKS}"
_LETTERS = rf"(?:[\p{{L}}\p{{N}}]+{_MARKS})+"
_WORD = rf"{_LETTERS}(?:['\u200c\u200d]{_LETTERS})*"  # Persian and Hindi join with the last two
_CHINESE, _THAI = r"[\p{Han}\p{Hiragana}]", r"\p{Line_Break=Complex_Context}"  # and related scripts

# These tokens are reserved (see vocabulary.py), so pre-tokenized text gets substitutes.
_SUBSTITUTES = {"...": "\u2026", "___": "_"}


@dataclass(frozen=True)
class Tokenizer:
    """A callable that splits text into tokens. Vocabularies and corpora store its `name`."""

    name: str
    split_function: Callable[[str], Words] = field(compare=False, repr=False)
    separator: str = " "

    def __call__(self, text: str, name: str = "The sentence") -> Words:
        if not isinstance(text, str):
            raise InputError(f"{name} is {type(text).__name__}, not text. Give a string.")
        return self.split_function(text)

    @property
    def option(self) -> str:
        """The value of `--tokens` that selects this tokenizer."""
        return self.name.partition("-")[0]

    def tokenize_sentence(self, text: str, name: str = "The sentence") -> Words:
        """Tokenize `text`, and raise `InputError`, citing `name`, if it is empty or too long."""
        words = self(text, name)
        if not text.strip():
            raise InputError(f"{name} is empty. Give at least one word.")
        if not words:
            problem = f"{name} has no words, only punctuation or symbols."
            raise InputError(f"{problem} Give at least one.")
        check_length(words, name)
        return words

    def is_compatible(self, words: Iterable[str], counts: Iterable[int]) -> bool:
        """Return whether at least 99% of `words`, weighted by `counts`, tokenize to themselves."""
        matches = total = 0
        for word, count in zip(words, counts, strict=True):
            matches, total = matches + count * (self(word) == [word]), total + count
        return matches >= 0.99 * total

    def join(self, words: Iterable[str]) -> str:
        """Return `words` as text, with this tokenizer's separator."""
        return self.separator.join(words)

    def split_output(self, output: str) -> Words:
        """Return the tokens of a model's `output`, in which `<unk>` is one token."""
        return output.split() if self.separator else _get_findall(f"<unk>|{_CHARACTER}")(output)


def has_unspaced_script(text: str) -> bool:
    return bool(_get_findall(f"{_CHINESE}|{_THAI}")(text))


def is_phrase(token: str) -> bool:
    """Return whether `token` is too long for a word in a script without word spacing."""
    return not token.isascii() and bool(_get_findall(f"{_CHINESE}{{5}}|{_THAI}{{14}}")(token))


def check_length(words: Words, name: str = "The sentence") -> None:
    if len(words) > MAX_INPUT_LENGTH:
        problem = f"{name} has {len(words):,} words, and the limit is {MAX_INPUT_LENGTH}."
        raise InputError(f"{problem} Split it up.")


def get_span_length(length: int) -> int:
    """Return the paper's "20%" of `length` as a word count (sections 4.2 and 4.3)."""
    return max(1, round(0.2 * length))


def _split_words(text: str) -> Words:
    """Preprocess `text` as in section 4.1.1, preserving apostrophes and marks inside words."""
    text = _normalize_text(text)
    if " n't" in text:  # already tokenized: "do n't" is "don't", not an unknown word
        text = _DETACHED_NEGATION.sub("n't", text)
    if text.isascii() or not _get_findall(r"[\p{M}\u200c\u200d]")(text):
        return _UNMARKED_WORD.findall(text)  # fast path
    return _get_findall(_WORD)(text)


def _split_unmarked_words(text: str) -> Words:
    return _UNMARKED_WORD.findall(_normalize_text(text))


def _split_characters(text: str) -> Words:
    return _get_findall(_CHARACTER)(_normalize_text(text))


def _split_on_spaces(text: str) -> Words:
    tokens = unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split()
    return [_SUBSTITUTES.get(token, token) for token in tokens if token != "</s>"]


def _normalize_text(text: str) -> str:
    if text.isascii():  # fast path
        return text.lower().replace("`", "'")
    return unicodedata.normalize("NFC", _APOSTROPHE.sub("'", _INVISIBLE.sub("", text.lower())))


@cache
def _get_findall(pattern: str) -> Callable[[str], Words]:
    import regex

    return regex.compile(pattern).findall


WORD_TOKENIZER = Tokenizer("words", _split_words)
SPACE_TOKENIZER = Tokenizer("spaces", _split_on_spaces)
CHARACTER_TOKENIZER = Tokenizer("characters", _split_characters, separator="")
LEGACY_TOKENIZER = Tokenizer("words-without-marks", _split_unmarked_words)  # if none is stored

TOKENIZERS = {
    tokenizer.name: tokenizer
    for tokenizer in (WORD_TOKENIZER, SPACE_TOKENIZER, CHARACTER_TOKENIZER, LEGACY_TOKENIZER)
}


def get_stored_tokenizer(stored: Mapping[str, Any]) -> Tokenizer:
    return TOKENIZERS[stored.get("tokenizer", LEGACY_TOKENIZER.name)]


def tokenize(text: str, name: str = "The sentence") -> Words:
    """Return the lower-case words of `text`, without punctuation. See also `model.tokenizer`.

    Raises `InputError`, citing `name`, if `text` is not a string.
    """
    return WORD_TOKENIZER(text, name)


tokenize_sentence = WORD_TOKENIZER.tokenize_sentence  # for text that is not tied to one model
