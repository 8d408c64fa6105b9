"""Validates typed text, and reports unknown and dropped tokens above the results."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

import streamlit as st

from pages.components import cache
from pages.components.markup import escape_markdown
from svae.api import Model
from svae.errors import InputError
from svae.text.coverage import find_dropped_symbols, is_blank

MAX_LISTED_ITEMS = 12


def validate_sentence(text: str, name: str = "The sentence") -> str:
    """Return `text` if `validate_sentences` accepts it. Messages call it `name`."""
    validate_sentences({name: text})
    return text


def validate_sentences(texts: Mapping[str, str], gaps: bool = False) -> None:
    """Stop the page unless all `texts` can be encoded, and list unknown and dropped tokens.

    `texts` maps a label to a text. With `gaps`, the page accepts `___`.
    """
    try:
        unknown = _collect_model_results(lambda model: _find_unknown_words(model, texts))
    except InputError as error:
        st.warning(escape_markdown(str(error)))
        st.stop()
    lines, show_notice = [], st.info
    for model_names, matches in unknown.items():
        words = _format_list(word for _, tokens, _ in matches for word in tokens)
        subject = _format_subject([name for name, _, _ in matches])
        lines.append(
            f"{subject} unknown words, outside the vocabulary of {model_names}: *{words}*."
        )
        if labels := [name for name, _, all_unknown in matches if all_unknown]:
            lines[-1] += (
                f" {_format_subject(labels)} only unknown words, so no word meaning is encoded."
            )
            show_notice = st.warning
    dropped = _collect_model_results(lambda model: _find_dropped_tokens(model, texts, gaps))
    for model_names, pieces in dropped.items():
        lines.append(
            f"These symbols are removed for {model_names}, like all punctuation: "
            f"{_format_list(pieces)}"
        )
        if any(map(is_blank, pieces)):
            lines[-1] += " (only the Imputation page fills a blank)"
    if lines:
        show_notice("  \n".join(lines))


def _find_unknown_words(model: Model, texts: Mapping[str, str]) -> tuple:
    """Return (label, unknown words, whether all are unknown) for each of `texts` that has any."""
    matches = []
    for name, text in texts.items():
        words = model.tokenizer.tokenize_sentence(text, name)
        if unknown := model.vocabulary.find_unknown_words(words):
            matches.append((name, tuple(unknown), set(unknown) == set(words)))
    return tuple(matches)


def _find_dropped_tokens(model: Model, texts: Mapping[str, str], gaps: bool) -> tuple:
    pieces = find_dropped_symbols("\n".join(texts.values()), model.tokenizer)
    return tuple(piece for piece in pieces if not (gaps and is_blank(piece)))


def _collect_model_results(find: Callable[[Model], tuple]) -> dict[str, tuple]:
    """Return each non-empty result of `find`, keyed by the names of the models that gave it."""
    names_by_result = defaultdict(list)
    for name, model in cache.get_models().items():
        names_by_result[find(model)].append(name)
    return {
        "the models" if len(names_by_result) == 1 else escape_markdown(", ".join(names)): matches
        for matches, names in names_by_result.items()
        if matches
    }


def _format_subject(names: list[str]) -> str:
    return f"{_format_list(names)} {'have' if len(names) > 1 else 'has'}"


def _format_list(items: Iterable[str]) -> str:
    unique = list(dict.fromkeys(items))
    suffix = f" and {len(unique) - MAX_LISTED_ITEMS} more" if len(unique) > MAX_LISTED_ITEMS else ""
    return escape_markdown(", ".join(item[:40] for item in unique[:MAX_LISTED_ITEMS])) + suffix
