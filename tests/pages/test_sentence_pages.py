"""Tests of the values on the Home, Reconstruction, Imputation, Similarity and Walk pages."""

import re
from html import unescape

import pytest
from page_helpers import get_element_text, get_html, get_visible_text, open_page

import svae
from pages.components import markup
from pages.components.presets import HARD_SENTENCES, SCENARIOS
from svae.analysis.baseline import measure_unrelated_cosine
from svae.analysis.differences import Comparison, compare, insert_fill
from svae.analysis.space import Space
from svae.api import Model
from svae.files import examples
from svae.inference.seq2seq import Output, Seq2Seq
from svae.text.coverage import find_dropped_symbols
from svae.text.tokenizer import SPACE_TOKENIZER, WORD_TOKENIZER

DOG, PRICES = "The dog barked at night.", "Prices rose sharply last year."
UNKNOWN_SENTENCES = "The qwzx of the zzkq was late.", "A vvbn bit my xxjj today."
LONG_SENTENCE = "We need more water for the farms in the valley. " * 5  # an output ends at 40 words


def click_button(page, label):
    (button,) = (button for button in page.button if button.label == label)
    assert not button.click().run().exception
    return page


@pytest.mark.parametrize(
    "name, query, presets",
    [
        ("reconstruction", {}, HARD_SENTENCES),
        ("imputation", {}, SCENARIOS),
    ],
)
def test_presets_set_text_inputs(name, query, presets):
    page = open_page(name, **query)
    for label, values in presets.items():
        assert not click_button(page, label).warning
        assert {key: page.text_input(key=key).value for key in values} == values


@pytest.mark.parametrize("name", ["home", "reconstruction", "imputation", "walk"])
def test_rerun_does_not_repeat_search(name, monkeypatch):
    page = open_page(name, sentence=HARD_SENTENCES["Long"]["sentence"])
    before = get_visible_text(page)
    monkeypatch.setattr(Seq2Seq, "search_outputs", None)
    assert not page.run().exception and get_visible_text(page) == before


def test_home_shows_reconstruction_and_sample(default_models):
    page = open_page("home", sentence=(sentence := "The qwzx sold out in an hour."))
    page_text = unescape(get_visible_text(page))
    assert default_models["svae"].reconstruct(sentence)[
        0
    ] in page_text and "Unknown word" in get_html(page)
    assert " ".join(default_models["vae"].sample(1)[0].split()[:16]) in page_text


def test_summary_counts_added_words(monkeypatch):
    assert Comparison(Output(["ha"] * 5, 0.0), ["ha"] * 3).summary == "3 of 3 words, 2 added"
    assert Comparison(Output(["ha", "ho"], 0.0), ["ha"] * 3).summary == "1 of 3 words"
    monkeypatch.setattr(Model, "candidates", lambda *_: [Output(["ha"] * 5, 0.0)])
    for name in "home", "reconstruction":
        assert (
            get_visible_text(open_page(name, sentence="ha ha ha")).count("3 of 3 words, 2 added")
            == 3
        )


@pytest.mark.parametrize("query, samples", [({}, 0), ({"samples": "5"}, 5)])
def test_reconstruction_decodes_posterior_mean_by_default(default_models, query, samples):
    sentence = HARD_SENTENCES["Long"]["sentence"]
    page = open_page("reconstruction", sentence=sentence, **query)
    assert page.slider(key="samples").value == samples
    (expected,) = compare(default_models["svae"], sentence, samples=samples)
    probability = markup.format_probability(expected.output.probability)
    assert (
        f"({expected.summary}). BLEU is {expected.bleu:.0f}, "
        f"and the output's probability is {probability}." in unescape(get_visible_text(page))
    )


@pytest.mark.parametrize("name", ["home", "reconstruction"])
def test_lossy_reconstruction_shows_kl_and_loose_button(name):
    page = open_page(name, sentence=LONG_SENTENCE, models="medium")
    (nats,) = svae.load("svae-medium", "cpu").score([LONG_SENTENCE]).kl
    match = re.search(r"SVAE encoded (\d+) nats", get_element_text(page.markdown))
    assert int(match[1]) == pytest.approx(nats, abs=0.6)
    assert "SVAE loose" in get_visible_text(
        click_button(page, "Try loose")
    ) and "nats" not in get_element_text(page.markdown)


def test_unknown_word_is_not_an_error(default_models):
    vocabulary = default_models["svae"].vocabulary
    assert not Comparison(Output(["the", "<unk>"], 0.0), ["the", "qwzx"]).has_errors(vocabulary)
    assert Comparison(Output(["a", "<unk>"], 0.0), ["the", "qwzx"]).has_errors(vocabulary)


def test_beam_size_sets_candidate_count():
    def count_candidates(**query):
        return get_html(open_page("reconstruction", **query)).count("tabular-nums")

    assert (count_candidates(beam="4"), count_candidates(beam="4", candidates="true")) == (0, 12)


def test_dropped_symbols_depend_on_tokenizer():
    text = "We 👩‍👩‍👧 paid $5, didn't ___ we? 👩‍👩‍👧"
    assert find_dropped_symbols(text, WORD_TOKENIZER) == [
        "👩‍👩‍👧",
        "$",
        "___",
    ] and not find_dropped_symbols(text, SPACE_TOKENIZER)


def test_hidden_word_shows_rank(default_models):
    page = open_page("imputation", sentence="The prime minister spoke today.")
    question = ["the", "prime", "___", "spoke", "today"]
    expected = [
        model.imputer.rank_word(question, "minister")[0] for model in default_models.values()
    ]
    ranks = re.findall(
        r"minister ranks ([\d,]+) ", get_visible_text(page.pills[0].set_value("minister").run())
    )
    assert ranks == [f"{rank:,}" for rank in expected]


@pytest.mark.parametrize(
    "probability, expected",
    [
        (1, "100%"),
        (0.034, "3.4%"),
        (1 / 24_300, "1 in 24,000"),
        (1 / 3.24e6, "1 in 3.2 million"),
        (2e-30, "2e-30"),
    ],
)
def test_format_probability_covers_all_magnitudes(probability, expected):
    assert markup.format_probability(probability) == expected


def test_ending_suggestions_show_probabilities(default_models):
    page = open_page("imputation", **(ending := SCENARIOS["3: the ending"]))
    for text, probability in default_models["svae"].impute(ending["sentence"], 7).to_numpy():
        assert f"{markup.format_probability(probability)} {text}" in get_visible_text(page)
    assert "&lt;0.1%" not in get_html(page)


def test_multiple_gap_suggestions_show_whole_sentence(default_models):
    sentence = "The prime ___ will visit the ___ today"
    page_text = get_visible_text(open_page("imputation", sentence=sentence))
    for text in default_models["svae"].impute(sentence, 7).text:
        assert "the prime {} will visit the {} today".format(*text.split()) in page_text
    suggestion = insert_fill(["a", "___", "c", "..."], Output(["b", "d", "e"], 0.0))
    assert (suggestion.words, suggestion.fill_positions) == ([*"abcde"], [1, 3, 4])


def test_different_unknown_words_have_cosines_and_are_marked(default_models):
    page = open_page("home", sentence=UNKNOWN_SENTENCES[0])
    collection = Space.of(default_models["svae"], examples.load_example_sentences().sentence)
    nearest = collection.neighbours(UNKNOWN_SENTENCES[0], 3)
    page_text = unescape(get_visible_text(page))
    assert all(f"{cosine:.2f} " in page_text for cosine in nearest.cosine)
    assert "Unknown word" in get_html(page) and "qwzx, zzkq" in get_element_text(page.info)
    baseline = measure_unrelated_cosine(
        default_models["svae"], [UNKNOWN_SENTENCES[0], sorted(nearest.sentence, key=len)[1]]
    )
    assert f"{baseline:.2f} Baseline" in page_text and page_text.count("Baseline") == 3


def test_reconstruction_returns_unknown_word():
    page = open_page("reconstruction", models="loose", sentence="We met Qwzx at the station.")
    svae_card = get_visible_text(page).rpartition("SVAE loose")[2]
    assert "(6 of 6 words)" in svae_card and "qwzx qwzx" in svae_card


def test_imputer_cards_do_not_name_a_set():
    assert "tight" not in get_visible_text(open_page("imputation", models="tight"))
