"""Shows the paper's claims and tables beside the scores of the shipped and the user's models."""

from collections.abc import Sequence
from functools import partial
from html import escape
from itertools import cycle

import pandas as pd
import streamlit as st

from pages.components import cache, markup, measures, state, widgets
from pages.components.chart import show_chart
from pages.components.collection_picker import get_collection_name, select_collection
from pages.components.config import KIND_TITLES, AppConfig, get_model_colours
from svae.analysis.baseline import can_read_examples
from svae.analysis.differences import align_words
from svae.api import Model
from svae.checkpoint.catalogue import MODEL_SETS
from svae.errors import InputError
from svae.plot import figures, scores
from svae.release.results import (
    COLLECTION_EXPERIMENTS,
    SECTIONS,
    ResultTable,
    build_claim_margins,
    build_paper_comparison,
    build_report_table,
    build_table,
    build_training_log,
    get_label,
    list_findings,
    measure_collection,
)

NOT_MEASURED_MESSAGE = (
    "This has not been measured on these weights. docs/results.md describes `svae measure`."
)
CLAIM_TABLES = "claims", "imputation_claims"
EXAMPLE_EXPERIMENTS = "examples", "similarity", "attention", "directions"  # ignore the collection
IMPUTER_EXPERIMENTS = "imputation", "endings"


def get_title(name: str) -> str:
    """Return the display name `name`, with its set if the model is shipped."""
    return f"{name}, {markup.get_set_title(name)}" if name in KIND_TITLES else name


def show_overview() -> None:
    """Plot the claims' margins, and the paper's figures beside those of the selected set."""
    st.subheader("Which of the paper's claims held", anchor=False)
    margins = build_claim_margins(results, model_set)
    figure = scores.draw_claim_margins(margins, f"The shipped {model_set} set")
    show_chart(figure, "The margin of each of the paper's claims", name="claim-margins")
    st.caption(
        "A margin above zero supports the claim. A dot is the mean over short training runs with "
        "the paper's objective, and its line is the 95% interval. Only those runs decide the "
        "verdict. Each claim has its own unit, which the list below gives."
    )
    st.subheader("The paper's figures beside ours", anchor=False)
    comparison = build_paper_comparison(results, model_set).groupby("measure", sort=False)
    for column, (measure, rows) in zip(st.columns(len(comparison)), comparison, strict=True):
        with column:
            st.markdown(str(measure))
            show_chart(scores.draw_paper_comparison(rows, get_model_colours()), str(measure))
    st.caption(
        "A grey bar is the paper's model, and a coloured bar is the shipped model named below it."
    )
    if (panel := widgets.show_expander("The findings in words", "findings")).open:
        panel.markdown("\n\n".join(list_findings(results)))


def render_claims(frame: pd.DataFrame) -> str:
    """Render each row of `frame` as a block that wraps, since a table is too wide for a phone."""
    blocks = []
    for (_, claim), (_, verdict), *cells in (row.items() for _, row in frame.iterrows()):
        values = "".join(
            f'<span><span style="opacity:.75">{escape(str(key))}:</span> {escape(value)}</span>'
            for key, value in cells
            if value
        )
        blocks.append(
            '<li style="margin:0;padding:8px 0;border-top:1px solid #8884">'
            f"<b>{escape(verdict)}:</b> {escape(claim)}"
            '<div style="display:flex;flex-wrap:wrap;gap:0 20px;font-size:.875rem">'
            f"{values}</div></li>"
        )
    return f'<ul style="list-style:none;padding:0">{"".join(blocks)}</ul>'


def show_table(name: str, table: ResultTable, file_suffix: str = "") -> None:
    """Show the table `name` as text or curves. `file_suffix` tells apart equal names on a page."""
    st.subheader(table.title, anchor=False)
    if table.frame.empty:
        st.info(NOT_MEASURED_MESSAGE)
        return
    file_name = f"{name} {file_suffix}"
    if table.curve:
        show_curves(table.frame, table.curve, table.title, file_name)
    elif name in CLAIM_TABLES:
        st.html(render_claims(table.frame))
    else:
        cells = table.frame.map(markup.escape_markdown).rename(columns=markup.escape_markdown)
        st.table(cells, hide_index=True, border="horizontal", alt=table.title)
    if table.note:
        st.caption(markup.escape_markdown(table.note))
    widgets.download_table(table.title.split(":")[0], file_name, lambda: table.frame)


def show_curves(rows: pd.DataFrame, curve: Sequence[str], title: str, file_name: str) -> None:
    """Plot `rows` with `curve`, the x and y columns and titles, and name each model's set."""
    rows = rows.assign(model=rows.model.map(get_title))
    x, y, x_title, y_title = curve
    figure = figures.draw_curves(rows, x, y, x_title, y_title, colours)
    show_chart(figure.update_layout(showlegend=True), title, key=file_name, name=file_name)


def show_training_curves() -> None:
    """Plot the training logs of the loaded models, and of the shipped imputers."""
    log = build_training_log(models)
    curves = [
        ("Validation BLEU", log, "bleu", "BLEU"),
        ("Cross-entropy in training", log, "loss", "Nats per word"),
        ("KL", log, "kl", "Nats per sentence"),
    ]
    if shipped:
        imputers = {f"{name}'s imputer": models[name] for name in KIND_TITLES}
        colours.update(zip(imputers, get_model_colours().values(), strict=False))
        rows = build_training_log(imputers, imputers=True)
        curves.append(("The imputers", rows, "accuracy", "Scenario 2, %"))
    for column, (title, rows, y, y_title) in zip(cycle(st.columns(2)), curves):
        with column:
            st.subheader(title, anchor=False)
            if y in rows:
                show_curves(rows, ("steps", y, "Steps", y_title), title, f"training-{y}")
            else:
                st.info("These models have no training log for this measure.")
    st.caption(
        "The loss can rise when the training sentences become longer or the KL weight increases."
    )


def show_reconstructions() -> None:
    """Show the stored example reconstructions of the selected set, with errors marked."""
    st.subheader("Examples", anchor=False)
    vocabulary = models["SVAE"].vocabulary
    outputs: dict[str, dict[str, str]] = {}
    for row in results.get_rows("examples", "reconstructions", MODEL_SETS[model_set]):
        texts = outputs.setdefault(row["truth"], {"Input": row["truth"]})
        texts[get_label(row["model"])] = row["output"]
    for reference, texts in outputs.items():
        aligned = (
            (name, align_words(reference.split(), text.split())) for name, text in texts.items()
        )
        lines = [
            (name, markup.render_differences(columns, vocabulary)) for name, columns in aligned
        ]
        st.container(border=True).html(markup.render_rows(lines))
    if entry := results.get_entry(MODEL_SETS[model_set][-1], "examples"):
        st.caption(markup.escape_markdown(entry["method"]))


def show_given_models(table_names: list[str]) -> None:
    """Measure the user's models, beside the shipped SVAE, for the tables `table_names`."""
    st.header("Your models", anchor=False)
    compared = {name: model for name, model in models.items() if name not in ("AE", "VAE")}
    experiments = dict.fromkeys(COLLECTION_EXPERIMENTS[name] for name in table_names)
    if experiments.keys() <= {*EXAMPLE_EXPERIMENTS}:
        collection, source = cache.get_collection("examples"), "examples"
    else:
        collection, description = select_collection()
        source = get_collection_name()
        st.caption(f"Unless its caption names other text, a table samples from {description}.")
        compared = measures.select_measurable_models(collection, compared)
    for experiment in experiments:
        subjects = {get_title(n): m for n, m in compared.items() if check_support(n, m, experiment)}
        if subjects.keys() <= {get_title("SVAE")}:
            continue
        try:
            measure = partial(measure_collection, subjects, collection.table, experiment)
            report = measures.get_or_compute(collection, (experiment, *subjects), measure)
        except InputError as error:
            st.info(markup.escape_markdown(str(error)))
            continue
        names = [name for name in table_names if COLLECTION_EXPERIMENTS[name] == experiment]
        for name in *names, "differences":
            if not (table := build_report_table(report, name)).frame.empty:
                show_table(
                    name, table, f"{experiment} {source}" if name == "differences" else source
                )


def check_support(name: str, model: Model, experiment: str) -> bool:
    """Return whether `experiment` applies to `model`, and otherwise show why it does not."""
    problem = ""
    if experiment in EXAMPLE_EXPERIMENTS and not can_read_examples(model):
        problem = measures.UNREADABLE_MESSAGE
    elif experiment in IMPUTER_EXPERIMENTS:
        try:
            _ = model.imputer_checkpoint
        except InputError as error:
            problem = str(error)
    if problem:
        st.caption(markup.escape_markdown(f"{name} is not measured on {experiment}. {problem}"))
    return not problem


shipped = AppConfig.get_current().shipped
widgets.show_heading(
    "Results",
    "This page repeats the paper's experiments on **similar data**, not on the original data.",
)
results, model_set, models = cache.get_stored_results(), state.get_model_set(), cache.get_models()
colours = {get_title(name): colour for name, colour in get_model_colours().items()}
measurable = {
    section: [name for name in names if name in COLLECTION_EXPERIMENTS]
    for section, names in SECTIONS.items()
}
sections = [name for name in SECTIONS if shipped or measurable[name] or name == "Training"]
section = widgets.select_segment("Section", sections, "section", label_visibility="collapsed")

if section == "Claims":
    show_overview()
elif section == "Training":
    show_training_curves()
if measurable[section] and models.keys() - {*KIND_TITLES}:
    show_given_models(measurable[section])
    if shipped:
        st.header("The shipped models", anchor=False)
if shipped:
    for name in SECTIONS[section]:
        show_table(name, build_table(results, name, model_set))
    if section == "Reconstruction":
        show_reconstructions()
widgets.show_alignment_note()
