"""Shows each imputer's suggestions for hidden words (section 4.2)."""

import pandas as pd
import streamlit as st

from pages.components import cache, markup, notices, widgets
from pages.components.config import AppConfig
from pages.components.model_runner import map_in_threads
from pages.components.presets import SCENARIOS
from svae.analysis.differences import Suggestion, suggest_fills
from svae.api import Model
from svae.errors import InputError
from svae.text.gaps import find_gap_positions, mask_position, parse_gaps, tokenize_with_gaps

widgets.show_heading(
    "Imputation",
    "Click a word to hide it, type `___` for a missing word, or end with `...` for a missing "
    "ending. Each model has a second network, the imputer, that predicts the missing text from "
    "the latent of the remaining words.",
)
widgets.show_presets("The paper's scenarios", SCENARIOS)
sentence = widgets.input_sentence()
notices.validate_sentences({"The sentence": sentence}, gaps=True)
models = cache.get_models()
tokenized = {name: tokenize_with_gaps(sentence, model.tokenizer) for name, model in models.items()}
without_gaps = {name: words for name, words in tokenized.items() if not find_gap_positions(words)}
if all(len(words) == 1 for words in tokenized.values()):
    st.warning("Hiding the only word would leave no context. Enter at least two words.")
    st.stop()
positions = widgets.select_word_per_model(
    "Hidden word", without_gaps, lambda words: len(words) - 1, "hide"
)
if not without_gaps:
    parse_gaps(sentence)  # report too many gaps once, not once per model
masked_inputs = tokenized | {
    name: mask_position(tokenized[name], index) for name, index in positions.items()
}


def try_suggest(name: str) -> list[Suggestion] | InputError:
    try:
        return suggest_fills(models[name], " ".join(masked_inputs[name]))
    except InputError as error:  # a custom model may have no imputer
        return error


def render_rank(model: Model, masked_words: list[str], hidden: str) -> str:
    if hidden not in model.vocabulary:
        return markup.render_note("The hidden word is unknown, so it has no rank.")
    rank, probability = model.imputer.rank_word(masked_words, hidden)
    word_count = len(model.vocabulary.ordinary_words)
    details = f"of {word_count:,} words, at {markup.format_probability(probability)}"
    return markup.render_section(f"{hidden} ranks {rank:,}", details, "")


results = widgets.get_session_cached(
    "suggestions", masked_inputs, lambda: map_in_threads(models, try_suggest)
)
rows = []
for name, model in widgets.iterate_cards(models, with_set=False):
    if isinstance(suggestions := results[name], InputError):
        st.caption(markup.escape_markdown(str(suggestions)))
        continue
    hidden = tokenized[name][positions[name]] if name in positions else None
    suggestions_html = markup.render_suggestions(
        suggestions, masked_inputs[name], model.vocabulary, name, hidden
    )
    st.html(suggestions_html + (render_rank(model, masked_inputs[name], hidden) if hidden else ""))
    join = model.tokenizer.join
    rows += [(name, s.fill.text, s.fill.probability, join(s.words)) for s in suggestions]

if not rows:
    st.stop()
st.caption(
    "Each value is the model's probability for the whole suggestion, so long endings have low "
    "values. A blank is filled with exactly one word, which is never `<unk>`. Multiple gaps are "
    "filled from left to right."
    + (" All sets share the same imputers." if AppConfig.get_current().shipped else "")
)
columns = ["model", "text", "probability", "sentence"]
widgets.download_table(
    "These suggestions", "suggestions", lambda: pd.DataFrame(rows, None, columns), with_set=False
)
