"""A session's settings, which widgets and the URL display.

A setting is a string, as in the query string. Those in `SHARED_SETTINGS` apply to every page, and
any other belongs to the page that set it. A page's `EXAMPLE_KEY` setting is an example that it
shows in place of the shared sentence.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlencode
from uuid import uuid4

import numpy as np
import streamlit as st

from pages.components.streamlit_internals import is_history_navigation
from svae.checkpoint.catalogue import DEFAULT_SET, MODEL_SETS

if TYPE_CHECKING:
    from pages.components.collection_cache import CollectionCache
    from svae.api import Model
    from svae.files.lines import Upload


SHARED_SETTINGS = ("sentence", "models", "collection", "projection")
EXAMPLE_KEY = "example"


@dataclass
class SessionState:
    """The settings, selections and uploaded text of one browser tab."""

    identifier: str = field(default_factory=lambda: uuid4().hex)
    page: str = ""
    shared: dict[str, str] = field(default_factory=dict)
    by_page: dict[str, dict[str, str]] = field(default_factory=lambda: defaultdict(dict))
    selections: dict[str, np.ndarray] = field(default_factory=dict)  # rows, by collection
    uploads: "dict[str, Upload]" = field(default_factory=dict)  # by widget key; the last is in use
    uploaded: "CollectionCache | None" = None  # that upload's sentences, private to the session
    models: "dict[str, Model] | None" = None  # resolved once per run, for consistency

    def get_scope(self, key: str) -> dict[str, str]:
        """Return the dictionary that stores the setting `key`: the shared one or the page's."""
        return self.shared if key in SHARED_SETTINGS else self.by_page[self.page]


def get_session_state() -> SessionState:
    """Return the current session's state."""
    return st.session_state["session"]


def begin_page_run(page: str) -> None:
    """Start a run of `page`.

    A new session reads every setting from the URL. Back and Forward read only the page's own.
    """
    is_new = "session" not in st.session_state
    session = st.session_state.setdefault("session", SessionState())
    session.page, session.models = page, None
    if is_new:
        _load_settings(st.query_params.to_dict())
    elif is_history_navigation():
        session.by_page[page] = {
            key: value
            for key, value in st.query_params.to_dict().items()
            if key not in (*SHARED_SETTINGS, EXAMPLE_KEY)
            or session.by_page[page].get(key) == value  # an example that is still current
        }


def restore_settings(query: str) -> None:
    """Apply the settings in `query`, which the browser kept and this session never received."""
    _load_settings(dict(parse_qsl(query, keep_blank_values=True)))


def _load_settings(settings: Mapping[str, str]) -> None:
    update_settings(settings)
    update_settings({EXAMPLE_KEY: settings.get(EXAMPLE_KEY)})  # setting the sentence cleared it


def build_query_string() -> str:
    """Return the query string that restores the current page's settings."""
    session = get_session_state()
    return urlencode(session.shared | session.by_page[session.page])


def get_setting(key: str, default: str = "") -> str:
    """Return the setting `key`, or `default` if it is unset."""
    return default if (value := _find_setting(key)) is None else value


def _find_setting(key: str) -> str | None:
    session = get_session_state()
    if key == "sentence" and EXAMPLE_KEY in session.by_page[session.page]:
        key = EXAMPLE_KEY
    return session.get_scope(key).get(key)


def update_settings(settings: Mapping[str, object]) -> None:
    """Apply `settings` from a widget callback. A value of None restores the default."""
    session = get_session_state()
    if "sentence" in settings:
        for page_settings in session.by_page.values():
            page_settings.pop(EXAMPLE_KEY, None)
    for key, value in settings.items():
        if value is None:
            session.get_scope(key).pop(key, None)
        else:
            session.get_scope(key)[key] = str(value)


def apply_example(settings: Mapping[str, object]) -> None:
    """Apply `settings`, but show their sentence only on this page, until the user enters one."""
    update_settings({EXAMPLE_KEY if key == "sentence" else key: v for key, v in settings.items()})


def get_model_set() -> str:
    """Return the name of the selected set of models."""
    return name if (name := get_setting("models")) in MODEL_SETS else DEFAULT_SET


def bind_widget[T](key: str, default: T, parse: Callable[[str], T]) -> dict[str, Any]:
    """Return the widget arguments that bind it to the setting `key`.

    `parse` converts the stored string. If it raises, the widget shows `default`.
    """
    value = default
    if (text := _find_setting(key)) is not None:
        with suppress(LookupError, ValueError):
            value = parse(text)
    st.session_state[key] = value

    def store_value() -> None:
        selected = st.session_state[key]
        update_settings({key: None if selected == default else selected})

    return {"key": key, "on_change": store_value}
