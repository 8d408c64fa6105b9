"""Tests of the Edit page."""

import re
from html import escape

import pandas as pd
import pytest
from browser_helpers import expect, get_radio_option, wait_for_idle
from custom_model_helpers import (
    TOY_SENTENCES,
    add_custom_model,
    build_entry,
    get_custom_model_text,
    upload_table,
)
from page_helpers import get_charts, get_element_text, get_visible_text, open_page

from pages.components import measures
from svae.analysis import baseline
from svae.analysis.space import Space
from svae.analysis.walks import find_principal_axes, find_unit_axes, steer_sentence
from svae.checkpoint.catalogue import DEFAULT_SET, MODEL_SETS
from svae.experiments import directions, transfer
from svae.files.examples import direction_pairs, load_example_sentences
from svae.release.results import Results

SENTENCE = "the red cat drinks milk"
ANIMALS = ["dog", "fox", "owl", "hen", "pig", "cow"]
BEFORE, AFTER = ([f"the {a} {end}" for a in ANIMALS] for end in ("drinks milk", "eats bread"))


@pytest.fixture
def custom_model(toy_model_directory, tmp_path, monkeypatch):
    """Show only a toy model."""
    return add_custom_model(toy_model_directory, tmp_path, monkeypatch, shipped=False)


def open_custom_pairs(before, after, **query):
    return open_page("edit", view="Your own pairs", before=before, after=after, **query)


def test_builtin_direction_shows_each_amount_with_stored_rate(default_models, monkeypatch):
    rows = [
        {"direction": "negation", "amount": amount, "pairs": 9, "hits": 10 * amount}
        | {"random": amount, "ceiling": 70}
        for amount in (*directions.AMOUNTS, 2.5)
    ]
    stored = {name: {"directions": build_entry(amounts=rows)} for name in MODEL_SETS[DEFAULT_SET]}
    monkeypatch.setattr("pages.components.cache.get_stored_results", lambda: Results(stored))
    monkeypatch.setattr(measures, "_measurements", {})
    page = open_page("edit", amount="2.5")
    model, pairs = default_models["svae"], direction_pairs()["negation"]
    sentence = page.text_input(key="sentence").value
    assert " ".join(model.tokenizer(sentence)) not in pd.concat(direction_pairs()).to_numpy()
    latent, offset = model.encode(sentence), model.direction(pairs.before, pairs.after)
    lines = " ".join(
        f"+{amount} {escape(model.decode(latent + amount * offset)[0])} {10 * amount:.0f}%"
        for amount in (1, 2, 2.5, 3)
    )
    text = get_visible_text(page).rpartition("SVAE medium")[2]
    assert f"Original {escape(model.reconstruct(sentence)[0])} {lines}" in text
    assert "on 9 held-out pairs" in text and "at most 3%" in text and "latent 70%" in text


def test_model_that_cannot_read_examples_has_no_rate(custom_model):
    text = get_custom_model_text(open_page("edit", sentence=SENTENCE))
    assert measures.UNREADABLE_MESSAGE in text and "%" not in text


def test_custom_model_is_measured_once(custom_model, monkeypatch):
    calls, compute = [], directions.compute_hits_by_amount
    monkeypatch.setattr(baseline, "MAX_UNKNOWN_FRACTION", 1)
    monkeypatch.setattr(measures, "DIRECTION_PAIR_COUNT", 2)
    monkeypatch.setattr(
        directions, "compute_hits_by_amount", lambda *args: calls.append(args) or compute(*args)
    )
    for page in open_page("edit"), open_page("edit", sentence=SENTENCE):
        assert "2 held-out pairs" in get_custom_model_text(page)
    assert len(calls) == 1


def test_custom_pairs_steer_model_and_skip_unchanged_pairs(custom_model):
    before, after = ("\n\n".join([*side, SENTENCE]) for side in (BEFORE, AFTER))
    text = get_custom_model_text(open_custom_pairs(before, after, sentence="the cat drinks milk"))
    rates = directions.compute_hits_by_amount(custom_model, BEFORE, AFTER)
    assert "Original the cat drinks milk +1 the cat eats bread" in text
    assert re.findall(r"(\d+)%", text)[:3] == [f"{hits.hits:.0f}" for hits in rates.values()]
    assert "on 6 held-out pairs" in text


@pytest.mark.parametrize(
    "before, after, message",
    [
        ("a cat\na dog", "cats", "Line 2 is blank in After"),
        ("a cat\n\na dog", "cats\ndogs\n\n", "Line 2 is blank in Before"),
        (" ", " ", "There are 0 pairs"),
        ("a cat\n\n?", "cats\n\ndogs", "Line 3 of Before has no words"),
        ("a\n" * 201, "a\n" * 201, "201 pairs"),
        ("a cat", "cats", "two different pairs"),
        ("a qwzx", "cats", "Line 1 of Before"),
        ("the cat\nthe dog", "The cat.\nThe dog.", "The direction is zero"),
        ("the cat\nthe dog", "the dog\nthe cat", "The direction is zero"),
    ],
)
def test_invalid_pairs_show_message_and_no_rate(custom_model, before, after, message):
    page = open_custom_pairs(before, after, allow_errors=True, sentence=SENTENCE)
    text = get_visible_text(page)
    assert message in get_element_text([*page.error, *page.warning, *page.info]) + text
    assert "%" not in text


def test_label_direction_plots_transfer_curve_of_upload(custom_model):
    table = pd.DataFrame({"sentence": TOY_SENTENCES})
    table["verb"] = table.sentence.str.split().str[-2]
    page = open_page("edit", view="From labels", sentence=SENTENCE)
    assert "not measured on it: <i>mine" in get_element_text(page.info) and not get_charts(page)
    page = upload_table(page, table)
    page = page.selectbox(key="source").set_value("drinks").run()
    page = page.selectbox(key="target").set_value("eats").run()
    groups = transfer.split_by_label(table.sentence, table.verb, "drinks", "eats")
    expected = transfer.compute_transfer_curve(custom_model, *groups)
    curve, real, _ = get_charts(page)[0]["data"]
    assert (curve["x"], curve["y"]) == ([*expected.bleu], [*expected.accuracy])
    assert real["y"][0] == expected.real_accuracy[0]
    offset = custom_model.direction(*groups, paired=False)
    (step,) = steer_sentence(custom_model, SENTENCE, offset, [3])
    assert "eats" in step.output.words and "toy.csv" in get_element_text(page.caption)
    assert f"+3 {step.output.text} {expected.accuracy.iloc[-1]:.0f}%" in get_custom_model_text(page)


@pytest.mark.parametrize(
    "along, axes", [("Unit", find_unit_axes), ("Principal axis", find_principal_axes)]
)
def test_traversal_uses_axis_of_selected_rank(custom_model, along, axes):
    page = open_page("edit", view="Traverse", along=along, rank="2", reach="20", sentence=SENTENCE)
    axis = axes(Space.of(custom_model, load_example_sentences().sentence))[1]
    low, high = (
        escape(step.output.text)
        for step in steer_sentence(custom_model, SENTENCE, axis.offset, [-20, 20])
    )
    text = get_custom_model_text(page)
    assert f"-20 {low} -10" in text and f"+20 {high} {along}" in text
    assert low != high and f"explains {axis.variance_percent:.2g}%" in text


def test_slider_adds_amount_and_updates_url(open_tab):
    page = open_tab("edit?view=Your+own+pairs")
    page.get_by_role("slider").press("ArrowRight")
    for label in "+1", "+1.25", "+2", "+3":
        expect(page.get_by_test_id("stHtml").get_by_text(label, exact=True)).to_have_count(3)
    expect(page).to_have_url(re.compile("amount=1.25"))
    get_radio_option(page, "Traverse").click()
    expect(page.get_by_text("of the variance")).to_have_count(3)
    wait_for_idle(page)
