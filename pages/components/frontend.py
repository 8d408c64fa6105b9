"""Serves the code that runs in the browser: the files in scripts/, and the installed Plotly."""

from importlib.resources import files
from uuid import uuid4

import plotly
import streamlit as st
from starlette.requests import Request
from starlette.responses import FileResponse
from starlette.routing import Route

from pages.components import state
from pages.components.streamlit_internals import ComponentRenderer, serve_download

PLOTLY_FILE = f"plotly-{plotly.__version__}.min.js"  # relative to the page URL


def _serve_plotly(request: Request) -> FileResponse:
    headers = {"Cache-Control": "max-age=31536000", "Content-Encoding": "identity"}  # skip gzip
    return FileResponse(str(files("plotly") / "package_data/plotly.min.js"), headers=headers)


ROUTES = [Route(f"/{{base:path}}{PLOTLY_FILE}", _serve_plotly)]


def register_component(name: str) -> ComponentRenderer:
    """Register `scripts/{name}.js` as a Streamlit component."""
    script = (files("pages.components") / "scripts" / f"{name}.js").read_text(encoding="utf-8")
    return st.components.v2.component(f"svae_{name}", js=script, isolate_styles=False)


_URL_COMPONENT, _SAVE_COMPONENT = register_component("address"), register_component("save")


def synchronize_url() -> None:
    """Write the settings to the URL and the page links, and restore any that the browser kept."""
    session, key = state.get_session_state(), "svae-hidden-address"
    data = {
        "session": session.identifier,
        "page": session.page,
        "query": state.build_query_string(),
        "shared": session.shared,
        "plotly": PLOTLY_FILE,
    }
    _URL_COMPONENT(
        key=key,
        data=data,
        on_restore_change=lambda: state.restore_settings(st.session_state[key]["restore"] or ""),
    )


def download_file(name: str, content: bytes) -> None:
    """Make the browser download `content` as the file `name`."""
    url = serve_download(name, content)
    _SAVE_COMPONENT(
        key="svae-hidden-save", data={"url": f".{url}", "name": name, "click": uuid4().hex}
    )
