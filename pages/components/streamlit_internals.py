"""Every use of Streamlit's undocumented API. Check this module when upgrading Streamlit."""

import asyncio
from weakref import WeakKeyDictionary

import streamlit as st
from streamlit import cli_util, net_util, runtime
from streamlit.components.v2.types import ComponentRenderer as ComponentRenderer
from streamlit.delta_generator import DeltaGenerator as DeltaGenerator
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from streamlit.runtime.app_session import AppSession, AppSessionState
from streamlit.runtime.scriptrunner import get_script_run_ctx
from streamlit.web.server import server_util

MAX_BATCH_SECONDS = 0.4

_flush_browser_queue = AppSession.flush_browser_queue
_batch_timers: WeakKeyDictionary[AppSession, asyncio.Task] = WeakKeyDictionary()


def disable_external_ip_lookup() -> None:
    """Stop a foreign origin from making Streamlit query an outside service for the public IP."""
    net_util.get_external_ip = lambda: None  # type: ignore[assignment]


def open_browser() -> None:
    """Open the app's URL in a browser, which Streamlit does not do for an `st.App`."""
    host = server_util.get_display_address(st.get_option("server.address") or "localhost")
    cli_util.open_browser(server_util.get_url(host))


def is_history_navigation() -> bool:
    """Return whether the browser's Back or Forward button caused the current run."""
    context = get_script_run_ctx()
    return bool(context and context.is_history_navigation)


def serve_download(name: str, content: bytes) -> str:
    """Serve `content` as the file `name`, as `st.download_button` does, and return its URL."""
    return runtime.get_instance().media_file_mgr.add(
        content, "application/octet-stream", "save", name, is_for_static_download=True
    )


def serve_json(key: str, text: str) -> str:
    """Serve `text` until a run no longer serves it as `key`. Its URL is a hash of its content."""
    return runtime.get_instance().media_file_mgr.add(text.encode(), "application/json", key)


def batch_short_runs() -> None:
    """Send a run's output in one batch, unless the run takes longer than `MAX_BATCH_SECONDS`.

    The browser renders the whole page for each batch, and competes with the run for the CPU.
    """
    AppSession.flush_browser_queue = _flush_unless_batching  # type: ignore[method-assign,assignment]


def _flush_unless_batching(session: AppSession) -> list[ForwardMsg]:
    if session._state != AppSessionState.APP_IS_RUNNING:
        _batch_timers.pop(session, None)
        return _flush_browser_queue(session)
    if session not in _batch_timers:
        _batch_timers[session] = asyncio.create_task(_request_flush_after_timeout())
    return _flush_browser_queue(session) if _batch_timers[session].done() else []


async def _request_flush_after_timeout() -> None:
    await asyncio.sleep(MAX_BATCH_SECONDS)
    runtime.get_instance()._enqueued_some_message()
