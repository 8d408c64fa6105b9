"""Builds Plotly figures of measured scores: probes, attribute transfer and the paper's claims."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from svae.plot.figures import create_figure, format_label
from svae.plot.palette import ERROR_COLOUR, GREY, GROUP_COLOURS, Colours, to_rgba

UNTRAINED_SUFFIX = ", untrained"  # of a model's name, in the `features` column of a probe

_VERDICT_COLOURS = {1: GROUP_COLOURS[0], -1: ERROR_COLOUR, 0: GREY}  # by the sign of an interval
_PERCENT_AXIS = {"range": [0, 102], "fixedrange": True}


def draw_probe_bars(rows: pd.DataFrame, colours: Colours) -> go.Figure:
    """Plot the `accuracy` of `rows` by `task`, with a bar for each of their `features`.

    Features that `colours` lacks are baselines, in grey. An untrained network is a cross on the
    bar of its model.
    """
    tasks = {task: index for index, task in enumerate(rows.task.unique())}
    groups = {str(name): group for name, group in rows.groupby("features", sort=False)}
    twins = {name: groups.pop(name + UNTRAINED_SUFFIX, None) for name in colours if name in groups}
    baselines = [name for name in groups if name not in colours]
    greys = {name: to_rgba(GREY, 0.8 / (1 + 1.5 * rank)) for rank, name in enumerate(baselines)}
    width, traces = 0.8 / len(groups), []
    crosses: dict[str, list[Any]] = {"x": [], "y": [], "hovertext": []}
    for index, name in enumerate([*twins, *baselines]):
        group, offset = groups[name], (index + 0.5) * width - 0.4
        traces.append(
            {"type": "bar", "name": format_label(name, 24, 1), "width": width}
            | {"x": [*(group.task.map(tasks) + offset)], "y": [*group.accuracy]}
            | {"marker": {"color": (greys | colours)[name]}, "hovertemplate": "%{y:.1f}%"}
            | {"error_y": _build_error_bars(group, "accuracy") | {"color": GREY}}
        )
        if (twin := twins.get(name)) is not None:
            crosses["x"] += [*(twin.task.map(tasks) + offset)]
            crosses["y"] += [*twin.accuracy]
            crosses["hovertext"] += [format_label(name)] * len(twin)
    marker = {"symbol": "x", "size": 9, "color": "white", "line": {"color": "black", "width": 1}}
    traces.append(
        {"type": "scatter", "mode": "markers", "name": "untrained network", "marker": marker}
        | {"hovertemplate": "%{hovertext}: %{y:.1f}%", **crosses}
    )
    labels = [format_label(task, 8, 3) for task in tasks]
    xaxis = {"tickvals": [*tasks.values()], "ticktext": labels, "fixedrange": True}
    yaxis = _PERCENT_AXIS | {"title": {"text": "Accuracy, %"}}
    return create_figure(traces, 420, xaxis=xaxis, yaxis=yaxis, barmode="overlay")


def draw_transfer_curves(curves: Mapping[str, pd.DataFrame], colours: Colours) -> go.Figure:
    """Plot `accuracy` against `bleu` for each model's item of `curves`, labelled by `amount`."""
    hover = "Amount %{text}: BLEU %{x:.1f}, accuracy %{y:.0f}%"
    traces: list[dict[str, Any]] = [
        {"type": "scatter", "mode": "lines+markers+text", "name": format_label(name, 24, 1)}
        | {"x": [*rows.bleu], "y": [*rows.accuracy], "text": [f"{a:g}" for a in rows.amount]}
        | {"marker": {"color": colours[name], "size": 8}, "textfont": {"color": colours[name]}}
        | {"textposition": "top right", "hovertemplate": hover, "cliponaxis": False}
        | {"error_y": _build_error_bars(rows, "accuracy") | {"color": to_rgba(colours[name], 0.4)}}
        for name, rows in curves.items()
    ]
    first = next(iter(curves.values())).iloc[0]
    line = {"color": GREY, "dash": "dash", "width": 1.5}
    traces += [
        {"mode": "lines", "name": "sentences of the target class", "line": line}
        | {"x": [0, 100], "y": [first.real_accuracy] * 2},
        {"mode": "markers", "name": "unchanged input", "x": [100], "y": [first.copy_accuracy]}
        | {"marker": {"color": GREY, "symbol": "square", "size": 10}, "cliponaxis": False},
    ]
    xaxis = _PERCENT_AXIS | {"title": {"text": "BLEU against the input"}}
    yaxis = {"range": [-2, 108], "title": {"text": "Classified as the target, %"}}
    return create_figure(traces, 400, xaxis=xaxis, yaxis=yaxis | {"fixedrange": True})


def draw_claim_margins(rows: pd.DataFrame, shipped_label: str) -> go.Figure:
    """Plot each `claim`'s `margin` from `low` to `high`, and its `shipped` and `untrained` ones.

    The legend calls the `shipped` margins `shipped_label`.
    """
    rows, traces = rows.reset_index(drop=True), []
    for verdict, group in rows.dropna(subset="margin").groupby("verdict", sort=False):
        colour = _VERDICT_COLOURS[int(group.low.iloc[0] > 0) - int(group.high.iloc[0] < 0)]
        error_bars = _build_error_bars(group, "margin") | {"color": colour, "thickness": 3}
        traces.append(
            {"name": verdict, "x": [*group.margin], "y": [*group.index], "error_x": error_bars}
            | {"marker": {"color": colour, "size": 11}, "hovertext": [*group.unit]}
        )
    for column, name, symbol in (
        ("shipped", shipped_label, "diamond-open"),
        ("untrained", "Untrained networks", "x-thin-open"),
    ):
        traces.append(
            {"name": name, "x": [*rows[column]], "y": [*rows.index], "hovertext": [*rows.unit]}
            | {"marker": {"color": GREY, "size": 9, "symbol": symbol}}
        )

    def build_axis(width: int) -> dict[str, Any]:
        labels = [format_label(claim, width) for claim in rows.claim]
        ticks = {"tickvals": [*rows.index], "ticktext": labels, "range": [len(rows) - 0.5, -0.5]}
        return ticks | {"zeroline": False, "fixedrange": True}

    style = {"type": "scatter", "mode": "markers", "hovertemplate": "%{x:+.1f} %{hovertext}"}
    return create_figure(
        [style | trace for trace in traces],
        100 + 32 * len(rows),
        xaxis={"title": {"text": "Margin"}, "zerolinewidth": 2, "fixedrange": True},
        yaxis=build_axis(60),
        meta={"narrow": {"yaxis": build_axis(24), "height": 160 + 56 * len(rows)}},
    )


def draw_paper_comparison(rows: pd.DataFrame, colours: Colours) -> go.Figure:
    """Plot one measure's `paper` and `ours` columns for each `model` of `rows`, by its `kind`."""
    number_format = ".2f" if rows.paper.max() < 1 else ".1f"
    bar = {"type": "bar", "x": [format_label(model, 8) for model in rows.model]}
    style = {"textposition": "outside", "cliponaxis": False, "hoverinfo": "skip"}
    fills = {"paper": to_rgba(GREY, 0.45), "ours": [colours[kind.upper()] for kind in rows.kind]}
    traces = [
        {**bar, **style, "name": column, "y": [*rows[column]], "marker": {"color": fill}}
        | {"texttemplate": f"%{{y:{number_format}}}"}
        for column, fill in fills.items()
    ]
    yaxis = {"visible": False, "range": [0, 1.15 * rows[[*fills]].max(axis=None)]}
    axes = {"xaxis": {"fixedrange": True, "tickangle": 0}, "yaxis": yaxis | {"fixedrange": True}}
    return create_figure(traces, 200, showlegend=False, **axes)


def _build_error_bars(rows: pd.DataFrame, column: str) -> dict[str, Any]:
    above, below = rows.high - rows[column], rows[column] - rows.low
    return {"array": [*above], "arrayminus": [*below], "width": 0, "thickness": 1.5}
