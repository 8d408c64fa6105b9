"""Runs every model on the same input, and renders reconstructions."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import streamlit as st

from pages.components import cache, markup, state, widgets
from pages.components.config import AppConfig
from svae.analysis.baseline import measure_unrelated_cosine
from svae.analysis.bottleneck import compute_unit_kl
from svae.analysis.differences import Comparison
from svae.analysis.space import EmbeddingModel
from svae.api import Model
from svae.text.tokenizer import MAX_SEQUENCE_LENGTH

LOW_KL_SETS = ("tight", "medium")


def run_models_cached[T](
    models: Mapping[str, EmbeddingModel], function: Callable[..., T], *arguments: object
) -> dict[str, T]:
    """Return `function(model, *arguments)` for each of `models`, cached in the session."""
    return widgets.get_session_cached(
        function.__name__,
        arguments,
        lambda: map_in_threads(models, lambda name: function(models[name], *arguments)),
    )


def render_reconstruction(comparison: Comparison, model: Model, stacked: bool = False) -> str:
    """Return the HTML of `comparison`, with a note if its output reached the length limit."""
    words = markup.render_differences(comparison.columns, model.vocabulary, stacked)
    if comparison.output.capped:
        return words + markup.render_note(
            f"This output reached the {MAX_SEQUENCE_LENGTH}-word limit."
        )
    return words


def render_nearest(nearest: pd.DataFrame, model: EmbeddingModel, sentence: str) -> str:
    """Return the HTML of `nearest`, with the cosine of unrelated text of the same lengths."""
    typical = sorted(nearest.sentence, key=len)[len(nearest) // 2]
    baseline = measure_unrelated_cosine(model, [sentence, typical])
    vocabulary = model.vocabulary if isinstance(model, Model) else None
    return markup.render_neighbours(nearest, vocabulary, baseline)


def explain_reconstruction_errors(sentence: str, comparisons: Mapping[str, Comparison]) -> None:
    """Explain why a low-KL set did not reproduce `sentence`, if `comparisons` show that."""
    model_set, models = state.get_model_set(), cache.get_models()
    if not AppConfig.get_current().shipped:
        return
    lossy = [
        name for name in ("VAE", "SVAE") if comparisons[name].has_errors(models[name].vocabulary)
    ]
    if model_set not in LOW_KL_SETS or not lossy:
        return
    nats = " and ".join(
        f"{name} encoded {compute_unit_kl(models[name], sentence).sum():.0f} nats" for name in lossy
    )
    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown(
            f"**Why is the output not exact?** The {model_set} set limits the KL: {nats}, and the "
            "decoder predicts the rest.",
            help="A nat is about 1.44 bits. The values are the KL divergence of the sentence's "
            "posterior from the prior. An AE has no KL penalty.",
        )
        st.button("Try loose", on_click=state.update_settings, args=({"models": "loose"},))


def map_in_threads[T](names: Iterable[str], function: Callable[[str], T]) -> dict[str, T]:
    """Return `function(name)` for each of `names`. `function` must not call Streamlit.

    Torch releases the GIL. With a thread for each name, no core idles while the last one runs.
    """
    names = list(names)
    with ThreadPoolExecutor(len(names)) as pool:
        return dict(zip(names, pool.map(function, names), strict=True))
