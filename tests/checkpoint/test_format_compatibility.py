"""Compatibility with tests/fixtures/format_2, which version 0.2.0 wrote, with its outputs.

`model` is the result of uninterrupted 20-step runs. `stopped*` are the same runs at step 10.
"""

import json
import shutil

import numpy as np
import pytest
from conftest import FIXTURES_DIRECTORY, train_tiny_model

import svae
from svae.checkpoint.format import Checkpoint
from svae.release.pack import pack_models
from svae.text.corpus import Corpus
from svae.training.job import Job
from svae.training.run import run_job

FORMAT_2 = FIXTURES_DIRECTORY / "format_2"
SENTENCE = "the red fox eats bread"


@pytest.fixture(autouse=True)
def disable_bfloat16(monkeypatch):
    """Disable bfloat16, since 0.2.0 trained in float32 on every CPU."""
    monkeypatch.setattr("svae.training.trainer.has_fast_bfloat16", lambda: False)


def assert_outputs_match_fixture(model, tolerance):
    expected = json.loads((FORMAT_2 / "expected.json").read_text())
    actual = {
        "latent": model.encode(SENTENCE)[0],
        "fills": model.impute("the cat drinks ___", 3).set_index("text").probability.to_dict(),
        "paraphrase": model.paraphrase([SENTENCE] * 2, [SENTENCE, "the owl milk songs"]),
    }
    for name, value in actual.items():
        assert value == pytest.approx(expected[name], abs=tolerance)


def test_format_2_model_reproduces_outputs():
    assert_outputs_match_fixture(svae.load(FORMAT_2 / "model"), 1e-4)


def test_packed_format_2_model_reproduces_outputs(tmp_path):
    pack_models([FORMAT_2 / "model"], tmp_path / "packed")
    assert_outputs_match_fixture(svae.load(tmp_path / "packed" / "svae-medium"), 1e-2)


def test_format_2_prepared_corpus_trains(tmp_path):
    assert len(Corpus.load(FORMAT_2 / "prepared")) == 600
    train_tiny_model(FORMAT_2 / "prepared", tmp_path)
    new, old = Checkpoint.load(tmp_path), Checkpoint.load(FORMAT_2 / "model")
    assert new.embeddings.vocabulary.words == old.embeddings.vocabulary.words
    np.testing.assert_allclose(abs(new.embeddings.vectors), abs(old.embeddings.vectors), atol=1e-2)


@pytest.mark.parametrize("is_prepared", [True, False])
@pytest.mark.parametrize("subdirectory", ["", "imputer"])
def test_format_2_resumed_run_matches_uninterrupted_run(
    toy_text_file, tmp_path, subdirectory, is_prepared
):
    directory, options = tmp_path / "run", {"task": "imputation"} if subdirectory else {}
    if subdirectory:
        shutil.copytree(FORMAT_2 / "model", directory, ignore=shutil.ignore_patterns(subdirectory))
    shutil.copytree(
        FORMAT_2 / ("stopped-imputer" if subdirectory else "stopped"), directory / subdirectory
    )
    files = [FORMAT_2 / "prepared" if is_prepared else toy_text_file]
    assert run_job(
        Job(files=files, output_directory=directory, options=options, resume=True, device="cpu")
    )
    resumed, expected = (
        Checkpoint.load(directory / subdirectory),
        Checkpoint.load(FORMAT_2 / "model" / subdirectory),
    )
    assert resumed.weights.keys() == expected.weights.keys()
    for name, weights in expected.weights.items():
        np.testing.assert_allclose(resumed.weights[name], weights, atol=1e-4)
    assert not (directory / subdirectory / "unfinished-run").exists()
