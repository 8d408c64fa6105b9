"""Tests of sampling, steering, the bottleneck and their figures, in Python and the CLI."""

import json

import numpy as np
import pandas as pd
import plotly.graph_objects as go
import pytest
import torch
from conftest import make_toy_sentences

import svae
from svae import InputError
from svae.analysis.bottleneck import analyze_bottleneck, build_unit_table, compute_unit_kl
from svae.analysis.space import Space
from svae.analysis.walks import find_principal_axes, find_unit_axes, steer_sentence
from svae.checkpoint.catalogue import SHIPPED_MODELS
from svae.experiments import attention, directions, rate_distortion
from svae.files.examples import direction_pairs
from svae.inference.autoencoder import Autoencoder
from svae.metrics import count_active_units
from svae.model.attention import AttentionWeights
from svae.plot import figures
from svae.training.recipes.learned import build_untrained_model

TEXTS = list(dict.fromkeys(make_toy_sentences(40)))
FIRST, SECOND = "the red cat drinks milk", "the old dog eats bread"


@pytest.fixture(scope="module")
def toy(toy_model_directory):
    return svae.load(toy_model_directory, "cpu")


def test_posterior_matches_encode_distribution(toy, default_models):
    mean, deviation = toy.posterior(TEXTS)
    assert mean.dtype == deviation.dtype == np.float32 and np.array_equal(mean, toy.encode(TEXTS))
    assert ((toy.encode(TEXTS, samples=1) - mean) / deviation).std() == pytest.approx(1, abs=0.05)
    assert np.array_equal(default_models["ae"].posterior(FIRST)[1], np.zeros((1, 300)))


def test_sample_is_seeded_and_warns_for_ae(toy, default_models):
    assert toy.sample(6, seed=1)[:3] == toy.sample(3, seed=1) != toy.sample(3, seed=2)
    with pytest.warns(UserWarning, match="no prior"):
        assert len(default_models["ae"].sample(1, beam=1)) == 1


def test_interpolate_and_direction_reach_target_sentence(toy):
    start, end = toy.encode([FIRST, SECOND])
    walk = toy.decode([start, (start + end) / 2, end])
    assert toy.interpolate(FIRST, SECOND, steps=3) == walk and walk[0] != walk[2]
    shift = toy.direction([FIRST, FIRST], [SECOND, FIRST])
    np.testing.assert_allclose(shift, (end - start) / 2, atol=1e-5)
    assert [step.output.text for step in steer_sentence(toy, FIRST, shift, [0, 1, 2])] == walk


def test_untrained_model_shares_vocabulary_but_not_weights(toy):
    state, untrained = torch.get_rng_state(), build_untrained_model(toy)
    assert torch.equal(state, torch.get_rng_state())
    assert (untrained.architecture, untrained.vocabulary) == (toy.architecture, toy.vocabulary)
    fingerprints = [
        model.checkpoint.fingerprint
        for model in (untrained, build_untrained_model(toy), build_untrained_model(toy, 1))
    ]
    assert fingerprints[0] == fingerprints[1] != fingerprints[2]
    assert untrained.score(TEXTS).reconstruction.mean() > 3 * toy.score(TEXTS).reconstruction.mean()
    assert "random" in untrained.summary()["Training"]


def test_summary_reports_training_and_escapes_html(toy, tmp_path):
    assert "300 steps" in toy.summary()["Training"] and "KL" in toy.summary()["Validation"]
    model = svae.Model(tmp_path / "<b>", toy.device, toy.checkpoint)
    assert "&lt;b&gt;" in model._repr_html_() and "<b>" not in model._repr_html_()


def test_models_lists_every_shipped_name():
    table = svae.models()
    assert list(table) == ["name", "kind", "set", "kl", "bleu"]
    assert tuple(table.name) == SHIPPED_MODELS
    assert table.kl[table.kind == "ae"].isna().all()
    assert list(table.name[table.set.isna()]) == ["svae-additive"]


def test_analyze_bottleneck_matches_score_and_reconstruct(toy, default_models):
    result = analyze_bottleneck(toy, FIRST, draw_count=4)
    assert result.kl == pytest.approx(toy.score(FIRST).kl[0]) == compute_unit_kl(toy, FIRST).sum()
    assert [result.reconstruction.output.text] == toy.reconstruct(FIRST) and len(
        result.samples
    ) == 4
    ae_result = analyze_bottleneck(default_models["ae"], FIRST)
    assert (ae_result.kl, ae_result.samples) == (None, [])


def test_unit_table_is_sorted_and_sums_to_total_kl(toy):
    table = build_unit_table(toy, TEXTS)
    assert table.kl.is_monotonic_decreasing
    assert table.kl.sum() == pytest.approx(toy.score(TEXTS).kl.mean(), rel=1e-4)
    assert table.active.sum() == count_active_units(toy.encode(TEXTS))
    assert [axis.number for axis in find_unit_axes(Space.of(toy, TEXTS))] == list(table.index)


def test_axis_offset_has_norm_of_one_standard_deviation(toy):
    from sklearn.decomposition import PCA

    space = Space.of(toy, TEXTS)
    principal = find_principal_axes(space)
    for axis in principal[0], principal[3], find_unit_axes(space)[0]:
        length = np.linalg.norm(axis.offset)
        assert (space.latents @ axis.offset / length).std() == pytest.approx(length, rel=1e-3)
    shares = 100 * PCA(3).fit(space.latents).explained_variance_ratio_
    assert [axis.variance_percent for axis in principal[:3]] == pytest.approx(shares, rel=1e-3)
    steps = [
        step.output.text for step in steer_sentence(toy, FIRST, principal[0].offset, range(-3, 4))
    ]
    assert steps[3] == FIRST and len(set(steps)) > 1


def test_hit_rates_evaluates_held_out_pairs(toy):
    animals = ["dog", "fox", "owl", "hen", "pig", "cow"]
    before, after = ([f"the {a} {end}" for a in animals] for end in ("drinks milk", "eats bread"))
    rates = directions.hit_rates(toy, before, after)
    assert rates.hits > 80 > 20 > rates.random and rates.pairs == 6
    # The pairs have opposite offsets, so a leave-one-out direction never produces a hit.
    sources, targets = [FIRST, SECOND, FIRST], [SECOND, FIRST, SECOND]
    opposed = directions.hit_rates(toy, sources, targets)
    assert (opposed.pairs, opposed.hits, opposed.ceiling) == (2, 0, 100)


def test_direction_pairs_are_unique_and_in_vocabulary(default_models):
    for pairs in direction_pairs().values():
        texts = [*pairs.before, *pairs.after]
        assert len(set(texts)) == 120
        assert not default_models["svae"].vocabulary.find_unknown_words(" ".join(texts).split())


@pytest.mark.parametrize("cause", ["position", "word"])
def test_position_shares_identify_source_of_weights(toy, monkeypatch, cause):
    def compute_attention(self, vectors):
        positions = torch.arange(vectors.shape[1]).float().expand(len(vectors), -1)
        weights = (positions if cause == "position" else vectors[..., 1]).softmax(-1)
        return AttentionWeights(weights, weights)

    monkeypatch.setattr(Autoencoder, "compute_attention", compute_attention)
    shares = attention.compute_position_shares(toy, [*TEXTS, "cat"])._asdict()
    assert shares[cause] == pytest.approx(100, abs=0.01)


def test_bigram_precision_ignores_repetition():
    known = {("of", "the"), ("the", "of")}
    assert rate_distortion.compute_bigram_precision([["of", "the"] * 3, ["go"]], known) == 40


def test_figures_accept_experiment_rows(toy, default_models):
    models = {"<b>custom": toy, "ae": default_models["ae"]}
    points = pd.DataFrame(
        rate_distortion.evaluate_rate_distortion(models, limit=4).get_rows("points")
    )
    assert points.unknown[0] > 50 > points.unknown[1] and points.bleu[0] < points.bleu[1]
    dots, level = go.Figure(figures.draw_rate_distortion(points).to_dict()).data
    assert (dots.x, dots.hovertext) == ((points.kl[0],), ("&lt;b&gt;custom",))
    assert (level.name, level.y[0]) == ("ae (no KL)", points.bleu[1])

    shares = pd.DataFrame(attention.evaluate_attention({"custom": toy}).get_rows("shares"))
    bars = go.Figure(figures.draw_position_bars(shares).to_dict()).data
    assert sum(bar.x[0] for bar in bars) == pytest.approx(100)
    hits = directions.evaluate_directions({"custom": toy}, limit=2).get_rows("hits")
    assert [(row["direction"], row["pairs"]) for row in hits] == [(d, 2) for d in direction_pairs()]


def test_plot_functions_return_valid_figures_with_model_values(toy):
    def get_traces(figure):
        assert figure.to_html(include_plotlyjs=False)
        return go.Figure(figure.to_dict()).data  # the constructor validates the figure

    weights = get_traces(svae.plot.attention({"a": toy, "b": toy}, FIRST))[0].y
    np.testing.assert_allclose(weights, toy.attention(FIRST).weight)
    np.testing.assert_allclose(
        get_traces(svae.plot.influence(toy, FIRST))[0].z, toy.influence(FIRST)
    )
    cosines = get_traces(svae.plot.similarity(toy, TEXTS[:3], among=TEXTS))[0].z
    np.testing.assert_allclose(cosines, toy.similarity(TEXTS[:3], TEXTS[:3]), atol=1e-6)
    active, inactive, sentence_kl = get_traces(svae.plot.units(toy, FIRST, among=TEXTS))
    np.testing.assert_allclose(np.add(active.y, inactive.y), build_unit_table(toy, TEXTS).kl)
    np.testing.assert_allclose(
        sentence_kl.y, compute_unit_kl(toy, FIRST)[list(sentence_kl.customdata)]
    )
    labels = pd.Series([text.split()[-1] for text in TEXTS], index=range(len(TEXTS), 0, -1))
    assert {*labels} <= {trace.name for trace in get_traces(svae.plot.map(toy, TEXTS, labels))}
    with pytest.warns(UserWarning, match="English examples"):
        svae.plot.map(toy)


@pytest.mark.parametrize(
    "call, cause",
    [
        (lambda m: m.sample(-1), "count"),
        (lambda m: m.sample(10**9), "100,000"),
        (lambda m: m.interpolate(FIRST, " "), "Sentence 2 is empty"),
        (lambda m: m.interpolate(FIRST, SECOND, steps=1), "steps"),
        (lambda m: m.score(FIRST, samples=1.5), "samples"),
        (lambda m: m.direction(TEXTS, FIRST), "Give pairs"),
        (lambda m: m.direction([], []), "Too few pairs"),
        (lambda m: m.influence([FIRST]), "not text"),
        (lambda m: m.influence(FIRST, output=[]), "not a list of words"),
        (lambda m: steer_sentence(m, FIRST, [1, 2]), "shape"),
        (lambda m: steer_sentence(m, FIRST, m.encode(TEXTS)), "rows"),
        (lambda m: steer_sentence(m, FIRST, m.encode(FIRST), ["far"]), "not numbers"),
        (lambda m: steer_sentence(m, FIRST, m.encode(FIRST), [np.nan]), "not finite"),
        (lambda m: find_unit_axes(Space.of(m, ["the cat", "The cat."])), "one latent"),
        (lambda m: directions.hit_rates(m, [FIRST] * 2, [SECOND] * 2), "Too few pairs"),
        (lambda m: attention.compute_position_shares(m, "cat"), "lone word"),
        (lambda m: build_untrained_model(m).impute("the ___"), "twin has no imputer"),
        (lambda m: svae.plot.attention("svae", FIRST), "Give a model"),
        (lambda m: svae.plot.map(m, TEXTS[:2]), "not 2"),
        (lambda m: svae.plot.map(m, TEXTS, ["one"]), "one for each"),
        (lambda m: svae.plot.similarity(m, FIRST), "not 1"),
    ],
)
def test_invalid_input_error_names_cause(toy, call, cause):
    with pytest.raises(InputError, match=cause):
        call(toy)


def test_plot_units_rejects_ae(default_models):
    with pytest.raises(InputError, match="no KL"):
        svae.plot.units(default_models["ae"], FIRST)


def test_cli_output_matches_python_api(run_cli, toy, toy_model_directory):
    flags = "--model", toy_model_directory
    assert run_cli("sample", "--count", 3, "--seed", 4, *flags).out.splitlines() == toy.sample(3, 4)
    walk = run_cli("interpolate", FIRST, "the qwzx", "--steps", 4, *flags)
    assert walk.out.splitlines() == toy.interpolate(FIRST, "the qwzx", 4) and "qwzx" in walk.err
    scored = run_cli("score", "-", "--samples", 3, *flags, stdin=f"{FIRST}\n?!\n{SECOND}\n")
    header, *rows = (line.split("\t") for line in scored.out.splitlines())
    expected = toy.score([FIRST, SECOND], samples=3)
    assert (scored.code, header, [row[0] for row in rows]) == (1, ["line", *expected], ["1", "3"])
    np.testing.assert_allclose(np.array(rows, float)[:, 1:], expected, rtol=1e-5)
    assert run_cli("sample", "--count", -1, *flags).code == 2


def test_score_command_warns_once_for_ae(run_cli, tmp_path, recwarn):
    (path := tmp_path / "rows.jsonl").write_text(json.dumps({"text": FIRST}))
    result = run_cli("score", path, "--model", "ae")
    row = json.loads(result.out)
    assert row["words"] == 5 and row["reconstruction"] > 0 and row["kl"] is None
    assert result.err.count("no KL") == 1 and not [w for w in recwarn if "KL" in str(w.message)]
