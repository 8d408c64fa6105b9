"""Tests of the Attention page's summary and views."""

import json
import re

import numpy as np
import pytest
from browser_helpers import enter_sentence, expect, get_radio_option, wait_for_idle
from page_helpers import (
    get_charts,
    get_element_text,
    get_html,
    get_visible_text,
    open_page,
    read_shaded_words,
)

import svae
from pages.components import measures
from svae.analysis.what_if import evaluate_weightings, reassign_weight
from svae.checkpoint.catalogue import ADDITIVE_MODEL, DEFAULT_MODEL
from svae.experiments.attention import compute_position_shares
from svae.inference.autoencoder import Autoencoder
from svae.release.results import Results, get_untrained_key
from svae.training.recipes.learned import build_untrained_model

SENTENCE = "the cat saw the dog"


def serialize_traces(figure):
    """Return the traces of `figure` as JSON values, as a page sends them."""
    return json.loads(figure.to_json())["data"]


def test_summary_shows_stored_trained_and_untrained_shares():
    page = open_page("attention", view="Position or word")
    stored = Results.read().get_value(DEFAULT_MODEL, "attention", "shares", "position")
    untrained = Results.read().get_value(
        get_untrained_key(DEFAULT_MODEL), "attention", "shares", "position"
    )
    additive = compute_position_shares(svae.load(ADDITIVE_MODEL, "cpu")).position
    assert f"position explains {stored:.0f}%" in get_element_text(page.markdown)
    assert f"the same layers give {untrained:.0f}%" in get_element_text(page.markdown)
    assert get_charts(page)[0]["data"][0]["x"][-3:] == pytest.approx(
        [stored, untrained, additive], abs=0.1
    )


@pytest.mark.parametrize(
    "by_position, expected",
    [
        ("AE VAE SVAE svae-additive", "These weights depend more on a word's position"),
        ("AE VAE SVAE", "In AE, VAE, SVAE, the weights depend .* In svae-additive, they do not"),
        ("", "the weights do not depend more on a word's position"),
    ],
)
def test_summary_text_depends_on_variance_shares(by_position, expected, monkeypatch):
    def get_shares(name, trained=True):
        position = 60 if name in by_position.split() else 10
        return {"position": position, "word": 30, "rest": 70 - position, "lowest": 0, "highest": 2}

    monkeypatch.setattr(measures, "get_position_shares", get_shares)
    assert re.search(
        expected, get_element_text(open_page("attention", view="Position or word").markdown)
    )


@pytest.mark.parametrize("name", ["home", "attention"])
def test_additive_and_ratio_weights_share_one_colour_scale(name):
    page = open_page(name, sentence=SENTENCE)
    shaded = read_shaded_words(get_html(page))
    length = len(SENTENCE.split())
    shaded = shaded[-2 * length :] if name == "home" else shaded[: 2 * length]
    words, values, opacities = zip(*shaded, strict=True)
    expected = [
        svae.load(source, "cpu").attention(SENTENCE).weight for source in ("svae", ADDITIVE_MODEL)
    ]
    assert list(words) == SENTENCE.split() * 2
    np.testing.assert_allclose(values, expected := np.concatenate(expected), atol=6e-4)
    slope, intercept = np.polyfit(expected, opacities, 1)
    assert slope > 0
    np.testing.assert_allclose(opacities, slope * expected + intercept, atol=0.01)  # two decimals
    text = get_visible_text(page) + get_element_text(page.markdown)
    is_additive = svae.load(ADDITIVE_MODEL, "cpu").architecture.attention == "additive"
    assert ADDITIVE_MODEL in text and ("The weights differ because eq. 7" in text) == is_additive


def test_default_view_computes_only_the_weights(monkeypatch):
    monkeypatch.setattr(Autoencoder, "encode_leave_one_out", None)
    for name in "get_position_shares", "get_untrained_model":
        monkeypatch.setattr(measures, name, None)
    (figure,) = get_charts(open_page("attention", sentence=SENTENCE))
    bars = [trace["name"] for trace in figure["data"] if trace["type"] == "bar"]
    assert bars == ["SVAE", ADDITIVE_MODEL]


def test_weights_chart_matches_python_interface(default_models):
    page = open_page("attention", sentence=SENTENCE, shade="Influence", details="true")
    assert (
        get_visible_text(page).count("The highest influence")
        == get_visible_text(page).count("Untrained")
        == 3
    )
    figure = get_charts(page)[1]
    models = {name.upper(): model for name, model in default_models.items()}
    for actual, expected in zip(
        figure["data"], serialize_traces(svae.plot.attention(models, SENTENCE)), strict=True
    ):
        assert actual == expected | {"y": pytest.approx(expected["y"], abs=1e-3)}
    assert figure["layout"]["xaxis"]["ticktext"] == SENTENCE.split() * 3


@pytest.mark.parametrize("kind, without", [("ae", "deletion"), ("svae", "influence")])
def test_word_by_word_shows_trained_and_untrained_heatmaps(default_models, kind, without):
    query = {"view": "Word by word", "model": kind.upper(), "without": without}
    page = open_page("attention", sentence=SENTENCE, **query)
    trained, untrained = (figure["data"][0] for figure in get_charts(page))
    (expected,) = serialize_traces(
        svae.plot.influence(default_models[kind], SENTENCE, blank=without == "influence")
    )
    np.testing.assert_allclose(trained["z"], expected["z"], atol=1e-3)
    assert trained["hovertext"] == expected["hovertext"] == untrained["hovertext"]
    assert trained["zmax"] == untrained["zmax"] > 5 * np.max(untrained["z"])


def test_what_if_matches_python_interface(default_models):
    model, page = (
        default_models["svae"],
        open_page("attention", view="What if", sentence=SENTENCE, word="dog"),
    )
    weights = model.attention(SENTENCE).weight
    for share in 0.25, 0.9:
        page.slider[0].set_value(share).run()
        outcomes = evaluate_weightings(
            model, SENTENCE, [reassign_weight(weights, 4, share), np.zeros(5)]
        )
        cosines = [
            float(text)
            for text in re.findall(r"original latent (-?[\d.]+)", get_visible_text(page))
        ]
        assert cosines == pytest.approx([1, *(outcome.cosine for outcome in outcomes)], abs=0.006)
        assert outcomes[0].cosine < 1


def test_unchanged_weights_give_default_reconstruction(toy_model_directory):
    # The model is untrained, so that sampling changes its output.
    model = build_untrained_model(svae.load(toy_model_directory, "cpu"))
    sentence = "the red cat drinks milk"
    weights = model.attention(sentence).weight
    unchanged, _ = evaluate_weightings(model, sentence, [weights, np.zeros(5)])
    sampled, default = (model.candidates(sentence, samples=n, keep=1)[0] for n in (5, 0))
    assert unchanged.reconstruction.output.words == default.words != sampled.words


def test_comparison_view_distinguishes_unknown_words():
    def get_comparison_text(**query):
        return get_visible_text(open_page("attention", view="Compare two", **query))

    assert "Cosine 1.00" not in get_comparison_text()
    assert get_comparison_text(sentence="Go home", other="go home!").count("Cosine 1.00") == 3
    text = get_comparison_text(sentence="qwzx went home", other="zzkq went home")
    assert len(re.findall(r"Cosine -?0\.\d\d", text)) == 3


def test_new_sentence_redraws_both_heatmaps(open_tab):
    page = open_tab("attention?view=Position+or+word")
    expect(page.get_by_text("depend more on a word's position").first).to_be_visible()
    get_radio_option(page, "Word by word").click()
    expect(page.locator(".heatmaplayer image")).to_have_count(2)
    enter_sentence(page, "The ferry leaves before dawn")
    expect(page.locator(".ytick", has_text="ferry")).to_have_count(2)
    wait_for_idle(page)
