"""Page latency in Chromium, against an empty Streamlit page."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from playwright.sync_api import Browser, Page

import svae
from benchmarks.browser import (
    VIEWPORT_SIZE,
    Server,
    draw_lasso,
    launch_chromium,
    start_server,
    wait_until_idle,
)
from benchmarks.timing import BenchmarkResult, generate_sentences, measure_seconds
from pages.components.navigation import SENTENCE_PAGES
from svae.api import Model
from svae.checkpoint.catalogue import DEFAULT_SET, MODEL_SETS
from svae.files.examples import load_lee_sentences

EMPTY_PAGE_COMMAND = ("streamlit", "run", "benchmarks/empty_page.py")
PATHS = ["" if page == "home" else page for page in SENTENCE_PAGES]
MAP_PATH = "walk?maps=true"  # the maps are collapsed by default
REPEATS = int(os.environ.get("SVAE_REPEATS", "7"))  # each figure is a median

# Measures from a keydown or mouseup to the last DOM mutation before the page is idle.
_LATENCY_SCRIPT = """() => { window.timing = new Promise(resolve => {
  let began, changed, quietMs = 5000;  // until the run starts, which a busy server can delay
  const stateWatcher = new MutationObserver(() => quietMs = 600);
  stateWatcher.observe(document.querySelector("[data-test-script-state]"),
                       {attributeFilter: ["data-test-script-state"]});
  const begin = () => began ??= performance.now();
  addEventListener("keydown", begin, true); addEventListener("mouseup", begin, true);
  const watcher = new MutationObserver(() => changed = performance.now());
  watcher.observe(document.querySelector("[data-testid=stMain]"),
                  {subtree: true, childList: true, characterData: true,
                   attributeFilter: ["href", "d", "transform"]});
  const poll = setInterval(() => {
    const idle = document.querySelector("[data-test-script-state=notRunning]");
    if (idle && changed > began && performance.now() - changed > quietMs) {
      clearInterval(poll); watcher.disconnect(); stateWatcher.disconnect();
      resolve((changed - began) / 1000);
    }
  }, 100);
})}"""


def benchmark_pages(model: Model) -> Iterator[BenchmarkResult]:
    """Time each page with the default model set. Sentences are unique, to avoid cache hits."""
    texts = _iterate_unique_sentences()
    with launch_chromium() as browser:
        starts = [
            (
                _time_first_chart(browser, "attention"),
                _time_first_chart(browser, "", *EMPTY_PAGE_COMMAND),
            )
            for _ in range(min(3, REPEATS))
        ]
        yield _compare_with_baseline("Command to first chart", starts)
        with start_server() as app, start_server(*EMPTY_PAGE_COMMAND) as empty:
            baseline_page = _open_page(browser, empty.url)
            for path in *PATHS, MAP_PATH:
                page = _open_page(browser, f"{app.url}/{path}")
                times = [
                    (_time_text_input(page, t), _time_text_input(baseline_page, t))
                    for t in islice(texts, REPEATS)
                ]
                page.close()
                yield _compare_with_baseline(f"Enter to result, /{path}", times)
            yield BenchmarkResult("Memory after every page", _format_memory(app))
            yield from _benchmark_set_switch(browser, app)


def _benchmark_set_switch(browser: Browser, app: Server) -> Iterator[BenchmarkResult]:
    """Time model set switches on each page, after one round that loads the models."""
    sets = [*(name for name in MODEL_SETS if name != DEFAULT_SET), DEFAULT_SET]
    times = {}
    for path in *PATHS, "results":
        page = _open_page(browser, f"{app.url}/{path}")
        rounds = [[_time_set_switch(page, name) for name in sets] for _ in range(2)]
        times[path] = statistics.median(rounds[-1])
        page.close()
    yield BenchmarkResult("Switching a loaded set", f"{statistics.median(times.values()):.2f} s")
    slowest = max(times, key=times.__getitem__)
    yield BenchmarkResult(f"  on the slowest page, /{slowest}", f"{times[slowest]:.2f} s")
    yield BenchmarkResult("Memory after every page with every set", _format_memory(app))


def _time_set_switch(page: Page, name: str) -> float:
    title = name.capitalize()
    return _time_action(page, page.get_by_role("radio", name=title, exact=True).first.click)


def benchmark_large_map(model: Model) -> Iterator[BenchmarkResult]:
    texts = list(generate_sentences(model.checkpoint.embeddings, 100_000))
    models = [svae.load(name, "cpu") for name in MODEL_SETS[DEFAULT_SET]]
    encoding = measure_seconds(lambda: [model.encode(texts) for model in models])
    with (
        tempfile.TemporaryDirectory() as directory,
        launch_chromium() as browser,
        start_server() as app,
    ):
        (file := Path(directory) / "large.txt").write_text("\n".join(texts), encoding="utf-8")
        page = _open_page(browser, f"{app.url}/map?projection=PCA")
        page.get_by_text("Map your own text").click()
        start_time = time.perf_counter()
        page.locator("input[type=file]").set_input_files(file)
        page.get_by_text("100,000 sentences of your own").wait_for(timeout=1_200_000)
        seconds = time.perf_counter() - start_time
        yield BenchmarkResult(
            "100,000 sentences, upload to map",
            f"{seconds:.0f} s",
            f"{encoding:.0f} s to encode",
            f"{seconds / encoding:.2f} x",
        )
        wait_until_idle(page)
        times = []
        for repeat in range(REPEATS):
            draw_lasso(page, repeat % 3)
            times.append(_time_action(page, page.mouse.up))
        yield BenchmarkResult("  a lasso", f"{statistics.median(times):.2f} s")
        yield BenchmarkResult("  memory", _format_memory(app))
        page.close()
        yield _benchmark_two_visitors(browser, app, file)


def _benchmark_two_visitors(browser: Browser, app: Server, file: Path) -> BenchmarkResult:
    """Time one visitor's typing on Home while another uploads `file`, and before."""
    texts, typist = _iterate_unique_sentences(), _open_page(browser, app.url)
    uploader = _open_page(browser, f"{app.url}/map?projection=PCA")
    uploader.get_by_text("Map your own text").click()
    alone = statistics.median(_time_text_input(typist, t) for t in islice(texts, REPEATS))
    uploader.locator("input[type=file]").set_input_files(file)
    times = [_time_text_input(typist, next(texts))]
    while len(times) < 10 * REPEATS and not uploader.get_by_text("of your own").count():
        times.append(_time_text_input(typist, next(texts)))
    median = statistics.median(times)
    return BenchmarkResult(
        "  another visitor's Enter to result",
        f"{median:.2f} s, at most {max(times):.2f} s",
        f"{alone:.2f} s without the upload",
        f"{median / alone:.1f} x",
    )


def _iterate_unique_sentences() -> Iterator[str]:
    texts = dict.fromkeys(load_lee_sentences().sentence)
    return (text for text in texts if 12 <= len(text.split()) <= 20)


def _format_memory(app: Server) -> str:
    return f"{app.process.memory_info().rss / 1e9:.2f} GB"


def _time_first_chart(browser: Browser, path: str, *command: str) -> float:
    start_time, page = time.perf_counter(), browser.new_page(viewport=VIEWPORT_SIZE)
    with start_server(*command) as server:
        page.goto(f"{server.url}/{path}")
        page.locator(".barlayer .point").first.wait_for(state="attached")
        seconds = time.perf_counter() - start_time
        page.close()
    return seconds


def _open_page(browser: Browser, url: str) -> Page:
    page = browser.new_page(viewport=VIEWPORT_SIZE)
    page.goto(url)
    wait_until_idle(page)
    page.wait_for_timeout(2_000)
    return page


def _time_text_input(page: Page, text: str) -> float:
    text_input = page.get_by_label("Sentence", exact=True)
    text_input.fill(text)
    return _time_action(page, lambda: text_input.press("Enter"))


def _time_action(page: Page, action: Callable[[], None]) -> float:
    page.evaluate(_LATENCY_SCRIPT)
    action()
    return page.evaluate("window.timing")


def _compare_with_baseline(task: str, times: list[tuple[float, float]]) -> BenchmarkResult:
    measured, baseline = map(statistics.median, zip(*times, strict=True))
    return BenchmarkResult(
        task,
        f"{measured:.2f} s",
        f"{baseline:.2f} s, an empty page",
        f"{measured / baseline:.1f} x",
    )
