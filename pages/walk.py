"""Decodes interpolated, sampled and analogy points of the latent space."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import streamlit as st

from pages.components import cache, map_panel, markup, notices, samples, widgets
from pages.components.chart import show_chart
from pages.components.collection_picker import select_collection
from pages.components.config import get_model_colours
from pages.components.model_runner import map_in_threads
from pages.components.presets import ANALOGIES, WALKS
from svae import api
from svae.analysis import walks
from svae.analysis.collection import Collection
from svae.inference.seq2seq import DEFAULT_BEAM_SIZE
from svae.plot.latent_maps import PATH_STYLE, Overlay, draw_latent_maps
from svae.text.tokenizer import MAX_SEQUENCE_LENGTH

SAMPLE_COUNT = 6
DEFAULT_POINT_COUNT = 5
DEFAULT_TOP_P = 0.9
ARITHMETIC = "a - b + c"
PRIOR, FITTED = "The prior", "A Gaussian fitted to the collection"
BEAM, NUCLEUS = "Beam search", "Nucleus sampling"
PATH_DESCRIPTIONS = {
    "linear": "The points lie on a straight line, so the midpoint has a reduced norm.",
    "slerp": "The points lie on an arc (slerp), so they keep the norm of a sentence's latent.",
}


class Points(NamedTuple):
    """The latents that one mode decodes."""

    latents: dict[str, np.ndarray]  # by model
    inputs: dict[str, str]  # the typed sentences, by label
    caption: str
    collection: tuple[Collection, str] | None = None  # if the mode has shown the picker
    temperature: float | None = None  # of random samples


def select_between() -> Points:
    defaults = next(iter(WALKS.values()))
    left, right = st.columns(2)
    with left:
        start = widgets.input_text("Sentence", defaults["sentence"], "sentence")
    with right:
        end = widgets.input_text("To", defaults["to"], "to")
    widgets.show_presets("Try", WALKS)
    with controls:
        count = widgets.show_slider("Points", 3, 15, DEFAULT_POINT_COUNT, "stops", width=160)
        method = widgets.select_segment(
            "Path",
            list(api.INTERPOLATION_METHODS),
            "method",
            api.DEFAULT_INTERPOLATION,
            format_func=str.capitalize,
        )
    notices.validate_sentences(inputs := {"The sentence": start, "The second sentence": end})
    latents = {}
    for name, model in models.items():
        first, last = model.encode([start, end])
        latents[name] = api.interpolate_latents(first, last, count, method)
    highlight = "Words that the previous line lacks are highlighted."
    return Points(latents, inputs, f"{PATH_DESCRIPTIONS[method]} {highlight}")


def select_around() -> Points:
    sentence = widgets.input_text("Sentence", next(iter(WALKS.values()))["sentence"], "sentence")
    with controls:
        noise = widgets.show_slider("Noise", 0.0, 2.0, 0.7, "noise", step=0.1, width=160)
    collection, description = select_collection()
    notices.validate_sentences(inputs := {"The sentence": sentence})
    latents = {
        name: walks.sample_around(collection.spaces[name], sentence, noise, SAMPLE_COUNT, seed)
        for name in models
    }
    caption = (
        "Gaussian noise is added to your sentence's latent, in multiples of each unit's standard "
        f"deviation over {description}. Words that your sentence lacks are highlighted."
    )
    return Points(latents, inputs, caption, (collection, description))


def select_anywhere() -> Points:
    row = st.container(horizontal=True, gap="medium")
    with row:
        temperature = widgets.show_slider(
            "Temperature", 0.0, 2.0, float(api.DEFAULT_TEMPERATURE), "temperature", width=160
        )
        source = widgets.select_segment("Draw from", [PRIOR, FITTED], "draw")
    caption = "The temperature multiplies the standard deviation of that Gaussian."
    if source == PRIOR:
        latents = {name: sample_prior(model, temperature) for name, model in models.items()}
        caption = f"The latents are drawn from the prior, a standard Gaussian. {caption}"
        return Points(latents, {}, caption, temperature=temperature)
    with row:
        collection, description = select_collection()
    latents = {
        name: walks.sample_fitted_normal(collection.spaces[name], SAMPLE_COUNT, seed, temperature)
        for name in models
    }
    caption = f"The latents are drawn from a Gaussian that is fitted to {description}. {caption}"
    if samples.get_best_samplers():
        caption += " The set that samples best draws from its prior."
    return Points(latents, {}, caption, (collection, description), temperature)


def select_analogy() -> Points:
    defaults = next(iter(ANALOGIES.values()))
    inputs = {key.title(): widgets.input_text(key.title(), defaults[key], key) for key in defaults}
    widgets.show_presets("Try", ANALOGIES)
    notices.validate_sentences(inputs)
    latents = {n: walks.compute_analogy(model, *inputs.values()) for n, model in models.items()}
    caption = (
        "The point is the first sentence's latent, minus the second's, plus the third's. Words "
        "that the first sentence lacks are highlighted."
    )
    return Points(latents, inputs, caption)


def sample_prior(model: api.Model, temperature: float) -> np.ndarray:
    return temperature * model.autoencoder.sample_prior(SAMPLE_COUNT, seed)


def render_outputs(name: str, outputs: pd.DataFrame, originals: Sequence[str]) -> str:
    """Render the model `name`'s `outputs`, and highlight the words that `originals` lack."""
    lines, vocabulary = [], models[name].vocabulary
    for index, (text, log_probability) in enumerate(outputs.to_numpy()):
        words = (
            markup.render_changes(text, originals[index], vocabulary, name)
            if originals
            else markup.render_sentence(text, vocabulary)
        )
        lines.append(samples.render_scored_line(words, f"{log_probability:z.1f}"))
    return markup.render_rows((str(number), line) for number, line in enumerate(lines, 1))


def render_best_samples(name: str, temperature: float) -> str:
    def decode_samples(model: api.Model) -> list[str]:
        return widgets.get_session_cached(
            f"best-{name}",
            (model, temperature, top_p, seed),
            lambda: [
                *walks.decode_points(model, sample_prior(model, temperature), [], top_p, seed).text
            ],
        )

    return samples.render_best_samples(name, decode_samples)


def show_maps() -> None:
    collection, description = points.collection or select_collection()
    projected = map_panel.project_collection(collection, map_panel.select_projection())
    maps = {name: projected[name] for name in models}
    positions = {
        n: walks.project_latents(maps[n], collection.spaces[n], points.latents[n]) for n in models
    }
    style = PATH_STYLE if mode == "Between" else PATH_STYLE | {"mode": "markers+text"}
    overlay = Overlay("", style, positions, {n: [*rows.text] for n, rows in decoded.items()})
    figure = draw_latent_maps(
        maps, get_model_colours(), collection.sentences, None, [overlay], height=340
    )
    show_chart(figure, "The decoded points on each model's map")
    st.caption(
        f"The grey points are {description}. Each decoded point is drawn at the weighted mean "
        "of its neighbours among them, and is offset if it would overlap another."
    )


MODES = {
    "Between": select_between,
    "Around": select_around,
    "Anywhere": select_anywhere,
    ARITHMETIC: select_analogy,
}

widgets.show_heading(
    "Walk",
    "The decoder accepts any latent, including those that no sentence was encoded to. In a "
    "smooth latent space, a small step changes the sentence slightly and keeps it readable.",
)
models, top_p, seed = cache.get_models(), None, 0
controls = st.container(horizontal=True, gap="medium")
with controls:
    mode = widgets.select_segment("Mode", list(MODES), "go")
    if widgets.select_segment("Decoding", [BEAM, NUCLEUS], "decoding") == NUCLEUS:
        top_p = widgets.show_slider(
            "Top-p", 0.05, 1.0, DEFAULT_TOP_P, "top_p", step=0.05, width=160
        )
    if top_p or mode in ("Around", "Anywhere"):
        seed = widgets.input_number("Seed", 0, 9999, 0, "seed", width=130)
points = MODES[mode]()

inputs = [*points.inputs.values()]
decoded = widgets.get_session_cached(
    "walk",
    ([array.tobytes() for array in points.latents.values()], inputs, top_p, seed),
    lambda: map_in_threads(
        models, lambda n: walks.decode_points(models[n], points.latents[n], inputs, top_p, seed)
    ),
)
for name, model in widgets.iterate_cards(models):
    texts, notes = [*decoded[name].text], []
    originals = [texts[0], *texts] if mode == "Between" else inputs[:1] * len(texts)
    if any(map(model.is_capped, texts)):
        notes.append(f"An output reached the {MAX_SEQUENCE_LENGTH}-word limit.")
    if mode == ARITHMETIC and (term := walks.find_matching_input(model, texts[0], points.inputs)):
        notes.append(f"The output equals one of the inputs: {term}.")
    if mode == "Anywhere" and not points.collection and not model.architecture.variational:
        notes.append(api.NO_PRIOR_MESSAGE)
    best = "" if points.temperature is None else render_best_samples(name, points.temperature)
    notes_html = "".join(map(markup.render_note, notes))
    st.html(render_outputs(name, decoded[name], originals) + notes_html + best)
decoding = (
    f"Each word is drawn from the likeliest words that together have a probability of {top_p:g}."
    if top_p
    else f"Each point is decoded with a beam size of {DEFAULT_BEAM_SIZE}."
)
st.caption(
    f"{points.caption} {decoding} The number after an output is its log-probability given the "
    "latent, in nats: at 0, the decoder is certain of it."
)
widgets.show_mixup_note()

if (panel := widgets.show_expander("These points on the maps", "maps")).open:
    with panel:
        show_maps()
widgets.download_table(
    "These sentences",
    f"walk-{'analogy' if mode == ARITHMETIC else mode.lower()}",
    lambda: pd.concat(decoded, names=["model"]).reset_index("model"),
)
