"""Browser tests of the layout of the Home and Attention pages, and of charts."""

import io

import numpy as np
from browser_helpers import (
    drag_mouse,
    enter_sentence,
    expect,
    get_radio_option,
    get_sentence_input,
    navigate_to_page,
    wait_for_idle,
    wait_until,
)
from PIL import Image

LAPTOP_VIEWPORT = {"width": 1280, "height": 800}


def test_home_and_attention_lead_with_the_answer(open_tab):
    page = open_tab("", viewport=LAPTOP_VIEWPORT)
    expect(page.get_by_text("Model set").first).to_be_in_viewport()
    for title in page.locator("b:text('Reconstruction'), b:text('Attention:')").all():
        expect(title).to_be_in_viewport()
    expect(page.get_by_text("Baseline: unrelated text")).to_have_count(3)
    expect(page.get_by_text("do not depend on your sentence")).to_be_visible()
    samples = page.locator("div:has(> b:text('From 300 random numbers')) + div")
    assert len(set(samples.all_inner_texts())) == 3

    navigate_to_page(page, "Attention")
    expect(weights := page.locator("b:text('Attention:')")).to_have_count(2)
    for element in get_sentence_input(page), *weights.all(), page.locator(".barlayer"):
        expect(element).to_be_in_viewport()
    expect(page.get_by_text("Colour the words by")).to_have_count(0)
    page.get_by_text("Departure, influence and the untrained").click()
    expect(page.get_by_text("random parameters")).to_have_count(3)


def test_heatmap_is_dark_and_legible_and_downloads_as_svg(open_tab):
    page = open_tab("similarity?view=Any+list", color_scheme="dark")
    chart = page.locator(".svae-chart").first
    label = chart.locator(".heatmap-label text").first
    assert label.evaluate("text => parseFloat(getComputedStyle(text).fontSize)") >= 12
    pixels = np.array(Image.open(io.BytesIO(chart.locator(".nsewdrag").screenshot())).convert("L"))
    assert np.median(pixels) < 100

    chart.hover()
    with page.expect_download() as download:
        chart.get_by_label("Download as SVG").click()
    assert download.value.suggested_filename.endswith("-medium.svg")
    assert download.value.path().read_text(encoding="utf-8").startswith("<svg")


def test_reset_axes_and_download_follow_projection(open_tab):
    page = open_tab("map")
    plot, script = page.locator(".js-plotly-plot"), "plot => [...plot.layout.xaxis.range]"
    umap_range = plot.evaluate(script)
    get_radio_option(page, "PCA").click()
    wait_until(lambda: plot.evaluate(script) != umap_range)
    wait_for_idle(page)
    pca_range = plot.evaluate(script)
    page.get_by_label("Zoom", exact=True).click()
    drag_mouse(page, 0, (0.4, 0.4), (0.6, 0.6))
    wait_until(lambda: plot.evaluate(script) != pca_range)
    page.get_by_label("Reset axes").click()
    wait_until(lambda: plot.evaluate(script) == pca_range)
    with page.expect_download() as download:
        page.get_by_role("button", name="Sentences and points").click()
    assert download.value.suggested_filename == "map-examples-pca-medium.csv"


def test_lossy_reconstruction_offers_loose_set(open_tab):
    page = open_tab("")
    enter_sentence(page, "We need more 🚰 for the farms in the valley. " * 5)
    expect(page.get_by_role("status").filter(has_text="are removed")).to_contain_text("🚰")
    expect(page.get_by_text("Why is the output not exact?")).to_be_visible()
    page.get_by_role("button", name="Try loose").click()
    expect(get_radio_option(page, "Loose")).to_be_checked()
    expect(page.get_by_text("Why is the output not exact?")).to_have_count(0)
