"""Renders sentences as HTML. All text is escaped here, so that user input is never markup."""

import re
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from html import escape
from math import exp
from typing import TYPE_CHECKING

from pages.components import state
from pages.components.config import KIND_TITLES, get_model_colours, load_model_cached
from svae.checkpoint.catalogue import ADDITIVE_MODEL
from svae.plot.palette import ERROR_COLOUR, GREY, to_rgba
from svae.text.gaps import find_gap_positions
from svae.text.tokenizer import Words
from svae.text.vocabulary import UNKNOWN_WORD, Vocabulary

if TYPE_CHECKING:
    import pandas as pd

    from svae.analysis.differences import AlignedPair, Suggestion
    from svae.api import Model

_ATTENTION_NOTE = (
    "The weights differ because eq. 7 has no parameters and only compares the encoder's state at "
    "each word with its final state, while additive attention scores the states with a small "
    "trained network."
)

_MAX_LISTED_SETTINGS = 6
_ATTENTION_TITLES = {"ratio": "eq.\N{NO-BREAK SPACE}7"}
_SCALES = {10**12: "trillion", 10**9: "billion", 10**6: "million"}
_WORD_STYLE = "padding:1px 4px;border-radius:4px;overflow-wrap:anywhere;"
_UNKNOWN_STYLE = "text-decoration:underline dotted 2px;text-underline-offset:4px;font-style:italic;"
_BOLD_STYLE = "font-weight:700;"
_ERROR_STYLE = f"background:{to_rgba(ERROR_COLOUR, 0.25)};font-weight:600;"
_FILL_STYLE = f"{_BOLD_STYLE}text-decoration:underline;"
_BOX_STYLE = (
    f"border:1px solid {to_rgba(GREY, 0.5)};border-radius:6px;padding:4px 10px;white-space:nowrap;"
)
_MAX_OPACITY = 0.55  # the highest background opacity that keeps a text contrast ratio of 4.5


def escape_markdown(text: str) -> str:
    """Escape `text` for the elements that Streamlit renders as Markdown."""
    text = re.sub(r"(?i)(:(?=//)|www(?=\.)|@)", "\\1\u2060", text)  # prevents autolinks
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", text)


def format_probability(probability: float) -> str:
    """Format `probability` as a percentage or, below 0.1%, as odds such as "1 in 24,000"."""
    if probability >= 0.001:
        return f"{probability:.{0 if probability >= 0.1 else 1}%}"
    if probability < 1e-15:
        return f"{probability:.0e}"
    odds = float(f"{1 / probability:.2g}")
    for size, name in _SCALES.items():
        if odds >= size:
            return f"1 in {odds / size:g} {name}"
    return f"1 in {odds:,.0f}"


def render_section(title: str, aside: str, body: str) -> str:
    """Render the HTML `body` under a plain-text `title` and `aside`.

    Join a card's sections into one `st.html` element, which renders faster.
    """
    aside = aside and f' <span style="opacity:.75">· {escape(aside)}</span>'
    return f'<div style="margin:.7rem 0 .25rem"><b>{escape(title)}</b>{aside}</div>{body}'


def render_note(text: str) -> str:
    """Render `text` as a small, muted line."""
    return f'<div style="opacity:.75;font-size:.875rem;margin:.25rem 0">{escape(text)}</div>'


def render_word(text: str, vocabulary: Container[str], style: str = "", title: str = "") -> str:
    """Render `text` with a CSS `style` and a tooltip `title`. Mark it if not in `vocabulary`."""
    if text == UNKNOWN_WORD or text not in vocabulary:
        style, title = style + _UNKNOWN_STYLE, f"Unknown word. {title}".strip()
    return f'<span style="{_WORD_STYLE}{style}" title="{escape(title)}">{escape(text)}</span>'


def render_shaded_words(
    words: Iterable[str],
    values: Collection[float],
    vocabulary: Container[str],
    model: str,
    number_format: str = ".3f",
    scale_values: Collection[float] | None = None,
) -> str:
    """Shade `words` by `values`: in the colour of `model` above zero, and in grey below.

    The colour scale spans `scale_values`, by default `values`. Tooltips use `number_format`.
    """
    scale_values = values if scale_values is None else scale_values
    baseline = max(0, min(scale_values)) * 0.85
    span = max(map(abs, scale_values)) - baseline or 1
    spans, colour = [], get_model_colours()[model]
    for text, value in zip(words, values, strict=True):
        opacity = _MAX_OPACITY * (abs(value) - baseline) / span
        style = f"background:{to_rgba(colour if value > 0 else GREY, opacity)};"
        spans.append(render_word(text, vocabulary, style, format(value, number_format)))
    return _render_flow(spans)


def get_attention_title(model: "Model") -> str:
    """Return the display name of the kind of attention that `model` has."""
    return _ATTENTION_TITLES.get(model.architecture.attention, model.architecture.attention)


def get_attention_note(models: "Iterable[Model]") -> str:
    """Return why eq. 7 and additive attention differ, if `models` have both, or else ""."""
    kinds = {model.architecture.attention for model in models}
    return _ATTENTION_NOTE if {"ratio", "additive"} <= kinds else ""


def render_differences(
    columns: "Sequence[AlignedPair]", vocabulary: Container[str], stacked: bool = False
) -> str:
    """Render the outputs of `columns` with errors marked, under their references if `stacked`."""

    spans = []
    for column in columns:
        style = "" if column.is_match else _ERROR_STYLE
        title = "" if column.is_match else f"Expected: {column.reference or 'nothing'}"
        output = _render_aligned_word(column.output, vocabulary, style, title)
        if stacked:
            reference = _render_aligned_word(column.reference, vocabulary, "opacity:.75;")
            output = f'<span style="display:grid;text-align:center">{reference}{output}</span>'
        spans.append(output)
    return _render_flow(spans, row_gap=12 if stacked else 3)


def render_sentence(text: str, vocabulary: Vocabulary | None) -> str:
    """Render `text` verbatim, and mark the words that `vocabulary` lacks."""
    return "".join(
        f'<span style="{_UNKNOWN_STYLE}" title="Unknown word">{escape(piece)}</span>'
        if vocabulary is not None
        and any(token not in vocabulary for token in vocabulary.tokenizer(piece))
        else escape(piece)
        for piece in re.split(r"(\s+)", text)
    )


def render_changes(text: str, before: str, vocabulary: Vocabulary, model: str | None = None) -> str:
    """Render `text`, and highlight words not in `before`, in the colour of `model` or as errors."""
    previous_words = {*vocabulary.tokenizer(before), *vocabulary.tokenizer.split_output(before)}
    highlight = (
        f"background:{to_rgba(get_model_colours()[model] if model else ERROR_COLOUR, 0.25)};"
    )
    return _render_flow(
        (
            render_word(w, vocabulary, "" if w in previous_words else highlight)
            for w in vocabulary.tokenizer.split_output(text)
        ),
        row_gap=0,
    )


def render_truncated_words(
    words: Sequence[str], vocabulary: Container[str], max_count: int = 16
) -> str:
    """Render the first `max_count` of `words`, and the number that are omitted."""
    rest = [render_note(f"and {len(words) - max_count} more")] if len(words) > max_count else []
    return _render_flow(
        [*(render_word(w, vocabulary) for w in words[:max_count]), *rest], row_gap=0
    )


def render_neighbours(
    nearest: "pd.DataFrame", vocabulary: Vocabulary | None, baseline: float | None = None
) -> str:
    """Render each `cosine` and `sentence` of `nearest`, then the `baseline` cosine if given."""
    rows = zip(nearest.cosine, nearest.sentence, strict=True)
    lines = [(f"{cosine:z.2f}", render_sentence(text, vocabulary)) for cosine, text in rows]
    if baseline is not None:
        lines.append((f"{baseline:z.2f}", render_note("Baseline: unrelated text of these lengths")))
    return render_rows(lines)


def render_suggestions(
    suggestions: "Sequence[Suggestion]",
    question: Words,
    vocabulary: Vocabulary,
    model: str,
    reference: str | None,
) -> str:
    """Render each suggestion for `question` on a bar that is relative to the best one.

    A suggestion equal to `reference` is bold. With several gaps, the whole sentence is shown.
    """
    rows = []
    for fill, words, filled in suggestions:
        if len(find_gap_positions(question)) == 1:
            line = render_word(
                fill.text, [fill.text], _BOLD_STYLE if fill.text == reference else ""
            )
        else:
            line = _render_flow(
                render_word(w, vocabulary, _FILL_STYLE * (index in filled))
                for index, w in enumerate(words)
            )
        fraction = exp(fill.log_probability - suggestions[0].fill.log_probability)
        rows.append(
            (
                format_probability(fill.probability),
                render_bar(line, fraction, get_model_colours()[model]),
            )
        )
    return render_rows(rows)


def render_percentages(table: "pd.DataFrame") -> str:
    """Render a `table` of fractions, with a bar in each cell."""
    cells = ["<span></span>", *(f"<b>{escape(name)}</b>" for name in table)]
    for title, row in table.iterrows():
        cells.append(f'<span style="overflow-wrap:anywhere">{escape(str(title))}</span>')
        cells += [render_bar(f"{fraction:.0%}", fraction, GREY) for fraction in row]
    return _render_grid("".join(cells), f"auto repeat({table.shape[1]},1fr)", "gap:4px 12px")


def render_rows(rows: Iterable[tuple[str, str]]) -> str:
    """Render `rows`, each a plain-text label and its HTML content."""
    lines = "".join(
        f'<span style="opacity:.75;font-variant-numeric:tabular-nums;text-align:right">'
        f'{escape(label)}</span><div style="min-width:0;overflow-wrap:anywhere">{line}</div>'
        for label, line in rows
    )
    return _render_grid(lines, "auto 1fr", "gap:6px 10px;align-items:baseline")


def render_bar(line: str, fraction: float, fill_colour: str) -> str:
    """Render the HTML `line` on a bar that fills `fraction` of the width."""
    fill = f"linear-gradient(90deg,{to_rgba(fill_colour, 0.4)} {fraction:.0%},transparent 0)"
    return f'<div style="background:{fill};border-radius:4px;padding:1px 6px">{line}</div>'


def render_cosine_bars(cosines: Mapping[str, float], baseline: float, model: str) -> str:
    """Render `cosines` as bars in the colour of `model`, on a scale from `baseline` to 1."""
    span = 1 - baseline or 1
    return render_rows(
        (
            f"{cosine:z.2f}",
            render_bar(escape(name), max(0, cosine - baseline) / span, get_model_colours()[model]),
        )
        for name, cosine in cosines.items()
    )


def render_model_name(model: str, with_set: bool = True) -> str:
    """Render the display name `model` in its colour.

    A shipped model's set follows if `with_set`. Any other model is followed by how it differs.
    """
    colour = get_model_colours()[model]
    name = f'<b style="border-left:5px solid {colour};padding-left:8px">{escape(model)}</b>'
    if model in KIND_TITLES:
        detail = get_set_title(model) if with_set else ""
    else:
        detail = _describe_differences(model)
    return name + (detail and f' <small style="opacity:.75">{escape(detail)}</small>')


def _describe_differences(name: str) -> str:
    """Compare the model `name` with the user's other models, or else the shipped of its kind."""
    from pages.components import cache  # deferred: both import torch
    from svae.analysis.model_settings import find_different_settings

    others = dict(cache.get_models())
    if name == ADDITIVE_MODEL:
        model, given = load_model_cached(name), []
    elif name in others and len(others) > 1:
        model = others.pop(name)
        given = [other for title, other in others.items() if title not in KIND_TITLES]
    else:  # a reference model, or the only model
        return ""
    kind = model.architecture.kind.upper()
    subject = "your other models" if given else f"{kind} {get_set_title(kind)}"
    settings = find_different_settings(model, given or [others[kind]])
    if not settings:
        return f"has the same settings as {subject}"
    items = [f"{key}={value}" for key, value in settings.items()]
    if (omitted_count := len(items) - _MAX_LISTED_SETTINGS) > 0:
        items[_MAX_LISTED_SETTINGS:] = [f"and {omitted_count} more"]
    return f"differs from {subject} in {', '.join(items)}"


def get_set_title(model: str) -> str:
    """Return the selected set's name, or "learned" if `model` is the AE that all sets share."""
    return "learned" if model == "AE" else state.get_model_set()


def render_diagram() -> str:
    """Render the three architectures, and colour what each adds to the previous one."""

    def render_box(text: str, model: str | None = None) -> str:
        fill = f"background:{to_rgba(get_model_colours()[model], 0.3)}" if model else ""
        return f'<span style="{_BOX_STYLE}{fill}">{text}</span>'

    states, posterior = render_box("two final states"), "mean and variance, then a sample"
    document_vector = render_box("attention-weighted sum of the words", "SVAE")
    stages = {
        "AE": [states, render_box("one point", "AE")],
        "VAE": [states, render_box(posterior, "VAE")],
        "SVAE": [f"{states} + {document_vector}", render_box(posterior)],
    }
    rows = "".join(
        render_model_name(model, with_set=False)
        + f"<div>{' → '.join([render_box('encoder'), *model_stages, render_box('decoder')])}</div>"
        for model, model_stages in stages.items()
    )
    return _render_grid(rows, "auto 1fr", "gap:8px 16px;align-items:baseline;line-height:2.4")


def _render_grid(cells: str, columns: str, style: str) -> str:
    style = f"display:grid;grid-template-columns:{columns};{style};font-size:.92rem"
    return f'<div style="{style}">{cells}</div>'


def _render_aligned_word(
    word: str | None, vocabulary: Container[str], style: str, title: str = ""
) -> str:
    if word:
        return render_word(word, vocabulary, style, title)
    return f'<span style="{_WORD_STYLE}{style}" title="{escape(title)}">&ndash;</span>'


def _render_flow(spans: Iterable[str], row_gap: int = 3) -> str:
    return f'<div style="display:flex;flex-wrap:wrap;gap:{row_gap}px 1px">{" ".join(spans)}</div>'
