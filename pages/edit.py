"""Edits a sentence by adding an offset to its latent."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import zip_longest

import numpy as np
import pandas as pd
import streamlit as st

from pages.components import cache, markup, measures, notices, samples, widgets
from pages.components.chart import show_chart
from pages.components.collection_picker import select_collection, show_upload_form
from pages.components.config import get_model_colours
from pages.components.labels import select_label_column
from pages.components.model_runner import map_in_threads
from svae.analysis.baseline import can_read_examples
from svae.analysis.differences import Comparison
from svae.analysis.walks import Axis, find_principal_axes, find_unit_axes, steer_sentence
from svae.api import Model
from svae.errors import InputError
from svae.experiments import directions, transfer
from svae.experiments.directions import Hits
from svae.experiments.labels import select_labelled_rows
from svae.files.examples import direction_pairs
from svae.plot.scores import draw_transfer_curves

MAX_PAIRS = 200
EXAMPLE_PAIR_COUNT = 2
MIN_OFFSET_NORM = 1e-4  # a shorter direction is rounding error
ZERO_DIRECTION_MESSAGE = (
    "The direction is zero, because Before and After have the same mean latent."
)
AXES = {"Principal axis": find_principal_axes, "Unit": find_unit_axes}
DEFAULT_PAIRS = {
    "the shop is closed": "the shop is still closed",
    "we are friends": "we are still friends",
    "he is in hospital": "he is still in hospital",
    "the water was warm": "the water was still warm",
}

Steps = Mapping[float, Comparison]  # by amount

load_direction_pairs = st.cache_resource(show_spinner=False)(direction_pairs)


def show_builtin_direction(sentence: str) -> None:
    """Add a built-in direction to `sentence`, and show the hit rate of each amount."""
    left, right = st.columns([3, 1])
    with left:
        direction = widgets.select_segment(
            "Direction",
            list(load_direction_pairs()),
            "direction",
            "negation",
            format_func=str.capitalize,
        )
    with right:
        amounts = select_amounts()
    pairs = load_direction_pairs()[direction]
    examples = "; ".join(f"*{a} → {b}*" for a, b in pairs.head(EXAMPLE_PAIR_COUNT).to_numpy())
    st.caption(
        f"This direction is computed from {len(pairs)} model-written pairs, such as: {examples}."
    )

    offsets = {name: measures.get_direction_vector(name, direction) for name in cache.get_models()}
    for name, steps in iterate_steered_cards(sentence, offsets, [0, *amounts]):
        if can_read_examples(cache.get_models()[name]):
            st.html(render_hits(steps, name, measures.get_hit_rates(name, direction, amounts)))
        else:
            st.html(render_steps(steps, name, {}, measures.UNREADABLE_MESSAGE))
    st.caption(
        f"{markup.escape_markdown(directions.METHOD)} The pairs are short, so expect fewer hits on "
        "long sentences."
    )
    file_name = f"pairs-{direction.replace(' ', '-')}"
    widgets.download_table("These pairs", file_name, lambda: pairs, with_set=False)


def show_custom_direction(sentence: str) -> None:
    """Add the direction of the user's pairs to `sentence`, and show the hit rate of each amount."""
    left, middle, right = st.columns(3)
    with left:
        before = widgets.input_text(
            "Before, one sentence per line", "\n".join(DEFAULT_PAIRS), "before", multiline=True
        )
    with middle:
        after = widgets.input_text(
            "After, on the same lines", "\n".join(DEFAULT_PAIRS.values()), "after", multiline=True
        )
    with right:
        amounts = select_amounts()
    models, pairs = cache.get_models(), parse_pairs(before, after)
    results = widgets.get_session_cached(
        "pairs",
        (pairs, amounts),
        lambda: map_in_threads(models, lambda name: measure_pairs(models[name], pairs, amounts)),
    )
    offsets = {name: offset for name, (offset, _) in results.items()}
    if not any(offset.any() for offset in offsets.values()):
        st.warning(ZERO_DIRECTION_MESSAGE)
        return
    for name, steps in iterate_steered_cards(sentence, offsets, [0, *amounts]):
        offset, rates = results[name]
        if rates:
            st.html(render_hits(steps, name, rates))
        else:
            advice = "Enter at least two different pairs to measure the hit rates."
            st.html(
                render_steps(steps, name, {}, advice if offset.any() else ZERO_DIRECTION_MESSAGE)
            )
    st.caption(
        "Each pair is tested with the mean offset of the other pairs, and a pair with equal sides "
        "is not tested. More pairs average out the differences that are unrelated to the edit."
    )


def show_label_direction(sentence: str) -> None:
    """Move `sentence` from one class of a collection to another, and plot the transfer curves."""
    show_upload_form("Use your own labelled text")
    controls = st.container(horizontal=True, vertical_alignment="bottom", gap="medium")
    with controls:
        collection, description = select_collection()
        column = select_label_column(collection)
    if column is None:
        st.info(
            "A direction needs a column of classes. Select one, or upload a table that has one."
        )
        return
    labels = collection.table[column]
    rows = measures.get_or_compute(
        collection,
        ("labelled", column),
        lambda: select_labelled_rows(collection.sentences, labels, column, min_class_size=1),
    )
    classes = sorted(set(rows.label))
    with controls:
        source = widgets.select_dropdown("From", classes, "source", width=200)
        others = [label for label in classes if label != source]
        target = widgets.select_dropdown("To", others, "target", width=200)
    starts, ends = (rows.sentence[rows.label == label].tolist() for label in (source, target))
    if not (models := measures.select_measurable_models(collection)):
        return

    key, offsets, curves = (column, source, target), {}, {}
    for name, model in models.items():
        curves[name] = measures.measure_with_progress(
            collection,
            ("transfer", name, key),
            f"Measuring the transfer curve of {markup.escape_markdown(name)}",
            partial(
                transfer.compute_transfer_curve,
                model,
                starts,
                ends,
                transfer.AMOUNTS,
                transfer.SENTENCE_COUNT,
            ),
        )
        offsets[name] = measures.get_or_compute(
            collection, ("offset", name, key), partial(model.direction, starts, ends, paired=False)
        )
    for name, steps in iterate_steered_cards(sentence, offsets, transfer.AMOUNTS):
        curve = curves[name]
        note = (
            f"A percentage is how many of {curve.sentences[0]} held-out sentences a classifier "
            "assigns to the other class after that edit."
        )
        st.html(
            render_steps(steps, name, dict(zip(curve.amount, curve.accuracy, strict=True)), note)
        )
    st.markdown(
        "**The transfer curve** has a point for each amount. A good edit is near the top right: "
        "it changes the class and keeps the words."
    )
    show_chart(draw_transfer_curves(curves, get_model_colours()), "Transfer accuracy against BLEU")
    st.caption(
        f"The classes are from {description}. Your sentence is moved by the difference of the "
        f"means of the whole classes. The curve is measured as follows. {transfer.METHOD}"
    )
    widgets.download_table(
        "These curves", "transfer", lambda: pd.concat(curves, names=["model"]).reset_index("model")
    )


def show_traversal(sentence: str) -> None:
    """Move `sentence` along one latent unit or principal axis."""
    with st.container(horizontal=True, vertical_alignment="bottom", gap="medium"):
        along = widgets.select_segment("Along a", list(AXES), "along")
        controls = st.container(horizontal=True, width="content", gap="medium")
        collection, description = select_collection()
    axes = {name: measures.get_axes(collection, name, AXES[along]) for name in cache.get_models()}
    with controls:
        rank = widgets.input_number("Rank", 1, max(map(len, axes.values())), 1, "rank", width=140)
        extent = widgets.show_slider("Range, in standard deviations", 1, 20, 6, "reach", width=200)

    selected = {name: ranked[min(rank, len(ranked)) - 1] for name, ranked in axes.items()}
    offsets = {name: axis.offset for name, axis in selected.items()}
    amounts = np.linspace(-extent, extent, 5).tolist()
    for name, steps in iterate_steered_cards(sentence, offsets, amounts):
        note = describe_axis(selected[name], along, min(rank, len(axes[name])))
        st.html(render_steps(steps, name, {}, note))
    st.caption(
        "A unit is one dimension of the latent, and a principal axis is a direction along which "
        "the latents vary. Axes are ranked by variance, highest first. Units are ranked by KL, "
        "or by variance for an AE, which has no KL. Standard deviations are computed over "
        f"{description}."
    )


def select_amounts() -> list[float]:
    """Show a slider for one more amount, and return it with the default amounts, in order."""
    extra = widgets.show_slider("Another amount", -3.0, 5.0, 1.0, "amount", step=0.25)
    return sorted({*directions.AMOUNTS, extra} - {0})


def iterate_steered_cards(
    sentence: str, offsets: Mapping[str, np.ndarray], amounts: Sequence[float]
) -> Iterator[tuple[str, Steps]]:
    """Yield a card for each of `offsets`, and the outputs of `sentence` plus `amounts` of it."""
    models, amounts = cache.get_models(), sorted(amounts)
    outputs = widgets.get_session_cached(
        "steps",
        (sentence, amounts, {name: offset.tobytes() for name, offset in offsets.items()}),
        lambda: map_in_threads(
            offsets, lambda name: steer_sentence(models[name], sentence, offsets[name], amounts)
        ),
    )
    for name, steps in widgets.iterate_cards(outputs):
        yield name, dict(zip(amounts, steps, strict=True))


def render_steps(steps: Steps, name: str, percentages: Mapping[float, float], note: str) -> str:
    """Render `steps` beside their `percentages`, and highlight words that amount 0 lacks."""
    vocabulary, original, rows = cache.get_models()[name].vocabulary, steps[0].output.text, []
    for amount, step in steps.items():
        line = markup.render_changes(step.output.text, original, vocabulary, name)
        if amount in percentages:
            line = samples.render_scored_line(line, f"{percentages[amount]:.0f}%")
        rows.append((f"{amount:+g}" if amount else "Original", line))
    return markup.render_rows(rows) + markup.render_note(note)


def render_hits(steps: Steps, name: str, rates: Mapping[float, Hits]) -> str:
    """Render `steps` beside the hit rate of each amount, with the baseline and the ceiling."""
    random = max(rates.values(), key=lambda hits: hits.random)
    note = (
        f"A percentage is that amount's rate of exact hits on {random.pairs} held-out pairs. A "
        f"random direction scores at most {random.random:.0f}%, and the target's own latent "
        f"{random.ceiling:.0f}%."
    )
    return render_steps(steps, name, {amount: hits.hits for amount, hits in rates.items()}, note)


def parse_pairs(before: str, after: str) -> list[tuple[str, str]]:
    """Pair the lines of `before` and `after` by number, and skip those that are blank in both."""
    pairs, texts = [], dict[str, str]()
    lines = zip_longest(before.splitlines(), after.splitlines(), fillvalue="")
    for number, (start, end) in enumerate(lines, 1):
        if start.strip() and end.strip():
            pairs.append((start, end))
            texts |= {f"Line {number} of Before": start, f"Line {number} of After": end}
        elif start.strip() or end.strip():
            blank, other = ("After", "Before") if start.strip() else ("Before", "After")
            raise InputError(
                f"Line {number} is blank in {blank}, but not in {other}. Put the two sentences of "
                "each pair on the same line."
            )
    if not 1 <= len(pairs) <= MAX_PAIRS:
        raise InputError(f"There are {len(pairs):,} pairs. Enter from 1 to {MAX_PAIRS}.")
    notices.validate_sentences(texts)
    return pairs


def measure_pairs(
    model: Model, pairs: list[tuple[str, str]], amounts: list[float]
) -> tuple[np.ndarray, dict[float, Hits]]:
    """Return the direction of `pairs`, and its hit rates if it is nonzero and can be tested."""
    offset = model.direction([start for start, _ in pairs], [end for _, end in pairs])
    if np.linalg.norm(offset) < MIN_OFFSET_NORM:
        return np.zeros_like(offset), {}
    changed = [(a, b) for a, b in pairs if model.tokenizer(a) != model.tokenizer(b)]
    before, after = [start for start, _ in changed], [end for _, end in changed]
    try:
        limit = directions.DIRECTION_PAIR_COUNT
        return offset, directions.compute_hits_by_amount(model, before, after, limit, amounts)
    except InputError:  # fewer than 2 distinct pairs
        return offset, {}


def describe_axis(axis: Axis, along: str, rank: int) -> str:
    name = f"Unit {axis.number}, of rank {rank}," if along == "Unit" else f"{along} {rank}"
    kl_clause = "" if axis.kl is None else f", and has a mean KL of {axis.kl:.2g} nats"
    return f"{name} explains {axis.variance_percent:.2g}% of the variance{kl_clause}."


# Similar in length to the built-in direction pairs, but not one of them.
DEFAULT_SENTENCE = "The road is open."
VIEWS = {
    "Ready directions": show_builtin_direction,
    "Your own pairs": show_custom_direction,
    "From labels": show_label_direction,
    "Traverse": show_traversal,
}

widgets.show_heading(
    "Edit",
    "A **direction** is the mean latent offset between sentences that differ in one property. "
    "This page adds several amounts of a direction to your sentence's latent, and decodes them.",
)
sentence = notices.validate_sentence(widgets.input_text("Sentence", DEFAULT_SENTENCE, "sentence"))
VIEWS[widgets.select_segment("View", list(VIEWS), "view", label_visibility="collapsed")](sentence)
