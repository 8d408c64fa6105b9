"""Tests that settings persist in the URL across pages, reloads and history navigation."""

import re
from urllib.parse import urlparse

import pandas as pd
from browser_helpers import (
    download_file,
    enter_sentence,
    expect,
    get_radio_option,
    get_sentence_input,
    navigate_to_page,
    wait_for_idle,
)
from conftest import make_toy_sentences

from benchmarks.browser import start_server
from pages.components.presets import HARD_SENTENCES

SENTENCE = "The ferry leaves before dawn"
SHORT_SENTENCE = "We need more water"  # the loose set reconstructs it exactly
SENTENCE_QUERY = f"sentence={SENTENCE.replace(' ', '+')}"


def test_url_settings_persist_across_pages_and_reload(open_tab):
    page = open_tab(f"similarity?{SENTENCE_QUERY}&models=loose")
    for title in "Attention", "Results", "Home":
        navigate_to_page(page, title)
        expect(page).to_have_url(re.compile(re.escape(f"?{SENTENCE_QUERY}&models=loose") + "$"))
    page.reload()
    navigate_to_page(page, "Attention")
    expect(get_sentence_input(page)).to_have_value(SENTENCE)
    expect(page.get_by_text(re.compile("(?<!differs from )SVAE loose"))).to_be_visible()
    get_radio_option(page, "Tight").click()
    expect(page.get_by_text(re.compile("(?<!differs from )SVAE tight"))).to_be_visible()
    expect(page).to_have_url(re.compile("models=tight"))


def test_back_restores_page_settings_and_keeps_latest_sentence_and_set(open_tab):
    page = open_tab("map")
    expect(get_radio_option(page, "Medium")).to_be_checked()
    history_length = page.evaluate("history.length")
    enter_sentence(page, SENTENCE)
    get_radio_option(page, "PCA").click()
    page.get_by_label("Find").fill("guitar")
    page.get_by_label("Find").press("Enter")
    expect(page).to_have_url(re.compile(f"{re.escape(SENTENCE_QUERY)}&projection=PCA&find=guitar$"))
    navigate_to_page(page, "Attention")
    enter_sentence(page, "Another one")
    expect(page).to_have_url(re.compile(r"attention\?sentence=Another\+one&projection=PCA$"))
    get_radio_option(page, "Loose").click()
    expect(page).to_have_url(re.compile("models=loose"))
    assert page.evaluate("history.length") == history_length + 1
    page.go_back()
    expect(page.get_by_label("Find")).to_have_value("guitar")
    expect(get_sentence_input(page)).to_have_value("Another one")
    expect(get_radio_option(page, "Loose")).to_be_checked()
    expect(get_radio_option(page, "PCA")).to_be_checked()
    wait_for_idle(page)
    page.go_forward()
    expect(get_sentence_input(page)).to_have_value("Another one")


def test_sentence_survives_tap_before_enter_example_and_new_tab(open_tab):
    page = open_tab("attention?models=loose", has_touch=True)
    get_sentence_input(page).fill(SENTENCE)
    page.get_by_test_id("stTopNavLink").filter(has_text="Reconstruction").tap()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Reconstruction")
    expect(get_sentence_input(page)).to_have_value(SENTENCE)
    wait_for_idle(page)

    page.get_by_role("button", name="Short").click()
    expect(get_sentence_input(page)).to_have_value(HARD_SENTENCES["Short"]["sentence"])
    link = page.get_by_test_id("stTopNavLink").filter(has_text="Attention")
    with page.context.expect_page() as new_tab:
        link.click(button="middle")
    expect(get_sentence_input(new_tab.value)).to_have_value(SENTENCE)
    expect(get_radio_option(new_tab.value, "Loose")).to_be_checked()
    navigate_to_page(page, "Attention")
    expect(get_sentence_input(page)).to_have_value(SENTENCE)


def test_settings_survive_server_restart(open_tab):
    with start_server() as server:
        page = open_tab(f"{server.url}/attention")
        enter_sentence(page, SENTENCE)
        expect(page).to_have_url(re.compile("ferry"))
        get_radio_option(page, "Loose").click()
        expect(page.get_by_text(re.compile("(?<!differs from )SVAE loose"))).to_be_visible()
    connected = page.locator("[data-test-connection-state=CONNECTED]")
    expect(connected).to_have_count(0)
    with start_server(port=urlparse(server.url).port):
        expect(connected).to_have_count(1)
        navigate_to_page(page, "Reconstruction")
        expect(page.get_by_role("heading", level=1)).to_contain_text("Reconstruction")
        expect(get_sentence_input(page)).to_have_value(SENTENCE)
        expect(page.get_by_text(re.compile("(?<!differs from )SVAE loose"))).to_be_visible()


def test_upload_is_named_keeps_controls_and_can_be_discarded(open_tab):
    page = open_tab("map?projection=PCA")
    content = "\n".join(["a,b", *(f"{text},{text} again" for text in make_toy_sentences(9))])
    file = {"name": "mine.csv", "mimeType": "text/csv", "buffer": content.encode()}
    page.get_by_text("Map your own text").click()
    page.locator("input[type=file]").set_input_files(file)
    expect(column_picker := page.get_by_role("combobox", name="Text column")).to_be_visible()
    wait_for_idle(page)
    page.wait_for_timeout(1_000)  # a click during the expander's animation can be lost
    column_picker.click()
    page.get_by_role("option", name="b", exact=True).click()
    description = page.get_by_text("9 sentences of your own (mine.csv)")
    expect(description).to_be_visible()
    wait_for_idle(page)

    navigate_to_page(page, "Home")
    expect(get_radio_option(page, "mine.csv")).to_be_checked()
    expect(page).to_have_url(re.compile("collection=own"))
    expect(open_tab(page.url).get_by_text("Your upload is no longer available")).to_be_visible()
    navigate_to_page(page, "Map")
    page.get_by_text("Map your own text").click()
    expect(column_picker).to_have_value("b")
    expect(description).to_be_visible()
    page.get_by_role("button", name="Discard upload").click()
    expect(get_radio_option(page, "Examples")).to_be_checked()
    expect(page.get_by_text("mine.csv")).to_have_count(0)


def test_uncommitted_edit_applies_to_next_click(open_tab):
    page = open_tab("imputation?models=loose&sentence=The+minister+spoke+today")
    get_sentence_input(page).fill("On Monday the prime minister resigned")
    get_radio_option(page, "minister").click()
    expect(get_radio_option(page, "resigned")).to_be_visible()
    wait_for_idle(page)
    expect(get_radio_option(page, "minister")).to_be_checked()
    expect(page).to_have_url(re.compile("resigned.*hide=minister"))

    navigate_to_page(page, "Reconstruction")
    get_sentence_input(page).fill(SHORT_SENTENCE)
    rows = pd.read_csv(download_file(page, page.get_by_role("button", name="(.csv)").first))
    assert SHORT_SENTENCE.lower() in set(rows.output)


def test_rerun_preserves_text_being_typed(open_tab):
    page = open_tab("attention")
    enter_sentence(page, SENTENCE)
    get_sentence_input(page).press_sequentially(" today")
    expect(page.get_by_test_id("stHtml").get_by_text("ferry").first).to_be_visible()
    wait_for_idle(page)
    expect(get_sentence_input(page)).to_have_value(f"{SENTENCE} today")
