"""Shows cosines of latents: the paper's Figure 1, its paraphrase test, and a heatmap."""

import numpy as np
import pandas as pd
import streamlit as st

from pages.components import cache, markup, measures, model_runner, notices, state, widgets
from pages.components.chart import show_chart
from pages.components.config import get_model_colours
from pages.components.presets import SENTENCE_LIST
from svae.analysis.baseline import can_read_examples, measure_unrelated_cosine
from svae.analysis.space import EmbeddingModel
from svae.api import Model
from svae.errors import InputError
from svae.experiments import similarity
from svae.experiments.paper import FIGURE_1
from svae.plot import figures

MAX_HEATMAP_LINES = 50
TIE_TOLERANCE = 0.01  # the precision of a displayed cosine; a smaller difference is a tie
INPUT_LABELS = {"sentence": "Sentence", "s2": "S2: the same meaning", "s3": "S3: the same ending"}
BASELINE_NOTE = (
    "the model's mean cosine for unrelated text of the same lengths. That text consists of example "
    "sentences or, if the model cannot read those, of random words from its vocabulary."
)


def show_triplet() -> None:
    """Show whether each model puts a paraphrase or a sentence with the same ending nearer."""
    st.markdown(
        "Your sentence is S1. S2 is a paraphrase of it, and S3 has the opposite meaning but the "
        "same ending. A model that encodes meaning should give S2 the higher cosine."
    )
    sentences, is_consistent = input_triplet(["s2", "s3"])
    notices.validate_sentences({f"S{number}": text for number, text in enumerate(sentences, 1)})
    encoders = cache.get_encoders()
    scores = model_runner.run_models_cached(encoders, measure_cosines, sentences)
    for name, model in widgets.iterate_cards(encoders):
        rate = measures.UNREADABLE_MESSAGE
        if can_read_examples(model):
            rate = (
                "This model gives the paraphrase the higher cosine in "
                f"{similarity.measure_triplet_accuracy(model):.0%} of all "
                f"{len(similarity.load_shuffled_triplets())} examples. The chance level is 50%."
            )
        st.html(render_preference(*scores[name], name, is_consistent) + markup.render_note(rate))
    st.caption(
        f"Raw cosines are not comparable across models, so each bar starts at {BASELINE_NOTE} On "
        "other sentences, the paper's VAE gave "
        + ", ".join(f"{pair} {cosine}" for pair, cosine in FIGURE_1.items())
        + ", so it preferred the same ending."
    )


def measure_cosines(model: EmbeddingModel, sentences: list[str]) -> tuple[np.ndarray, float]:
    """Return the cosine matrix of `sentences`, and that of unrelated text of their lengths."""
    return model.similarity(sentences, sentences), measure_unrelated_cosine(model, sentences)


def show_garbled_text() -> None:
    """Run the paraphrase classifiers on a pair, intact and with replaced words."""
    st.markdown(
        "The paper's paraphrase test detects corrupted text. A classifier receives the latents "
        "of your sentence (S1) and a paraphrase (S2), and should reject the pair once words in S2 "
        "are replaced. Replace some words yourself, or leave the field empty to replace them at "
        "random."
    )
    (first, second), is_consistent = input_triplet(["s2"])
    models = cache.get_models()
    primary = models[cache.get_primary_name()]
    with st.container(horizontal=True, vertical_alignment="bottom"):
        custom_text = widgets.input_text(
            "S2, garbled by you", "", "garbled", placeholder="Random replacements"
        )
        seed = widgets.input_number(
            "Seed", 0, 9999, 0, "seed", width=140, disabled=bool(custom_text)
        )
    notices.validate_sentences(
        {"S1": first, "S2": second} | ({"The garbled S2": custom_text} if custom_text else {})
    )
    garbled_text = custom_text or similarity.corrupt_sentence(primary, second, seed)
    st.html(
        markup.render_rows(
            [("Garbled", markup.render_changes(garbled_text, second, primary.vocabulary))]
        )
    )
    for _, model in widgets.iterate_cards(models):
        try:
            st.html(render_verdicts(model, first, second, garbled_text, is_consistent))
        except InputError as error:  # a custom model may have no classifier
            st.caption(markup.escape_markdown(str(error)))
    st.caption(
        "This classifier detects shared wording, and does not compare meanings. It was trained to "
        "accept news paraphrases, and to reject unrelated sentences and copies with 20% of their "
        "words replaced at random. So it may accept “safe” and “not safe” as a pair, and "
        "reject a paraphrase in other words."
    )


def show_heatmaps() -> None:
    """Show each model's cosine for every two lines of a list."""
    text = widgets.input_text(
        "One sentence per line", SENTENCE_LIST, "list", multiline=True, height=170
    )
    sentences = [line for line in text.splitlines() if line.strip()]
    if not 2 <= len(sentences) <= MAX_HEATMAP_LINES:
        st.warning(f"The list has {len(sentences):,} lines. Enter from 2 to {MAX_HEATMAP_LINES}.")
        return
    vocabulary = cache.get_models()[cache.get_primary_name()].vocabulary
    st.html(
        markup.render_rows(
            (str(n), markup.render_sentence(line, vocabulary))
            for n, line in enumerate(sentences, 1)
        )
    )
    notices.validate_sentences(
        {f"Sentence {number}": line for number, line in enumerate(sentences, 1)}
    )
    scores = model_runner.run_models_cached(cache.get_encoders(), measure_cosines, sentences)
    for name, (matrix, baseline) in widgets.iterate_cards(scores):
        figure = figures.draw_cosine_heatmap(matrix, sentences, baseline, get_model_colours()[name])
        show_chart(figure, f"{name}'s cosine for every two sentences")
    st.caption(
        f"Hover over a cell to see its sentences. Each colour scale starts at {BASELINE_NOTE}"
    )
    index = pd.MultiIndex.from_product([sentences, sentences], names=["first", "second"])
    widgets.download_table(
        "These cosines",
        "cosines",
        lambda: pd.DataFrame({n: m.ravel() for n, (m, _) in scores.items()}, index).reset_index(),
    )


def input_triplet(keys: list[str]) -> tuple[list[str], bool]:
    """Show inputs for the shared sentence and `keys`, by default from an example.

    Return their texts, and False if one of `keys` still holds the example of another sentence.
    """
    examples = [
        dict(zip(INPUT_LABELS, triplet, strict=True))
        for triplet in similarity.load_shuffled_triplets()
    ]
    paraphrase = state.get_setting("s2", examples[0]["s2"])
    index = next((i for i, example in enumerate(examples) if example["s2"] == paraphrase), 0)
    with st.container(horizontal=True, vertical_alignment="center"):
        st.button(
            "Draw another example",
            on_click=state.apply_example,
            args=(examples[(index + 1) % len(examples)] | {"garbled": None},),
        )
        st.caption(
            f"The {len(examples)} model-written examples are in random order and include failures."
        )
    texts = {
        key: widgets.input_text(INPUT_LABELS[key], examples[0][key], key)
        for key in ("sentence", *keys)
    }
    stale = [
        key.upper()
        for key in keys
        if (owners := [e["sentence"] for e in examples if e[key] == texts[key]])
        and texts["sentence"] not in owners
    ]
    if stale:
        subject = f"{stale[0]} is" if len(stale) == 1 else f"{' and '.join(stale)} are"
        st.info(
            f"{subject} still from an example for another sentence, so there is no verdict. Edit "
            "the fields to match your sentence."
        )
    return [*texts.values()], not stale


def render_preference(cosines: np.ndarray, baseline: float, name: str, is_judged: bool) -> str:
    """Render the `cosines` of a triplet from `baseline`, with a verdict if `is_judged`."""
    meaning, ending = cosines[0, 1:]
    if not is_judged:
        verdict = "No verdict"
    elif abs(meaning - ending) < TIE_TOLERANCE:
        verdict = "No verdict: the cosines are tied"
    else:
        verdict = f"Prefers the same {'meaning' if meaning > ending else 'ending'}"
    pairs = {"S1 and S2: meaning": meaning, "S1 and S3: ending": ending}
    note = f"S2 and S3 have a cosine of {cosines[1, 2]:z.2f}, and unrelated text {baseline:z.2f}."
    bars = markup.render_cosine_bars(pairs, baseline, name)
    return markup.render_section(verdict, "", bars + markup.render_note(note))


def render_verdicts(
    model: Model, first: str, second: str, garbled_text: str, is_judged: bool
) -> str:
    """Render how likely `model` is to reject `second` and `garbled_text` as paraphrases."""
    as_written, garbled = 1 - model.paraphrase([first, first], [second, garbled_text])
    titles = ["Garbled", "As written"]
    if is_judged and model.tokenizer(garbled_text) != model.tokenizer(second):
        titles[0] += ": detected" if garbled > 0.5 else ": missed"
    if is_judged:
        titles[1] += ": false positive" if as_written > 0.5 else ": passed"
    note = measures.UNREADABLE_MESSAGE
    if can_read_examples(model):
        rates = similarity.measure_corruption_rates(model)
        note = (
            f"On all {len(similarity.load_shuffled_triplets())} examples, this classifier rejects "
            f"{rates.detection_rate:.0%} of the randomly garbled sentences, and "
            f"{rates.false_alarm_rate:.0%} of the originals."
        )
    return "".join(
        markup.render_section(title, f"rejected with probability {probability:.0%}", "")
        for title, probability in zip(titles, (garbled, as_written), strict=True)
    ) + markup.render_note(note)


VIEWS = {
    "Meaning or ending": show_triplet,
    "Garbled text": show_garbled_text,
    "Any list": show_heatmaps,
}

widgets.show_heading(
    "Similarity",
    "A model represents two sentences as similar if their latents point in the same direction, "
    "which means that their *cosine* is close to 1.",
)
VIEWS[widgets.select_segment("View", list(VIEWS), "view", label_visibility="collapsed")]()
widgets.show_alignment_note()
