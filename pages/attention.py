"""Shows each word's attention weight and its influence, and lets the user change a weight."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import streamlit as st

from pages.components import cache, markup, measures, notices, widgets
from pages.components.chart import show_chart
from pages.components.collection_picker import select_collection
from pages.components.config import get_model_colours
from pages.components.model_runner import map_in_threads, render_nearest
from svae.analysis.baseline import can_read_examples, measure_unrelated_cosine
from svae.analysis.differences import decode_and_compare
from svae.analysis.what_if import evaluate_weightings, reassign_weight
from svae.analysis.words import build_weight_table, explain_words
from svae.checkpoint.catalogue import ADDITIVE_MODEL
from svae.experiments.attention import METHOD
from svae.experiments.report import Row
from svae.plot.figures import draw_influence_heatmap, draw_position_bars, draw_word_panels

SHADINGS = {"weight": ".3f", "departure": "+.0f", "influence": ".1f"}
REMOVALS = {"influence": "Blank it", "deletion": "Cut it out"}


def show_variance(sentence: str) -> None:
    """Show how much of the weights' variance is due to position. `sentence` is unused."""
    trained, rows, unmeasured = {}, {}, []
    for name, model in (cache.get_models() | cache.get_attention_models()).items():
        if not can_read_examples(model):
            unmeasured.append(name)
            continue
        rows[name] = trained[name] = measures.get_position_shares(name)
        if name != ADDITIVE_MODEL:
            rows[f"{name}, untrained"] = measures.get_position_shares(name, trained=False)
    if unmeasured:
        st.info(
            "This is measured on English example sentences, and too many of their words are "
            f"unknown to {markup.escape_markdown(', '.join(unmeasured))}."
        )
    if not trained:
        return
    name = primary if (primary := cache.get_primary_name()) in trained else next(iter(trained))
    shares, control = trained[name], rows[f"{name}, untrained"]
    left, right = st.columns(2, gap="medium", vertical_alignment="center")
    left.markdown(
        f"**{describe_finding(trained)}**\n\nIn {markup.escape_markdown(name)}, position explains "
        f"{shares['position']:.0f}% of the weights' variance, and the word explains "
        f"{shares['word']:.0f}%. With random, untrained parameters, the same layers give "
        f"{control['position']:.0f}% and {control['word']:.0f}%. Of the trained model's weights, "
        f"90% are between {shares['lowest']:.2f} and {shares['highest']:.2f} times the uniform "
        "weight."
    )
    left.caption(
        "This is measured on the example sentences, not on yours. They are rotated so that each "
        "word occurs at each position.",
        help=METHOD,
    )
    with right:
        table = pd.DataFrame(row | {"model": label} for label, row in rows.items())
        alt = "Sources of variance in each model's weights"
        show_chart(draw_position_bars(table), alt, name="attention variance")


def describe_finding(shares: Mapping[str, Row]) -> str:
    """State which of the models in `shares` weight words mainly by position."""
    by_position = [name for name, row in shares.items() if row["position"] > row["word"]]
    finding = "depend more on a word's position than on the word itself"
    if len(by_position) == len(shares):
        return f"These weights {finding}."
    if not by_position:
        return f"In these models, the weights do not {finding}."
    positional, remaining = (
        markup.escape_markdown(
            ", ".join(name for name in shares if (name in by_position) == is_positional)
        )
        for is_positional in (True, False)
    )
    return f"In {positional}, the weights {finding}. In {remaining}, they do not."


def show_weights(sentence: str) -> None:
    """Show the weights of `sentence` under each kind of attention, on one scale."""
    models = cache.get_attention_models()
    tables = {name: build_weight_table(model, sentence) for name, model in models.items()}
    all_weights = pd.concat(tables).weight
    for name, model in widgets.iterate_cards(models):
        table = tables[name]
        shaded = markup.render_shaded_words(
            table.word, table.weight, model.vocabulary, name, scale_values=all_weights
        )
        aside = f"weights from {table.weight.min():.3f} to {table.weight.max():.3f}"
        if not model.architecture.uses_document_vector:
            aside += ", which do not affect this model's latent"
        title = f"Attention: {markup.get_attention_title(model)}"
        st.html(markup.render_section(title, aside, shaded))
    st.markdown(
        f"{markup.get_attention_note(models.values())} A stronger colour means a higher weight, on "
        "one scale for all models. Each weight is the mean of the encoder's two directions."
    )
    figure = draw_word_panels(tables, None, get_model_colours())
    show_chart(figure, "Each word's attention weights", name="attention weights")
    details = widgets.show_expander("Departure, influence and the untrained models", "details")
    if details.open:
        with details:
            show_details(sentence)
    widgets.download_table("These weights", "attention weights", lambda: concatenate_tables(tables))


def concatenate_tables(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, names=["model", "position"]).reset_index()


def show_details(sentence: str) -> None:
    """Show the weight, departure and influence of each word of `sentence` in every model."""
    models = cache.get_models()
    with st.container(horizontal=True, gap="medium"):
        shading = widgets.select_segment(
            "Colour the words by", list(SHADINGS), "shade", format_func=str.title
        )
        removal = select_removal(sentence, "influence", "removal")

    tables = {name: explain_words(model, sentence, [removal]) for name, model in models.items()}
    column, number_format = removal if shading == "influence" else shading, SHADINGS[shading]
    for name, model in widgets.iterate_cards(models):
        table, control = tables[name], explain_untrained(name, sentence, column)
        shaded, untrained = (
            markup.render_shaded_words(
                frame.word, frame[column], model.vocabulary, name, number_format
            )
            for frame in (table, control)
        )
        usage = "affect" if model.architecture.uses_document_vector else "do not affect"
        kind = markup.get_attention_title(model)
        top_word = table.word[table[column].idxmax()][:40]
        note = markup.render_note(
            f"The highest {shading} is at “{top_word}”. This model's attention weights ({kind}) "
            f"{usage} its latent."
        )
        st.html(shaded + note + markup.render_section("Untrained", "random parameters", untrained))

    st.caption("Each line above is scaled separately, to show small differences.")
    figure = draw_word_panels(tables, removal, get_model_colours())
    show_chart(figure, "Each word's weights, departure and influence", name=f"attention {removal}")
    left, middle, right = st.columns(3)
    left.markdown(
        "**Weight** is the mean of the attention weights that the encoder's two directions "
        "assign to a word. A pattern that also appears in the untrained model was not learned."
    )
    middle.markdown(
        "**Departure** is the percentage by which a word's weight differs from the mean weight "
        "at its position, over rotations of the sentence."
    )
    right.markdown(
        "**Influence** is the distance that the latent moves when the word is removed, as a "
        "percentage of the latent's norm."
    )
    st.info(
        "Attention weights do not explain the output. They affect only SVAE's weighted sum of "
        "the word vectors. Every word also reaches the latent through the encoder's two final "
        "states, regardless of its weight.",
        title="What the weights do not show",
    )
    widgets.download_table(
        "These values", f"attention {removal}", lambda: concatenate_tables(tables)
    )


def select_removal(sentence: str, default: str, key: str) -> str:
    """Show the picker for how a word of `sentence` is removed, and return a key of `REMOVALS`."""
    removal = widgets.select_segment(
        "To measure a word's influence",
        list(REMOVALS),
        key,
        default,
        format_func=REMOVALS.get,
        help="Blanking replaces the word with the average word vector. Cutting it out also shifts "
        "every later word, which changes the latent further.",
    )
    lengths = [len(model.tokenizer(sentence)) for model in cache.get_models().values()]
    if removal == "deletion" and 1 in lengths:
        st.info(
            "Deleting the only word would leave an empty input, so the word is blanked instead."
        )
        return "influence"
    return removal


def explain_untrained(name: str, sentence: str, column: str) -> pd.DataFrame:
    """Return the untrained model `name`'s table for `sentence`, with at least `column`."""
    control = measures.get_untrained_model(name)
    if column == "weight":
        return control.attention(sentence)
    return explain_words(control, sentence, [column] if column in REMOVALS else [])


def show_word_by_word(sentence: str) -> None:
    """Show the influence of each word of `sentence` on each output word."""
    with st.container(horizontal=True, gap="medium"):
        name = widgets.select_segment(
            "Model",
            list(cache.get_models()),
            "model",
            cache.get_primary_name(),
            format_func=markup.escape_markdown,
        )
        blank = select_removal(sentence, "deletion", "without") == "influence"
    model = cache.get_models()[name]
    variants = {"Trained": model, "Untrained": measures.get_untrained_model(name)}
    (comparison,) = decode_and_compare(
        model.autoencoder, model.encode(sentence), model.tokenizer(sentence)
    )
    tables = map_in_threads(
        variants, lambda n: variants[n].influence(sentence, comparison.output.words, blank)
    )
    maximum = tables["Trained"].to_numpy().max()
    for column, (title, table) in zip(st.columns(2), tables.items(), strict=True):
        with column:
            suffix = "" if title == "Trained" else " <small>untrained</small>"
            st.html(markup.render_model_name(name, with_set=not suffix) + suffix)
            figure = draw_influence_heatmap(table, get_model_colours()[name], maximum)
            alt = f"{title}: the influence of each input word on each output word"
            show_chart(figure, alt, name=f"influence {name} {title}")
    st.caption(
        "Each cell is the decrease in an output word's log-probability when an input word is "
        "removed. Diagonal cells indicate copying, and off-diagonal cells indicate dependence on "
        "another word. A triangle means that words are encoded by position, because a deletion "
        "shifts all later words; blanking preserves their positions. Both decoders score the "
        "text decoded from the trained model's posterior mean, and both charts use the same "
        "scale."
    )
    widgets.download_table(
        "These values",
        f"influence {name}",
        lambda: tables["Trained"].reset_index(allow_duplicates=True),
    )


def show_what_if(sentence: str) -> None:
    """Decode `sentence` with a changed weight, and without the document vector."""
    models = {n: m for n, m in cache.get_models().items() if m.architecture.uses_document_vector}
    if not models:
        st.info("Only an SVAE uses its attention weights, and none of these models is one.")
        return
    tokenized = {name: model.tokenizer(sentence) for name, model in models.items()}
    positions = widgets.select_word_per_model(
        "Word to reweight", tokenized, lambda words: words.index(max(words, key=len)), "word"
    )
    left, right = st.columns([2, 1], vertical_alignment="bottom")
    with left:
        share = widgets.show_slider(
            "Its fraction of the total weight", 0.0, 1.0, 0.25, "share", step=0.05
        )
    with right:
        collection, description = select_collection()

    for name, model in models.items():
        original = model.attention(sentence).weight.to_numpy()
        cases = {
            "Original weights": original,
            "With your weight": reassign_weight(original, positions[name], share),
            "Without the document vector": np.zeros_like(original),
        }
        st.html(markup.render_model_name(name))
        outcomes = evaluate_weightings(model, sentence, cases.values())
        columns = st.columns(3, border=True)
        for column, (title, weights), outcome in zip(columns, cases.items(), outcomes, strict=True):
            shaded = markup.render_shaded_words(tokenized[name], weights, model.vocabulary, name)
            cosine_label, comparison = (
                f"cosine with the original latent {outcome.cosine:.2f}",
                outcome.reconstruction,
            )
            output_html = markup.render_differences(comparison.columns, model.vocabulary)
            neighbours = collection.spaces[name].find_nearest(outcome.latent, 3)
            neighbours_html = render_nearest(neighbours, model, sentence)
            column.html(
                markup.render_section(title, cosine_label, shaded)
                + markup.render_section("Reconstruction", comparison.summary, output_html)
                + markup.render_section("Nearest sentences", "", neighbours_html)
            )
    st.caption(
        "The document vector is SVAE's weighted sum of the word vectors (eq. 9). It was never "
        "modified during training, so these outputs show how much the model depends on it. "
        f"Neighbours are selected from {description}."
    )
    widgets.show_alignment_note()


def show_comparison(sentence: str) -> None:
    """Show the weights of `sentence` and of a second sentence, and their cosine."""
    tokenizer = [*cache.get_models().values()][-1].tokenizer  # custom models are listed last
    words = tokenizer(sentence)
    reordered = tokenizer.join(words[len(words) // 2 :] + words[: len(words) // 2])
    typed = widgets.input_text("Compare with", "", "other", placeholder=reordered)
    other = notices.validate_sentence(typed or reordered, "The second sentence")
    for name, model in widgets.iterate_cards(cache.get_models()):
        cosine = model.similarity(sentence, other).item()
        baseline = measure_unrelated_cosine(model, [sentence, other])
        tables = (model.attention(text) for text in (sentence, other))
        shaded = "<br>".join(
            markup.render_shaded_words(table.word, table.weight, model.vocabulary, name)
            for table in tables
        )
        untrained = measures.get_untrained_model(name).similarity(sentence, other).item()
        aside = f"unrelated text of these lengths has {baseline:.2f}"
        note = markup.render_note(f"The untrained model's cosine is {untrained:.2f}.")
        st.html(markup.render_section(f"Cosine {cosine:.2f}", aside, shaded) + note)
    st.caption(
        "By default, the second sentence is the first with its halves swapped. A model that "
        "encodes words independently of their positions gives this pair a high cosine."
    )
    widgets.show_alignment_note()


VIEWS = {
    "Weights": show_weights,
    "Position or word": show_variance,
    "Word by word": show_word_by_word,
    "What if": show_what_if,
    "Compare two": show_comparison,
}

widgets.show_heading(
    "Attention",
    "An SVAE encodes a weighted sum of your sentence's word vectors. The paper's eq. 7 weights "
    "each word by the similarity between the encoder's state at that word and its final state.",
)
sentence = notices.validate_sentence(widgets.input_sentence())
VIEWS[widgets.select_segment("View", list(VIEWS), "view", label_visibility="collapsed")](sentence)
