"""Shows which labels a linear classifier can predict from each model's latents."""

import pandas as pd
import streamlit as st

from pages.components import cache, markup, measures, state, widgets
from pages.components.chart import show_chart
from pages.components.collection_picker import (
    get_collection_name,
    select_collection,
    show_upload_form,
)
from pages.components.config import KIND_TITLES, AppConfig, get_model_colours
from pages.components.labels import select_label_column
from svae.analysis.collection import Collection
from svae.api import Model
from svae.checkpoint.catalogue import MODEL_SETS
from svae.experiments import probe
from svae.plot.scores import draw_probe_bars
from svae.reference import ReferenceModel
from svae.release.results import build_probe_frame


def measure_probes(
    collection: Collection, models: dict[str, Model], columns: list[str]
) -> pd.DataFrame:
    """Probe `models` and the reference model for `columns` and the surface tasks."""
    labels = {name: collection.table[name] for name in columns}
    report = measures.measure_with_progress(
        collection,
        ("probe", tuple(models), tuple(columns)),
        "Fitting a classifier for each task and model",
        lambda on_progress: probe.evaluate_probes(
            models, collection.sentences, labels, references=references, on_progress=on_progress
        ),
    )
    return build_probe_frame(report)


def get_example_probes(collection: Collection, models: dict[str, Model]) -> pd.DataFrame:
    """Return the stored probes of the selected set, and measure the rest of `models`."""
    columns = [name for name in collection.table if name != "sentence"]
    stored = build_probe_frame(cache.get_stored_results(), MODEL_SETS[state.get_model_set()])
    if stored.empty or not AppConfig.get_current().shipped:
        return measure_probes(collection, models, columns)
    given = {name: model for name, model in models.items() if name not in KIND_TITLES}
    if not given and not references:
        return stored
    measured = measure_probes(collection, given or {"SVAE": models["SVAE"]}, columns)
    return pd.concat([stored, measured]).drop_duplicates(["features", "task"], ignore_index=True)


def show_scores(title: str, rows: pd.DataFrame, columns: list[str]) -> None:
    """Tabulate `columns`, a value and its interval, by the features and tasks of `rows`."""
    rows = rows.dropna(subset=columns)
    if rows.empty:
        return
    cells = rows.assign(
        cell=[
            f"{value:.0f} ({low:.0f} to {high:.0f})"
            for value, low, high in rows[columns].to_numpy()
        ],
        heading=[
            f"{r.task}: {r.classes} classes, {r.sentences:,} sentences" for r in rows.itertuples()
        ],
    )
    table = cells.pivot_table("cell", "features", "heading", "first", sort=False).fillna("")
    st.markdown(f"**{title}**")
    st.dataframe(table.rename_axis(index=None, columns=None), height="content", alt=title)


widgets.show_heading(
    "Probe",
    "A **probe** is a linear classifier that predicts a label from a latent. If it scores above "
    "the untrained network and TF-IDF, training has made that property easier to read.",
)
show_upload_form("Probe your own text")
with st.container(horizontal=True, vertical_alignment="bottom", gap="medium"):
    collection, description = select_collection()
    is_examples = get_collection_name() == "examples"
    column = None if is_examples else select_label_column(collection)
references = {n: m for n, m in cache.get_encoders().items() if isinstance(m, ReferenceModel)}
if not (models := measures.select_measurable_models(collection)):
    st.stop()
if is_examples:
    rows = get_example_probes(collection, models)
else:
    rows = measure_probes(collection, models, [] if column is None else [column])

file_name = f"probe-{get_collection_name()}"
colours = get_model_colours()
show_chart(draw_probe_bars(rows, colours), "Probe accuracy by task and model", name=file_name)
st.html(" &nbsp; ".join(markup.render_model_name(n) for n in colours if n in set(rows.features)))
st.caption(f"The tasks use {description}. {markup.escape_markdown(probe.METHOD)}")
if (panel := widgets.show_expander("The scores and their intervals", "scores")).open:
    with panel:
        show_scores("Accuracy, %", rows, ["accuracy", "low", "high"])
        show_scores("Clustering: V-measure", rows, ["v_measure", "v_measure_low", "v_measure_high"])
widgets.download_table("These scores", file_name, lambda: rows)
widgets.show_alignment_note()
