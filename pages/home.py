"""Runs one sentence through every model."""

from typing import NamedTuple

import pandas as pd
import streamlit as st

from pages.components import cache, markup, model_runner, notices, samples, widgets
from pages.components.collection_picker import select_collection
from pages.components.config import AppConfig
from svae.analysis import walks
from svae.analysis.differences import Comparison, compare
from svae.api import NO_PRIOR_MESSAGE, Model
from svae.checkpoint.catalogue import ADDITIVE_MODEL

MODEL_DESCRIPTIONS = {
    "ae": "The autoencoder encodes a point.",
    "vae": "The variational model encodes a distribution.",
    "svae": "The semantic VAE adds a sum of word vectors.",
}

widgets.show_heading(
    "What has a sentence autoencoder learned?",
    "Each model compresses your sentence into one vector, its *latent*, and then reconstructs the "
    "sentence from that vector.",
)
sentence = notices.validate_sentence(widgets.input_sentence())
models = cache.get_models()
attention_models = models | cache.get_attention_models()
explanation, cards = st.container(), st.container()  # always present, so cards are not remounted
with (footer := st.container(horizontal=True, vertical_alignment="bottom")):
    collection, description = select_collection()


class Inspection(NamedTuple):
    comparison: Comparison
    neighbours: str  # as HTML


def inspect_sentence(name: str) -> Inspection:
    model, nearest = models[name], collection.spaces[name].neighbours(sentence, 3)
    (comparison,) = compare(model, sentence)
    return Inspection(comparison, model_runner.render_nearest(nearest, model, sentence))


inspections = widgets.get_session_cached(
    "inspections",
    (sentence, collection),
    lambda: model_runner.map_in_threads(models, inspect_sentence),
)
comparisons = {name: inspection.comparison for name, inspection in inspections.items()}
weights = model_runner.map_in_threads(
    attention_models, lambda name: attention_models[name].attention(sentence)
)
all_weights = pd.concat(weights).weight
with explanation:
    model_runner.explain_reconstruction_errors(sentence, comparisons)


def render_attention(name: str, aside: str) -> str:
    """Render the attention section of the model `name`, on the scale that all models share."""
    model, table = attention_models[name], weights[name]
    shaded = markup.render_shaded_words(
        table.word, table.weight, model.vocabulary, name, scale_values=all_weights
    )
    return markup.render_section(f"Attention: {markup.get_attention_title(model)}", aside, shaded)


def decode_sample(model: Model) -> list[str]:
    return [model.tokenizer.join(walks.get_first_sample(model))]


for name, model in widgets.iterate_cards(models, cards):
    is_used = model.architecture.uses_document_vector
    reconstruction = model_runner.render_reconstruction(comparisons[name], model)
    sections = [
        markup.render_note(MODEL_DESCRIPTIONS[model.architecture.kind]),
        markup.render_section("Reconstruction", comparisons[name].summary, reconstruction),
        render_attention(name, "affects the latent" if is_used else "for comparison only"),
    ]
    if name == "SVAE":
        sections += [
            render_attention(ADDITIVE_MODEL, f"{ADDITIVE_MODEL}, same scale"),
            markup.render_note(markup.get_attention_note(attention_models.values())),
        ]
    neighbours = inspections[name].neighbours
    st.html("".join(sections) + markup.render_section("Nearest sentences", "by cosine", neighbours))

footer.caption(
    "Incorrect words are orange and bold; hover over one to see the input word. A stronger "
    "colour means a higher attention weight, on the same scale for all models. Neighbours are "
    f"selected from {description}."
)

st.header("A sentence from random numbers", anchor=False)
st.markdown(
    "These outputs do not depend on your sentence. Each model decodes a latent that is drawn at "
    "random from the *prior*, a standard Gaussian, which tests whether it can generate new text."
)
first_samples = model_runner.run_models_cached(models, walks.get_first_sample)
for name, model in widgets.iterate_cards(models):
    title = f"From {model.architecture.latent_size} random numbers"
    words = markup.render_truncated_words(first_samples[name], model.vocabulary)
    note = "" if model.architecture.variational else markup.render_note(NO_PRIOR_MESSAGE)
    best = samples.render_best_samples(name, decode_sample)
    st.html(markup.render_section(title, "", words) + note + best)

if AppConfig.get_current().shipped:
    st.header("How the three models differ", anchor=False)
    st.html(markup.render_diagram())
    st.caption(
        "The models are those of Jang, Seo and Kang, “Recurrent Neural Network-Based Semantic "
        "Variational Autoencoder for Sequence-to-Sequence Learning” (arXiv 1802.03238). Each "
        "set has its own VAE and SVAE, and one AE is shared by all sets."
    )
widgets.show_alignment_note()
