"""Tests of every page in Streamlit's AppTest."""

import io
import json
import re
import runpy
import shutil
import sys
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
import streamlit as st
import torch
from conftest import make_toy_sentences, train_tiny_model
from page_helpers import get_charts, get_element_text, get_html, get_visible_text, open_page
from streamlit import net_util
from streamlit.web.server.server_util import is_url_from_allowed_origins

from pages.components import widgets
from pages.components.navigation import PAGES, SENTENCE_PAGES
from svae.checkpoint.catalogue import DEFAULT_MODEL, DEFAULT_SET
from svae.model.attention import ATTENTION_MODULES
from svae.paths import ROOT
from svae.text.install_gensim import INSTALL_COMMAND

REFERENCE = "sentence-transformers/all-MiniLM-L6-v2"
MARKUP_TEXT = 'see <img src=x onerror=alert(1)> ![a](b.png) <a href="c">**bold**</a> qwzx'


@pytest.mark.parametrize("name", [page for page in SENTENCE_PAGES if page != "bottleneck"])
def test_page_shows_all_three_models(name):
    page = open_page(name, details="true")  # Attention folds AE and VAE away
    assert {"AE", "VAE", "SVAE"} <= set(get_visible_text(page).split())
    assert not page.warning and not page.error


@pytest.mark.parametrize("name", SENTENCE_PAGES)
@pytest.mark.parametrize(
    "text, message",
    [
        (" ", "is empty"),
        ("?!", "only punctuation"),
        ("qwzx zzkq", "only unknown words"),
        ("word " * 257, "257 words, and the limit is 256"),
    ],
)
def test_invalid_sentence_shows_warning(name, text, message):
    assert message in get_element_text(open_page(name, sentence=text).warning)


@pytest.mark.parametrize("name", SENTENCE_PAGES)
@pytest.mark.parametrize("text", ["Hello", "the long road " * 85])
def test_page_accepts_shortest_and_longest_sentences(name, text):
    page = open_page(name, sentence=text)
    assert "SVAE" in get_visible_text(page) or "only word" in get_element_text(page.warning)


@pytest.mark.parametrize("name", SENTENCE_PAGES)
def test_input_is_escaped_and_unknown_words_are_listed(name):
    page = open_page(name, sentence=MARKUP_TEXT)
    assert "qwzx" in get_element_text(page.info)
    markdown = " ".join(element.value for element in (*page.markdown, *page.caption, *page.info))
    assert not any(tag in get_html(page) + json.dumps(get_charts(page)) for tag in ("<img", "<a "))
    assert "![a]" not in markdown and "**bold**" not in markdown


@pytest.mark.parametrize("name", SENTENCE_PAGES)
def test_dropped_emoji_and_blanks_are_reported(name):
    notice = get_element_text(open_page(name, sentence="We need 🚰 more ___ today").info)
    assert "are removed" in notice and "🚰" in notice
    assert ("___" in notice) == (name != "imputation")


def test_navigation_lists_every_page_script():
    assert {path.stem for path in ROOT.glob("pages/*.py")} == {*PAGES, "__init__"}


@pytest.mark.parametrize("projection", ["UMAP", "PCA"])
@pytest.mark.parametrize(
    "colour, group",
    [
        ("topic", "sport"),
        ("form", "question"),
        ("length", "7-10"),
        ("first word", "the"),
        ("last word", "(other)"),
    ],
)
def test_map_colours_by_selected_label(projection, colour, group):
    page = open_page("map", projection=projection, colour=colour)
    names = [trace["name"] for trace in get_charts(page)[0]["data"]]
    assert names.count(group) == 1 and names.count("your sentence") == 3
    assert "in the background" not in get_element_text(page.caption)


def test_lee_collection_is_coloured_by_length():
    page = open_page("map")
    page.segmented_control(key="collection").set_value("lee").run()
    assert not page.exception and "Lee corpus" in get_element_text(page.caption)
    assert page.selectbox(key="colour").value == "length"


def test_missing_gensim_shows_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "gensim", None)
    st.cache_resource.clear()
    assert get_charts(open_page("map"))
    page = open_page("map", allow_errors=True, collection="lee")
    assert INSTALL_COMMAND in get_element_text(page.error)


@pytest.mark.parametrize(
    "name, setting, title",
    [
        ("home", "alignment_weight", "alignment loss"),
        ("map", "alignment_weight", "alignment loss"),
        ("walk", "mixup", "mixup"),
    ],
)
@pytest.mark.parametrize("weight", [0, 0.2])
def test_page_discloses_training_option_only_if_used(name, setting, title, weight, monkeypatch):
    def collect_settings(model):
        return {setting: weight * model.architecture.variational}

    monkeypatch.setattr(widgets, "collect_settings", collect_settings)
    captions = get_element_text(open_page(name).caption)
    assert (title in captions) == ("does not have: VAE, SVAE." in captions) == bool(weight)


def test_link_to_removed_set_opens_default_set():
    page = open_page("home", models="copier")
    assert page.segmented_control(key="models").value == DEFAULT_SET
    assert f"SVAE {DEFAULT_SET}" in get_visible_text(page)


def test_search_filters_table_and_preserves_axis_range():
    unfiltered, page = open_page("map"), open_page("map", find="guitar")
    assert page.dataframe[0].value.sentence.str.contains("uitar").all()
    assert get_charts(page)[0]["layout"]["xaxis"] == get_charts(unfiltered)[0]["layout"]["xaxis"]
    assert open_page("map", find="qwzx").subheader[0].value == "0 selected"


def test_pasted_text_is_mapped_and_private():
    page = open_page("map", projection="PCA")
    page.text_area(key="pasted").set_value(
        "\n".join([*make_toy_sentences(9), "?", MARKUP_TEXT])
    ).run()
    assert "10 sentences of your own" in get_element_text(
        page.caption
    ) and "Line 10" in get_element_text(page.text)
    assert "<img" not in get_html(page) + json.dumps(get_charts(page))
    assert "of your own" not in get_element_text(open_page("map", collection="own").caption)


def test_pasted_paragraphs_can_be_split():
    page = open_page("map", projection="PCA")
    page.text_area(key="pasted").set_value(" ".join(make_toy_sentences(30))).run()
    assert "paragraphs" in get_element_text(page.info)
    assert "30 sentences of your own" in get_element_text(page.button[0].click().run().caption)


def upload_lines(name, lines, allow_errors=False):
    page = open_page("map", allow_errors, projection="PCA")
    return page.file_uploader[0].set_value((name, "\n".join(lines).encode(), "text/plain")).run()


def get_uploaded_collection(page):
    session = page.session_state["session"]
    return session.uploaded.get_collection(DEFAULT_SET, session.models)


def select_option(page, label, option):
    (box,) = (box for box in page.selectbox if box.label == label)
    return box.select(option).run()


def test_ambiguous_upload_shows_preview_and_options():
    rows = [f"{text};{text} again" for text in make_toy_sentences(8)]
    page = upload_lines("a.csv", ["What we asked;What they said", *rows])
    assert "Choose the header" in get_element_text(page.info) and len(page.dataframe[0].value) == 5
    page = select_option(page, "Header", "With a header")
    assert "Choose the column" in get_element_text(page.info)
    assert list(page.dataframe[0].value) == ["What we asked", "What they said"]
    page = select_option(page, "Text column", "What they said")
    assert get_uploaded_collection(page).sentences == [row.split(";")[1] for row in rows]
    assert "8 rows" in get_element_text(page.caption) and not page.info


def test_upload_form_selects_workbook_sheet():
    sheets = {"First": make_toy_sentences(7), "Second": make_toy_sentences(9, seed=1)}
    with pd.ExcelWriter(file := io.BytesIO()) as workbook:
        for name, texts in sheets.items():
            pd.DataFrame({"text": texts}).to_excel(workbook, sheet_name=name, index=False)
    page = open_page("map", projection="PCA")
    page.file_uploader[0].set_value(("a.xlsx", file.getvalue(), "application/octet-stream")).run()
    assert "Choose the sheet" in get_element_text(page.info)
    assert (
        get_uploaded_collection(select_option(page, "Sheet", "Second")).sentences
        == sheets["Second"]
    )


def test_damaged_workbook_shows_error_and_keeps_map():
    page = upload_lines("a.xlsx", ["not a workbook"], allow_errors=True)
    assert "a.xlsx" in get_element_text(page.error) and get_charts(page)


def test_upload_form_splits_paragraphs_by_language():
    text = " ".join(f"Wir kommen am {day}. Oktober nach Hause." for day in range(1, 9))
    page = select_option(upload_lines("a.txt", [text]), "Paragraphs", "Split into sentences")
    (language,) = (box for box in page.text_input if box.label == "Language")
    sentences = get_uploaded_collection(language.set_value("de").run()).sentences
    assert len(sentences) == 8 and sentences[0] == "Wir kommen am 1. Oktober nach Hause."


def test_latest_input_replaces_previous_messages():
    page = upload_lines("a.txt", ["too few"], allow_errors=True)
    assert "usable sentences" in get_element_text(page.error)
    page.text_area(key="pasted").set_value("\n".join([*make_toy_sentences(7), "?"])).run()
    assert (
        "7 sentences of your own" in get_element_text(page.caption)
        and page.warning
        and not page.error
    )
    page.text_area(key="pasted").set_value("").run()
    assert page.error and not page.warning


def test_downloads_preserve_index_of_empty_row():
    texts = make_toy_sentences(7)
    page = upload_lines("a.csv", ["n,text", "0,", *(f"1,{text}" for text in texts), "2,qwzx"])
    collection = get_uploaded_collection(page)
    latents = collection.get_latents_by_row("AE")
    assert np.isnan(latents[0]).all() and (latents[1:] == collection.spaces["AE"].latents).all()
    points = collection.tabulate_points(collection.pca_maps)
    assert points["AE x"].isna().tolist() == [True] + [False] * 8 and points.n[0] == "0"
    assert "Line 10 has no word known to AE, VAE, SVAE" in get_element_text(page.text)


@pytest.fixture
def configure_app(monkeypatch):
    def set_config(**fields):
        monkeypatch.setenv("SVAE_APP", json.dumps(fields))
        st.cache_resource.clear()

    yield set_config
    st.cache_resource.clear()


def test_custom_models_and_file_appear_on_every_page(
    configure_app, toy_model_directory, toy_text_file, tmp_path, monkeypatch
):
    directories = [
        str(shutil.copytree(toy_model_directory, tmp_path / name)) for name in ("SVAE", "<i>mine")
    ]
    configure_app(models=directories, file=str(toy_text_file))
    for name in SENTENCE_PAGES:
        page = open_page(name, projection="PCA")
        assert "SVAE (2)" in get_html(page) and "&lt;i&gt;mine" in get_html(page)
        assert "of SVAE (2), <i>mine" in get_element_text([*page.info, *page.warning])
    assert "600 sentences of your file" in get_element_text(open_page("home").caption)
    assert "--task imputation" in get_element_text(open_page("imputation").caption)
    assert len(get_charts(open_page("results", section="Training"))[0]["data"]) == 5


@pytest.fixture
def attention_variants(toy_text_file, tmp_path, monkeypatch):
    """Return directories of three SVAEs that differ only in attention. The last is registered."""

    class LastWordAttention(torch.nn.Module):
        def __init__(self, hidden_size):
            super().__init__()

        def forward(self, states, final_state):
            return torch.arange(states.shape[1]).float().softmax(0).expand(len(states), -1)

    monkeypatch.setitem(ATTENTION_MODULES, "<last>", LastWordAttention)
    variants = {"first": "ratio", "second": "additive", "third": "<last>"}
    for name, attention in variants.items():
        train_tiny_model(toy_text_file, tmp_path / name, options={"attention": attention})
    return [str(tmp_path / name) for name in variants]


def test_no_shipped_shows_only_given_models_and_their_differences(
    configure_app, attention_variants
):
    configure_app(models=attention_variants, shipped=False)
    for name in PAGES:
        page = open_page(name, projection="PCA", sentence="The old cat drinks milk")
        assert not re.search(r">(AE|VAE|SVAE|svae-additive)</b>", get_html(page)), name
        assert "models" not in [control.key for control in page.segmented_control]
        if name in SENTENCE_PAGES:
            difference = "second differs from your other models in attention=additive "
            assert difference in get_visible_text(page), name
    page = open_page("attention")
    assert "Attention: &lt;last&gt;" in get_html(page)
    assert "The weights differ because eq. 7" in get_element_text(page.markdown)
    assert "From 48 random numbers" in get_visible_text(open_page("home"))
    captions = get_element_text(open_page("map", projection="PCA").caption)
    assert "no rate for first, second, third" in captions
    page = open_page("attention", view="Position or word")
    assert "unknown to first, second, third" in get_element_text(page.info) and not get_charts(page)


def test_no_shipped_works_with_one_ae_and_requires_a_model(
    configure_app, toy_text_file, tmp_path, run_cli
):
    assert "Add --model" in run_cli("app", "--no-shipped").err
    train_tiny_model(toy_text_file, tmp_path / "mine", options={"kind": "ae"})
    configure_app(models=[str(tmp_path / "mine")], shipped=False)
    for name in SENTENCE_PAGES:
        assert "mine" in get_visible_text(open_page(name, projection="PCA")), name
    for view in "Word by word", "Compare two":
        assert "mine" in get_visible_text(open_page("attention", view=view))
    assert "Only an SVAE" in get_element_text(open_page("attention", view="What if").info)


@pytest.mark.skipif(not find_spec("sentence_transformers"), reason="needs the reference extra")
def test_reference_model_appears_in_pages_and_report(configure_app, run_cli):
    configure_app(reference=REFERENCE)
    for name in "map", "similarity":
        assert "all-MiniLM-L6-v2" in get_visible_text(open_page(name, projection="PCA"))
    report = json.loads(run_cli("evaluate", "similarity", "--reference", REFERENCE, "--json").out)
    rates = {row["model"]: row["prefers_meaning"] for row in report["tables"]["triplets"]}
    assert rates[REFERENCE] > rates[DEFAULT_MODEL]


def test_foreign_origin_triggers_no_external_request(monkeypatch):
    calls = []
    monkeypatch.setattr(net_util, "_make_blocking_http_get", lambda url, **_: calls.append(url))
    monkeypatch.setattr(net_util, "get_internal_ip", lambda: None)
    runpy.run_path(ROOT / "app.py")
    assert not is_url_from_allowed_origins("http://elsewhere.invalid") and not calls
