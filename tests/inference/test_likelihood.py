"""Scores and influence of a tiny model, against stepwise decoding and numerical integration."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import norm

from svae import Model
from svae.checkpoint.format import Checkpoint, build_network, export_weights
from svae.experiments import latent
from svae.experiments.report import EvaluationSet
from svae.inference import likelihood
from svae.model.architecture import Architecture
from svae.model.network import Posterior
from svae.text.embeddings import EmbeddingTable
from svae.text.vocabulary import END_ID, Vocabulary

TEXTS = ["a b c", "c", "b qwzx a", "a a b c b"]
COUNTS = np.array([9, 4, 0, 0, 19, 9, 3])
GRID = np.linspace(-8, 8, 801)
STEP = GRID[1] - GRID[0]


def build_scalar_latent_model(kind):
    """Build a model with a scalar latent, so that an integral over it is a sum over `GRID`."""
    torch.manual_seed(0)
    embeddings = EmbeddingTable(Vocabulary("abc"), torch.randn(7, 4).half().numpy(), COUNTS)
    architecture = Architecture(kind=kind, hidden_size=6, latent_size=1)
    weights = {
        name: 1.5 * array
        for name, array in export_weights(build_network(embeddings, architecture)).items()
    }
    weights["encoder.mean.bias"] += 1  # so that the posterior is far from the prior
    weights["decoder.first_state.weight"] *= 2  # and the latent matters
    checkpoint = Checkpoint(architecture, weights, embeddings)
    return Model(Path(), torch.device("cpu"), checkpoint).with_closed_vocabulary()


@pytest.fixture(scope="module")
def model():
    return build_scalar_latent_model("svae")


@torch.no_grad()
def decode_stepwise(model, words, latents):
    """Return log-probabilities [len(latents), len(words) + 1], computed with `nn.GRU`."""
    network = model.autoencoder.network
    state, context = network.decoder.init_state(torch.tensor(latents).float().reshape(-1, 1))
    previous, columns = END_ID, []
    for word in [*model.vocabulary.to_ids(words), END_ID]:
        step = torch.cat([network.table[previous].expand_as(context), context], dim=1)
        state = network.decoder.gru(step[:, None], state[None])[1][0]
        logits = network.decoder.output(state) @ network.table.T + network.decoder.word_bias
        columns.append(logits.log_softmax(-1)[:, word])
        previous = word
    return torch.stack(columns, dim=1).double().numpy()


def integrate_scores(model, text):
    mean, deviation = (array.item() for array in model.posterior(text))
    log_p = decode_stepwise(model, text.split(), GRID).sum(axis=1)
    log_q, log_prior = norm.logpdf(GRID, mean, deviation), norm.logpdf(GRID)
    return {
        "reconstruction": -STEP * (np.exp(log_q) * log_p).sum(),
        "kl": STEP * (np.exp(log_q) * (log_q - log_prior)).sum(),
        "log_likelihood": math.log(STEP * np.exp(log_prior + log_p).sum()),
    }


@pytest.fixture(scope="module")
def expected(model):
    return pd.DataFrame([integrate_scores(model, text) for text in TEXTS])


def test_scores_match_numerical_integration(model, expected):
    scores = model.score(TEXTS, samples=1_000)
    assert list(scores) == ["words", "reconstruction", "kl", "elbo", "log_likelihood"]
    assert list(scores.words) == [3, 1, 3, 5]
    np.testing.assert_allclose(scores.kl, expected.kl, atol=1e-4)
    np.testing.assert_allclose(scores.reconstruction, expected.reconstruction, rtol=0.02)
    np.testing.assert_allclose(scores.log_likelihood, expected.log_likelihood, atol=0.15)
    np.testing.assert_allclose(scores.elbo, -scores.reconstruction - scores.kl)
    assert (
        scores.log_likelihood - scores.elbo
    ).max() > 0.5  # the two estimates are distinguishable


def test_score_defaults_to_one_draw(model):
    scores = model.score(TEXTS, seed=3)
    latents = model.encode(TEXTS, samples=1, seed=3)
    nll = [-decode_stepwise(model, t.split(), z).sum() for t, z in zip(TEXTS, latents, strict=True)]
    assert list(scores) == ["words", "reconstruction", "kl", "elbo"]
    np.testing.assert_allclose(scores.reconstruction, nll, rtol=1e-5)


def test_score_is_independent_of_batch_and_chunk_size(model, monkeypatch):
    batched = model.score(pd.Series(TEXTS, index=[7, 5, 3, 1]), samples=9)
    assert list(batched.index) == [7, 5, 3, 1]
    monkeypatch.setattr("svae.model.search._MAX_CHUNK_TOKENS", 9)
    monkeypatch.setattr("svae.model.search._MAX_CHUNK_LOGITS", 21)
    individual = pd.concat(model.score(text, samples=9) for text in TEXTS)
    np.testing.assert_allclose(batched, individual, rtol=1e-4)


def test_ae_score_warns_and_has_only_reconstruction():
    ae = build_scalar_latent_model("ae")
    with pytest.warns(UserWarning, match="no KL"):
        (row,) = ae.score("a b", samples=5).itertuples()
    assert row.reconstruction == pytest.approx(-decode_stepwise(ae, "ab", ae.encode("a b")).sum())
    assert np.isnan([row.kl, row.elbo, row.log_likelihood]).all()
    report = latent.evaluate_latents({"ae": ae}, [EvaluationSet("text", [["a"], ["b"]])], levels=())
    assert report.get_rows("health") and not report.get_rows("likelihood")


def test_perplexity_counts_end_tokens(model, expected):
    evaluation_set = EvaluationSet("text", [text.split() for text in TEXTS])
    weighted, bound = (
        latent.evaluate_latents(
            {"tiny": model}, [evaluation_set], levels=(), draw_count=draw_count
        ).get_rows("likelihood")[0]
        for draw_count in (1_000, 0)
    )
    assert weighted["nll"] == pytest.approx(-expected.log_likelihood.mean(), abs=0.1)
    assert weighted["perplexity"] == pytest.approx(
        np.exp(-expected.log_likelihood.sum() / 16), 0.02
    )
    assert bound["perplexity"] == pytest.approx(np.exp(-model.score(TEXTS).elbo.sum() / 16))
    # Add-one smoothing: four end tokens, one unknown word, four a, four b and three c.
    product = 10**4 * 5 * 20**4 * 10**4 * 4**3 / 51**16
    assert bound["unigram_perplexity"] == pytest.approx(product ** (-1 / 16))
    assert 0 < bound["mutual_information"] < bound["information_ceiling"] == math.log(4)


@pytest.mark.parametrize("distance", [0, 1, 5])
def test_mutual_information_matches_numerical_integration(distance):
    means, deviations = np.array([-distance, 0, distance]), np.array([0.5, 1, 0.3])
    log_q = norm.logpdf(GRID, means[:, None], deviations[:, None])
    expected = STEP * (np.exp(log_q) * (log_q - np.log(np.exp(log_q).mean(axis=0)))).sum() / 3
    repeated = (torch.tensor(a).repeat(400)[:, None] for a in (means, 2 * np.log(deviations)))
    assert likelihood.estimate_mutual_information(Posterior(*repeated)) == pytest.approx(
        expected, abs=0.04
    )


def test_influence_is_leave_one_out_log_probability_drop(model):
    table = model.influence("a b a", output="c a")
    assert (list(table.index), list(table.columns)) == (["a", "b", "a"], ["c", "a"])
    baseline, *ablated = decode_stepwise(model, "ca", model.encode(["a b a", "b a", "a a", "a b"]))
    np.testing.assert_allclose(table, (baseline - ablated)[:, :2], atol=1e-5)
    assert " ".join(model.influence("a b a").columns) == model.decode(model.encode("a b a"))[0]
    assert model.influence("a").equals(model.influence("a", blank=True))
