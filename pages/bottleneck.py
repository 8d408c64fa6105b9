"""Shows what a higher KL weight costs in reconstruction, and what it gains in generation."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd
import streamlit as st

from pages.components import cache, markup, measures, notices, widgets
from pages.components.chart import show_chart
from pages.components.collection_picker import select_collection
from pages.components.config import KIND_TITLES, AppConfig, get_model_colours, load_model_cached
from pages.components.model_runner import map_in_threads
from pages.components.presets import WALKS
from svae.analysis.baseline import can_read_examples
from svae.analysis.bottleneck import (
    BottleneckResult,
    analyze_bottleneck,
    compute_unit_kl,
    generate_examples,
)
from svae.analysis.model_settings import collect_settings
from svae.analysis.space import MAX_SAMPLED_ROWS
from svae.api import DEFAULT_TEMPERATURE, MAX_SEED, NO_KL_MESSAGE, Model
from svae.checkpoint.catalogue import (
    ADDITIVE_MODEL,
    MODEL_SETS,
    SHIPPED_MODELS,
    get_model_kind,
    get_set_name,
)
from svae.experiments.rate_distortion import METHOD
from svae.experiments.report import Row
from svae.metrics import MIN_ACTIVE_VARIANCE
from svae.plot.figures import draw_rate_distortion, draw_unit_bars
from svae.release.results import Results, get_label

SET_ORDER = "loose", "medium", "tight"
MIDPOINT_ENDS = WALKS["Everyday"]["sentence"], WALKS["Everyday"]["to"]
WEIGHTS = {"kl_weight": "KL weight", "alignment_weight": "alignment loss weight", "mixup": "mixup"}
ROW_DESCRIPTIONS = {
    "Mean": "**Mean** decodes its posterior mean.",
    "Posterior": "**Posterior** decodes one draw from its posterior.",
    "Midpoint": "**Midpoint** decodes the point between “{}” and “{}”".format(*MIDPOINT_ENDS),
    "Prior": f"**Prior** decodes a random latent at a temperature of {DEFAULT_TEMPERATURE:g}.",
}


class ComparedModel(NamedTuple):
    name: str  # the display name, which determines the colour
    note: str
    model: Model
    subject: str = ""  # the catalogue name of a shipped model


def show_sentence() -> None:
    """Show each set's KL weight, its outputs for the typed sentence, a midpoint and a sample."""
    sentence = notices.validate_sentence(widgets.input_sentence())
    rows, shipped = st.container(), AppConfig.get_current().shipped
    with st.container(horizontal=True, vertical_alignment="bottom", gap="medium"):
        kind = widgets.select_segment("Kind", ["VAE", "SVAE"], "kind", "SVAE") if shipped else ""
        draws = widgets.show_slider("Posterior samples", 0, 6, 0, "draws", width=200)
        seed = widgets.input_number("Seed", 0, MAX_SEED, 0, "seed", width=150)

    compared = {f"{entry.name}, {entry.note}": entry for entry in list_compared_models(kind)}

    def run_model(title: str) -> tuple[BottleneckResult, dict[str, str]]:
        model = compared[title].model
        midpoint, sample = generate_examples(model, *MIDPOINT_ENDS, seed)
        generated = {"Midpoint": midpoint if can_read_examples(model) else None, "Prior": sample}
        texts = {label: text for label, text in generated.items() if text is not None}
        return analyze_bottleneck(model, sentence, draws, seed), texts

    results = widgets.get_session_cached(
        "bottleneck", (sentence, compared, draws, seed), lambda: map_in_threads(compared, run_model)
    )
    max_kl = max(result.kl or 0 for result, _ in results.values()) or 1
    stored = cache.get_stored_results()
    rows.html("".join(render_result(compared[t], *results[t], max_kl, stored) for t in compared))
    labels = {"Mean", *(label for _, generated in results.values() for label in generated)}
    labels |= {"Posterior" for result, _ in results.values() if result.samples}
    st.caption(
        "Words that differ from your sentence are highlighted. "
        + " ".join(text for label, text in ROW_DESCRIPTIONS.items() if label in labels)
    )
    widgets.download_table(
        "These outputs",
        f"bottleneck-{kind.lower() or 'custom'}",
        lambda: tabulate_outputs(results),
        with_set=False,
    )


def list_compared_models(kind: str) -> Iterator[ComparedModel]:
    """Yield the AE and each set's model of `kind`, unless that is empty, then the user's models."""
    models = cache.get_models()
    if kind:
        subject = MODEL_SETS[SET_ORDER[0]][0]
        yield ComparedModel("AE", markup.get_set_title("AE"), models["AE"], subject)
        for model_set in SET_ORDER:
            subject = MODEL_SETS[model_set][KIND_TITLES.index(kind)]
            yield ComparedModel(kind, model_set, load_model_cached(subject), subject)
    yield from (
        ComparedModel(name, "custom", model)
        for name, model in models.items()
        if name not in KIND_TITLES
    )


def render_result(
    entry: ComparedModel,
    result: BottleneckResult,
    generated: dict[str, str],
    max_kl: float,
    stored: Results,
) -> str:
    """Render the outputs of `entry`, with its KL on a bar that is full at `max_kl`."""
    summary = markup.render_model_name(entry.name, with_set=False)
    if entry.subject:
        summary += f" <small>{entry.note}</small>"
    if result.kl is None:
        summary += markup.render_note("This model is deterministic, so it has no KL and no prior.")
    else:
        settings = collect_settings(entry.model)
        weights = [
            f"{title} {settings[key]:g}" for key, title in WEIGHTS.items() if settings.get(key)
        ]
        summary += markup.render_note(", ".join(weights))
        colour = get_model_colours()[entry.name]
        summary += markup.render_bar(f"<b>{result.kl:,.0f}</b> nats", result.kl / max_kl, colour)
    vocabulary = entry.model.vocabulary
    outputs = [("Mean", result.reconstruction), *(("Posterior", s) for s in result.samples)]
    reconstructed = markup.render_rows(
        (title, markup.render_differences(output.columns, vocabulary)) for title, output in outputs
    )
    sampled = markup.render_rows(
        (title, markup.render_sentence(text, vocabulary)) for title, text in generated.items()
    )
    if "Prior" in generated:
        for row in stored.get_rows("generation", "samples", [entry.subject]):
            sampled += markup.render_note(
                f"In {row['texts']} samples at temperature 1, {row['seen']:.0f}% of the trigrams "
                "occur in the training text."
            )
    return (
        '<div style="display:flex;flex-wrap:wrap;gap:4px 24px;padding:4px 0 10px;'
        f'border-top:1px solid #8884"><div style="flex:0 0 180px;padding-top:.7rem">{summary}</div>'
        f'<div style="flex:3 1 280px">{markup.render_section("Your sentence", "", reconstructed)}'
        f'</div><div style="flex:2 1 280px">{markup.render_section("New text", "", sampled)}</div>'
        "</div>"
    )


def tabulate_outputs(results: dict[str, tuple[BottleneckResult, dict[str, str]]]) -> pd.DataFrame:
    rows = []
    for title, (result, generated) in results.items():
        rows.append((title, result.kl, "reconstruction", result.reconstruction.output.text))
        rows += [(title, result.kl, "sample", sample.output.text) for sample in result.samples]
        rows += [(title, None, label.lower(), text) for label, text in generated.items()]
    return pd.DataFrame(rows, columns=["model", "kl", "decoded", "output"])


def show_rate_distortion() -> None:
    """Plot BLEU and the readability of samples against KL, for every model."""
    if unreadable := [n for n, model in cache.get_models().items() if not can_read_examples(model)]:
        st.info(
            "These models lack too many words of the English examples to be measured on them: "
            f"{markup.escape_markdown(', '.join(unreadable))}."
        )
    if not (rows := measures.get_rate_distortion_points()):
        return
    points = pd.DataFrame(row | get_point_style(row["model"], row["shipped"]) for row in rows)
    colours = get_model_colours()
    line_colours = colours | {get_label(ADDITIVE_MODEL): colours[cache.get_primary_name()]}
    real = {"Model-written examples": points.real[0]}
    left, right = st.columns(2)
    with left:
        st.markdown("**Reconstruction quality** is measured by BLEU.")
        figure = draw_rate_distortion(points, "bleu", "BLEU", line_colours)
        show_chart(figure, "BLEU against KL, for each model")
    with right:
        st.markdown("**Sample fluency** is the percentage of bigrams that occur in the examples.")
        figure = draw_rate_distortion(points, "familiar", "Familiar bigrams, %", line_colours, real)
        show_chart(figure, "The readability of samples against KL, for each model")

    notes = [markup.escape_markdown(METHOD)]
    if (points.kind == "ae").any():
        notes.append("An AE has no KL, so it is drawn as a horizontal line.")
    measured = {row["model"] for row in rows if row["shipped"]}
    missing = [get_label(name) for name in SHIPPED_MODELS if name not in measured]
    if missing and AppConfig.get_current().shipped:
        notes.append(
            "These models have no stored measurement for their current weights: "
            f"{'; '.join(missing)}."
        )
    st.caption(" ".join(notes))
    widgets.download_table(
        "These points", "rate-distortion", lambda: pd.DataFrame(rows), with_set=False
    )


def get_point_style(name: str, shipped: bool) -> Row:
    """Return the style of the point `name`. The `shipped` sets of one kind form one line."""
    if not shipped:
        return {"line": name, "note": name, "symbol": "square"}
    label = get_label(name)
    if name == ADDITIVE_MODEL:
        return {"model": label, "line": label, "note": "", "symbol": "diamond-open"}
    # VAE points are next to the SVAE points, so only the latter are annotated.
    note = get_set_name(name) if get_model_kind(name) == "svae" else ""
    return {"model": label, "line": get_model_kind(name).upper(), "note": note, "symbol": "circle"}


def show_units() -> None:
    """Plot the KL of each latent unit, for the typed sentence and on average."""
    left, right = st.columns([2, 1], vertical_alignment="bottom")
    with right:
        collection, description = select_collection()
    with left:
        sentence = notices.validate_sentence(widgets.input_sentence())
    models = {n: m for n, m in cache.get_models().items() if m.architecture.variational}
    if not models:
        st.info(NO_KL_MESSAGE)
        return
    for name, model in widgets.iterate_cards(models):
        table, unit_kl = measures.get_unit_table(collection, name), compute_unit_kl(model, sentence)
        st.markdown(
            f"This sentence has a KL of **{unit_kl.sum():,.0f}** nats, and the mean is "
            f"{table.kl.sum():,.0f}. Of {len(table)} units, **{table.active.sum()}** are active."
        )
        show_chart(
            draw_unit_bars(table, get_model_colours()[name], unit_kl),
            f"The KL in each unit of {name}",
        )
    sampled = f"{MAX_SAMPLED_ROWS:,} of " if len(collection) > MAX_SAMPLED_ROWS else ""
    deterministic = " ".join(
        markup.render_model_name(name) for name in cache.get_models() if name not in models
    )
    if deterministic:
        st.html(deterministic + markup.render_note(NO_KL_MESSAGE))
    st.caption(
        "A unit is one dimension of the latent. It is active if the variance of its posterior "
        f"mean across sentences exceeds {MIN_ACTIVE_VARIANCE}. Means are computed over "
        f"{sampled}{description}."
    )


VIEWS = {
    "Your sentence": show_sentence,
    "All models": show_rate_distortion,
    "Units": show_units,
}

widgets.show_heading(
    "Bottleneck",
    "The **KL weight** is the training penalty for each nat of information in a latent (eq. 5; 1 "
    "nat is 1.44 bits). A higher weight loses more of your sentence. In return, the latents fill "
    "the prior, so that midpoints and random latents decode to more readable text.",
)
VIEWS[widgets.select_segment("View", list(VIEWS), "view", label_visibility="collapsed")]()
