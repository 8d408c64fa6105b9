"""Shows the latent spaces side by side, linked by one selection."""

from functools import partial
from typing import Any

import pandas as pd
import streamlit as st

from pages.components import map_panel, markup, model_runner, notices, widgets
from pages.components.chart import show_chart
from pages.components.collection_picker import (
    get_collection_name,
    select_collection,
    show_upload_form,
)
from pages.components.config import get_model_colours
from svae.analysis.baseline import can_read_examples
from svae.files.examples import EXAMPLE_SETS
from svae.plot.latent_maps import MAX_DOTS, build_sentence_overlays, draw_latent_maps

widgets.show_heading(
    "Map",
    "Each point is a sentence, and nearby points have similar latents. Click a point, or draw a "
    "lasso around several, to highlight the same sentences on every map.",
)
sentence = notices.validate_sentence(widgets.input_sentence())
show_upload_form()

with st.container(horizontal=True, vertical_alignment="bottom"):
    collection, description = select_collection()
    method = map_panel.select_projection()
    labels = list(collection.labels)
    colour_by = widgets.select_dropdown(
        "Colour by", labels, "colour", collection.default_label, width=170
    )
    search = widgets.input_text("Find", "", "find", placeholder="A word", width=170)
    highlighted = map_panel.get_highlighted_rows(collection, search)
    st.button("Clear", on_click=map_panel.clear_selection, disabled=highlighted is None)

maps, spaces = map_panel.project_collection(collection, method), collection.spaces
neighbours = widgets.get_session_cached(
    "neighbours",
    (sentence, collection),
    lambda: {name: space.neighbours(sentence) for name, space in spaces.items()},
)
overlays = build_sentence_overlays(maps, sentence, neighbours)
groups, viewports = collection.labels[colour_by], map_panel.get_viewports(maps)
events: dict[str, Any] = {
    "click": map_panel.handle_click,
    "lasso": partial(map_panel.handle_lasso, maps),
}
if shows_density := len(collection) > MAX_DOTS:
    events["zoom"] = partial(map_panel.handle_zoom, maps)
figure = draw_latent_maps(
    maps,
    get_model_colours(),
    collection.sentences,
    groups,
    overlays,
    highlighted,
    viewports=viewports,
)
tools = ["lasso2d", "pan2d", "zoom2d", "resetScale2d"]
collection_name = get_collection_name()
map_name = f"map {collection_name} {map_panel.get_shown_projection(collection, maps)}"
show_chart(figure, "A map of the sentences for each model", tools, name=map_name, **events)
density_note = (
    ", drawn as density. A stronger colour means more sentences; zoom in to see single points"
    if shows_density
    else ""
)
unknown = ", ".join(f"{name} {share:.1%}" for name, share in collection.unknown_fractions.items())
st.caption(
    f"The maps show {description}{density_note}. The percentage of unknown words is: "
    f"{markup.escape_markdown(unknown)}. Neighbours are computed before projection, so some "
    "appear far apart. Your sentence is drawn at the weighted mean of its neighbours."
)

if highlighted is not None:
    st.subheader(f"{len(highlighted):,} selected", anchor=False)
    map_panel.show_sentence_table(collection, highlighted, "selected")

for name, space in widgets.iterate_cards(spaces):
    note = markup.render_note("These sentences have the highest cosine with yours.")
    st.html(note + model_runner.render_nearest(neighbours[name], space.model, sentence))

st.header("How the spaces differ", anchor=False)
widgets.show_alignment_note()
left, right = st.columns([3, 2])
left.markdown("This table shows how often a sentence's five neighbours share its label.")
unmeasured = [
    name
    for name, space in spaces.items()
    if collection_name in EXAMPLE_SETS and not can_read_examples(space.model)
]
agreement = collection.label_agreement.drop(columns=unmeasured)
left.html(markup.render_percentages(agreement))
if unmeasured:
    left.caption(
        f"There is no rate for {markup.escape_markdown(', '.join(unmeasured))}, since too many "
        "words of these English sentences are unknown."
    )
if len(spaces) > 1:
    right.markdown("This table shows the neighbour overlap between each two models.")
    overlap = collection.neighbour_overlap.mean()
    right.html(markup.render_percentages(pd.DataFrame({"shared": overlap})))
    disagreements = widgets.show_expander("Sentences with the lowest neighbour overlap", "disputed")
    if disagreements.open:
        with disagreements:
            map_panel.show_sentence_table(collection, collection.rows_by_overlap[:50], "disputed")

with st.container(horizontal=True):
    widgets.download_table(
        "Sentences and points", map_name, partial(collection.tabulate_points, maps)
    )
    tabulate_labels = partial(agreement.reset_index, names="label")
    widgets.download_table("Shared labels", f"labels {collection_name}", tabulate_labels)
    for name in spaces:
        latents = partial(collection.get_latents_by_row, name)
        widgets.download_latents(f"{name} latents", f"latents {collection_name} {name}", latents)
