"""Tests of each tokenizer through file reading, training and inference."""

import json
import random
import re
import shutil
import tempfile
import unicodedata

import numpy as np
import pandas as pd
import pytest
from conftest import FIXTURES_DIRECTORY, TINY_FLAGS, train_tiny_model
from hypothesis import given
from hypothesis import strategies as st
from page_helpers import open_page
from streamlit import cache_resource

import svae
from svae.analysis.collection import Collection
from svae.experiments.report import get_shared_tokenizer
from svae.text.corpus import Corpus
from svae.text.embeddings import EmbeddingTable, train_skip_gram
from svae.text.gaps import parse_gaps
from svae.text.tokenizer import (
    CHARACTER_TOKENIZER,
    LEGACY_TOKENIZER,
    SPACE_TOKENIZER,
    TOKENIZERS,
    WORD_TOKENIZER,
)
from svae.text.vocabulary import UNKNOWN_ID

HINDI, CHINESE = "हमें और पानी चाहिए", "我们需要更多的水。"
TRAINING_FLAGS = [*TINY_FLAGS, "--steps=2", "--device=cpu"]


def write_shuffled_text(path, pieces, separator=" "):
    rng = random.Random(0)
    lines = (separator.join(rng.sample(pieces, len(pieces))) for _ in range(40))
    path.write_text("\n".join(lines), encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def chinese(tmp_path_factory):
    directory = tmp_path_factory.mktemp("chinese")
    text = write_shuffled_text(directory / "text.txt", list(CHINESE[:-1]), "")
    train_tiny_model(text, directory / "model", tokens="characters")
    train_tiny_model(text, directory / "model", options={"task": "imputation"})
    return text, directory / "model"


@pytest.mark.parametrize(
    "text", [HINDI, "İyi günler", "น้ำ ดื่ม", "می\u200cروم آب", "שָׁלוֹם עוֹלָם", "ọ̀rọ̀ Yorùbá"]
)
def test_tokenize_preserves_combining_marks(text):
    assert svae.tokenize(text) == unicodedata.normalize("NFC", text.lower()).split()


def test_tokenize_drops_emoji_marks():
    assert svae.tokenize("I \u2764\ufe0fyou 1\ufe0f\u20e3") == ["i", "you", "1"]


@given(st.text() | st.text("aB1_'`\u2019 -\u0301\u093e\u00ad"))
def test_legacy_tokenizer_matches_original_regex(text):
    plain = re.sub(
        "[\u2018\u2019\u02bc\u00b4`]", "'", re.sub("[\u00ad\u2060\ufeff]", "", text.lower())
    )
    assert LEGACY_TOKENIZER(text) == re.findall(
        r"[^\W_]+(?:'[^\W_]+)*", unicodedata.normalize("NFC", plain)
    )


@pytest.mark.parametrize("tokenizer", TOKENIZERS.values(), ids=TOKENIZERS)
@given(text=st.text("aB1_'.<>/s 水。\u093e"))
def test_join_and_tokenize_round_trip(tokenizer, text):
    words = tokenizer(text)
    assert tokenizer(tokenizer.join(words)) == words
    assert tokenizer.split_output(tokenizer.join([*words, "<unk>"])) == [*words, "<unk>"]


def test_parse_gaps_supports_each_tokenizer():
    assert parse_gaps("我们___水……", tokenizer=CHARACTER_TOKENIZER) == [
        "我",
        "们",
        "___",
        "水",
        "...",
    ]
    tokens = parse_gaps("Call __init__ ... , ___ ...", tokenizer=SPACE_TOKENIZER)
    assert tokens == ["Call", "__init__", "\u2026", ",", "___", "..."]
    with pytest.raises(svae.InputError, match="no words"):
        parse_gaps("___ ...", tokenizer=SPACE_TOKENIZER)


@pytest.mark.parametrize("line", [CHINESE, "もっと水が必要になります。", "เราต้องการน้ำมากกว่านี้"])
@pytest.mark.parametrize("command", ["train", "prepare"])
def test_unsegmented_text_error_suggests_character_tokens(run_cli, tmp_path, command, line):
    (tmp_path / "text").write_text(line, encoding="utf-8")
    result = run_cli(command, tmp_path / "text", "--out", tmp_path / "out")
    assert result.code and "--tokens characters" in result.err


@pytest.mark.parametrize("line", ["我们 需要 更多 的 水", "우리는 물이 더 필요합니다", HINDI])
def test_spaced_text_is_not_unsegmented(line):
    assert not Corpus.from_sentences([WORD_TOKENIZER(line)]).is_unsegmented()


def test_character_model_encodes_and_decodes_characters(chinese, run_cli):
    text, directory = chinese
    model = svae.load(directory, "cpu")
    assert list(model.attention(CHINESE).word) == list(CHINESE[:-1])
    assert model.unknown_words("我要茶") == ["茶"]
    outputs = [*model.reconstruct(CHINESE), model.candidates(CHINESE)[0].text]
    outputs += list(model.impute("我们___更___").text)
    assert any(len(output) > 1 for output in outputs) and " " not in "".join(outputs)
    assert (
        len(run_cli("attention", "-", "--model", directory, stdin=CHINESE).out.splitlines())
        == 1 + 8
    )
    report = json.loads(
        run_cli("evaluate", "reconstruction", text, "--model", directory, "--json").out
    )
    assert report["tables"]["scores"][0]["ceiling"] == pytest.approx(100)
    mixed = run_cli("evaluate", "latent", text, "--model", directory, "--model", "svae")
    assert mixed.code and "one at a time" in mixed.err


@pytest.mark.parametrize("option", ["--words-from", "--init-from"])
def test_training_inherits_tokenizer_from_source_model(chinese, run_cli, tmp_path, option):
    text, directory = chinese
    command = ["train", text, "--out", tmp_path / "new", option, directory, *TRAINING_FLAGS]
    assert "has --tokens characters" in run_cli(*command, "--tokens", "spaces").err
    assert not run_cli(*command).code
    assert svae.load(tmp_path / "new").tokenizer == CHARACTER_TOKENIZER
    resumed = run_cli("train", text, "--out", tmp_path / "new", option, directory, "--resume")
    assert "already finished" in resumed.err


def test_prepared_directory_preserves_pretokenized_text(run_cli, tmp_path):
    tokens = ["do", "n't", ",", "<unk>", "N", "..."]
    text, data = write_shuffled_text(tmp_path / "text", tokens), tmp_path / "data"
    assert not run_cli("prepare", text, "--out", data, "--tokens=spaces", "--hold-out=2").code
    assert not run_cli("train", data, "--out", tmp_path / "model", *TRAINING_FLAGS).code
    model = svae.load(tmp_path / "model")
    assert set(model.vocabulary.ordinary_words) == {"do", "n't", ",", "N", "\u2026"}
    assert model.checkpoint.embeddings.counts[UNKNOWN_ID] == len(Corpus.load(data))
    closed_model = model.with_closed_vocabulary()
    assert np.array_equal(model.encode("do <unk> ,"), closed_model.encode("do qwzx ,"))
    result = run_cli(
        "train", data, "--out", tmp_path / "other", "--words-from=svae", *TRAINING_FLAGS
    )
    assert "--tokens words" in result.err


def test_legacy_embedding_table_preserves_tokenizer_and_fingerprint(default_models, tmp_path):
    table = default_models["svae"].checkpoint.embeddings.truncate_vocabulary(5)
    table.save(tmp_path)
    content = json.loads((tmp_path / "vocabulary.json").read_bytes())
    del content["tokenizer"]
    (tmp_path / "vocabulary.json").write_text(json.dumps(content))
    old = EmbeddingTable.load(tmp_path)
    assert old.tokenizer(HINDI) == ["हम", "और", "प", "न", "च", "ह", "ए"]
    assert old.fingerprint == svae.storage.compute_fingerprint(
        " ".join(old.vocabulary.words), old.vectors
    )


def test_load_rejects_edited_tokenizer_name(chinese, tmp_path):
    shutil.copytree(chinese[1], tmp_path / "model")
    path = tmp_path / "model" / "words" / "vocabulary.json"
    path.write_bytes(path.read_bytes().replace(b'"characters"', b'"spaces"'))
    with pytest.raises(svae.InputError, match="words"):
        svae.load(tmp_path / "model")


def test_skip_gram_trains_with_non_ascii_temporary_directory(tmp_path, monkeypatch):
    from gensim.models import Word2Vec

    def skip_epoch(*arguments, **options):  # mocks gensim with such a path on Windows
        return 0, 0, 0

    (tmp_path / "Zoë").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "Zoë"))
    monkeypatch.setattr(Word2Vec, "_train_epoch_corpusfile", skip_epoch)
    table = train_skip_gram(Corpus.from_sentences([list("abcdef")] * 500))
    assert np.linalg.norm(table.vectors[-1]) > 0.5  # the initial norm is 0.06


def test_shared_tokenizer_is_legacy_only_if_vocabulary_has_no_marks(toy_model_directory, tmp_path):
    train_tiny_model(write_shuffled_text(tmp_path / "text", HINDI.split()), tmp_path / "hindi")
    old = svae.load(FIXTURES_DIRECTORY / "format_1" / "model")
    assert (
        get_shared_tokenizer({"old": old, "new": svae.load(toy_model_directory)})
        == LEGACY_TOKENIZER
    )
    with pytest.raises(svae.InputError, match="one at a time"):
        get_shared_tokenizer({"old": old, "new": svae.load(tmp_path / "hindi")})


def test_collection_labels_and_searches_characters(chinese):
    table = pd.DataFrame({"sentence": [CHINESE, "今年物价一直在上涨。"]})
    collection = Collection(table, {"custom": svae.load(chinese[1])})
    assert list(collection.labels["last word"]) == ["水", "涨"]
    assert collection.unknown_fractions == {"custom": 9 / 17}
    assert list(collection.search_text("物价")) == [1]


@pytest.mark.parametrize(
    ("name", "query"), [("imputation", {}), ("attention", {"view": "What if"})]
)
def test_page_tokenizes_sentence_per_model(chinese, monkeypatch, name, query):
    monkeypatch.setenv("SVAE_APP", json.dumps({"models": [str(chinese[1])]}))
    cache_resource.clear()
    try:
        page = open_page(name, sentence=CHINESE, **query)
    finally:
        cache_resource.clear()
    options = [list(picker.options) for picker in page.pills]
    assert options == [[CHINESE[:-1]], list(CHINESE[:-1])]
