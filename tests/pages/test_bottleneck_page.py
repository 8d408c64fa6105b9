"""Tests of the Bottleneck page."""

from html import unescape

import pandas as pd
import pytest
from browser_helpers import enter_sentence, expect, get_radio_option, wait_for_idle
from conftest import make_toy_sentences
from custom_model_helpers import add_custom_model, build_entry, get_custom_model_text
from page_helpers import get_charts, get_element_text, get_html, get_visible_text, open_page

import svae
from pages.components.presets import WALKS
from svae.analysis import baseline
from svae.analysis.differences import decode_and_compare
from svae.checkpoint.catalogue import ADDITIVE_MODEL, SHIPPED_MODELS, get_model_kind
from svae.release.results import Results, get_label

SENTENCE = "the red cat drinks milk"


@pytest.fixture
def custom_model(toy_model_directory, tmp_path, monkeypatch):
    """Add a custom model to the app configuration. Pages list it last."""
    return add_custom_model(toy_model_directory, tmp_path, monkeypatch)


def test_exact_reconstruction_shortcut_matches_search(toy_model_directory):
    model = svae.load(toy_model_directory, "cpu")
    texts = [SENTENCE, SENTENCE, *make_toy_sentences(2, seed=1), SENTENCE]
    latents = model.encode(texts)
    assert model.autoencoder.try_exact_reconstruction(latents[:1], SENTENCE.split())
    outputs = decode_and_compare(model.autoencoder, latents, SENTENCE.split())
    assert [comparison.output.text for comparison in outputs] == model.decode(latents)


def test_compared_output_can_contain_unknown_word(loose_models):
    model, words = loose_models["svae"], ["we", "met", "qwzx", "in", "the", "park"]
    latents = model.encode(
        [" ".join(words[::-1]), " ".join(words)]
    )  # the first disables the shortcut
    _, comparison = decode_and_compare(model.autoencoder, latents, words)
    assert [comparison.output.text] == model.reconstruct(" ".join(words))
    assert "<unk>" not in comparison.output.words
    for word, expected in ("qwzx", False), ("<unk>", False), ("zzkq", True):
        output = comparison.output._replace(words=[*words[:2], word, *words[3:]])
        assert comparison._replace(output=output).has_errors(model.vocabulary) == expected


@pytest.mark.parametrize("kind", ["VAE", "SVAE"])
def test_each_set_shows_kl_weight_outputs_midpoint_and_sample(custom_model, kind):
    page = open_page("bottleneck", sentence=SENTENCE, kind=kind, draws="3")
    text = unescape(get_visible_text(page))
    assert "This model is deterministic, so it has no KL" in text
    for model_set in "loose", "medium", "tight":
        model = svae.load(f"{kind.lower()}-{model_set}", "cpu")
        settings, nats = model.checkpoint.training["settings"], model.score(SENTENCE).kl[0]
        weights = f"KL weight {settings['kl_weight']:g}"
        if settings.get("alignment_weight"):
            weights += f", alignment loss weight {settings['alignment_weight']:g}"
        if settings.get("mixup"):
            weights += f", mixup {settings['mixup']:g}"
        assert f" {kind} {model_set} {weights} {nats:,.0f} nats" in text
        midpoint = model.interpolate(*WALKS["Everyday"].values(), steps=3)[1]
        assert f"Midpoint {midpoint} Prior {model.sample(1)[0]}" in text
    assert [text.count(label) for label in ("Mean", "Posterior", "Midpoint", "Prior")] == [
        5,
        12,
        4,
        4,
    ]
    expected = f"{custom_model.score(SENTENCE).kl[0]:,.0f} nats Your sentence Mean {SENTENCE}"
    assert expected in get_custom_model_text(page) and "<i>" not in get_html(page)


@pytest.mark.parametrize("is_readable", [True, False])
def test_rate_distortion_plots_stored_and_readable_models(custom_model, monkeypatch, is_readable):
    def build_point(name, kl):
        scores = {"bleu": 50, "familiar": 9, "real": 30, "unknown": 0, "sentences": 1}
        row = {"model": name, "kind": get_model_kind(name), "kl": kl} | scores
        return {"rate_distortion": build_entry(points=[row])}

    stored = {name: build_point(name, 10 + index) for index, name in enumerate(SHIPPED_MODELS)}
    del stored["vae-tight"]
    monkeypatch.setattr("pages.components.cache.get_stored_results", lambda: Results(stored))
    if is_readable:
        monkeypatch.setattr(baseline, "MAX_UNKNOWN_FRACTION", 1)
    page = open_page("bottleneck", view="All models")
    bleu, fluency = ({t["name"]: t for t in figure["data"]} for figure in get_charts(page))
    assert bleu["SVAE"]["text"] == ["tight", "medium", "loose"] and len(bleu["VAE"]["x"]) == 2
    assert {get_label(ADDITIVE_MODEL), "AE, learned (no KL)"} <= set(bleu)
    assert fluency["Model-written examples"]["y"] == [30, 30]
    assert "for their current weights: VAE, tight." in get_element_text(page.caption)
    assert ("&lt;i&gt;mine" in bleu) == is_readable
    assert ("<i>mine" in get_element_text(page.info)) != is_readable


def test_no_shipped_shows_only_given_model(toy_model_directory, tmp_path, monkeypatch):
    add_custom_model(toy_model_directory, tmp_path, monkeypatch, shipped=False)
    text = get_visible_text(open_page("bottleneck", sentence=SENTENCE))
    assert text.count("Your sentence") == 1 and "loose" not in text
    page = open_page("bottleneck", view="All models")
    assert not get_charts(page) and not page.caption
    page = open_page("bottleneck", view="Units", sentence=SENTENCE)
    assert len(get_charts(page)) == 1 and "no KL" not in get_visible_text(page)


def test_units_chart_matches_python_interface(default_models):
    page = open_page("bottleneck", view="Units", sentence=SENTENCE)
    assert "it has no KL" in get_visible_text(page)
    _, figure = get_charts(page)
    expected_traces = svae.plot.units(default_models["svae"], SENTENCE).data
    for actual, expected in zip(figure["data"], expected_traces, strict=True):
        assert actual["name"] == expected["name"]
        assert actual["y"] == pytest.approx(expected["y"], abs=1e-3)


def test_bottleneck_downloads_outputs_and_switches_view(open_tab, default_models):
    page = open_tab("bottleneck?sentence=We+are+late")
    enter_sentence(page, sentence := "We need more water")
    expect(page.get_by_test_id("stHtml").get_by_text("water").first).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("button", name="These outputs").click()
    rows = pd.read_csv(download.value.path())
    assert download.value.suggested_filename == "bottleneck-svae.csv"
    assert [rows.output[0]] == default_models["ae"].reconstruct(sentence)
    assert rows.model.nunique() == 4
    get_radio_option(page, "Units").click()
    expect(page.get_by_text("this sentence", exact=True)).to_have_count(2)
    wait_for_idle(page)
