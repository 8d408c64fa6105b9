"""Maps words to ids."""

from collections.abc import Iterable, Sequence

from svae.text.tokenizer import WORD_TOKENIZER, Tokenizer

# No tokenizer produces these, but for the `<unk>` of text that is already tokenized.
END_WORD, UNKNOWN_WORD, BLANK_WORD, REST_WORD = SPECIAL_WORDS = ("</s>", "<unk>", "___", "...")
END_ID, UNKNOWN_ID, BLANK_ID, REST_ID = range(len(SPECIAL_WORDS))
MARKER_IDS = (BLANK_ID, REST_ID)  # an imputer reads these; no model outputs them
NON_WORD_IDS = (UNKNOWN_ID, *MARKER_IDS)  # excluded from samples and imputed words


class Vocabulary:
    """The special words, then `words`, which are in descending order of frequency."""

    def __init__(self, words: Iterable[str], tokenizer: Tokenizer = WORD_TOKENIZER) -> None:
        self.tokenizer = tokenizer  # of the corpus; all other input must use it too
        self.words = [*SPECIAL_WORDS, *words]
        self._ids = {word: index for index, word in enumerate(self.words)}

    def __len__(self) -> int:
        return len(self.words)

    def __contains__(self, word: object) -> bool:
        return word in self._ids

    @property
    def ordinary_words(self) -> list[str]:
        return self.words[len(SPECIAL_WORDS) :]

    def to_ids(self, words: Iterable[str], extra_words: Sequence[str] = ()) -> list[int]:
        """Return the ids of `words`. Those of `extra_words` follow the vocabulary's last id."""
        if not extra_words:
            return [self._ids.get(word, UNKNOWN_ID) for word in words]
        extra_ids = {word: index for index, word in enumerate(extra_words, len(self))}
        return [extra_ids.get(word, self._ids.get(word, UNKNOWN_ID)) for word in words]

    def to_words(self, ids: Iterable[int], extra_words: Sequence[str] = ()) -> list[str]:
        size = len(self.words)
        return [self.words[i] if i < size else extra_words[i - size] for i in ids]

    def find_unknown_words(self, words: Sequence[str]) -> list[str]:
        """Return the unique `words` that are not in the vocabulary, in order."""
        return [word for word in dict.fromkeys(words) if word not in self]


def get_default_min_count(sentence_count: int) -> int:
    """Return the paper's 7 for a large `sentence_count`, and less to limit unknown words."""
    return min(7, max(1, round((sentence_count / 10_000) ** 0.5)))
