"""Hooks that run at server startup and around each page run."""

import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import product

import streamlit as st

from pages.components import frontend, state
from pages.components.config import AppConfig, load_model_cached
from pages.components.markup import escape_markdown
from pages.components.scheduling import prioritize_thread, yield_to_page_runs
from pages.components.streamlit_internals import open_browser
from svae.checkpoint.catalogue import ADDITIVE_MODEL, DEFAULT_SET
from svae.errors import InputError
from svae.text.tokenizer import MAX_SEQUENCE_LENGTH

WARM_UP_DELAY_SECONDS = 1.0  # while the browser draws the first page

_STYLE = """<style>
[class*=st-key-svae-hidden-] { display: none }
[data-testid=stCaptionContainer] { opacity: 0.8 } /* for a contrast ratio of 4.5 */
</style>"""


def _load_default_set() -> None:
    with suppress(InputError):  # the page retries and displays the error
        config = AppConfig.get_current()
        for source in config.get_sources(DEFAULT_SET).values():
            load_model_cached(source)
        if config.shipped:
            load_model_cached(ADDITIVE_MODEL)


def _warm_up_baselines() -> None:
    """Cache the default set's unrelated cosine for each length, once the first page is drawn."""
    _first_page_done.wait()
    if _stopping.wait(WARM_UP_DELAY_SECONDS):
        return
    from svae.analysis.baseline import compute_centroids  # deferred: imports torch
    from svae.devices import use_single_thread

    sources = AppConfig.get_current().get_sources(DEFAULT_SET).values()
    with suppress(InputError), use_single_thread():
        models = map(load_model_cached, sources)
        for length, model in product(range(1, MAX_SEQUENCE_LENGTH), models):
            if _stopping.is_set():
                return
            yield_to_page_runs()
            compute_centroids(model, length)


_loader = threading.Thread(target=_load_default_set)
_first_page_done, _stopping = threading.Event(), threading.Event()


@asynccontextmanager
async def run_startup_tasks(app: object) -> AsyncIterator[None]:
    """Load torch and the default models in a thread while the browser opens. `app` is unused."""
    _loader.start()
    if not st.get_option("server.headless"):
        open_browser()
    threading.Thread(target=_warm_up_baselines).start()
    try:
        yield
    finally:
        _stopping.set()
        _first_page_done.set()


def wait_for_models() -> None:
    """Block until the loader thread ends, since two threads must not import torch at once."""
    if _loader.is_alive():
        _loader.join()


@contextmanager
def run_page_context(page: str) -> Iterator[None]:
    """Initialize the session for a run of `page`, and show any `InputError` that it raises."""
    state.begin_page_run(page)
    st.html(_STYLE)
    frontend.synchronize_url()
    try:
        with prioritize_thread():
            yield
    except InputError as error:
        st.error(escape_markdown(str(error)))
    _first_page_done.set()
