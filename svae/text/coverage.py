"""Reports the parts of a text that a model cannot read: unknown words and dropped symbols."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import regex

from svae.text.tokenizer import Tokenizer, Words
from svae.text.vocabulary import Vocabulary

# A blank, or the grapheme cluster of a symbol: an emoji may be several code points.
_SYMBOL = regex.compile(r"[_\uff3f]{2,}|(?=[\p{So}\p{Sc}\p{Sm}\p{Extended_Pictographic}%&#@])\X")


def describe_unknown_words(
    vocabularies: Mapping[str, Vocabulary],
    texts: Iterable[tuple[str, str]],
    source_suffix: str = "",
) -> Iterator[str]:
    """Yield a message for each `(location, text)` with no known word, then the unknown fraction.

    Equal `vocabularies` share their messages.
    """
    texts, groups = list(texts), defaultdict(list)
    for name, vocabulary in vocabularies.items():
        groups[vocabulary.tokenizer, tuple(vocabulary.words)].append(name)
    for (tokenizer, _), names in groups.items():
        sentences = ((location, tokenizer(text)) for location, text in texts)
        fraction, locations = count_unknown_words(vocabularies[names[0]], sentences)
        models = ", ".join(names)
        for location in locations:
            yield f"{location}{source_suffix} has no word known to {models}."
        yield f"Words{source_suffix} unknown to {models}: {fraction:.1%}."


def count_unknown_words[Location](
    vocabulary: Vocabulary, sentences: Iterable[tuple[Location, Words]]
) -> tuple[float, list[Location]]:
    """Return the fraction of words outside `vocabulary`, and the all-unknown `sentences`' keys."""
    ordinary, total, known_count, locations = set(vocabulary.ordinary_words), 0, 0, []
    for location, words in sentences:
        match_count = sum(map(ordinary.__contains__, words))
        total, known_count = total + len(words), known_count + match_count
        if words and not match_count:
            locations.append(location)
    return (total - known_count) / max(1, total), locations


def find_dropped_symbols(text: str, tokenizer: Tokenizer) -> list[str]:
    """Return the unique emoji, symbols and blanks in `text` that `tokenizer` drops, in order."""
    return [piece for piece in dict.fromkeys(_SYMBOL.findall(text)) if not tokenizer(piece)]


def is_blank(piece: str) -> bool:
    return piece[0] in "_\uff3f"
