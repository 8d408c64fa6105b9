"""Tests of server startup, `--host` and custom models."""

import json
import os
import shutil
from urllib.parse import urlencode, urlparse

import pytest
from browser_helpers import TIMEOUT_MS, expect, list_umap_workers, wait_for_idle, wait_until
from conftest import make_toy_sentences, train_tiny_model
from page_helpers import get_visible_text, open_page

from benchmarks.browser import get_listening_addresses, start_server
from pages.components.config import MAX_NAME_LENGTH, AppConfig

HOSTNAME = "class.localhost"  # browsers resolve *.localhost to the loopback address


def test_startup_opens_browser(tmp_path, monkeypatch):
    for name in "xdg-open", "open":
        (tmp_path / name).write_text(f'#!/bin/sh\necho "$1" > "{tmp_path}/opened"\n')
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    opened = tmp_path / "opened"
    with start_server("streamlit", "run", "app.py", "--server.headless=false") as server:
        assert wait_until(lambda: opened.exists() and opened.read_text()).strip() == server.url


BLOCKING_SCRIPT = """
import os, time
import streamlit as st
from pages.components import streamlit_internals

streamlit_internals.MAX_BATCH_SECONDS = float(st.query_params["timeout"])
streamlit_internals.batch_short_runs()
st.text("started")
open(st.query_params["path"], "w").close()
while os.path.exists(st.query_params["path"]):
    time.sleep(0.05)
st.text("finished")
"""


@pytest.mark.parametrize("timeout, early_count", [(0.1, 1), (1_000, 0)])
def test_output_is_batched_until_run_ends_or_times_out(browser, tmp_path, timeout, early_count):
    (script := tmp_path / "blocking.py").write_text(BLOCKING_SCRIPT)
    lock_file = tmp_path / "lock"
    with start_server("streamlit", "run", str(script)) as server, browser.new_page() as page:
        page.goto(f"{server.url}?{urlencode({'timeout': timeout, 'path': lock_file})}")
        wait_until(lock_file.exists)
        page.wait_for_timeout(500)
        expect(page.get_by_text("started")).to_have_count(early_count)
        lock_file.unlink()
        expect(page.get_by_test_id("stText")).to_have_text(["started", "finished"])


def is_refused(browser, url):
    with browser.new_page() as page:
        with page.expect_event(
            "console", lambda message: "403" in message.text, timeout=TIMEOUT_MS
        ):
            page.goto(url)
        return not page.get_by_role("heading", level=1).count()


def test_other_hostname_is_rejected_by_default(browser, app_url):
    assert is_refused(browser, f"http://{HOSTNAME}:{urlparse(app_url).port}")


def test_host_option_serves_hostname_and_umap_stops_on_disconnect(open_tab, browser):
    with start_server("svae", "app", "--host", HOSTNAME) as server:
        assert get_listening_addresses(server.process) == {"0.0.0.0"}
        port = urlparse(server.url).port
        assert is_refused(browser, f"http://other.localhost:{port}")
        page = open_tab(f"http://{HOSTNAME}:{port}/map")
        page.get_by_text("Map your own text").click()
        content = "\n".join(make_toy_sentences(30)).encode()
        file = {"name": "mine.txt", "mimeType": "text/plain", "buffer": content}
        page.locator("input[type=file]").set_input_files(file)
        expect(page.get_by_text("30 sentences of your own")).to_be_visible()
        expect(page.get_by_text("UMAP runs in the background")).to_be_visible()
        wait_for_idle(page)
        (worker,) = wait_until(lambda: list_umap_workers(server.process.pid))
        worker.suspend()  # so that it can exit only by being killed
        page.close()
        wait_until(lambda: not worker.is_running())


@pytest.mark.parametrize("host", ["http://lab.example.edu", "lab:8501", "0.0.0.0", "*"])
def test_host_option_rejects_invalid_hostname(run_cli, host):
    result = run_cli("app", "--host", host)
    assert result.code and "that clients use" in result.err


def test_display_names_are_short_and_unique():
    template = "a-run-with-a-long-name-{}-and-a-long-ending"
    directories = [
        "/a/best",
        "/b/best",
        "/c/b/best",
        "/VAE",
        *(f"/{template.format(n)}" for n in "xy"),
    ]
    names = AppConfig(models=directories).names
    assert len(set(names)) == 9 and names[3:5] == ["a/best", "b/best"]
    assert max(map(len, names)) <= MAX_NAME_LENGTH + len(" (2)")


def test_user_model_does_not_shadow_shipped_additive_model():
    assert AppConfig(models=["/runs/svae-additive"]).names[-1] == "svae-additive (2)"


def test_replaced_model_directory_is_fully_reloaded(
    toy_model_directory, toy_text_file, tmp_path, monkeypatch
):
    directory = shutil.copytree(toy_model_directory, tmp_path / "mine")
    monkeypatch.setenv("SVAE_APP", json.dumps({"models": [str(directory)]}))
    page = open_page("map", projection="PCA", sentence="The old cat drinks milk")
    before = get_visible_text(page)
    train_tiny_model(toy_text_file, directory, overwrite=True)
    after = get_visible_text(page.run())
    shutil.copytree(directory, copy := tmp_path / "elsewhere" / "mine")
    monkeypatch.setenv("SVAE_APP", json.dumps({"models": [str(copy)]}))
    assert before != after == get_visible_text(page.run())
