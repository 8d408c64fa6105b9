"""End-to-end tests of the app in Chromium."""

import re
from base64 import b64decode
from urllib.parse import quote

import numpy as np
import pandas as pd
import pytest
from browser_helpers import (
    download_file,
    drag_mouse,
    enter_sentence,
    expect,
    get_radio_option,
    get_sentence_input,
    navigate_to_page,
    wait_for_idle,
    wait_until,
)
from conftest import make_toy_sentences

from benchmarks.browser import get_listening_addresses, start_server
from pages.components.navigation import PAGES, SENTENCE_PAGES
from svae.files.examples import load_example_sentences

PATHS = ["" if page == "home" else page for page in PAGES]


@pytest.mark.parametrize("path", PATHS)
def test_deep_link_opens_on_new_server(open_tab, path):
    with start_server() as server:
        page = open_tab(f"{server.url}/{path}?sentence={quote('The ferry left at dawn.')}")
        assert get_listening_addresses(server.process) == {"127.0.0.1"}
        expect(page.get_by_test_id("stTopNavLink").filter(visible=True)).to_have_count(len(PAGES))
        if (path or "home") in SENTENCE_PAGES:
            expect(get_sentence_input(page)).to_have_value("The ferry left at dawn.")


def test_sentence_is_escaped_and_persists_on_every_page(open_tab):
    typed, page = "<b id=live>Dogs</b> ![x](pixel.png) chase the the cats", open_tab("")
    enter_sentence(page, typed)
    expect(page.get_by_text("chase").first).to_be_visible()
    for name in *PAGES, "imputation":
        navigate_to_page(page, name.title())
        expect(page.locator("#live, img[src*=pixel]")).to_have_count(0)
    expect(get_sentence_input(page)).to_have_value(typed)
    get_radio_option(page, "chase").click()
    expect(page.get_by_text("chase ranks")).to_have_count(3)
    expect(page).to_have_url(re.compile("hide=chase"))
    expect(open_tab(page.url).get_by_text("chase ranks")).to_have_count(3)


def decode_svg(image):
    return b64decode(image.get_attribute("href").partition(",")[2]).decode()


def get_zoom_and_tool(page):
    script = "plot => [plot.layout.xaxis2.range, plot.layout.dragmode]"
    return page.locator(".js-plotly-plot").evaluate(script)


def zoom_panel(page, panel):
    page.get_by_label("Zoom", exact=True).click()
    drag_mouse(page, panel, (0.4, 0.4), (0.6, 0.6))


def test_lasso_selects_rows_in_all_maps_and_preserves_zoom(open_tab):
    page = open_tab("map")
    images = page.locator(".js-plotly-plot image")
    drag_mouse(page, 1, (0.35, 0.35), (0.65, 0.35), (0.65, 0.65), (0.35, 0.65))
    count = int(page.get_by_role("heading", name="selected").inner_text().split()[0])
    expect(images).to_have_count(6)
    assert [decode_svg(image).count("M") for image in images.all()] == [1000 - count, count] * 3
    rows = pd.read_csv(download_file(page, page.get_by_role("button", name=f"These {count}")))
    assert list(rows) == ["sentence", "topic", "form"] and len(rows) == count

    initial = get_zoom_and_tool(page)
    zoom_panel(page, panel=1)
    page.get_by_label("Lasso Select").click()
    assert (zoomed := get_zoom_and_tool(page)) != initial
    drag_mouse(page, 0, (0.1, 0.1), (0.9, 0.1), (0.9, 0.9))
    expect(page.get_by_role("heading", name=f"{count} selected", exact=True)).to_have_count(0)
    wait_for_idle(page)
    assert get_zoom_and_tool(page) == zoomed

    rows = pd.read_csv(download_file(page, page.get_by_role("button", name="These")))
    page.locator(".dvn-scroller").click(position={"x": 16, "y": 52})
    page.get_by_test_id("stPageLink").filter(has_text="Reconstruction").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Reconstruction")
    expect(get_sentence_input(page)).to_have_value(rows.sentence[0])


def test_point_handles_hover_and_click_with_any_tool(open_tab):
    page = open_tab("map?projection=PCA")  # UMAP packs several dots into a pixel
    for tool in "Lasso Select", "Pan", "Zoom":
        page.get_by_label("Find").fill("guitar")
        page.get_by_label("Find").press("Enter")
        expect(page.get_by_role("heading", name=re.compile("^[2-9] selected"))).to_be_visible()
        wait_for_idle(page)
        image = page.locator(".js-plotly-plot image").last
        wait_until(lambda image=image: 2 <= decode_svg(image).count("M") <= 9)  # drawn last
        page.get_by_label(tool, exact=True).click()
        x, y = (int(step) / 10_000 for step in re.findall(r"M(\d+) (\d+)", decode_svg(image))[-1])
        area = image.bounding_box()
        page.mouse.move(area["x"] + x * area["width"], area["y"] + y * area["height"], steps=2)
        expect(page.locator(".hoverlayer")).to_contain_text("uitar")
        page.mouse.down()
        page.mouse.up()
        expect(page.get_by_role("heading", name="1 selected", exact=True)).to_be_visible()
        wait_for_idle(page)


def get_marker_positions(page):
    script = "points => points.map(point => point.getAttribute('transform'))"
    return page.locator(".scatterlayer .point").evaluate_all(script)


def test_new_sentence_moves_markers_without_refetching_map(open_tab):
    sentence = "The goalkeeper saved two penalties."
    expected = get_marker_positions(open_tab(f"map?sentence={quote(sentence)}"))
    page, urls = open_tab("map"), []
    assert get_marker_positions(page) != expected
    page.on("request", lambda request: urls.append(request.url))
    enter_sentence(page, sentence)
    wait_until(lambda: get_marker_positions(page) == expected)
    assert not [url for url in urls if url.endswith(".json")]
    page.locator(".scatterlayer .point").last.hover(force=True)
    expect(page.locator(".hoverlayer")).to_contain_text(sentence)


def test_zoom_switches_density_to_points(open_tab, tmp_path):
    words = " ".join(load_example_sentences().sentence).split()
    lines = (" ".join(words[index : index + 3]) for index in range(4_000))
    (file := tmp_path / "many.txt").write_text("\n".join(lines), encoding="utf-8")
    page = open_tab("map?projection=PCA")
    page.get_by_text("Map your own text").click()
    page.locator("input[type=file]").set_input_files(file)
    expect(page.get_by_text("(many.txt), drawn as density")).to_be_visible()
    is_png = "starts-with(@*[local-name()='href'], 'data:image/png')"  # CSS misses an xlink:href
    density = page.locator(f"xpath=//*[local-name()='image'][{is_png}]")
    expect(density).to_have_count(3)
    zoom_panel(page, panel=1)
    expect(density).to_have_count(2)
    page.get_by_label("Reset axes").click()
    expect(density).to_have_count(3)


def test_upload_is_mapped_downloadable_and_private(open_tab, tmp_path, default_models):
    texts = make_toy_sentences(12)
    table = {"before": texts[::-1], "after": texts, "<i>kind</i>": ["=1+1", "<a href=x>b</a>"] * 6}
    pd.DataFrame(table).to_csv(
        file := tmp_path / "![x](pixel.png).csv", sep=";", index=False, encoding="utf-16"
    )
    page = open_tab("map?projection=PCA")
    page.get_by_text("Map your own text").click()
    page.locator("input[type=file]").set_input_files(file)
    expect(column_picker := page.get_by_role("combobox", name="Text column")).to_be_visible()
    wait_for_idle(page)
    page.wait_for_timeout(1_000)  # a click during the expander's animation can be lost
    column_picker.click()
    column_picker.fill("after")
    page.get_by_role("option", name="after").click()
    expect(page.get_by_text("12 sentences of your own")).to_be_visible()
    wait_for_idle(page)
    expect(page.get_by_text("<i>kind</i>", exact=True).last).to_be_visible()

    latents = np.load(download_file(page, page.get_by_role("button", name="SVAE latents")))
    np.testing.assert_allclose(latents, default_models["svae"].encode(texts), atol=1e-3)
    rows = pd.read_csv(download_file(page, page.get_by_role("button", name="Sentences and points")))
    assert list(rows.sentence) == texts and rows["<i>kind</i>"][0] == "'=1+1"
    page.locator(".js-plotly-plot").hover()
    assert (
        download_file(page, page.get_by_label("Download plot")).read_bytes().startswith(b"\x89PNG")
    )
    expect(open_tab(page.url).get_by_text("of your own")).to_have_count(0)


def test_concurrent_sessions_are_isolated(open_tab):
    animals = ["horse", "rabbit", "tiger", "whale", "eagle"]
    pages = [open_tab("reconstruction") for _ in animals]
    for page, animal in zip(pages, animals, strict=True):
        get_sentence_input(page).fill(
            f"We saw the {animal} at the end of a long and very tiring day."
        )
    for page in pages:
        get_sentence_input(page).press("Enter")
    for page, animal in zip(pages, animals, strict=True):
        expect(page.get_by_text(animal).first).to_be_visible()
        wait_for_idle(page)
        references = page.locator("span[style*=grid] > span:first-child").all_inner_texts()
        assert [other for other in animals if other in references] == [animal]
