"""Builds a corpus and its embedding table from text files."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

import numpy as np

from svae import storage
from svae.checkpoint.format import EMBEDDING_FILES, WORDS_DIRECTORY
from svae.checkpoint.transaction import create_directory
from svae.errors import InputError
from svae.files.options import DEFAULT_READ_OPTIONS, ReadOptions
from svae.files.reader import load_corpus
from svae.files.word_vectors import read_vectors
from svae.progress import Reporter
from svae.text.corpus import Corpus
from svae.text.embeddings import (
    EMBEDDING_SIZE,
    SKIP_GRAM_EPOCHS,
    EmbeddingTable,
    build_embedding_table,
    list_frequent_words,
    train_skip_gram,
)
from svae.text.tokenizer import TOKENIZERS, WORD_TOKENIZER, Tokenizer, TokenizerName

HELD_OUT_FILE = "held-out.txt"
CORPUS_FILES = "corpus.json", "counts.npy", "tokens.npy", "lengths.npy", HELD_OUT_FILE
PREPARED_FILES = [*EMBEDDING_FILES, *map(Path, CORPUS_FILES)]


def prepare_corpus(
    files: Sequence[Path],
    output_directory: Path,
    reporter: Reporter,
    *,
    sample: int | None = None,
    hold_out: int = 0,
    min_count: int | None = None,
    seed: int = 0,
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    tokens: TokenizerName | None = None,
    vectors: Path | None = None,
) -> None:
    """Write a reusable corpus to `output_directory`, with disjoint splits (section 4.1.1)."""
    with create_directory(output_directory, PREPARED_FILES) as staged:
        corpus = read_corpus(files, read_options, reporter, select_tokenizer(tokens, files))
        held_out: list[str] = []
        if sample or hold_out:
            corpus, held_out = split_corpus(corpus, sample, hold_out, seed)
            reporter.log_message(f"Kept {len(corpus):,} sentences and held out {len(held_out):,}.")
        learn_embeddings(corpus, min_count, seed, reporter, vectors).save(staged / WORDS_DIRECTORY)
        if held_out:
            with storage.open_atomic(staged / HELD_OUT_FILE) as file:
                file.write("".join(f"{line}\n" for line in held_out).encode())
        corpus.save(staged)


def select_tokenizer(
    tokens: TokenizerName | None, files: Sequence[Path], inherited: Tokenizer | None = None
) -> Tokenizer:
    """Return the `inherited` tokenizer, else that of a prepared corpus, else `tokens`."""
    corpus = Corpus.load(files[0]) if len(files) == 1 and files[0].is_dir() else None
    prepared = corpus.tokenizer if corpus else None
    if inherited and prepared and inherited.option != prepared.option:
        raise InputError(
            f"{files[0]} is tokenized by {prepared.option}, and the model by {inherited.option}. "
            f"Prepare it again with --tokens {inherited.option}."
        )
    if (
        corpus
        and inherited
        and inherited != prepared
        and not inherited.is_compatible(corpus.words, corpus.counts)
    ):
        raise InputError(
            f"{files[0]} keeps combining marks, and that model drops them. Train a new model."
        )
    tokenizer = inherited or prepared or TOKENIZERS[tokens or WORD_TOKENIZER.name]
    if tokens and tokens != tokenizer.option:
        owner = "That model" if inherited else files[0]
        raise InputError(f"{owner} has --tokens {tokenizer.option}, not {tokens}. Omit it.")
    return tokenizer


def read_corpus(
    files: Sequence[Path], read_options: ReadOptions, reporter: Reporter, tokenizer: Tokenizer
) -> Corpus:
    with reporter.show_stage("Reading"):
        corpus = load_corpus(files, read_options, tokenizer, reporter.log_message)
    if corpus.tokenizer == WORD_TOKENIZER and corpus.is_unsegmented():
        raise InputError(
            "This text has no spaces between its words, so each phrase would be one word. "
            "Add --tokens characters, or segment it first and add --tokens spaces."
        )
    reporter.log_message(f"Read {corpus.describe_size()}")
    return corpus


def split_corpus(
    corpus: Corpus, sample: int | None, hold_out: int, seed: int
) -> tuple[Corpus, list[str]]:
    """Return `sample` training sentences and `hold_out` test sentences, with no overlap."""
    order = np.random.default_rng(seed).permutation(len(corpus))
    join = corpus.tokenizer.join
    held_out = [join(words) for words in corpus.iterate_sentences(order[:hold_out])]
    excluded = set(held_out)
    remaining = corpus.iterate_sentences(order[hold_out:])
    rest = (words for words in remaining if join(words) not in excluded)
    subset = Corpus.from_sentences(islice(rest, sample)) if hold_out < len(corpus) else None
    if subset is None or len(subset) < (sample or 1):
        raise InputError(
            f"Only {len(subset or ()):,} sentences are left after holding out {hold_out:,}. "
            "Lower --sample or --hold-out, or give more text."
        )
    subset = replace(subset, tokenizer=corpus.tokenizer)
    return replace(subset, too_long=corpus.too_long, wordless=corpus.wordless), held_out


def learn_embeddings(
    corpus: Corpus,
    min_count: int | None,
    seed: int,
    reporter: Reporter,
    vectors: Path | None = None,
) -> EmbeddingTable:
    words = list_frequent_words(corpus, min_count)
    if vectors:
        return build_embedding_table(corpus, words, _import_vectors(vectors, words, reporter), seed)
    reporter.log_message(f"Learning skip-gram vectors for {len(words):,} words.")
    epochs = count(1)

    def report_epoch() -> None:
        reporter.update_progress(next(epochs) / SKIP_GRAM_EPOCHS)

    with reporter.show_stage("Word vectors"):
        return train_skip_gram(corpus, min_count, seed, report_epoch)


def _import_vectors(path: Path, words: list[str], reporter: Reporter) -> dict[str, np.ndarray]:
    with reporter.show_stage("Word vectors"):
        vectors = read_vectors(path, words)
    if not vectors:
        raise InputError(f"{path} has no word of the text. Give vectors for its language.")
    width = len(next(iter(vectors.values())))
    reporter.log_message(
        f"{path} has vectors for {len(vectors):,} of {len(words):,} words, in {width} dimensions"
        + (f", reduced to {EMBEDDING_SIZE}." if width > EMBEDDING_SIZE else ".")
    )
    if missing := [word for word in words if word not in vectors]:
        reporter.log_message(
            f"The other {len(missing):,}, such as {missing[0]!r}, get random vectors."
        )
    return vectors


def load_or_learn_embeddings(
    files: Sequence[Path],
    corpus: Corpus,
    min_count: int | None,
    seed: int,
    reporter: Reporter,
    vectors: Path | None = None,
) -> EmbeddingTable:
    """Load the embedding table of a prepared directory in `files`, or learn one from `corpus`."""
    if vectors or not files[0].is_dir():
        return learn_embeddings(corpus, min_count, seed, reporter, vectors)
    table = EmbeddingTable.load(files[0] / WORDS_DIRECTORY)
    if min_count is None:
        return table
    word_count = len(list_frequent_words(corpus, min_count))
    if word_count > len(table.vocabulary.ordinary_words):
        raise InputError(f"{files[0]} lacks words that rare. Prepare with --min-count {min_count}.")
    return table.truncate_vocabulary(word_count)
