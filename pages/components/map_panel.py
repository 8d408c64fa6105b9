"""Widgets that accompany a map: the projection, the selection and its table."""

from typing import Any

import numpy as np
import streamlit as st

from pages.components import state, widgets
from pages.components.collection_picker import get_collection_name
from pages.components.navigation import SENTENCE_PAGES
from pages.components.umap_jobs import SharedUmap, get_shared_umap
from svae.analysis.collection import Collection
from svae.analysis.projection import Maps
from svae.errors import InputError
from svae.paths import ROOT
from svae.plot.latent_maps import Viewport, find_lassoed_rows

MAX_TABLE_ROWS = 500
_LINKED_PAGES = [page for page in SENTENCE_PAGES if page != "map"]


def select_projection() -> str:
    """Show the projection picker, and return "UMAP" or "PCA"."""
    return widgets.select_segment("Projection", ["UMAP", "PCA"], "projection")


def project_collection(collection: Collection, method: str) -> Maps:
    """Return the maps of `collection` by `method`. While UMAP runs, return PCA and rerun later."""
    if method == "PCA":
        return collection.pca_maps
    shared_umap = get_shared_umap(collection)
    try:
        if maps := shared_umap.poll_maps():
            return maps
    except InputError as error:
        st.warning(str(error))
        return collection.pca_maps
    _subscribe_session(shared_umap)

    @st.fragment(run_every=2)
    def poll_job() -> None:
        st.caption(":material/hourglass_top: PCA is shown while UMAP runs in the background.")
        if not shared_umap.running:
            st.rerun()

    poll_job()
    return collection.pca_maps


def get_shown_projection(collection: Collection, maps: Maps) -> str:
    """Return the projection of `maps`, from `project_collection`: "PCA" while UMAP runs."""
    return "UMAP" if maps is get_shared_umap(collection).maps else "PCA"


@st.cache_resource(
    scope="session",
    max_entries=1,
    on_release=SharedUmap.remove_subscriber,
    hash_funcs={SharedUmap: id},
    show_spinner=False,
)
def _subscribe_session(shared_umap: SharedUmap) -> SharedUmap:
    """Subscribe to `shared_umap` until the session ends or subscribes to another."""
    shared_umap.add_subscriber()
    return shared_umap


def get_viewports(maps: Maps) -> list[Viewport] | None:
    """Return each panel's visible range, if the user has zoomed or panned these `maps`."""
    zoomed_maps, viewports = st.session_state.get("map-windows", (None, None))
    return viewports if zoomed_maps is maps else None


def handle_zoom(maps: Maps, zoom: dict[str, Any]) -> None:
    if len(zoom["windows"]) == len(maps):
        st.session_state["map-windows"] = maps, [Viewport(*bounds) for bounds in zoom["windows"]]


def get_highlighted_rows(collection: Collection, search: str) -> np.ndarray | None:
    """Return the rows of `collection` that match `search` or, if it is blank, the selection."""
    if search.strip():
        return collection.search_text(search)
    return state.get_session_state().selections.get(get_collection_name())


def handle_click(point: dict[str, Any]) -> None:
    if point.get("customdata") is not None:
        _select_rows(np.array([point["customdata"]]))


def handle_lasso(maps: Maps, lasso: dict[str, Any]) -> None:
    _select_rows(find_lassoed_rows(lasso, maps))


def _select_rows(rows: np.ndarray) -> None:
    if len(rows):
        state.get_session_state().selections[get_collection_name()] = rows
        state.update_settings({"find": None})


def clear_selection() -> None:
    state.get_session_state().selections.pop(get_collection_name(), None)
    state.update_settings({"find": None})


def show_sentence_table(collection: Collection, rows: np.ndarray, key: str) -> None:
    """List `rows` of `collection`. Selecting one sets the sentence and links to the other pages."""
    displayed = collection.table.iloc[rows[:MAX_TABLE_ROWS]]
    name, key = key, f"{key}-{hash(tuple(displayed.index))}"  # new rows reset the selection

    def handle_selection() -> None:
        for row in st.session_state[key].selection.rows:
            state.update_settings({"sentence": displayed.sentence.iloc[row]})

    table_state = st.dataframe(
        displayed,
        hide_index=True,
        height=min(290, 38 + 35 * len(displayed)),
        on_select=handle_selection,
        selection_mode="single-row",
        key=key,
        alt="Sentences and their labels",
    )
    with st.container(horizontal=True, vertical_alignment="center"):
        if len(displayed) < len(rows):
            limit = f"The table lists the first {len(displayed):,}. The download has all rows."
            st.caption(limit, width="content")
        if table_state.selection.rows:
            st.caption("Open it in", width="content")
            for page in _LINKED_PAGES:
                st.page_link(ROOT / "pages" / f"{page}.py")
        else:
            st.caption("Select a row to use its sentence on every page.")
        widgets.download_table(
            f"These {len(rows):,}",
            f"{name} {get_collection_name()}",
            lambda: collection.table.iloc[rows],
        )
