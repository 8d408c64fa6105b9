"""The embedding table: skip-gram vectors (section 4.1.1) or pretrained ones, and whitening."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from svae import storage
from svae.errors import InputError
from svae.text.corpus import Corpus
from svae.text.install_gensim import require_gensim
from svae.text.tokenizer import LEGACY_TOKENIZER, Tokenizer, get_stored_tokenizer
from svae.text.vocabulary import (
    BLANK_ID,
    END_WORD,
    REST_ID,
    SPECIAL_WORDS,
    UNKNOWN_ID,
    UNKNOWN_WORD,
    Vocabulary,
    get_default_min_count,
)

EMBEDDING_SIZE = 100
WHITENED_NORM = 5.0
SKIP_GRAM_EPOCHS = 10
MAX_DETERMINISTIC_TOKENS = 2_000_000  # gensim is deterministic only on one thread, which is slow

# The first column of a whitened table is 1 for words and 0 for an imputer's markers. The zero
# vector of a blank would otherwise lie among the centred words, where no gate can detect it.
WORD_FLAG_COLUMN = 0

# For `EmbeddingTable.build_coded_vectors`. A word's rank is its index by descending frequency.
SEMANTIC_COLUMNS = slice(1, 61)
SEMANTIC_FRACTION = 0.5  # of a rare word's squared norm
HALF_WEIGHT_RANK, UNKNOWN_RANK = 200, 500


@dataclass(frozen=True)
class EmbeddingTable:
    vocabulary: Vocabulary
    vectors: np.ndarray  # [vocabulary, EMBEDDING_SIZE], float16 as stored
    counts: np.ndarray  # of each word, in the text that its vector comes from
    whitened: bool = False

    @property
    def tokenizer(self) -> Tokenizer:
        return self.vocabulary.tokenizer

    @cached_property
    def fingerprint(self) -> str:
        recorded = "" if self.tokenizer == LEGACY_TOKENIZER else self.tokenizer.name
        return storage.compute_fingerprint(" ".join(self.vocabulary.words), self.vectors, recorded)

    def save(self, directory: Path) -> None:
        arrays = {"vectors": self.vectors, "counts": self.counts}
        storage.write_arrays(directory / "vectors.safetensors", arrays)
        metadata = {"tokenizer": self.tokenizer.name, "whitened": self.whitened}
        words = {"words": self.vocabulary.ordinary_words}
        storage.write_json(directory / "vocabulary.json", metadata | words, indent=0)

    @classmethod
    def load(cls, directory: Path) -> "EmbeddingTable":
        content = storage.read_json(directory / "vocabulary.json")
        arrays = storage.read_arrays(directory / "vectors.safetensors")
        with storage.translate_read_errors(directory):
            vocabulary = Vocabulary(content["words"], get_stored_tokenizer(content))
            return cls(vocabulary, **arrays, whitened=content["whitened"])

    def is_compatible(self, tokenizer: Tokenizer) -> bool:
        counts = self.counts[len(SPECIAL_WORDS) :]
        return tokenizer.is_compatible(self.vocabulary.ordinary_words, counts)

    def truncate_vocabulary(self, word_count: int) -> "EmbeddingTable":
        vocabulary = Vocabulary(self.vocabulary.ordinary_words[:word_count], self.tokenizer)
        size = len(vocabulary)
        return EmbeddingTable(vocabulary, self.vectors[:size], self.counts[:size], self.whitened)

    def whiten_vectors(self) -> "EmbeddingTable":
        """Return a table that is centred, decorrelated and scaled to `WHITENED_NORM`."""
        if self.whitened:
            return self
        centred = self.vectors.astype(np.float64)
        centred -= centred.mean(axis=0)
        components = np.linalg.svd(centred, full_matrices=False).U
        width = self.vectors.any(axis=0).sum()  # narrower pretrained vectors are padded with zeros
        scaled = components[:, : min(len(centred) - 1, EMBEDDING_SIZE - 1, width)]
        scaled *= np.sqrt(WHITENED_NORM**2 - 1) / np.linalg.norm(scaled, axis=1, keepdims=True)
        vectors = np.zeros_like(self.vectors)
        vectors[:, 1 : 1 + scaled.shape[1]] = scaled
        vectors[:, WORD_FLAG_COLUMN] = 1
        vectors[BLANK_ID] = vectors[REST_ID, WORD_FLAG_COLUMN] = 0
        return replace(self, vectors=vectors, whitened=True)

    def build_coded_vectors(self) -> np.ndarray:
        """Return autoencoder inputs: a semantic part concatenated with a pseudorandom code.

        The semantic part is the leading components, scaled down for frequent words so that a mean
        gives "the" little weight. The code restores the norm, so that no word is harder to copy,
        and separates near-synonyms. Stored models depend on the exact values.
        """
        size, width = len(self.vectors), EMBEDDING_SIZE - SEMANTIC_COLUMNS.stop
        rank = np.maximum(0, np.arange(size, dtype=np.float32) - REST_ID)
        rank[UNKNOWN_ID] = UNKNOWN_RANK
        fraction = (SEMANTIC_FRACTION * (rank / (rank + HALF_WEIGHT_RANK)) ** 2)[:, None]
        semantic = self.vectors[:, SEMANTIC_COLUMNS].astype(np.float32)
        semantic /= np.linalg.norm(semantic, axis=1, keepdims=True).clip(min=1e-6)
        digest = np.frombuffer(hashlib.shake_128(b"codes").digest(size * width), np.uint8)
        codes = (2 * (digest.reshape(size, width) & 1).astype(np.float32) - 1) / width**0.5
        parts = np.hstack([fraction**0.5 * semantic, (1 - fraction) ** 0.5 * codes])
        is_word = self.vectors[:, [WORD_FLAG_COLUMN]].astype(np.float32)
        return is_word * np.hstack([is_word, (WHITENED_NORM**2 - 1) ** 0.5 * parts])

    def extend_vocabulary(self, other: "EmbeddingTable") -> "EmbeddingTable":
        """Append the words that only `other` has, rotated to align the shared words' vectors."""
        from scipy.linalg import orthogonal_procrustes

        other = other.whiten_vectors() if self.whitened else other
        new = self.vocabulary.find_unknown_words(other.vocabulary.words)
        shared = [word for word in other.vocabulary.words if word in self.vocabulary]
        columns = slice(1 if self.whitened else 0, None)
        source = other.vectors[other.vocabulary.to_ids(shared), columns].astype(np.float64)
        target = self.vectors[self.vocabulary.to_ids(shared), columns].astype(np.float64)
        rotation, _ = orthogonal_procrustes(source, target)
        added = other.vectors[other.vocabulary.to_ids(new)]
        added[:, columns] = added[:, columns] @ rotation
        vocabulary = Vocabulary(self.vocabulary.ordinary_words + new, self.tokenizer)
        vectors = np.concatenate([self.vectors, added])
        counts = np.concatenate([self.counts, other.counts[other.vocabulary.to_ids(new)]])
        return EmbeddingTable(vocabulary, vectors, counts, self.whitened)


def list_frequent_words(corpus: Corpus, min_count: int | None) -> list[str]:
    """Return the words of `corpus` that occur at least `min_count` times."""
    min_count = min_count or get_default_min_count(len(corpus))
    common = corpus.words[: (corpus.counts >= min_count).sum()]
    if not (words := [word for word in common if word != UNKNOWN_WORD]):
        raise InputError(f"No word occurs {min_count} times. Give more text, or lower --min-count.")
    return words


def build_embedding_table(
    corpus: Corpus, words: list[str], pretrained: Mapping[str, np.ndarray], seed: int = 0
) -> EmbeddingTable:
    """Build a table for `words` from `pretrained` vectors of any width. Missing ones are random."""
    matrix = np.array(list(pretrained.values()), dtype=np.float64)
    if matrix.shape[1] > EMBEDDING_SIZE:  # project onto the leading singular vectors
        matrix = matrix @ np.linalg.svd(matrix, full_matrices=False).Vh[:EMBEDDING_SIZE].T
    vocabulary, width = Vocabulary(words, corpus.tokenizer), matrix.shape[1]
    scale = np.sqrt(np.mean(matrix**2))
    vectors = np.zeros((len(vocabulary), EMBEDDING_SIZE), dtype=np.float16)
    vectors[:, :width] = np.random.default_rng(seed).normal(0, scale, (len(vocabulary), width))
    vectors[vocabulary.to_ids(pretrained), :width] = matrix
    vectors[BLANK_ID] = 0
    return EmbeddingTable(vocabulary, vectors, corpus.count_token_ids(vocabulary))


def train_skip_gram(
    corpus: Corpus,
    min_count: int | None = None,
    seed: int = 0,
    on_epoch: Callable[[], None] = lambda: None,
    epochs: int = SKIP_GRAM_EPOCHS,
) -> EmbeddingTable:
    """Train the paper's vectors on `corpus`: 100 dimensions, window 5, five negative samples."""
    require_gensim("Learning word vectors")
    from gensim.models import Word2Vec
    from gensim.models.callbacks import CallbackAny2Vec
    from gensim.models.word2vec import LineSentence

    class Progress(CallbackAny2Vec):
        def on_epoch_end(self, model: Word2Vec) -> None:
            on_epoch()

    vocabulary = Vocabulary(list_frequent_words(corpus, min_count), corpus.tokenizer)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "corpus.txt"  # from a file, gensim's threads need no GIL
        with path.open("w", encoding="utf-8") as file:
            for sentence in corpus.iterate_sentences():
                known = (word if word in vocabulary else UNKNOWN_WORD for word in sentence)
                file.write(f"{' '.join(known)} {END_WORD}\n")
        # On Windows, gensim's C++ silently reads nothing from a path that is not ASCII.
        name = str(path)
        text = {"corpus_file": name} if name.isascii() else {"sentences": LineSentence(name)}
        learned = Word2Vec(
            **text,
            sg=1,
            vector_size=EMBEDDING_SIZE,
            window=5,
            negative=5,
            epochs=epochs,
            min_count=1,
            seed=seed,
            workers=1 if len(corpus.tokens) <= MAX_DETERMINISTIC_TOKENS else os.cpu_count() or 1,
            callbacks=[Progress()],
        ).wv

    # A special word that the text lacks gets a random vector, with the end word's norm.
    scale = np.linalg.norm(learned[END_WORD]) / np.sqrt(EMBEDDING_SIZE)
    noise = np.random.default_rng(seed).normal(0, scale, (len(SPECIAL_WORDS), EMBEDDING_SIZE))
    noise[BLANK_ID] = 0
    rows = [learned[w] if w in learned else noise[i] for i, w in enumerate(vocabulary.words)]
    counts = corpus.count_token_ids(vocabulary)
    return EmbeddingTable(vocabulary, np.array(rows, dtype=np.float16), counts)
