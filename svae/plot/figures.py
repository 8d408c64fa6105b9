"""Builds Plotly figures from tables. Plotly renders tags, so `format_label` escapes all text."""

import re
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from svae.plot.palette import (
    ERROR_COLOUR,
    GREY,
    GROUP_COLOURS,
    GROUP_SYMBOLS,
    MODEL_COLOURS,
    Colours,
    to_rgba,
)

MAX_TICKS = 60
MAX_ANNOTATED_ROWS = 12  # sentences in a heatmap; with more, a cell has no room for its number
MAX_WORDS_SIDE_BY_SIDE = 60  # in all the columns together; beyond it the models share one

LEGEND = {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"}
MIN_INFLUENCE_SCALE = 1.0  # nats at full colour, so that near-zero values stay pale
_MODE_BAR = {"remove": ["sendChartToCloud"]}  # it would upload the user's text
_CELL_WIDTH = 31  # pixels, for a cosine in a 12-pixel font
_Y_AXES = "y", "y2", "y3"
_HEATMAP = {"type": "heatmap", "xgap": 1, "ygap": 1}
_MARGIN = {"l": 55, "r": 0, "t": 10, "b": 0}


def format_label(text: str, width: int = 60, max_lines: int = 6) -> str:
    """Escape `text`, wrap it at `width` characters, and truncate it to about `max_lines` lines."""
    max_length = width * max_lines
    text = text if len(text) <= max_length else f"{text[: max_length - 1]}…"
    wrapped = re.findall(rf"\S.{{0,{width - 1}}}(?=\s|$)|\S{{{width}}}", text)
    return "<br>".join(escape(line, quote=False) for line in wrapped)


def create_figure(traces: list[dict[str, Any]], height: int, **layout: Any) -> go.Figure:
    """Return a figure of `traces` with the shared margins and legend, and any other `layout`."""
    margin = {"l": 0, "r": 0, "t": 10, "b": 0}
    layout = {"height": height, "margin": margin, "legend": LEGEND, "modebar": _MODE_BAR} | layout
    return go.Figure(traces, layout, _validate=False)  # slow, so the tests do it instead


def draw_word_panels(
    tables: Mapping[str, pd.DataFrame], influence: str | None, colours: Colours
) -> go.Figure:
    """Plot the weight, departure and `influence` columns of each model's item of `tables`.

    Without `influence`, only the weight is plotted. The panels share one x axis and have fixed
    margins, since Plotly's automatic layout is slow.
    """
    rows = {"weight": "Weight"}
    if influence:
        rows |= {"departure": "Departure, %", influence: "Influence, %"}
    side_by_side = sum(map(len, tables.values())) <= MAX_WORDS_SIDE_BY_SIDE
    traces: list[dict[str, Any]] = []
    ticks: dict[int, str] = {}  # by position, since a category axis would merge repeated words
    for index, (model, table) in enumerate(tables.items()):
        words = [
            format_label(word, 18, 1) if known else f"<i>{format_label(word, 18, 1)}</i> (?)"
            for word, known in zip(table.word, table.known, strict=True)
        ]
        first = index * (len(words) + 1) if side_by_side else 0
        for position in range(0, len(words), ceil(len(words) / MAX_TICKS)):
            ticks[first + position] = words[position]
        shared = {"x0": first, "customdata": words, "hovertemplate": "%{customdata}: %{y:.3g}"}
        marker = {"color": colours[model]}
        if colours[model] in (colours[other] for other in list(tables)[:index]):
            marker["color"] = to_rgba(colours[model], 0.5)
        for row, name in enumerate(rows):
            label = format_label(model, 24, 1)
            bars = {"type": "bar", "name": label, "marker": marker}
            values = {"y": table[name].tolist(), "yaxis": _Y_AXES[row], "showlegend": row == 0}
            traces.append(bars | values | shared)
        for name, dash in ("forward", "solid"), ("backward", "dot"):
            stroke = {"color": GREY if side_by_side else colours[model], "dash": dash}
            line = {"type": "scatter", "mode": "lines", "line": stroke, "name": name}
            values = {"y": table[name].tolist(), "showlegend": index == len(tables) - 1}
            traces.append(line | values | shared)

    longest = min(20, max(map(len, table.word)))
    fixed_axis = {"fixedrange": True, "automargin": False}
    xaxis: dict[str, Any] = {"tickvals": [*ticks], "ticktext": [*ticks.values()], "tickangle": -80}
    xaxis["anchor"] = _Y_AXES[len(rows) - 1]
    xaxis["ticklabeloverflow"] = "allow"  # or Plotly would measure every label
    layout: dict[str, Any] = {
        "xaxis": fixed_axis | xaxis | {"range": [-0.6, first + len(words) - 0.4]},
        "barmode": "overlay" if side_by_side else "group",
        "bargap": 0.15,
        "margin": {"l": 60, "r": 0, "t": 40, "b": 30 + 6 * longest, "autoexpand": False},
    }
    for row, title in enumerate(rows.values()):
        domain = [1 - (row + 1) / len(rows) + 0.02, 1 - row / len(rows) - 0.02]
        axis = {"domain": domain, "title": {"text": title}, "nticks": 4}
        layout[f"yaxis{_Y_AXES[row][1:]}"] = fixed_axis | axis
    return create_figure(traces, 540 if influence else 320, **layout)


def draw_cosine_heatmap(
    cosines: np.ndarray, sentences: Sequence[str], baseline_cosine: float, colour: str
) -> go.Figure:
    """Plot the `cosines` of `sentences` on a scale from `baseline_cosine` to 1."""
    numbers = list(range(1, len(sentences) + 1))
    labels = [format_label(text, 50, 2) for text in sentences]
    values = [[f"{cosine:z.2f}" for cosine in row] for row in cosines]
    is_annotated = len(sentences) <= MAX_ANNOTATED_ROWS
    ticks = {"tickvals": [baseline_cosine, 1], "ticktext": [f"{baseline_cosine:.2f}", "1"]}
    colorbar = ticks | {"orientation": "h", "thickness": 10, "len": 0.9, "outlinewidth": 0, "y": 1}
    cells = _HEATMAP | {
        "z": cosines.tolist(),
        "x": numbers,
        "y": numbers,
        "zmin": baseline_cosine,
        "zmax": 1,
        "colorscale": _build_colour_scale(colour),
        "colorbar": colorbar | {"title": {"text": "Cosine", "side": "top"}},
        "text": values,
        "texttemplate": "%{text}" if is_annotated else "",
        "textfont": {"size": 12},
        "hovertext": [[f"{row}<br>{column}" for column in labels] for row in labels],
        "hovertemplate": "%{hovertext}<br><b>%{z:.2f}</b><extra></extra>",
    }
    axis = {"dtick": ceil(len(sentences) / 12), "showgrid": False, "fixedrange": True}
    meta = {"minWidth": is_annotated * _CELL_WIDTH * (len(sentences) + 1)}
    yaxis = axis | {"autorange": "reversed"}
    return create_figure([cells], 390, xaxis=axis, yaxis=yaxis, meta=meta)


def _build_colour_scale(colour: str) -> list[list[Any]]:
    """Return a translucent scale of `colour`, on which text is legible in either theme."""
    return [[0, to_rgba(colour, 0.05)], [1, to_rgba(colour, 0.7)]]


def draw_curves(
    rows: pd.DataFrame, x: str, y: str, x_title: str, y_title: str, colours: Colours
) -> go.Figure:
    """Plot the column `y` of `rows` against `x`, with a line for each model."""
    traces = []
    for index, (model, group) in enumerate(rows.groupby("model", sort=False)):
        marker = {"color": colours[str(model)], "symbol": GROUP_SYMBOLS[index % len(GROUP_SYMBOLS)]}
        line = {"x": [*group[x]], "y": [*group[y]], "mode": "lines+markers", "marker": marker}
        traces.append(line | {"name": format_label(str(model), 24, 1)})
    scale = "linear" if rows[x].dtype.kind in "if" else "category"
    xaxis = {"title": {"text": x_title}, "type": scale}
    yaxis = {"title": {"text": y_title}, "rangemode": "tozero"}
    return create_figure(traces, 300, xaxis=xaxis, yaxis=yaxis)


def draw_influence_heatmap(
    table: pd.DataFrame, colour: str, maximum: float | None = None
) -> go.Figure:
    """Plot a `table` from `model.influence` on a scale from 0 to `maximum` nats."""
    inputs, outputs = ([format_label(word, 18, 1) for word in words] for words in table.axes)
    maximum = float(table.to_numpy().max()) if maximum is None else maximum
    cells = _HEATMAP | {
        "z": table.to_numpy().tolist(),
        "zmin": 0,
        "zmax": max(MIN_INFLUENCE_SCALE, maximum),
        "colorscale": _build_colour_scale(colour),
        "colorbar": {"title": {"text": "nats"}, "thickness": 8},
        "hovertext": [[f"Without {row}, {column}" for column in outputs] for row in inputs],
        "hovertemplate": "%{hovertext} loses <b>%{z:.2f}</b> nats<extra></extra>",
    }
    xaxis = _build_word_axis(outputs, "Output word") | {"tickangle": -60}
    yaxis = _build_word_axis(inputs, "Input word removed") | {"autorange": "reversed"}
    return create_figure([cells], min(900, 150 + 22 * len(inputs)), xaxis=xaxis, yaxis=yaxis)


def draw_position_bars(rows: pd.DataFrame) -> go.Figure:
    """Plot the `position`, `word` and `rest` shares of each `model` in `rows` as a stacked bar."""
    colours = {"position": GROUP_COLOURS[0], "word": GROUP_COLOURS[1], "rest": to_rgba(GREY, 0.4)}
    bar = {"type": "bar", "orientation": "h", "hoverinfo": "x+name"}
    text = {"texttemplate": "%{x:.0f}%", "textposition": "inside", "textangle": 0}
    traces = [
        bar | text | {"name": name, "x": [*rows[name]], "marker": {"color": colour}}
        for name, colour in colours.items()
    ]
    xaxis = {"title": {"text": "Share of the weights' variance, %"}, "range": [0, 100]}
    yaxis = _build_word_axis((format_label(name, 30, 1) for name in rows.model), "")
    yaxis["autorange"] = "reversed"
    stack = {"barmode": "stack", "bargap": 0.12, "uniformtext": {"minsize": 11, "mode": "hide"}}
    figure = create_figure(traces, 85 + 24 * len(rows), xaxis=xaxis, yaxis=yaxis, **stack)
    return figure.update_layout(legend_traceorder="normal")


def _build_word_axis(labels: Iterable[str], title: str) -> dict[str, Any]:
    """Return an axis with `labels` at integer positions, since categories merge repeated words."""
    texts = list(labels)
    positions = range(0, len(texts), ceil(len(texts) / MAX_TICKS))
    ticks = {"tickvals": [*positions], "ticktext": [texts[index] for index in positions]}
    style = {"showgrid": False, "zeroline": False, "fixedrange": True, "automargin": True}
    return ticks | style | {"title": {"text": title, "standoff": 20}}


def draw_rate_distortion(
    points: pd.DataFrame,
    y: str = "bleu",
    y_title: str = "BLEU",
    colours: Mapping[str, str] | None = None,
    levels: Mapping[str, float] | None = None,
) -> go.Figure:
    """Plot the column `y` of `points` against `kl`. Each row also has a `model` and a `kind`.

    Rows of one `line`, by default of one kind, are joined and take its item of `colours`. An AE has
    no KL, so it is a horizontal line, as is each of `levels`. The optional columns `note` and
    `symbol` set a point's text and shape.
    """
    defaults = {"line": points.kind.str.upper(), "note": "", "symbol": "circle"}
    points = points.assign(**{k: points.get(k, v) for k, v in defaults.items()}).dropna(subset=y)
    traces: list[dict[str, Any]] = []
    baselines = [(name, value, GREY) for name, value in (levels or {}).items()]
    for index, (line, rows) in enumerate(points.groupby("line", sort=False)):
        colour = (colours or {}).get(str(line), MODEL_COLOURS[index % len(MODEL_COLOURS)])
        ae, rows = rows[rows.kind == "ae"], rows[rows.kind != "ae"].sort_values("kl")
        baselines += [(f"{n} (no KL)", v, colour) for n, v in zip(ae.model, ae[y], strict=True)]
        if len(rows):
            name, models = format_label(str(line), 32, 1), [*map(format_label, rows.model)]
            trace = {"type": "scatter", "mode": "lines+markers+text", "name": name}
            values = {"x": [*rows.kl], "y": [*rows[y]], "hovertext": models}
            hover = "%{hovertext}<br>%{x:.0f} nats, %{y:.1f}<extra></extra>"
            marker = {"color": colour, "size": 10, "symbol": [*rows.symbol]}
            notes = {"text": [*map(format_label, rows.note)], "textposition": "top left"}
            style = {"marker": marker, "hovertemplate": hover, "cliponaxis": False}
            traces.append(trace | values | notes | style)
    for index, (name, value, colour) in enumerate(baselines):  # x2 spans the full width
        stroke = {"color": colour, "dash": ("dash", "dot", "dashdot")[index % 3], "width": 1.5}
        level = {"type": "scatter", "mode": "lines", "line": stroke, "hoverinfo": "y"}
        span = {"x": [0, 1], "y": [value, value], "xaxis": "x2"}
        traces.append(level | span | {"name": format_label(name, 32, 1)})
    xaxis = {"title": {"text": "KL, nats a sentence"}, "type": "log", "minorloglabels": "complete"}
    xaxis2 = {"overlaying": "x", "range": [0, 1], "visible": False, "fixedrange": True}
    yaxis = {"title": {"text": y_title}, "rangemode": "tozero"}
    axes = {"xaxis": xaxis, "xaxis2": xaxis2, "yaxis": yaxis}
    return create_figure(traces, 440, showlegend=True, margin=_MARGIN, **axes)


def draw_unit_bars(
    table: pd.DataFrame,
    colour: str,
    sentence_kl: np.ndarray | None = None,
    sentence_label: str = "this sentence",
) -> go.Figure:
    """Plot a `table` from `build_unit_table` as bars, and the KL `sentence_kl` [Z] as dots."""
    ranks, units = list(range(1, len(table) + 1)), table.index.tolist()
    hover = "Unit %{customdata}: %{y:.3f} nats<extra></extra>"
    shared = {"type": "scatter", "x": ranks, "customdata": units, "hovertemplate": hover}
    traces: list[dict[str, Any]] = []
    for active, name, shade in (True, "active", colour), (False, "not active", to_rgba(GREY, 0.6)):
        rows = table.active.to_numpy() == active
        # One filled outline, since a browser is slow with an element for each bar.
        area = {"y": np.where(rows, table.kl, 0).tolist(), "fill": "tozeroy", "fillcolor": shade}
        line = {"mode": "lines", "line": {"shape": "hvh", "width": 0, "color": shade}}
        traces.append(shared | area | line | {"name": f"average, {rows.sum()} {name}"})
    if sentence_kl is not None:
        dots = {"mode": "markers", "marker": {"color": ERROR_COLOUR, "size": 4}}
        values = {"y": sentence_kl[units].tolist(), "name": format_label(sentence_label, 24, 1)}
        traces.append(shared | dots | values)
    xaxis = {"title": {"text": "Units, from the highest average"}, "range": [0.5, len(table) + 0.5]}
    yaxis = {"title": {"text": "KL, nats"}, "rangemode": "tozero"}
    return create_figure(traces, 340, xaxis=xaxis, yaxis=yaxis, margin=_MARGIN)
