"""Tests of `--vectors` with each format, each vector width, and invalid files."""

import gzip
import pickle

import numpy as np
import pytest
from conftest import train_tiny_model
from gensim.models import FastText, KeyedVectors
from gensim.models.fasttext import save_facebook_model

import svae
from svae.files.word_vectors import read_vectors
from svae.metrics import compute_cosine_matrix

WORDS = ["the", "Cat", "dog", "milk", "eats", "café", "CAT"]


def write_vectors(path, width=8, **format):
    vectors = KeyedVectors(width)
    vectors.add_vectors(WORDS, np.random.default_rng(0).normal(size=(len(WORDS), width)))
    vectors.save_word2vec_format(str(path), **format)
    return vectors


@pytest.mark.parametrize("name", ["vectors", "vectors.bin", "vectors.txt.gz"])
@pytest.mark.parametrize("format", [{}, {"binary": True}, {"write_header": False}])
def test_read_vectors_supports_each_format(tmp_path, name, format):
    expected = write_vectors(tmp_path / name, **format)
    actual = read_vectors(tmp_path / name, ["café", "cat", "lynx"])
    assert list(actual) == ["café", "cat"]
    assert np.allclose(list(actual.values()), expected[["café", "Cat"]])


def test_read_vectors_accepts_crlf_and_trailing_blank_line(tmp_path):
    (tmp_path / "glove").write_bytes(b"the 1 2\r\ncat 3 -4e-1\r\n\r\n")
    assert np.allclose(read_vectors(tmp_path / "glove", ["cat"])["cat"], [3, -0.4])


def test_fasttext_builds_missing_word_from_subwords(tmp_path):
    model = FastText([WORDS], vector_size=8, min_count=1, bucket=50, workers=1)
    save_facebook_model(model, str(tmp_path / "model.bin"))
    assert np.allclose(read_vectors(tmp_path / "model.bin", ["dogs"])["dogs"], model.wv["dogs"])


@pytest.mark.parametrize("width", [8, 100, 300])
@pytest.mark.parametrize("preset", ["copier", "learned", "paper"])
def test_training_accepts_any_vector_width_with_each_preset(toy_text_file, tmp_path, width, preset):
    expected = write_vectors(tmp_path / "vectors", width)
    options = {"preset": preset}
    train_tiny_model(toy_text_file, tmp_path / "model", 1, options, vectors=tmp_path / "vectors")
    model = svae.load(tmp_path / "model", "cpu")
    vectors = model.checkpoint.embeddings.vectors.astype(np.float32)
    assert np.isfinite(model.encode("The cat drinks milk.")).all()
    assert len(np.unique(vectors, axis=0)) == len(vectors)  # the missing words differ too
    if preset == "paper":
        stored, original = vectors[model.vocabulary.to_ids(WORDS[2:5])], expected[WORDS[2:5]]
        assert np.allclose(
            compute_cosine_matrix(stored, stored),
            compute_cosine_matrix(original, original),
            atol=0.01,
        )
    elif width == 8:
        assert not vectors[:, 1 + width :].any()  # whitening preserves the rank


def test_prepare_reports_vector_coverage(run_cli, toy_text_file, tmp_path):
    write_vectors(tmp_path / "vectors", 300)
    result = run_cli(
        "prepare", toy_text_file, "--out", tmp_path / "out", "--vectors", tmp_path / "vectors"
    )
    assert "5 of 25 words, in 300 dimensions, reduced to 100" in " ".join(result.err.split())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "first line"),
        (b"We need more water.\n", "first line"),
        (pickle.dumps(WORDS), "first line"),
        (gzip.compress(b"the 1 2\n", mtime=0), "first line"),
        (b"3 2\nthe 1 2\n", "end of input"),
        (b"the 1 2 3\ncat 1 2\n", "line 2 is not"),
        (b"the 1 2 3\ncat 1\n", "line 2 is not"),
        (b"2 3\nthe 0:0.5 2:0.25\ncat 1:0.125 2:0.75\n", "line 2 is not"),
        (b"3 2\nthe 1 2\nred cat 4 5\ndog 7 8\n", "line 3 is not"),
        (b"the 1 nan\n", "not finite"),
        (b"wasser 1 2\n", "no word of the text"),
        (b"99999999999 300\n", "the limit"),
    ],
)
def test_invalid_vector_file_is_named_in_error(toy_text_file, tmp_path, content, message):
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(svae.InputError, match=message) as error:
        train_tiny_model(toy_text_file, tmp_path / "model", vectors=tmp_path / "bad")
    assert str(tmp_path / "bad") in str(error.value)


def test_resume_rejects_different_vector_file(toy_text_file, tmp_path):
    write_vectors(tmp_path / "vectors")
    train_tiny_model(toy_text_file, tmp_path / "model", vectors=tmp_path / "vectors")
    assert train_tiny_model(toy_text_file, tmp_path / "model", resume=True)
    with pytest.raises(svae.InputError, match="--vectors file differs"):
        train_tiny_model(toy_text_file, tmp_path / "model", resume=True, vectors=tmp_path / "other")
