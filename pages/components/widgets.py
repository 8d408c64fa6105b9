"""Widgets that several pages use. Each binds its `key` to a session setting."""

import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import streamlit as st

from pages.components import cache, frontend, markup, state
from pages.components.config import AppConfig
from pages.components.presets import DEFAULT_SENTENCE
from pages.components.streamlit_internals import DeltaGenerator
from svae.analysis.model_settings import collect_settings
from svae.checkpoint.catalogue import DEFAULT_SET, MODEL_SETS
from svae.files.export import format_delimited
from svae.plot.palette import count_columns
from svae.text.tokenizer import Words

SET_DESCRIPTIONS = {
    "tight": "Low KL gives fluent samples but approximate reconstructions.",
    "medium": "Moderate KL balances reconstruction against sampling.",
    "loose": "High KL gives the best reconstructions but poor samples.",
}


def show_heading(title: str, description: str) -> None:
    """Show the page's `title`, the picker for the set of models, and the Markdown `description`."""
    header = st.container(horizontal=True, vertical_alignment="center")
    header.title(title, anchor=False)
    if AppConfig.get_current().shipped:
        with header.container(width="content", gap=None, horizontal_alignment="right"):
            _select_model_set()
    st.markdown(description)


def _select_model_set() -> None:
    with st.container(horizontal=True, vertical_alignment="center", width="content"):
        st.markdown("Model set", width="content")
        model_set = select_segment(
            "Model set",
            list(MODEL_SETS),
            "models",
            default=DEFAULT_SET,
            format_func=str.capitalize,
            label_visibility="collapsed",
        )
    st.caption(SET_DESCRIPTIONS[model_set], width="content")


def show_alignment_note() -> None:
    effect = "It moves the latent toward a weighted mean of the word vectors."
    _show_training_note("alignment_weight", "an alignment loss", effect)


def show_mixup_note() -> None:
    effect = "It trains the decoder on interpolated latents, so their outputs are more readable."
    _show_training_note("mixup", "mixup", effect)


def _show_training_note(setting: str, title: str, effect: str) -> None:
    """Name the shown models that were trained with a nonzero `setting`, if there are any."""
    models = cache.get_models()
    if names := [name for name in models if collect_settings(models[name]).get(setting)]:
        st.caption(
            f"These models were trained with {title}, which the paper does not have: "
            f"{markup.escape_markdown(', '.join(names))}. {effect}"
        )


def input_text(label: str, default: str, key: str, multiline: bool = False, **kwargs: Any) -> str:
    """Show a text input, or a text area if `multiline`, and return its value."""
    widget = st.text_area if multiline else st.text_input
    return widget(
        label, state.get_setting(key, default), **state.bind_widget(key, default, str), **kwargs
    )


def input_sentence() -> str:
    """Show the sentence input that all pages share, and return its value."""
    return input_text("Sentence", DEFAULT_SENTENCE, "sentence")


def show_presets(label: str, choices: Mapping[str, Mapping[str, Any]]) -> None:
    """Show a button for each of `choices`, which maps its label to the settings that it applies."""
    with st.container(horizontal=True, vertical_alignment="center"):
        st.caption(label, width="content")
        for name, values in choices.items():
            st.button(name, on_click=state.apply_example, args=(values,))


def select_segment(
    label: str, options: Sequence[str], key: str, default: str | None = None, **kwargs: Any
) -> str:
    """Show `options` as a segmented control. `default` is the first option if omitted."""
    binding = _bind_options(options, key, default or options[0], kwargs.get("format_func", str))
    return st.segmented_control(label, options, required=True, **binding, **kwargs)


def select_dropdown(
    label: str, options: Sequence[str], key: str, default: str | None = None, **kwargs: Any
) -> str:
    """Show `options` as a dropdown. `default` is the first option if omitted."""
    return st.selectbox(
        label, options, **_bind_options(options, key, default or options[0], str), **kwargs
    )


def _bind_options(
    options: Sequence[str], key: str, default: str, format_title: Callable[[str], str]
) -> dict[str, Any]:
    """Bind a picker to `key`. The URL may give one of `options` or its title."""
    options_by_text = {format_title(option): option for option in options} | {
        option: option for option in options
    }
    return state.bind_widget(key, default, options_by_text.__getitem__)


def show_slider(
    label: str, minimum: Any, maximum: Any, default: Any, key: str, **kwargs: Any
) -> Any:
    """Show a slider from `minimum` to `maximum`, and return its value."""
    return st.slider(
        label, minimum, maximum, **_bind_range(minimum, maximum, default, key), **kwargs
    )


def input_number(
    label: str, minimum: Any, maximum: Any, default: Any, key: str, **kwargs: Any
) -> Any:
    """Show a number input from `minimum` to `maximum`, and return its value."""
    return st.number_input(
        label, minimum, maximum, **_bind_range(minimum, maximum, default, key), **kwargs
    )


def _bind_range(minimum: Any, maximum: Any, default: Any, key: str) -> dict[str, Any]:
    def parse_value(text: str) -> Any:
        value = type(default)(text)
        return value if minimum <= value <= maximum else default

    return state.bind_widget(key, default, parse_value)


def show_expander(label: str, key: str, **kwargs: Any) -> Any:
    """Show an expander and return it. Fill it only if its `open` is true."""
    binding = state.bind_widget(key, False, lambda text: text.lower() == "true")
    return st.expander(label, **binding, **kwargs)


def _select_word(label: str, words: Sequence[str], default: int, key: str) -> int:
    """Return the index of the clicked item of `words`. It stays selected across edits."""
    counts = [words[: index + 1].count(word) for index, word in enumerate(words)]
    options = [f"{word} {n}" if n > 1 else word for word, n in zip(words, counts, strict=True)]

    def format_title(option: str) -> str:  # Streamlit identifies options by their titles
        word, _, occurrence = option.partition(" ")
        return markup.escape_markdown(word[:40]) + (f" :gray[{occurrence}]" if occurrence else "")

    binding = _bind_options(options, key, options[default], format_title)
    return options.index(
        st.pills(label, options, format_func=format_title, required=True, **binding)
    )


def select_word_per_model(
    label: str, tokenized: Mapping[str, Words], default: Callable[[Words], int], key: str
) -> dict[str, int]:
    """Return a word index for each model in `tokenized`. Equal tokenizations share a picker."""
    names_by_tokens: dict[tuple[str, ...], list[str]] = {}
    for name, words in tokenized.items():
        names_by_tokens.setdefault(tuple(words), []).append(name)
    positions: dict[str, int] = {}
    for index, names in enumerate(names_by_tokens.values()):
        words = tokenized[names[0]]
        title = f"{label}, for {markup.escape_markdown(', '.join(names))}" if index else label
        position = _select_word(title, words, default(words), f"{key}{index or ''}")
        positions |= dict.fromkeys(names, position)
    return positions


def get_session_cached[T](key: str, inputs: object, compute: Callable[[], T]) -> T:
    """Return the result cached under `key`, or `compute()` if `inputs` or the models changed."""
    key, inputs = f"cached-{key}", (inputs, cache.get_models())
    if key not in st.session_state or st.session_state[key][0] != inputs:
        st.session_state[key] = inputs, compute()
    return st.session_state[key][1]


def iterate_cards[T](
    models: Mapping[str, T], container: DeltaGenerator | None = None, with_set: bool = True
) -> Iterator[tuple[str, T]]:
    """Yield each item of `models` inside its own card, which the caller's loop body fills."""
    width = count_columns(len(models))
    for index, (name, model) in enumerate(models.items()):
        if index % width == 0:
            row = (container or st).columns(width)
        with row[index % width].container(border=True, height="stretch"):
            st.html(markup.render_model_name(name, with_set))
            yield name, model


def build_file_name(name: str, with_set: bool = True) -> str:
    """Return `name` as a file name without a suffix, followed by the selected set if `with_set`."""
    if with_set and AppConfig.get_current().shipped:
        name += f" {state.get_model_set()}"
    return "-".join(re.findall(r"\w+", name.lower().replace("'", "")))


def download_table(
    label: str, name: str, table: Callable[[], pd.DataFrame], with_set: bool = True
) -> None:
    """Show a button that downloads `table()` as `build_file_name(name, with_set)` in CSV."""

    def build_csv() -> bytes:
        frame = table()
        rows = [frame.columns, *frame.to_numpy(object, na_value=None)]
        return format_delimited(rows).encode("utf-8-sig")

    _show_download_button(f"{label} (.csv)", f"{build_file_name(name, with_set)}.csv", build_csv)


def download_latents(label: str, name: str, latents: Callable[[], np.ndarray]) -> None:
    """Show a button that downloads `latents()` as `build_file_name(name)` in .npy."""

    def build_npy() -> bytes:
        np.save(file := io.BytesIO(), latents())
        return file.getvalue()

    _show_download_button(
        f"{markup.escape_markdown(label)} (.npy)", f"{build_file_name(name)}.npy", build_npy
    )


def _show_download_button(label: str, file: str, content: Callable[[], bytes]) -> None:
    """Download `content()` after a rerun. `st.download_button` would miss an uncommitted edit."""
    if st.button(label, key=f"{file} {label}", icon=":material/download:", type="tertiary"):
        frontend.download_file(file, content())
