"""Helpers that run a page in Streamlit's AppTest and read its elements."""

import json
import re
from unittest.mock import patch

import plotly.graph_objects as go
from streamlit.testing.v1 import AppTest


def _run_page_script(name):
    import runpy

    from pages.components.lifecycle import run_page_context
    from svae.paths import ROOT

    with run_page_context(name):
        runpy.run_path(str(ROOT / "pages" / f"{name}.py"))


def open_page(name, allow_errors=False, **query):
    """Run the page `name` with the URL parameters `query`, by default on the default set.

    This run and every rerun fail on an exception and, unless `allow_errors`, on an `st.error`.
    """
    page = AppTest.from_function(_run_page_script, args=[name], default_timeout=120)
    page.query_params.update(query)
    run_unchecked = page._run  # a widget's `run` calls this, and bypasses `AppTest.run`

    def run_checked(*args, **kwargs):
        with patch("pages.components.chart.serve_json", lambda key, text: text):
            run_unchecked(*args, **kwargs)
        assert not page.exception, page.exception[0].stack_trace
        assert allow_errors or not page.error, get_element_text(page.error)
        return page

    page._run = run_checked
    return page.run()


def get_html(page):
    return " ".join(element.proto.body for element in page.get("html"))


def get_visible_text(page):
    return " ".join(re.sub("(?s)<style>.*?</style>|<[^>]+>", " ", get_html(page)).split())


def get_element_text(elements):
    return " ".join(element.value for element in elements).replace("\\", "")


def get_component_data(page, script):
    """Return the data of each component that runs `pages/components/scripts/{script}.js`."""
    protos = [element.proto for element in page.get("bidi_component")]
    return [json.loads(p.json) for p in protos if p.component_name == f"svae_{script}"]


def parse_figure(data):
    """Return the figure in a chart's `data`, whose `base` is JSON here and a URL in a browser."""
    figure = json.loads(data["figure"])
    base = json.loads(data.get("base", data["figure"]))
    pairs = zip(figure["data"], base["data"], strict=True)
    return base | {"data": [small or large for small, large in pairs]}


def get_charts(page):
    specs = [parse_figure(data) for data in get_component_data(page, "chart")]
    for spec in specs:
        go.Figure(spec)  # the app skips Plotly's validation
    return specs


def read_shaded_words(markup):
    """Return (word, value, opacity) for each shaded word in the HTML `markup`."""
    pattern = r'background:rgba\([\d,]+,([\d.]+)\);" title="(-?[\d.]+)">([^<]+)<'
    return [
        (word, float(value), float(opacity)) for opacity, value, word in re.findall(pattern, markup)
    ]
