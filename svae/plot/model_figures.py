"""The functions of `svae.plot`, which take a model and text and return a Plotly figure."""

import warnings
from collections.abc import Iterable, Mapping
from itertools import cycle
from typing import Literal

import pandas as pd
import plotly.graph_objects as go
import plotly.io as pio

from svae.analysis.baseline import measure_unrelated_cosine
from svae.analysis.bottleneck import build_unit_table, compute_unit_kl
from svae.analysis.collection import MAX_SENTENCES, Collection
from svae.analysis.projection import align_maps, compute_umap
from svae.analysis.space import NEIGHBOUR_COUNT, Space
from svae.analysis.words import explain_words
from svae.api import Model, Sentences, to_sentence_list
from svae.errors import InputError
from svae.files.examples import load_example_sentences
from svae.model.architecture import KINDS
from svae.plot import figures
from svae.plot.figures import draw_influence_heatmap, draw_unit_bars
from svae.plot.latent_maps import draw_latent_maps
from svae.plot.palette import MODEL_COLOURS, Colours
from svae.text.coverage import count_unknown_words

MAX_HEATMAP_SENTENCES = 200

ModelOrMapping = Model | Mapping[str, Model]  # one, or several by name


def attention(models: ModelOrMapping, sentence: str) -> go.Figure:
    """Plot the attention weight, departure and influence of each word of `sentence`.

    `models` is one model, or a mapping from names to models.
    """
    named = _name_models(models)
    tables = {name: explain_words(model, sentence, ["influence"]) for name, model in named.items()}
    return _apply_template(figures.draw_word_panels(tables, "influence", _assign_colours(named)))


def influence(model: Model, sentence: str, blank: bool = False) -> go.Figure:
    """Plot `model.influence(sentence, blank=blank)` as a heatmap."""
    colour = _get_colour(model)
    return _apply_template(draw_influence_heatmap(model.influence(sentence, blank=blank), colour))


def map(
    models: ModelOrMapping,
    sentences: Sentences | None = None,
    labels: Iterable[object] | None = None,
    projection: Literal["pca", "umap"] = "pca",
) -> go.Figure:
    """Plot `sentences` by `projection` for each of `models`, coloured by `labels` or length.

    Without `sentences`, it shows the examples by topic. UMAP needs about a minute to start.
    """
    named = _name_models(models)
    if projection not in ("pca", "umap"):
        raise InputError(f"projection is {projection!r}. Choose pca or umap.")
    if sentences is None:
        table = _load_examples(*named.values())
    else:
        table = pd.DataFrame({"sentence": to_sentence_list(sentences)})
    if not NEIGHBOUR_COUNT < len(table) <= MAX_SENTENCES:
        limits = f"{NEIGHBOUR_COUNT + 1} to {MAX_SENTENCES:,}"
        raise InputError(f"A map takes {limits} sentences, not {len(table):,}.")
    if labels is not None:
        if not isinstance(labels, Iterable) or len(labels := list(labels)) != len(table):
            raise InputError(f"Give a list of {len(table):,} labels, one for each sentence.")
        table = table[["sentence"]].assign(label=labels)

    collection = Collection(table, named)
    if projection == "pca":
        points = collection.pca_maps
    else:
        maps = {
            name: compute_umap(collection.spaces[name].latents) if stored is None else stored
            for name, stored in collection.stored_maps.items()
        }
        points = align_maps(maps)
    groups = collection.labels.iloc[:, 0]
    figure = draw_latent_maps(points, _assign_colours(named), collection.sentences, groups, [])
    return _apply_template(figure).update_layout(dragmode="zoom")  # lasso events need a page


def similarity(model: Model, sentences: Sentences, among: Sentences | None = None) -> go.Figure:
    """Plot the cosine of every two `sentences` under `model` as a heatmap.

    The colour scale starts at the mean cosine of the sentences `among`, by default of unrelated
    texts with the lengths of `sentences`.
    """
    colour, texts = _get_colour(model), to_sentence_list(sentences)
    if not 2 <= (count := len(texts)) <= MAX_HEATMAP_SENTENCES:
        raise InputError(f"A heatmap takes 2 to {MAX_HEATMAP_SENTENCES} sentences, not {count:,}.")
    cosines = model.similarity(texts, texts)
    if among is None:
        baseline = measure_unrelated_cosine(model, texts)
    else:
        baseline = Space.of(model, _get_background(model, among)).baseline_cosine
    figure = figures.draw_cosine_heatmap(cosines, texts, baseline, colour)
    names = [f"{figures.format_label(text, 40, 1)}  {n}" for n, text in enumerate(texts, 1)]
    visible = slice(None, None, figure.layout.yaxis.dtick)  # a page lists the sentences beside it
    ticks = {"tickvals": [*range(1, count + 1)][visible], "ticktext": names[visible]}
    return _apply_template(figure).update_yaxes(tickmode="array", **ticks)


def units(
    model: Model, sentences: Sentences | None = None, among: Sentences | None = None
) -> go.Figure:
    """Plot each latent unit's mean KL over the sentences `among`, by default the examples.

    Dots show the mean over `sentences`. Raises `InputError` if `model` is an AE.
    """
    colour = _get_colour(model)
    sentence_kl = None if sentences is None else compute_unit_kl(model, sentences)
    table = build_unit_table(model, _get_background(model, among))
    name = "this sentence" if isinstance(sentences, str) else "these sentences"
    return _apply_template(draw_unit_bars(table, colour, sentence_kl, name))


def _name_models(models: ModelOrMapping) -> dict[str, Model]:
    if not isinstance(models, Mapping):
        return {_validate_model(models).architecture.kind.upper(): models}
    if not models:
        raise InputError("There are no models. Give at least one.")
    return {str(name): _validate_model(model) for name, model in models.items()}


def _validate_model(model: Model) -> Model:
    if not isinstance(model, Model):
        raise InputError(f"Got {type(model).__name__}. Give a model, such as svae.load() returns.")
    return model


def _get_colour(model: Model) -> str:
    """Return the colour that the pages give to the kind of `model`."""
    return MODEL_COLOURS[KINDS.index(_validate_model(model).architecture.kind)]


def _assign_colours(named: Mapping[str, Model]) -> Colours:
    """Assign each kind's colour to its first model in `named`, and unused colours to the rest."""
    unused, colours = cycle(MODEL_COLOURS[len(KINDS) :]), Colours()
    for name, model in named.items():
        colour = _get_colour(model)
        colours[name] = next(unused) if colour in colours.values() else colour
    return colours


def _load_examples(*models: Model) -> pd.DataFrame:
    table = load_example_sentences()
    for model in models:
        tokenized = model.tokenize_sentences(table.sentence)
        fraction, _ = count_unknown_words(model.vocabulary, enumerate(tokenized))
        if fraction > 0.5:
            warnings.warn(
                f"This figure uses the English examples, and the model lacks {fraction:.0%} of "
                "their words. Give it sentences of your own: `among`, or a map's `sentences`.",
                stacklevel=2,
            )
    return table


def _get_background(model: Model, among: Sentences | None) -> list[str]:
    sentences = to_sentence_list(_load_examples(model).sentence if among is None else among)
    if len(sentences) < 2:
        raise InputError("`among` needs at least two sentences, and is better with hundreds.")
    return sentences


def _apply_template(figure: go.Figure) -> go.Figure:
    """Give `figure` a light template. On a page, Streamlit supplies the theme instead."""
    return figure.update_layout(template=pio.templates["plotly_white"])
