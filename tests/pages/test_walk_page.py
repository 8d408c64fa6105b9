"""Tests of the Walk page."""

from html import unescape
from itertools import combinations
from math import dist

import numpy as np
import pytest
from browser_helpers import expect
from custom_model_helpers import add_custom_model, build_entry, click_button
from page_helpers import get_charts, get_element_text, get_visible_text, open_page

import svae
from pages.components.presets import ANALOGIES, WALKS
from svae.analysis import walks
from svae.analysis.space import Space
from svae.api import interpolate_latents
from svae.checkpoint.catalogue import MODEL_SETS
from svae.release.results import Results

DOG, PRICES = "The dog barked at night.", "Prices rose sharply last year."


def read_svae_lines(page):
    """Return the outputs and log-probabilities on the selected SVAE's card."""
    card = get_visible_text(page).rpartition("SVAE medium")[2].partition(" SVAE ")[0]
    tokens, texts, scores = unescape(card).split(), [], []
    start = tokens.index("1") + 1
    for index, token in enumerate(tokens):
        is_last = tokens[index + 1 : index + 2] in ([], [str(len(texts) + 2)], ["An"])
        if index > start and is_last and (token == "0.0" or token.startswith("-")):
            texts.append(" ".join(tokens[start:index]))
            scores.append(float(token))
            start = index + 2
    return texts, scores


@pytest.mark.parametrize("query, presets", [({}, WALKS), ({"go": "a - b + c"}, ANALOGIES)])
def test_presets_set_text_inputs(query, presets):
    page = open_page("walk", **query)
    for label, values in presets.items():
        assert not click_button(page, label).warning
        assert {key: page.text_input(key=key).value for key in values} == values


@pytest.mark.parametrize(
    "query, line_count",
    [
        ({"stops": "4"}, 4),
        ({"stops": "99999"}, 5),
        ({"go": "Around"}, 6),
        ({"go": "Anywhere"}, 6),
        ({"go": "Anywhere", "draw": "A Gaussian fitted to the collection"}, 6),
        ({"go": "a - b + c"}, 1),
    ],
)
def test_walks_are_decoded_and_drawn(query, line_count, toy_model_directory, tmp_path, monkeypatch):
    add_custom_model(toy_model_directory, tmp_path, monkeypatch, shipped=False)
    (figure,) = get_charts(open_page("walk", maps="true", projection="PCA", **query))
    assert [len(trace["hovertext"]) for trace in figure["data"] if "text" in trace] == [line_count]


@pytest.mark.parametrize("method", ["linear", "slerp"])
def test_between_matches_interpolate_and_log_probability(default_models, method):
    model = default_models["svae"]
    page = open_page("walk", sentence=DOG, to=PRICES, stops="3", method=method)
    texts, scores = read_svae_lines(page)
    assert texts == model.interpolate(DOG, PRICES, 3, method=method)
    latents = interpolate_latents(*model.encode([DOG, PRICES]), 3, method)
    assert scores == pytest.approx(model.log_probability(texts, latents), abs=0.06)


@pytest.mark.parametrize("top_p", [None, 0.8])
def test_anywhere_matches_sample_and_has_no_sentence_input(default_models, top_p):
    query = {"decoding": "Nucleus sampling", "top_p": str(top_p)} if top_p else {}
    page = open_page("walk", go="Anywhere", temperature="0.6", seed="3", **query)
    expected = default_models["svae"].sample(6, seed=3, temperature=0.6, top_p=top_p)
    assert read_svae_lines(page)[0] == expected
    assert not page.text_input and "highlighted" not in get_element_text(page.caption)


def test_best_sampling_set_is_found_from_stored_results(monkeypatch):
    scores = {"tight": (90, 80), "medium": (30, 0), "loose": (40, 0)}  # tight repeats itself
    stored = {
        name: {"generation": build_entry(samples=[{"seen": seen, "repeats": repeats}])}
        for model_set, (seen, repeats) in scores.items()
        for name in MODEL_SETS[model_set]
    }
    monkeypatch.setattr("pages.components.cache.get_stored_results", lambda: Results(stored))
    text = unescape(get_visible_text(open_page("walk", go="Anywhere")))
    expected = svae.load("svae-loose", "cpu").sample(6)
    lines = " ".join(f"{number} {sample}" for number, sample in enumerate(expected, 1))
    assert text.count("samples best") == 2 and text.endswith(lines) and "SVAE loose" in text
    assert "samples best" not in get_visible_text(open_page("walk", go="Anywhere", models="loose"))


def test_analogy_reports_output_equal_to_input(default_models):
    page = open_page("walk", go="a - b + c", sentence=DOG, minus=DOG, plus=PRICES)
    assert get_visible_text(page).count("one of the inputs: Plus") == 3
    model, inputs = default_models["svae"], {"Sentence": DOG, "Plus": PRICES}
    assert walks.find_matching_input(model, "the dog barked at night", inputs) == "Sentence"
    assert walks.find_matching_input(model, "the cat sang", inputs) is None


def test_coincident_points_are_offset(default_models):
    space = Space.of(default_models["svae"], [DOG, PRICES, "Go home."])
    points = np.array([[0.0, 0], [12, 12], [6, 6]])
    projected = walks.project_latents(points, space, space.latents[[2] * 5])
    assert len(np.unique(projected, axis=0)) == 5
    assert np.abs(projected - 6).max() == pytest.approx(1)


def test_labels_do_not_overlap_and_download_names_mode_and_set(open_tab):
    query = "projection=PCA&maps=true&stops=15&sentence=Go+home&to=Go+home"
    page = open_tab(f"walk?{query}", viewport={"width": 1366, "height": 768})
    numbers = page.locator(".svae-chart .textpoint")
    expect(numbers).to_have_count(45)
    boxes = [number.bounding_box() for number in numbers.all()]
    centres = [(a["x"] + a["width"] / 2, a["y"] + a["height"] / 2) for a in boxes]
    assert min(dist(*pair) for pair in combinations(centres, 2)) >= 17  # a marker's width
    with page.expect_download() as download:
        page.get_by_role("button", name="These sentences").click()
    assert download.value.suggested_filename == "walk-between-medium.csv"
