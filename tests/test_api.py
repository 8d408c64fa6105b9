"""The Python interface, on the shipped models."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

import svae
from svae import InputError
from svae.api import interpolate_latents
from svae.checkpoint.catalogue import MODEL_SETS
from svae.files.examples import load_example_sentences, load_triplets
from svae.files.pairs import Pairs
from svae.metrics import compute_bleu
from svae.model.architecture import KINDS
from svae.text.vocabulary import UNKNOWN_ID
from svae.training.paraphrase import add_negatives

TEXTS = [
    "Rain fell all night.",
    "Go.",
    "The team won the cup after a long season.",
    "Snow fell all day.",
]


@pytest.fixture(params=KINDS)
def model(request, default_models):
    return default_models[request.param]


@pytest.mark.parametrize("kind", KINDS)
def test_loose_set_reconstructs_ordinary_sentences(loose_models, kind):
    texts = list(load_example_sentences().sentence[::5])
    outputs = [text.split() for text in loose_models[kind].reconstruct(texts)]
    assert compute_bleu(outputs, [svae.tokenize(text) for text in texts]) > 75


def test_aliases_and_default_resolve_to_medium_set(default_models):
    assert [model.directory.name for model in default_models.values()] == [*MODEL_SETS["medium"]]
    assert svae.load().directory.name == "svae-medium"


def test_reconstruct_defaults_to_posterior_mean(default_models):
    model, best = default_models["svae"], {}
    for samples, options in (0, {}), (5, {"samples": 5}):
        latents = model.encode(TEXTS, samples)
        assert model.reconstruct(TEXTS, **options) == model.decode(latents)
        best[samples] = model.candidates(TEXTS[0], **options)[0].log_probability
        (expected,) = model.autoencoder.search_outputs(latents[:1])[0]
        assert best[samples] == pytest.approx(expected.log_probability, abs=1e-3)
    assert best[0] != best[5]


def test_shipped_models_share_paper_sizes_and_recipe(default_models, loose_models):
    groups = [
        [model.checkpoint for model in loose_models.values()],
        [model.imputer_checkpoint for model in default_models.values()],
    ]
    for checkpoints in groups:
        runs = [checkpoint.training for checkpoint in checkpoints]
        recipes = [(run["settings"] | {"kind": None}, run["data"], run["steps"]) for run in runs]
        assert recipes[0] == recipes[1] == recipes[2]
    network = default_models["svae"].autoencoder.network
    assert (network.table.shape[1], network.encoder.gru.hidden_size) == (100, 300)
    assert (network.encoder.mean.out_features, network.decoder.gru.hidden_size) == (300, 300)


@pytest.mark.parametrize("samples", [0, 5])
def test_results_are_independent_of_batch(model, samples):
    batched = model.encode(TEXTS, samples)
    assert batched.shape == (4, 300) and batched.dtype == np.float32
    individual = np.concatenate([model.encode([text], samples) for text in TEXTS])
    np.testing.assert_allclose(batched, individual, atol=1e-4)
    assert model.decode(batched) == [model.decode(latent)[0] for latent in individual]


def test_noise_is_seeded_and_decreases_with_samples(default_models):
    vae, ae = default_models["vae"], default_models["ae"]
    assert np.array_equal(ae.encode(TEXTS), ae.encode(TEXTS, samples=5))
    assert np.array_equal(vae.encode(TEXTS, 5, seed=1), vae.encode(TEXTS, 5, seed=1))
    one, four = (vae.encode(TEXTS, n, seed=n) - vae.encode(TEXTS) for n in (1, 4))
    assert one.std() / four.std() == pytest.approx(2, rel=0.15)


def test_attention_weights_sum_to_one(model):
    table = model.attention("The cat saw the qwzx.")
    assert list(table) == ["word", "forward", "backward", "weight"]
    assert list(table.word) == ["the", "cat", "saw", "the", "qwzx"]
    assert table.iloc[:, 1:].sum().tolist() == pytest.approx([1, 1, 1], abs=1e-5)
    assert list(table.weight) == pytest.approx(list((table.forward + table.backward) / 2))


def test_similarity_ranks_related_sentence_higher(model):
    cosines = model.similarity(TEXTS[:1], TEXTS)
    assert cosines.shape == (1, 4)
    assert cosines[0, 0] == pytest.approx(1) and cosines[0, 3] > cosines[0, 2]


def test_encode_accepts_strings_series_and_edge_lengths(default_models):
    model = default_models["svae"]
    assert np.array_equal(model.encode("Go home."), model.encode(["Go home."]))
    assert np.array_equal(model.encode(pd.Series(TEXTS, index=[3, 2, 1, 0])), model.encode(TEXTS))
    assert model.encode([]).shape == (0, 300) and model.reconstruct([]) == []
    assert np.isfinite(model.encode(["qwzx zzkq", "word " * 256])).all()
    assert len(model.reconstruct("word " * 256)[0].split()) <= 40


def test_encode_returns_nan_for_invalid_sentences(default_models):
    model = default_models["svae"]
    latents = model.encode(["?!", TEXTS[0], None, "a " * 257, TEXTS[1]], 5, errors="nan")
    assert np.isnan(latents[[0, 2, 3]]).all() and np.isnan(model.encode("", errors="nan")).all()
    assert np.array_equal(latents[[1, 4]], model.encode(TEXTS[:2], 5))


def test_sample_scales_prior_and_excludes_unk(toy_model_directory):
    model = svae.load(toy_model_directory, "cpu")
    model.autoencoder.network.decoder.word_bias.data[UNKNOWN_ID] = 50
    latents = 2 * model.autoencoder.sample_prior(4, seed=1)
    samples = model.sample(4, seed=1, temperature=2)
    assert samples == model.decode(latents, allow_unknown=False) != model.sample(4, seed=1)
    assert "<unk>" in model.decode(latents)[0]
    assert "<unk>" not in " ".join(samples + model.sample(4, top_p=0.9))


def test_nucleus_decoding_is_seeded_per_row(default_models):
    model, latents = default_models["svae"], np.zeros((4, 300))
    outputs = model.decode(latents, top_p=0.9, seed=1)
    assert len(set(outputs)) > 1 and outputs[:2] == model.decode(latents[:2], top_p=0.9, seed=1)
    assert outputs != model.decode(latents, top_p=0.9, seed=2)
    assert model.decode(latents[0], top_p=0) == model.decode(latents[0], 1, allow_unknown=False)


def test_slerp_follows_arc_and_linear_follows_chord():
    start, end = np.array([2, 0], np.float32), np.array([0, 2], np.float32)
    arc = [[2, 0], [3**0.5, 1], [1, 3**0.5], [0, 2]]
    np.testing.assert_allclose(interpolate_latents(start, end, 4, "slerp"), arc, atol=1e-6)
    assert interpolate_latents(start, end, 3, "linear")[1].tolist() == [1, 1]
    assert interpolate_latents(start, start, 3, "slerp")[1].tolist() == [2, 0]


def test_log_probability_matches_candidates(default_models):
    model = default_models["svae"]
    outputs = [output for output in model.candidates(TEXTS[0]) if "<unk>" not in output.words]
    actual = model.log_probability([output.text for output in outputs], model.encode(TEXTS[0]))
    assert outputs and actual.dtype == np.float32
    assert actual.tolist() == pytest.approx([o.log_probability for o in outputs], abs=1e-3)


def test_unpaired_direction_is_difference_of_means(default_models):
    model = default_models["svae"]
    expected = model.encode(TEXTS[1:]).mean(0) - model.encode(TEXTS[0])[0]
    np.testing.assert_allclose(model.direction(TEXTS[:1], TEXTS[1:], paired=False), expected)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda m: m.encode(["fine", " "]), "Sentence 2 is empty"),
        (lambda m: m.encode(["?!"]), "only punctuation"),
        (lambda m: m.encode([None]), "NoneType, not text"),
        (lambda m: m.encode(pd.DataFrame({"text": TEXTS})), "flat list"),
        (lambda m: m.attention("a " * 257), "257 words"),
        (lambda m: m.encode(TEXTS, samples=-1), "samples"),
        (lambda m: m.reconstruct(TEXTS, beam=0), "beam"),
        (lambda m: m.decode(np.zeros((2, 7))), "shape"),
        (lambda m: m.decode(np.full((1, 300), np.nan)), "not finite"),
        (lambda m: m.decode(["text"]), "not an array of numbers"),
        (lambda m: m.encode(TEXTS, errors="skip"), "errors is 'skip'. Give 'raise' or 'nan'"),
        (lambda m: m.sample(temperature=np.nan), "temperature is nan"),
        (lambda m: m.decode(np.zeros(300), top_p=90), "top_p is 90"),
        (lambda m: m.interpolate("a", "b", method="arc"), "method is 'arc'"),
        (lambda m: m.log_probability(TEXTS, np.zeros((2, 300))), "4 sentences and 2 latents"),
        (lambda m: m.direction([], TEXTS, paired=False), "0 and 4 sentences"),
        (lambda m: m.direction(TEXTS[:1], TEXTS), "Give pairs"),
        (lambda m: m.impute("no gap here"), "no gap"),
        (lambda m: m.paraphrase(TEXTS, TEXTS[:1]), "Give pairs"),
        (lambda m: svae.load("nowhere"), "no model at nowhere"),
        (lambda m: svae.load("svae", device="abacus"), "no device"),
    ],
)
def test_invalid_input_error_names_cause(default_models, call, message):
    with pytest.raises(InputError, match=message):
        call(default_models["svae"])


@pytest.mark.parametrize(
    "text, word_count",
    [("we need more ___", 1), ("qwzx ___ zzkq", 1), ("the ___ sat on the ___", 2)],
)
def test_impute_fills_each_blank_with_one_known_word(model, text, word_count):
    table = model.impute(text, top_k=20)
    assert list(table) == ["text", "probability"] and table.text.nunique() == 20
    assert all(
        len(fill.split()) == word_count and svae.tokenize(fill) == fill.split()
        for fill in table.text
    )
    assert table.probability.is_monotonic_decreasing and 0 < table.probability.sum() <= 1


def test_impute_completes_common_phrases(model):
    assert model.impute("The prime ___ said on Monday that he would resign.").text[0] == "minister"
    endings = model.impute("The talks will take place next month in the United \u2026")
    assert len(endings) == 5 and any(text.startswith("states") for text in endings.text)


def test_rank_word_matches_impute_order(model):
    third = model.impute("we need more ___").iloc[2]
    rank, probability = model.imputer.rank_word(["we", "need", "more", "___"], third.text)
    assert (rank, probability) == (3, pytest.approx(third.probability, rel=1e-3))


def test_classifier_detects_corrupted_pairs(model):
    first, second = (list(load_triplets()[column]) for column in ("sentence", "same_meaning"))
    pairs = add_negatives(Pairs(first, second, np.ones(len(first))), model.checkpoint.embeddings, 0)
    probabilities = model.paraphrase(pairs.first, pairs.second)
    assert ((probabilities >= 0) & (probabilities <= 1)).all()
    original, corrupted = probabilities.reshape(2, -1)
    assert corrupted.mean() < original.mean() and (corrupted < original).mean() > 0.6


def test_cli_import_loads_no_heavy_library():
    code = "import sys, svae.cli; print({'torch', 'numpy', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("device", [None, torch.device("cpu")])
def test_load_accepts_none_and_torch_device(default_models, device):
    assert svae.load(None, device).directory == default_models["svae"].directory
