"""A tokenized corpus, as flat arrays that can be memory-mapped."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path

import numpy as np

from svae import storage
from svae.errors import InputError
from svae.text.tokenizer import (
    MAX_SEQUENCE_LENGTH,
    WORD_TOKENIZER,
    Tokenizer,
    get_stored_tokenizer,
    is_phrase,
)
from svae.text.vocabulary import END_ID, Vocabulary

_CHUNK_SIZE = 1 << 22  # tokens handled at once, since NumPy widens indices to 64 bits


@dataclass(frozen=True)
class Corpus:
    """Sentences of 1 to 39 tokens. No word is dropped, so any vocabulary can encode it."""

    words: list[str]  # by descending frequency
    counts: np.ndarray  # of each word
    tokens: np.ndarray  # indices into `words`, for all sentences concatenated
    lengths: np.ndarray  # of each sentence
    too_long: int = 0  # counts of skipped lines
    wordless: int = 0
    tokenizer: Tokenizer = WORD_TOKENIZER

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths, dtype=np.int64) - self.lengths

    @cached_property
    def fingerprint(self) -> str:
        return storage.compute_fingerprint(" ".join(self.words), self.tokens, self.lengths)

    def iterate_sentences(self, rows: Iterable[int] | None = None) -> Iterator[list[str]]:
        words, tokens = np.array(self.words, dtype=object), np.asarray(self.tokens)
        for row in range(len(self)) if rows is None else rows:
            start = self.starts[row]
            yield words[tokens[start : start + self.lengths[row]]].tolist()

    def count_token_ids(self, vocabulary: Vocabulary) -> np.ndarray:
        """Return the frequency of each id of `vocabulary`, including the unknown and end tokens."""
        counts = np.bincount(vocabulary.to_ids(self.words), self.counts, len(vocabulary))
        counts[END_ID] = len(self)
        return counts.astype(np.int64)

    def is_unsegmented(self) -> bool:
        """Return whether most characters are in tokens that are unsegmented phrases."""
        sizes = self.counts * np.fromiter(map(len, self.words), np.int64)
        return 2 * sizes[np.fromiter(map(is_phrase, self.words), bool)].sum() > sizes.sum()

    def describe_size(self) -> str:
        return (
            f"{len(self):,} sentences of {len(self.tokens):,} words. Skipped {self.too_long:,} "
            f"lines of {MAX_SEQUENCE_LENGTH} words or more and {self.wordless:,} with no word."
        )

    def save(self, directory: Path) -> None:
        for name in ("counts", "tokens", "lengths"):
            with storage.open_atomic(directory / f"{name}.npy") as file:
                np.save(file, getattr(self, name))
        skipped = {"too_long": self.too_long, "wordless": self.wordless}
        metadata = {"tokenizer": self.tokenizer.name, **skipped, "words": self.words}
        storage.write_json(directory / "corpus.json", metadata, indent=None)

    @classmethod
    def load(cls, directory: Path) -> "Corpus":
        if not (directory / "corpus.json").exists():
            problem = f"{directory} is a directory that `svae prepare` did not write."
            raise InputError(f"{problem} Name its files instead.")
        fields = storage.read_json(directory / "corpus.json")
        for name in ("counts", "tokens", "lengths"):
            with storage.translate_read_errors(path := directory / f"{name}.npy"):
                fields[name] = np.load(path, mmap_mode="c")
        with storage.translate_read_errors(directory / "corpus.json"):
            fields["tokenizer"] = get_stored_tokenizer(fields)
            return cls(**fields)

    @classmethod
    def from_sentences(
        cls,
        sentences: Iterable[list[str]],
        name: str = "The text",
        tokenizer: Tokenizer = WORD_TOKENIZER,
    ) -> "Corpus":
        """Build a corpus from `sentences` in one pass, with four bytes of memory per token."""
        word_ids: dict[str, int] = defaultdict(count().__next__)
        stream, lengths, too_long, wordless = array("i"), array("h"), 0, 0
        for sentence in sentences:
            if not sentence:
                wordless += 1
            elif len(sentence) >= MAX_SEQUENCE_LENGTH:
                too_long += 1
            else:
                stream.extend(map(word_ids.__getitem__, sentence))
                lengths.append(len(sentence))
        if not lengths:
            problem = f"{name} has no sentence of 1 to {MAX_SEQUENCE_LENGTH - 1} words"
            skipped = f"{too_long:,} lines are longer and {wordless:,} have no word"
            raise InputError(f"{problem}: {skipped}. Give a sentence a line, or add --split.")

        tokens = np.frombuffer(stream, dtype=np.int32)
        chunks = np.split(tokens, range(_CHUNK_SIZE, len(tokens), _CHUNK_SIZE))
        counts = np.zeros(len(word_ids), dtype=np.int64)
        for chunk in chunks:
            counts += np.bincount(chunk, minlength=len(counts))
        order = np.argsort(-counts, kind="stable")
        rank = np.argsort(order)
        for chunk in chunks:
            chunk[:] = rank[chunk]
        words = np.array(list(word_ids), dtype=object)[order].tolist()
        return cls(words, counts[order], tokens, np.asarray(lengths), too_long, wordless, tokenizer)
