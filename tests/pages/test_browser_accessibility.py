"""Tests of text contrast in both themes, and of the layout on a phone."""

import pytest
from browser_helpers import navigate_to_page

from benchmarks.browser import VIEWPORT_SIZE
from pages.components.navigation import PAGES

PHONE_VIEWPORT = {"width": 390, "height": 2_400}

# Lists visible text below the WCAG contrast ratio, in pages and charts, except disabled controls.
LOW_CONTRAST_SCRIPT = """() => {
  const context = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
  const luminance = () => [0.2126, 0.7152, 0.0722].reduce((sum, weight, channel) => {
    const value = context.getImageData(0, 0, 1, 1).data[channel] / 255;
    return sum + weight * (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
  }, 0.05);
  const paint = (colour, opacity) => {
    Object.assign(context, {fillStyle: colour, globalAlpha: opacity}).fillRect(0, 0, 1, 1);
  };
  const failures = new Set();
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const text = texts.currentNode.data.trim(), element = texts.currentNode.parentElement;
    const visible = element.checkVisibility({opacityProperty: true, visibilityProperty: true});
    const dataLabels = ".heatmap-label, .textpoint, .bartext";
    if (!/[\\p{L}\\d]/u.test(text) || !visible) continue;
    if (element.closest(`:disabled, ${dataLabels}`)) continue;
    const styles = [];
    for (let node = element; node; node = node.parentElement) {
      styles.unshift(getComputedStyle(node));
    }
    let opacity = 1;
    const colour = styles.at(-1)[element instanceof SVGElement ? "fill" : "color"];
    if (element.closest("[data-testid=stSliderThumbValue]")) {  // drawn above the slider thumb
      styles.splice(styles.findLastIndex(style => style.backgroundColor == colour), 1);
    }
    for (const style of styles) paint(style.backgroundColor, opacity *= style.opacity);
    const background = luminance();
    paint(colour, opacity);
    const ratio = Math.max(background / luminance(), luminance() / background);
    const minimum = element.closest("[data-testid=stIconMaterial]") ? 3 : 4.5;  // 3 for graphics
    if (ratio < minimum) failures.add(`${ratio.toFixed(1)} ${text.slice(0, 40)}`);
  }
  return [...failures];
}"""
IS_REDRAWN_SCRIPT = """() => document.querySelector("[data-testid=stMain]").clientWidth <= 390
  && [...document.querySelectorAll(".svae-chart")]
    .every(chart => chart.renderedWidth === chart.clientWidth)"""
OVERFLOW_SCRIPT = "main => main.scrollWidth - main.clientWidth"


@pytest.mark.parametrize("theme", ["dark", "light"])
def test_text_meets_wcag_contrast_ratio(open_tab, theme):
    page, violations = open_tab("?sentence=The+qwzx+left+at+dawn", color_scheme=theme), {}
    for name in PAGES:
        navigate_to_page(page, name.title())
        page.mouse.move(0, 0)
        page.wait_for_function("document.getAnimations().every(it => it.playState != 'running')")
        violations[name] = page.evaluate(LOW_CONTRAST_SCRIPT)
    assert violations == {name: [] for name in PAGES}


def test_pages_fit_phone_viewport(open_tab, tmp_path):
    page = open_tab("")
    for name in PAGES:
        navigate_to_page(page, name.title())
        page.set_viewport_size(PHONE_VIEWPORT)
        page.wait_for_function(IS_REDRAWN_SCRIPT)
        page.screenshot(path=tmp_path / f"{name}.png")
        assert page.get_by_test_id("stMain").evaluate(OVERFLOW_SCRIPT) <= 0, name
        panels = [panel.bounding_box() for panel in page.locator(".nsewdrag").all()]
        assert all(panel["width"] > 150 for panel in panels), name
        if name == "map":
            assert [panel["height"] > 200 for panel in panels] == [True] * 3
        page.set_viewport_size(VIEWPORT_SIZE)
