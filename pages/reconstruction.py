"""Aligns each model's reconstruction with its input, as in the paper's Tables 3 and 4."""

import pandas as pd
import streamlit as st

from pages.components import cache, markup, model_runner, notices, widgets
from pages.components.presets import HARD_SENTENCES
from svae.analysis.differences import compare
from svae.inference.seq2seq import DEFAULT_BEAM_SIZE, DEFAULT_SAMPLE_COUNT

widgets.show_heading(
    "Reconstruction",
    "The decoder receives only the latent, and your sentence's unknown words as extra candidates. "
    "Its errors show which information the latent lost. Try a long sentence to see where the "
    "errors begin.",
)
widgets.show_presets("Try", HARD_SENTENCES)
sentence = notices.validate_sentence(widgets.input_sentence())

explanation, rows = st.container(), st.container()
with st.expander("Search settings"):
    left, right = st.columns(2)
    with left:
        beam = widgets.show_slider(
            "Beam",
            1,
            20,
            DEFAULT_BEAM_SIZE,
            "beam",
            help="The search keeps this many hypotheses at each step.",
        )
    with right:
        samples_help = (
            "At 0, the posterior mean is decoded. Otherwise, VAE and SVAE decode the mean of "
            f"this many posterior samples. The paper uses {DEFAULT_SAMPLE_COUNT}."
        )
        samples = widgets.show_slider("Samples", 0, 20, 0, "samples", help=samples_help)
expander = widgets.show_expander("All the beam's candidates", "candidates")

models = cache.get_models()
candidates = model_runner.run_models_cached(
    models, compare, sentence, beam, samples, beam if expander.open else 1
)
with explanation:
    model_runner.explain_reconstruction_errors(
        sentence, {name: outputs[0] for name, outputs in candidates.items()}
    )
for name, (best, *_) in candidates.items():
    scores = (
        f"The input is above and the output is below ({best.summary}). BLEU is {best.bleu:.0f}, "
        f"and the output's probability is {markup.format_probability(best.output.probability)}."
    )
    words = model_runner.render_reconstruction(best, models[name], stacked=True)
    rows.container(border=True).html(
        markup.render_model_name(name) + markup.render_note(scores) + words
    )

if expander.open:
    for name, model in widgets.iterate_cards(models, expander):
        lines = (
            (
                markup.format_probability(c.output.probability),
                markup.render_differences(c.columns, model.vocabulary),
            )
            for c in candidates[name]
        )
        st.html(markup.render_rows(lines))


def tabulate_candidates() -> pd.DataFrame:
    outputs = (
        (name, output.text, output.log_probability)
        for name, model in models.items()
        for output in model.candidates(sentence, beam, samples)
    )
    return pd.DataFrame(outputs, columns=["model", "output", "log_probability"])


widgets.download_table("All candidates", "candidates", tabulate_candidates)
