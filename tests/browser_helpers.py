"""Helpers that control the app in Chromium. conftest.py defines `app_url` and `open_tab`."""

import os
import time

import psutil
from playwright.sync_api import expect

from benchmarks.browser import wait_until_idle

TIMEOUT_MS = 1000 * int(os.environ.get("SVAE_TEST_TIMEOUT", "60"))  # the variable is in seconds
expect.set_options(timeout=TIMEOUT_MS)


def wait_for_idle(page):
    """Wait until the page has run without an exception or an error, and its charts are drawn."""
    expect(page.get_by_role("heading", level=1)).to_be_visible()
    wait_until_idle(page, 2 * TIMEOUT_MS / 1000)
    expect(page.locator("[class*=st-key-chart-]:not(:has(.main-svg))")).to_have_count(0)
    expect(page.get_by_test_id("stException")).to_have_count(0)
    expect(page.get_by_test_id("stAlertContentError")).to_have_count(0)


def navigate_to_page(page, title):
    link = page.get_by_test_id("stTopNavLink").filter(has_text=title)
    link.click()
    expect(link).to_have_attribute("aria-current", "page")
    wait_for_idle(page)


def get_sentence_input(page):
    return page.get_by_label("Sentence", exact=True)


def enter_sentence(page, sentence):
    get_sentence_input(page).fill(sentence)
    get_sentence_input(page).press("Enter")


def get_radio_option(page, name):
    """Return the locator of the segmented-control option or word pill labelled `name`."""
    return page.get_by_role("radio", name=name, exact=True)


def drag_mouse(page, panel, *corners):
    """Drag through `corners`, given as fractions of the size of the subplot at index `panel`."""
    area = page.locator(".nsewdrag").nth(panel)
    area.scroll_into_view_if_needed()
    left, top, width, height = map(area.bounding_box().get, ("x", "y", "width", "height"))
    for step, (x, y) in enumerate(corners):
        page.mouse.move(left + x * width, top + y * height, steps=3)
        if step == 0:
            page.mouse.down()
    page.mouse.up()


def download_file(page, control):
    with page.expect_download(timeout=TIMEOUT_MS) as download_info:
        control.click()
    return download_info.value.path()


def list_umap_workers(parent=None):
    workers = []
    for child in psutil.Process(parent).children():
        try:
            workers += [child] * ("pages.components.umap_jobs" in child.cmdline())
        except psutil.NoSuchProcess:
            continue
    return workers


def wait_until(predicate):
    deadline = time.monotonic() + TIMEOUT_MS / 1000
    while not (result := predicate()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result
