"""Embeddings from spelling, and a sentence's unknown words as decoder candidates."""

import numpy as np
import pytest
import torch
from conftest import train_tiny_model

import svae
from svae.inference.seq2seq import UNKNOWN_WEIGHT
from svae.metrics import compute_paired_cosines
from svae.training.recipes.learned import build_untrained_model

KNOWN = ["We need more water.", "The game ended in a draw."]
UNKNOWN = ["Qwzx wrote my essay.", "Zzkq wrote my essay.", "Vrkl met Qwzx in London."]


@pytest.fixture
def model(loose_models):
    return loose_models["svae"]


def test_unknown_words_have_distinct_batch_independent_latents(model):
    latents = model.encode(UNKNOWN + KNOWN)
    assert compute_paired_cosines(latents[0], latents[1]) < 0.97
    np.testing.assert_allclose(latents[2], model.encode(UNKNOWN[2])[0], atol=1e-4)
    assert np.array_equal(latents[3:], model.with_closed_vocabulary().encode(UNKNOWN + KNOWN)[3:])


def test_spelling_code_is_stable_across_processes(model):
    """Stored latents depend on these signs, the low bits of SHAKE-128 of "qwzx"."""
    first, unknown = model.autoencoder.embed_words(["qwzx", "<unk>"])[0].detach()
    assert torch.equal(
        unknown, model.with_closed_vocabulary().autoencoder.embed_words(["a1b2"])[0, 0]
    )
    signs = (first - UNKNOWN_WEIGHT * unknown)[1:9].sign().tolist()
    assert first[0] == 1 and signs == [1, 1, -1, -1, 1, -1, 1, -1]


def test_closed_vocabulary_encodes_and_outputs_unk(model):
    closed = model.with_closed_vocabulary()
    assert closed.similarity(UNKNOWN[0], UNKNOWN[1]).item() == pytest.approx(1)
    assert closed.reconstruct(UNKNOWN) == closed.decode(closed.encode(UNKNOWN))
    assert closed.candidates(UNKNOWN[0], keep=1)[0].text == "<unk> wrote my essay"
    assert model.autoencoder.open_vocabulary


def test_paper_preset_is_closed(toy_text_file, tmp_path):
    train_tiny_model(toy_text_file, tmp_path / "paper", 1, {"preset": "paper"})
    model = svae.load(tmp_path / "paper", "cpu")
    for variant in model, build_untrained_model(model):
        assert np.array_equal(variant.encode(UNKNOWN[0]), variant.encode(UNKNOWN[1]))


def test_reconstruct_outputs_only_own_unknown_words(model):
    texts = UNKNOWN + KNOWN
    assert model.reconstruct(texts) == [" ".join(svae.tokenize(text)) for text in texts]
    assert model.interpolate(*UNKNOWN[:2], steps=2) == model.reconstruct(UNKNOWN[:2])
    assert "qwzx" not in model.decode(model.encode(UNKNOWN[0]))[0]
    sources = [["zzkq"], ["qwzx"]]  # swapped, so neither row may use the other's word
    outputs = model.autoencoder.decode_latents(model.encode(UNKNOWN[:2]), sources=sources)
    assert "qwzx" not in outputs[0] and "zzkq" not in outputs[1]


def test_search_and_teacher_forcing_agree_on_unknown_words(model):
    texts = UNKNOWN + KNOWN
    outputs = [model.candidates(text)[0] for text in texts]
    expected = pytest.approx([output.log_probability for output in outputs], abs=1e-3)
    assert [model.candidates(text, keep=1)[0].log_probability for text in texts] == expected
    assert model.log_probability(texts, model.encode(texts)).tolist() == expected


def test_influence_covers_unknown_and_literal_unk_outputs(model):
    assert model.influence(UNKNOWN[0]).qwzx.idxmax() == "qwzx"
    assert np.isfinite(model.influence(UNKNOWN[0], ["<unk>", "zzkq", "wrote"])).all(axis=None)


def test_score_matches_posterior_and_log_probability(model):
    scores, (mean, deviation) = model.score(UNKNOWN, seed=3), model.posterior(UNKNOWN)
    kl = ((mean**2 + deviation**2 - 1) / 2 - np.log(deviation)).sum(axis=1)
    log_probs = model.log_probability(UNKNOWN, model.encode(UNKNOWN, samples=1, seed=3))
    np.testing.assert_allclose(scores.kl, kl, rtol=1e-4)
    np.testing.assert_allclose(scores.reconstruction, -log_probs, atol=1e-3)
