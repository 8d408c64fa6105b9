"""Draws all the models' maps as one Plotly figure, with one legend and one lasso.

A map's dots are one image, since a browser is slow with an element for each.
"""

import io
from base64 import b64encode
from collections.abc import Mapping, Sequence
from functools import cache
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.colors import sequential

from svae.analysis.collection import PLACEHOLDER_LABELS
from svae.analysis.projection import Maps, find_points_in_polygon, project_point
from svae.files.reader import deduplicate_names
from svae.plot.figures import LEGEND, create_figure, format_label
from svae.plot.palette import (
    ERROR_COLOUR,
    GREY,
    GROUP_COLOURS,
    GROUP_SYMBOLS,
    Colours,
    count_columns,
    to_rgba,
)

MAX_DOTS = 3_000  # more would overlap, and are drawn as a density image
MAX_FRAMED_POINTS = 10  # a selection this small is hard to find by colour alone
DENSITY_GRID_SIZE = 200  # pixels per side of a density image

_SVG_SIZE = 10_000  # units per side of the SVG view box
_STROKES = {"circle": ("round", "h1"), "square": ("square", "h1"), "diamond": ("square", "l1 1")}
_MIN_OPACITY = 0.5  # the opacity of a cell with one sentence
_HOVER_CELLS = 40  # per side of a dense map; one sentence in each responds to hover
_NARROW_HEIGHT = 280  # pixels, of each map on a phone

_PLACEHOLDER_COLOUR = "#ADADAD"
_OUTLINE = {"color": "white", "width": 1.5}
STAR_STYLE = {"marker": {"symbol": "star", "size": 22, "color": ERROR_COLOUR, "line": _OUTLINE}}
_RING = {"symbol": "circle-open", "size": 14, "color": ERROR_COLOUR, "line": {"width": 2}}
RING_STYLE = {"marker": _RING}
_SELECTED_STYLE = {"marker": _RING | {"symbol": "square-open", "size": 24, "line": {"width": 3}}}
_NUMBERED = {"mode": "lines+markers+text", "textfont": {"color": "white"}}
PATH_STYLE = _NUMBERED | {"marker": {"size": 17, "color": ERROR_COLOUR}}
# The dots are an image. A trace in this style is invisible, and receives the pointer events.
_INVISIBLE = {"marker": {"maxdisplayed": 1, "color": to_rgba(GREY, 0)}}
_FRAME = {"tickvals": [], "zeroline": False, "showline": True, "mirror": True, "automargin": False}


class Layer(NamedTuple):
    name: str
    rows: np.ndarray
    colour: str  # as #RRGGBB
    symbol: str = "circle"


class Viewport(NamedTuple):
    """The visible range of a map."""

    left: float
    right: float
    bottom: float
    top: float

    @classmethod
    def from_points(cls, points: np.ndarray) -> "Viewport":
        return cls(*_get_padded_range(points[:, 0]), *_get_padded_range(points[:, 1]))

    def contains_points(self, points: np.ndarray) -> np.ndarray:
        x, y = points.T
        return (self.left <= x) & (x < self.right) & (self.bottom < y) & (y <= self.top)

    def quantize_points(self, points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the column and row of `points` in a `count` by `count` grid, from the top left."""
        x, y = points.T
        columns = (x - self.left) * (count / (self.right - self.left))
        rows = (self.top - y) * (count / (self.top - self.bottom))
        return columns.astype(int).clip(0, count - 1), rows.astype(int).clip(0, count - 1)

    def locate_cells(self, points: np.ndarray, count: int) -> np.ndarray:
        columns, rows = self.quantize_points(points, count)
        return rows * count + columns


def _render_image(layers: Sequence[Layer], points: np.ndarray, window: Viewport) -> dict[str, Any]:
    """Return a Plotly layout image of the rows of `points` [n, 2] in `layers`, within `window`."""
    if sum(len(layer.rows) for layer in layers) <= MAX_DOTS:
        kind, content = "svg+xml", _render_dots(layers, points, window)
    else:
        kind, content = "png", _render_density(layers, points, window)
    return {
        "source": f"data:image/{kind};base64,{b64encode(content).decode()}",
        "x": window.left,
        "y": window.top,
        "sizex": window.right - window.left,
        "sizey": window.top - window.bottom,
        "sizing": "stretch",
        "layer": "below",
    }


def _render_dots(layers: Sequence[Layer], points: np.ndarray, window: Viewport) -> bytes:
    """Return `layers` as SVG. A dot is a line cap, so its size is the same at any zoom."""
    paths = []
    for layer in layers:
        coordinates = np.column_stack(
            window.quantize_points(points[layer.rows], _SVG_SIZE)
        ).tolist()
        cap, step = _STROKES[layer.symbol]
        path = "".join(f"M{x} {y}{step}" for x, y in coordinates)
        paths.append(
            f"<path d='{path}' stroke='{layer.colour}' stroke-width='6' stroke-linecap='{cap}' "
            "vector-effect='non-scaling-stroke'/>"
        )
    return (
        f"<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {_SVG_SIZE} {_SVG_SIZE}' "
        f"preserveAspectRatio='none'>{''.join(paths)}</svg>"
    ).encode()


def _render_density(layers: Sequence[Layer], points: np.ndarray, window: Viewport) -> bytes:
    """Return `layers` as PNG. A pixel has its points' mean colour, and opacity by log count."""
    from PIL import Image  # few maps need it

    size, rows = DENSITY_GRID_SIZE, np.concatenate([layer.rows for layer in layers])
    cells = window.locate_cells(points[rows], size)
    palette = np.array([list(bytes.fromhex(layer.colour[1:])) for layer in layers])
    colours = palette.T.repeat([len(layer.rows) for layer in layers], axis=1)  # [3, sentences]
    counts = np.bincount(cells, minlength=size**2)
    divisor = counts.clip(1)
    channels = [np.bincount(cells, channel, size**2) / divisor for channel in colours]
    density = np.log(divisor) / np.log(counts.max(initial=2))
    opacity = (counts > 0) * (_MIN_OPACITY + (1 - _MIN_OPACITY) * density)
    pixels = np.column_stack([*channels, 255 * opacity]).astype(np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels.reshape(size, size, 4)).save(file, "png", compress_level=1)
    return file.getvalue()


def _get_padded_range(values: np.ndarray) -> tuple[float, float]:
    pad = 0.07 * (np.ptp(values) or 1)
    return float(values.min() - pad), float(values.max() + pad)


class Overlay(NamedTuple):
    """Marks drawn over the dots, with their points and hover texts by model."""

    name: str
    style: Mapping[str, Any]
    points: Maps
    texts: Mapping[str, Sequence[str]]
    rows: Mapping[str, Sequence[int]] | None = None  # that a click on each mark selects


def draw_latent_maps(
    maps: Maps,
    colours: Colours,
    sentences: Sequence[str],
    groups: pd.Series | None,
    overlays: Sequence[Overlay],
    highlighted: np.ndarray | None = None,
    height: int = 440,
    viewports: Sequence[Viewport] | None = None,
) -> go.Figure:
    """Plot `maps`, coloured by `groups`, under `overlays`. Rows not `highlighted` are grey.

    A dense map is drawn as density, and only within its item of `viewports` if that is given.
    """
    active = np.full(len(sentences), groups is not None and highlighted is None)
    if highlighted is not None:
        active[highlighted] = True
        if 0 < len(highlighted) <= MAX_FRAMED_POINTS:
            overlays = [*overlays, _build_selection_overlay(maps, sentences, highlighted)]
    faded, layers = [Layer("", np.flatnonzero(~active), GREY)], _build_layers(groups, active)
    extents = {model: Viewport.from_points(points) for model, points in maps.items()}
    viewports = viewports or list(extents.values())

    traces: list[dict[str, Any]] = [_build_legend_entry(layer) for layer in layers if layer.name]
    images = []
    hover_text = cache(lambda row: format_label(sentences[row]))
    for index, ((model, points), window) in enumerate(zip(maps.items(), viewports, strict=True)):
        visible = window.contains_points(points)
        axes = {"xref": _get_axis_name("x", index), "yref": _get_axis_name("y", index)}
        if grey := _filter_layers(faded, visible):
            image: dict[str, Any] = _render_image(grey, points, window) | axes | {"opacity": 0.35}
            image["sizex"] *= 1 + 1e-9  # Plotly draws only one of two images with equal bounds
            images.append(image)
        if coloured := _filter_layers(layers, visible):
            images.append(_render_image(coloured, points, window) | axes)
        rows = _select_hover_rows(points, window, visible, active)
        texts = {"hovertext": np.array([*map(hover_text, rows.tolist())], str)}  # quick to copy
        hover_trace = _build_trace("", points[rows], index) | {"customdata": rows}
        traces.append(hover_trace | _INVISIBLE | texts)
        traces += [_build_overlay_trace(overlay, model, index) for overlay in overlays]

    wide = _build_layout(extents, colours, count_columns(len(maps)))
    narrow = _build_layout(extents, colours, 1)
    legend_height = 22 * ceil(sum(trace["showlegend"] for trace in traces) / 2)
    # On a phone, dragging scrolls the page until a tool is selected.
    narrow |= {"height": _NARROW_HEIGHT * len(maps) + legend_height, "dragmode": False}
    return create_figure(
        traces,
        height * ceil(len(maps) / count_columns(len(maps))),
        margin={"l": 1, "r": 1, "t": 2 if groups is None else 36, "b": 2, "pad": 0},
        dragmode=False if groups is None else "lasso",
        legend=LEGEND | {"itemclick": False, "itemdoubleclick": False, "maxheight": 0.5},
        images=images,
        meta={
            "narrow": narrow,
            "windows": [list(window) for window in viewports],
            "revision": str(extents),
        },
        **wide,
    )


def build_sentence_overlays(
    maps: Maps, sentence: str, neighbours: Mapping[str, pd.DataFrame]
) -> list[Overlay]:
    """Return a ring for each neighbour in `neighbours`, and a star for `sentence`."""
    rows = {name: neighbours[name].index.tolist() for name in maps}
    rings = {name: maps[name][rows[name]] for name in maps}
    stars = {name: project_point(maps[name], neighbours[name])[None] for name in maps}
    texts = {name: list(neighbours[name].sentence) for name in maps}
    return [
        Overlay("its neighbours", RING_STYLE, rings, texts, rows),
        Overlay("your sentence", STAR_STYLE, stars, {name: [sentence] for name in maps}),
    ]


def _build_selection_overlay(maps: Maps, sentences: Sequence[str], rows: np.ndarray) -> Overlay:
    points = {name: maps[name][rows] for name in maps}
    texts = {name: [sentences[row] for row in rows] for name in maps}
    return Overlay("selected", _SELECTED_STYLE, points, texts, dict.fromkeys(maps, rows.tolist()))


def find_lassoed_rows(lasso: Mapping[str, Any], maps: Maps) -> np.ndarray:
    """Return the rows inside the `x` and `y` of `lasso`, on the map that its `axis` names."""
    points = list(maps.values())[int(lasso["axis"][1:] or 1) - 1]
    return find_points_in_polygon(points, np.column_stack([lasso["x"], lasso["y"]]))


def _get_axis_name(letter: str, panel: int) -> str:
    return f"{letter}{panel + 1 if panel else ''}"


def _build_trace(name: str, points: np.ndarray, panel: int) -> dict[str, Any]:
    x, y = np.ascontiguousarray(points.T, dtype=np.float32)
    trace = {"type": "scatter", "mode": "markers", "hoverinfo": "text", "x": x, "y": y}
    axes = {"xaxis": _get_axis_name("x", panel), "yaxis": _get_axis_name("y", panel)}
    return trace | axes | {"name": name, "showlegend": bool(name) and not panel}


def _build_legend_entry(layer: Layer) -> dict[str, Any]:
    """Return an empty trace that shows `layer` in the legend."""
    marker = {"color": layer.colour, "symbol": layer.symbol, "size": 8}
    return _build_trace(layer.name, np.full((1, 2), np.nan), 0) | {"marker": marker}


def _build_overlay_trace(overlay: Overlay, model: str, panel: int) -> dict[str, Any]:
    points = overlay.points[model]
    trace = _build_trace(overlay.name, points, panel) | dict(overlay.style)
    trace["hovertext"] = [format_label(text) for text in overlay.texts[model]]
    trace["text"] = list(range(1, len(points) + 1))
    return trace | ({"customdata": list(overlay.rows[model])} if overlay.rows else {})


def _filter_layers(layers: Sequence[Layer], visible: np.ndarray) -> list[Layer]:
    filtered = (layer._replace(rows=layer.rows[visible[layer.rows]]) for layer in layers)
    return [layer for layer in filtered if len(layer.rows)]


def _select_hover_rows(
    points: np.ndarray, window: Viewport, visible: np.ndarray, active: np.ndarray
) -> np.ndarray:
    """Return the rows with hover text: all `visible` ones, or one per cell, `active` first."""
    if visible.sum() <= MAX_DOTS:
        return np.flatnonzero(visible).astype(np.int32)
    by_cell = np.full(_HOVER_CELLS**2, -1, np.int32)
    for rows in np.flatnonzero(visible & ~active), np.flatnonzero(visible & active):
        by_cell[window.locate_cells(points[rows], _HOVER_CELLS)] = rows
    return by_cell[by_cell >= 0]


def _build_layers(groups: pd.Series | None, active: np.ndarray) -> list[Layer]:
    """Return the `active` rows of each of `groups` as a layer, with the unnamed groups first."""
    if groups is None:
        return []
    codes, layers = groups.cat.codes.to_numpy(), []
    labels = deduplicate_names([format_label(name, 36, 3) for name in groups.cat.categories])
    for index, name in enumerate(groups.cat.categories):
        if name in PLACEHOLDER_LABELS:
            colour, symbol = _PLACEHOLDER_COLOUR, GROUP_SYMBOLS[PLACEHOLDER_LABELS.index(name)]
        elif groups.cat.ordered:
            colour, symbol = sequential.Viridis[1 + 2 * index], "circle"
        else:
            colour, symbol = GROUP_COLOURS[index], GROUP_SYMBOLS[index % len(GROUP_SYMBOLS)]
        rows = np.flatnonzero(active & (codes == index))
        layers.append(Layer(labels[index], rows, colour, symbol))
    return sorted(layers, key=lambda layer: layer.name not in PLACEHOLDER_LABELS)


def _build_layout(
    extents: Mapping[str, Viewport], colours: Colours, columns: int
) -> dict[str, Any]:
    """Return the axes and titles. The ranges are fixed to `extents`, so that a map never shifts."""
    layout: dict[str, Any] = {"annotations": []}
    rows = ceil(len(extents) / columns)
    for index, (model, extent) in enumerate(extents.items()):
        row, column = divmod(index, columns)
        xs = [column / columns + 0.004, (column + 1) / columns - 0.004]
        ys = [1 - (row + 1) / rows + 0.005, 1 - row / rows - 0.005]
        for axis, other, domain, limits in ("x", "y", xs, extent[:2]), ("y", "x", ys, extent[2:]):
            layout[_get_axis_name(f"{axis}axis", index)] = _FRAME | {
                "domain": domain,
                "anchor": _get_axis_name(other, index),
                "range": list(limits),
                "linecolor": to_rgba(GREY, 0.35),
            }
        name = f'<span style="color:{colours[model]}">▌</span><b>{format_label(model, 30, 1)}</b>'
        layout["annotations"].append(
            {"text": name, "font": {"size": 17}}
            | {"x": xs[0] + 0.004, "y": ys[1], "xref": "paper", "yref": "paper"}
            | {"xanchor": "left", "yanchor": "top", "showarrow": False}
        )
    return layout
