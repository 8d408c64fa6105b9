"""A loopback server and a Chromium driver, shared with the browser tests."""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil
from playwright.sync_api import Browser, Page, sync_playwright

from svae.paths import ROOT

_EXECUTABLE_NAMES = ("chromium", "chromium-browser", "google-chrome")
CHROMIUM_PATH = next(filter(None, map(shutil.which, _EXECUTABLE_NAMES)), None)
VIEWPORT_SIZE = {"width": 1440, "height": 1100}


class Server(NamedTuple):
    url: str
    process: psutil.Process


@contextmanager
def start_server(*command: str, cwd: Path = ROOT, port: int = 0) -> Iterator[Server]:
    """Start `python -m COMMAND` in `cwd`, by default the app, and yield once it listens.

    A `port` of 0 selects a free port.
    """
    with socket.create_server(("127.0.0.1", port)) as listener:
        port = listener.getsockname()[1]
    settings = {"STREAMLIT_SERVER_PORT": str(port), "STREAMLIT_SERVER_HEADLESS": "true"}
    arguments = [sys.executable, "-m", *(command or ("streamlit", "run", "app.py"))]
    process = psutil.Popen(arguments, cwd=cwd, env=os.environ | settings, stdout=subprocess.DEVNULL)
    try:
        deadline = time.monotonic() + 120
        while not get_listening_addresses(process):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{arguments} did not start a server")
            time.sleep(0.05)
        yield Server(f"http://127.0.0.1:{port}", process)
    finally:
        if process.poll() is None:
            for descendant in [*process.children(), process]:
                descendant.kill()
        process.wait()


def get_listening_addresses(process: psutil.Process) -> set[str]:
    return {c.laddr.ip for c in process.net_connections() if c.status == psutil.CONN_LISTEN}


@contextmanager
def launch_chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM_PATH)


def wait_until_idle(page: Page, timeout_seconds: float = 120) -> None:
    page.get_by_test_id("stMain").get_by_test_id("stElementContainer").first.wait_for(
        state="attached", timeout=1000 * timeout_seconds
    )
    page.wait_for_selector("[data-test-script-state=notRunning]", timeout=1000 * timeout_seconds)


def draw_lasso(page: Page, panel: int = 0) -> None:
    """Drag a lasso around the centre of map `panel`. The caller releases the mouse button."""
    area = page.locator(".nsewdrag").nth(panel)
    area.scroll_into_view_if_needed()
    box = area.bounding_box()
    for step, (x, y) in enumerate([(0.35, 0.35), (0.65, 0.35), (0.65, 0.65), (0.35, 0.65)]):
        page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"], steps=3)
        if step == 0:
            page.mouse.down()
