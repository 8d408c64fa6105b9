"""Tests of the Similarity page, and of its baseline."""

from urllib.parse import urlencode

import numpy as np
import pytest
from browser_helpers import expect, get_sentence_input, navigate_to_page, wait_for_idle
from conftest import make_toy_sentences
from custom_model_helpers import add_custom_model, click_button
from page_helpers import get_charts, get_element_text, get_html, get_visible_text, open_page

from pages.components import measures
from svae.analysis.baseline import measure_unrelated_cosine
from svae.api import Model
from svae.experiments import similarity
from svae.files import examples
from svae.metrics import compute_paired_cosines
from svae.text.tokenizer import WORD_TOKENIZER

DOG, PRICES = "The dog barked at night.", "Prices rose sharply last year."
UNKNOWN_SENTENCES = "The qwzx of the zzkq was late.", "A vvbn bit my xxjj today."


def test_triplet_view_cycles_examples_and_shows_overall_rate(default_models):
    table, page, model = examples.load_triplets(), open_page("similarity"), default_models["svae"]
    triplets = similarity.load_shuffled_triplets()
    assert sorted(triplets) == sorted(table.itertuples(index=False, name=None))
    sentence, meaning, ending = (model.encode(table[column]) for column in table)
    is_nearer = compute_paired_cosines(sentence, meaning) > compute_paired_cosines(sentence, ending)
    assert f"in {is_nearer.mean():.0%} of all {len(table)} examples" in get_visible_text(page)
    for triplet in triplets[:4]:
        assert tuple(page.text_input(key=key).value for key in ("sentence", "s2", "s3")) == triplet
        assert "still from an example" not in get_element_text(page.info)
        margin = np.subtract(*model.similarity(triplet[0], triplet[1:])[0])
        verdict = f"Prefers the same {'meaning' if margin > 0 else 'ending'}"
        card = get_visible_text(page).rpartition("SVAE")[2]
        assert ("are tied" if abs(margin) < 0.01 else verdict) in card
        assert f"unrelated text {measure_unrelated_cosine(model, triplet):z.2f}" in card
        click_button(page, "Draw another example")


def test_triplet_preference_matches_cosines():
    for s2, s3, verdict in (DOG, PRICES, "meaning"), (PRICES, DOG, "ending"):
        page = open_page("similarity", sentence=DOG, s2=s2, s3=s3)
        assert get_visible_text(page).count(f"Prefers the same {verdict}") == 3
    assert "0.381" in get_element_text(page.caption)


@pytest.mark.parametrize(
    "query, notice",
    [
        ({"s2": PRICES, "s3": PRICES}, ""),
        ({"s2": PRICES}, "S3 is still"),
        ({}, "S2 and S3 are still"),
    ],
)
def test_tie_or_leftover_example_has_no_verdict(query, notice):
    page = open_page("similarity", sentence=DOG, **query)
    assert get_visible_text(page).count("No verdict") == 3
    assert get_element_text(page.info).startswith(notice)


def test_unknown_words_are_marked_and_have_cosines(default_models):
    sentences = [*UNKNOWN_SENTENCES, DOG]
    expected = default_models["svae"].similarity(sentences, sentences)
    page = open_page("similarity", **dict(zip(("sentence", "s2", "s3"), sentences, strict=True)))
    assert f"{expected[0, 1]:.2f} S1 and S2" in get_visible_text(page).rpartition("SVAE")[2]
    page = open_page("similarity", view="Any list", list="\n\n".join(sentences))
    (cells,) = get_charts(page)[-1]["data"]
    assert np.array(cells["z"]) == pytest.approx(expected, abs=1e-5)
    assert cells["x"] == [1, 2, 3] and cells["colorbar"]["tickvals"] == [cells["zmin"], 1]
    assert get_html(page).count('title="Unknown word"') == 4
    assert "2 A vvbn bit" in get_visible_text(page) and len(page.info) == 1
    assert "Sentence 1, Sentence 2 have unknown words" in get_element_text(page.info)


@pytest.mark.parametrize("sentence_count", [1, 4])
def test_unrelated_cosine_fits_text_of_that_length(default_models, sentence_count):
    model, sentences = default_models["ae"], iter(examples.sample_examples(400))
    texts = [" ".join(next(sentences) for _ in range(sentence_count)) for _ in range(12)]
    expected = model.similarity(texts[:6], texts[6:]).mean()
    assert measure_unrelated_cosine(model, texts) == pytest.approx(expected, abs=0.1)


def test_model_that_cannot_read_examples_has_baseline_and_no_rate(
    toy_model_directory, tmp_path, monkeypatch
):
    model = add_custom_model(toy_model_directory, tmp_path, monkeypatch, shipped=False)
    texts = make_toy_sentences(40, seed=1)
    assert measure_unrelated_cosine(model, texts) < 0.9  # English would be all `<unk>`, near 1
    page = open_page("similarity", sentence=texts[0], s2=texts[1], s3=texts[2])
    text = get_visible_text(page)
    assert f"unrelated text {measure_unrelated_cosine(model, texts[:3]):z.2f}" in text
    assert measures.UNREADABLE_MESSAGE in text and "%" not in text


def test_garbled_text_view_reports_classifier_output(default_models, monkeypatch):
    page = open_page("similarity", view="Garbled text", sentence=DOG, s2=PRICES, seed="3")
    corrupted = similarity.corrupt_sentence(default_models["svae"], PRICES, 3)
    assert corrupted in get_visible_text(page)
    assert len(set(corrupted.split()) - set(WORD_TOKENIZER(PRICES))) == 1
    (probability,) = default_models["svae"].paraphrase([DOG], [corrupted])
    assert f"rejected with probability {1 - probability:.0%}" in get_visible_text(page)
    assert "does not compare meanings" in get_element_text(page.caption)

    def reject_dog(self, first, second):
        return np.array([float(text != DOG) for text in second])

    monkeypatch.setattr(Model, "paraphrase", reject_dog)
    for text, title in (DOG, "Garbled: detected"), ("Go", "Garbled: missed"), (PRICES, "Garbled ·"):
        page_text = get_visible_text(page.text_input(key="garbled").set_value(text).run())
        assert page_text.count(title) == page_text.count("As written: passed") == 3


def test_corruption_rates_count_intact_and_corrupted_pairs(default_models, monkeypatch):
    intact = set(examples.load_triplets().same_meaning)
    monkeypatch.setattr(Model, "paraphrase", lambda _, a, b: np.array([t in intact for t in b]))
    assert similarity.measure_corruption_rates.__wrapped__(default_models["svae"]) == (1, 0)


@pytest.mark.parametrize(
    "text, message",
    [
        ("one", "Enter from 2 to 50"),
        ("a\n" * 51, "51 lines"),
        ("a\n\n?", "Sentence 2 has no words"),
    ],
)
def test_heatmap_rejects_invalid_list(text, message):
    assert message in get_element_text(open_page("similarity", view="Any list", list=text).warning)


def test_drawn_example_does_not_replace_sentence_on_other_pages(open_tab):
    page = open_tab("similarity?sentence=Go+home")
    page.get_by_role("button", name="Draw another example").click()
    expect(get_sentence_input(page)).not_to_have_value("Go home")
    wait_for_idle(page)
    navigate_to_page(page, "Walk")
    expect(get_sentence_input(page)).to_have_value("Go home")


def test_heatmap_shows_colourbar_and_labels(open_tab):
    lines = "The qwzx was late.\nA zzkq bit me.\n\nPrices rose."
    page = open_tab(f"similarity?{urlencode({'view': 'Any list', 'list': lines})}")
    chart = page.locator(".svae-chart").first
    expect(chart.locator(".colorbar")).to_contain_text("Cosine")
    expect(chart.locator(".heatmap-label")).to_have_count(9)
    assert sorted("".join(chart.locator(".ytick").all_text_contents())) == ["1", "2", "3"]
