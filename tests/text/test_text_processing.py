import unicodedata
from random import Random

import numpy as np
import pytest
from conftest import make_toy_sentences
from hypothesis import given
from hypothesis import strategies as st

from svae import InputError, storage, tokenize
from svae.files.reader import load_corpus
from svae.text.corpus import Corpus
from svae.text.embeddings import SEMANTIC_COLUMNS, WORD_FLAG_COLUMN, train_skip_gram
from svae.text.gaps import mask_tokens, parse_gaps
from svae.text.tokenizer import CHARACTER_TOKENIZER, SPACE_TOKENIZER
from svae.text.vocabulary import BLANK_ID, SPECIAL_WORDS, get_default_min_count

word_lists = st.lists(st.from_regex(r"[a-z]{1,3}", fullmatch=True), min_size=1, max_size=45)


@pytest.mark.parametrize(
    "text, words",
    [
        ("Don\u2019t stop, Anna.", ["don't", "stop", "anna"]),
        (
            "'Tis 41.1% of the dogs' well-fed_pups",
            ["tis", "41", "1", "of", "the", "dogs", "well", "fed", "pups"],
        ),
        (unicodedata.normalize("NFD", "Caf\u00e9"), ["caf\u00e9"]),
        ("?! ...", []),
        ("I do n't know, and she CA N\u2019T", ["i", "don't", "know", "and", "she", "can't"]),
        ("rock n'tumble", ["rock", "n'tumble"]),
    ],
)
def test_tokenize_lowercases_and_strips_punctuation(text, words):
    assert tokenize(text) == words


@given(st.text())
def test_tokenize_is_idempotent_and_emits_no_special_word(text):
    words = tokenize(text)
    assert tokenize(" ".join(words)) == words
    assert not set(words) & set(SPECIAL_WORDS)


@given(st.lists(word_lists, max_size=8))
def test_corpus_round_trips_sentences_under_length_limit(sentences):
    corpus = Corpus.from_sentences([["a"], [], *sentences])
    short = [words for words in sentences if len(words) < 40]
    assert list(corpus.iterate_sentences()) == [["a"], *short]
    assert (corpus.too_long, corpus.wordless) == (len(sentences) - len(short), 1)
    assert corpus.counts.tolist() == sorted(np.bincount(corpus.tokens), reverse=True)


def test_loaded_corpus_is_memory_mapped(tmp_path):
    corpus = Corpus.from_sentences([["a", "b"], ["b"]])
    corpus.save(tmp_path)
    loaded = load_corpus([tmp_path])
    assert isinstance(loaded.tokens, np.memmap)
    assert loaded.fingerprint == corpus.fingerprint


def test_default_min_count_grows_with_corpus_size():
    assert [get_default_min_count(n) for n in (2_000, 50_000, 600_000, 2_500_000)] == [1, 2, 7, 7]


def test_embedding_table_is_deterministic_and_supports_whitening_and_extension():
    corpus = Corpus.from_sentences([*map(tokenize, make_toy_sentences(200)), ["once"]])
    table = train_skip_gram(corpus, min_count=2)
    assert "once" not in table.vocabulary
    assert table.fingerprint == train_skip_gram(corpus, min_count=2).fingerprint

    whitened = table.whiten_vectors()
    assert not whitened.vectors[BLANK_ID].any()
    extended = whitened.extend_vocabulary(train_skip_gram(corpus, min_count=1))
    assert extended.vocabulary.words == [*whitened.vocabulary.words, "once"]
    assert np.array_equal(extended.vectors[:-1], whitened.vectors)
    words = extended.vectors[len(SPECIAL_WORDS) :].astype(float)
    assert np.linalg.norm(words, axis=1) == pytest.approx(5, abs=0.01)
    assert (words[:, WORD_FLAG_COLUMN] == 1).all()


@pytest.mark.parametrize(
    "text, words",
    [
        ("We need more ___.", "we need more ___"),
        ("_____ is here, __", "___ is here ___"),
        ("We need\u2026", "we need ..."),
        ('"Well... we need ___ ..." ', "well we need ___ ..."),
        ("We need more _", "we need more ___"),
        ("_ need snake_case and _stress_ ___", "___ need snake case and stress ___"),
        ("We need more ..", "we need more ..."),
        ("I ... more water.", "i ___ more water"),
        ("I\u2026 more water..", "i ___ more water ..."),
    ],
)
def test_parse_gaps_recognizes_blanks_and_ellipses(text, words):
    assert parse_gaps(text) == words.split()


@pytest.mark.parametrize(
    "text, tokenizer, expected",
    [
        ("We need more _", SPACE_TOKENIZER, "We need more ___"),
        ("We need more ..", SPACE_TOKENIZER, "We need more ..."),
        ("I ... more water .", SPACE_TOKENIZER, "I ___ more water ."),
        ("a _ ... ___", SPACE_TOKENIZER, "a _ \u2026 ___"),
        ("我们_水", CHARACTER_TOKENIZER, "我 们 ___ 水"),
    ],
)
def test_parse_gaps_recognizes_short_markers_with_other_tokenizers(text, tokenizer, expected):
    assert parse_gaps(text, tokenizer=tokenizer) == expected.split()


@pytest.mark.parametrize(
    "text, cause",
    [("we need more.", "no gap"), ("___ ...", "no words"), ("a" + " ___" * 11, "limit is 10")],
)
def test_parse_gaps_rejects_invalid_input(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_gaps(text)


@given(word_lists.filter(lambda words: len(words) > 1), st.integers(1, 4), st.integers())
def test_mask_tokens_targets_restore_sentence(words, scenario, seed):
    masked, targets = mask_tokens(words, scenario, Random(seed))
    assert parse_gaps(" ".join(masked)) == masked
    gap = masked.index("..." if scenario == 3 else "___")
    assert masked[:gap] + targets + masked[gap + 1 :] == words
    assert gap >= len(words) - {1: 1, 4: len(words)}.get(scenario, max(1, round(len(words) / 5)))


def test_coded_vectors_downweight_frequent_words_and_are_stable(default_models):
    table = default_models["svae"].checkpoint.embeddings
    coded = table.build_coded_vectors()
    words = coded[len(SPECIAL_WORDS) :]
    np.testing.assert_allclose(np.linalg.norm(words, axis=1), 5, rtol=1e-4)
    the, harbour = np.linalg.norm(
        coded[table.vocabulary.to_ids(["the", "harbour"]), SEMANTIC_COLUMNS], axis=1
    )
    assert the < harbour / 50
    # A word's vector is independent of later words, so that the vocabulary can be extended.
    assert np.array_equal(table.truncate_vocabulary(100).build_coded_vectors(), coded[:104])
    assert (
        storage.compute_fingerprint(words[:1000, SEMANTIC_COLUMNS.stop :] > 0) == "ab140e46ad42f011"
    )


def test_held_out_toy_sentences_are_not_in_the_training_text(toy_text_file):
    assert not set(make_toy_sentences(100, seed=1)) & set(toy_text_file.read_text().splitlines())
