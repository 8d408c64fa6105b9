"""The component that shows every Plotly figure.

`st.plotly_chart` remounts its chart on every change. This component updates it in place, which is
faster and preserves the zoom and the selected tool.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from zlib import crc32

import plotly.graph_objects as go
import streamlit as st
from plotly.io.json import to_json_plotly

from pages.components import frontend
from pages.components.streamlit_internals import serve_json
from pages.components.widgets import build_file_name

EventHandler = Callable[[dict[str, Any]], object]

_CHART = frontend.register_component("chart")
_TICK_WIDTH, _MARGIN_WIDTH, _DEFAULT_HEIGHT = 14, 60, 450  # pixels
_MAX_INLINE_TRACE_SIZE = 10_000  # characters of JSON


def show_chart(
    figure: go.Figure,
    alt: str,
    tools: Sequence[str] = (),
    key: str = "",
    name: str = "",
    **handlers: EventHandler,
) -> None:
    """Show `figure` with the mode bar `tools`. `key`, or else `alt`, identifies it across runs.

    A downloaded image is named after `name`, or else `alt`, and the selected set.

    `click=` receives a point's `x`, `y`, `customdata` and `trace`. `lasso=` receives the outline's
    `x` and `y`, and its `axis`, such as "x2". `zoom=` receives the `windows` in view, as [left,
    right, bottom, top] for each panel, when they are not `layout.meta["windows"]`. All are called
    before the page is drawn again.

    On a narrow screen, `layout.meta["narrow"]` replaces parts of the layout, and a chart with more
    ticks than fit, or a larger `layout.meta["minWidth"]`, scrolls sideways. A new
    `layout.meta["revision"]` resets the zoom.
    """
    content = figure.to_plotly_json()
    layout = content["layout"]
    layout.pop("template", None)  # chart.js applies the theme
    layout.setdefault("height", _DEFAULT_HEIGHT)
    tick_count = len(layout.get("xaxis", {}).get("ticktext", ()))
    min_width = layout.get("meta", {}).get("minWidth", _MARGIN_WIDTH + _TICK_WIDTH * tick_count)
    key = f"chart-{key or crc32(alt.encode())}"
    data = {
        **_serialize_figure(content, key),
        "alt": alt,
        "height": layout["height"],
        "minWidth": min(min_width, 900),
        "events": list(handlers),
        "plotly": frontend.PLOTLY_FILE,
        "config": {
            "displaylogo": False,
            "showTips": False,
            "modeBarButtons": [[*tools, "toImage"]],
            "toImageButtonOptions": {"filename": build_file_name(name or alt), "scale": 2},
        },
    }

    def dispatch_event(event: str) -> None:
        handlers[event](st.session_state[key][event])

    callbacks: dict[str, Any] = {
        f"on_{event}_change": partial(dispatch_event, event) for event in handlers
    }
    _CHART(key=key, data=data, **callbacks)


def _serialize_figure(content: dict[str, Any], key: str) -> dict[str, str]:
    """Return the Plotly figure `content` as the JSON `figure`, and any `base` that it overlays.

    If there are large traces, `base` is the URL of a figure with those and the layout. They seldom
    change between runs, and the browser fetches them only when they do.
    """
    traces = [to_json_plotly(trace) for trace in content["data"]]
    layout = to_json_plotly(content["layout"])
    large = [trace if len(trace) > _MAX_INLINE_TRACE_SIZE else "null" for trace in traces]
    small = [trace if len(trace) <= _MAX_INLINE_TRACE_SIZE else "null" for trace in traces]
    if small == traces:
        return {"figure": _join_figure(traces, layout)}
    base_url = serve_json(key, _join_figure(large, layout))
    return {"figure": _join_figure(small, "null"), "base": base_url}


def _join_figure(traces: list[str], layout: str) -> str:
    return f'{{"data":[{",".join(traces)}],"layout":{layout}}}'
