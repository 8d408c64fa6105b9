"""Widgets that select a collection of sentences, or upload one."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import streamlit as st

from pages.components import cache, markup, state, widgets
from pages.components.collection_cache import CollectionCache
from pages.components.config import AppConfig, shorten_name
from pages.components.upload import UploadResult, parse_upload
from svae.analysis.collection import MAX_SENTENCES, Collection
from svae.errors import InputError
from svae.files.formats import EXCEL_FORMATS, list_sheets
from svae.files.lines import Upload, get_file_format
from svae.files.options import SEPARATORS, ReadOptions
from svae.files.reader import deduplicate_names

UPLOADED_COLLECTION = "own"  # stored only in the session

_TITLES = {"examples": "Examples", "lee": "Real news"}
_DESCRIPTIONS = {
    cache.FILE_COLLECTION: "sentences of your file",
    "examples": "model-written and model-labelled sentences",
    "lee": "sentences of Australian news, from the Lee corpus (Lee, Pincombe and Welsh 2005)",
    UPLOADED_COLLECTION: "sentences of your own",
}
_PASTED_KEY = "pasted"
_HEADER_OPTIONS = {"With a header": True, "Without": False}
_PARAGRAPH_OPTIONS = {"Split into sentences": True, "Keep whole": False}
_ENCODINGS = ["utf-8", "utf-16", "cp1252", "cp1250", "cp1251", "gb18030", "shift_jis"]
_AUTOMATIC = "Automatic"


def select_collection() -> tuple[Collection, str]:
    """Show the collection picker. Return the selected collection and its Markdown description."""
    uploaded, file = state.get_session_state().uploaded, AppConfig.get_current().file
    file_names = {cache.FILE_COLLECTION: Path(file).name} if file else {}
    if uploaded and (upload := _get_latest_upload()):
        file_names[UPLOADED_COLLECTION] = upload[1].name
    names = [name for name in _DESCRIPTIONS if name in _TITLES or name in file_names]
    unique = deduplicate_names([*_TITLES.values(), *map(shorten_name, file_names.values())])
    titles = dict(zip([*_TITLES, *file_names], map(markup.escape_markdown, unique), strict=True))
    name = widgets.select_segment("Collection", names, "collection", format_func=titles.get)
    if uploaded:
        _show_discard_button()
    elif state.get_setting("collection") == UPLOADED_COLLECTION:
        st.warning(
            f"Your upload is no longer available, so {titles[name]} is shown. An upload is not "
            "kept after a reload or in another tab. Upload it again on the Map page."
        )
    collection = (
        cache.encode_collection(uploaded)
        if uploaded and name == UPLOADED_COLLECTION
        else cache.get_collection(name)
    )
    source = f" ({markup.escape_markdown(file_names[name])})" if name in file_names else ""
    return collection, f"{len(collection):,} {_DESCRIPTIONS[name]}{source}"


def get_collection_name() -> str:
    """Return the name of the collection that `select_collection` returned."""
    return st.session_state["collection"]


def show_upload_form(label: str = "Map your own text") -> None:
    """Accept an upload or pasted lines, whichever is newer. Call before `select_collection`."""
    file_key = f"upload-{st.session_state.get('discard-count', 0)}"  # a new key empties the widget
    with st.expander(label, icon=":material/upload:"):
        left, right = st.columns(2)
        left.file_uploader(
            "Upload text, .csv, .tsv, .xlsx, .parquet or JSON",
            help=f"The limit is {MAX_SENTENCES:,} sentences. Other columns are read as labels.",
            key=file_key,
            on_change=_store_upload,
            args=(file_key,),
        )
        right.text_area(
            "Or paste one sentence per line",
            key=_PASTED_KEY,
            on_change=_store_upload,
            args=(_PASTED_KEY,),
            persist_state="session",
        )
        if latest := _get_latest_upload():
            widget_key, upload = latest
            encoding = "utf-8" if widget_key == _PASTED_KEY else None
            _process_upload(upload, f"own-{hash(upload)}", encoding)
            if not state.get_session_state().uploaded:  # otherwise the picker has the button
                _show_discard_button()


def _get_latest_upload() -> tuple[str, Upload] | None:
    """Return the upload that is in use, after its widget's key."""
    return next(reversed(state.get_session_state().uploads.items()), None)


def _store_upload(widget_key: str) -> None:
    """Keep the widget's content in the session, since a page change empties a file uploader."""
    uploads, value = state.get_session_state().uploads, st.session_state[widget_key]
    previous = _get_latest_upload()
    uploads.pop(widget_key, None)
    if widget_key != _PASTED_KEY and value:
        uploads[widget_key] = Upload(value.name, value.getvalue())
    elif value and value.strip():
        uploads[widget_key] = Upload("Pasted text", value.encode())
    if _get_latest_upload() != previous:
        st.session_state.pop("upload-request", None)
        _set_uploaded_collection(None)


def _set_uploaded_collection(collection_cache: CollectionCache | None) -> None:
    """Replace the uploaded collection with `collection_cache`, and select it unless it is None."""
    session = state.get_session_state()
    session.uploaded = collection_cache
    session.selections.pop(UPLOADED_COLLECTION, None)
    if collection_cache or state.get_setting("collection") == UPLOADED_COLLECTION:
        state.update_settings({"collection": UPLOADED_COLLECTION if collection_cache else None})


def _show_discard_button() -> None:
    def discard_uploads() -> None:
        state.get_session_state().uploads.clear()
        _set_uploaded_collection(None)
        st.session_state[_PASTED_KEY] = ""
        st.session_state["discard-count"] = st.session_state.get("discard-count", 0) + 1

    st.button("Discard upload", on_click=discard_uploads, icon=":material/delete:", type="tertiary")


def _process_upload(upload: Upload, key: str, encoding: str | None = None) -> None:
    """Parse `upload` once for each combination of options, and show the result.

    `key` prefixes the widgets' keys. A given `encoding` hides that option.
    """
    session, controls = st.session_state, st.container(horizontal=True)
    with controls:
        separator = _select_option("Separator", SEPARATORS, key)
        header = _select_option("Header", _HEADER_OPTIONS, key)
        split = _select_option("Paragraphs", _PARAGRAPH_OPTIONS, key)
        encoding = encoding or st.selectbox(
            "Encoding",
            _ENCODINGS,
            None,
            key=f"{key}-Encoding",
            placeholder=_AUTOMATIC,
            accept_new_options=True,
            persist_state="session",
        )
        sheets = widgets.get_session_cached("sheets", key, lambda: _try_list_sheets(upload))
        sheet = _select_option("Sheet", {name: name for name in sheets}, key) if sheets else None
        language = (
            st.text_input(
                "Language", key=f"{key}-Language", placeholder="en", persist_state="session"
            )
            if split
            else ""
        )
    layout = f"{key}-{separator}-{header}-{encoding}-{sheet}"  # each layout has different columns
    column = session.get(f"{layout}-Text column")
    read_options = ReadOptions(
        column, bool(split), header, separator, encoding, sheet, language.strip() or None
    )
    if session.get("upload-request") != (request := (key, read_options, split)):
        collection_cache, session["upload-result"] = parse_upload(
            upload, read_options, keep_paragraphs=split is False
        )
        session["upload-request"] = request
        _set_uploaded_collection(collection_cache)
        if collection_cache:
            st.rerun()  # the URL is updated at the start of a run
    result = session["upload-result"]
    if len(result.columns) > 1 or read_options.column:
        with controls:
            names = result.columns or [read_options.column]
            _select_option("Text column", {name: name for name in names}, layout)
    _show_upload_result(result, key)


def _try_list_sheets(upload: Upload) -> list[str]:
    """Return the sheet names of `upload`, or none if it is not a readable workbook."""
    with suppress(InputError):  # `parse_upload` reports it
        if get_file_format(upload) in EXCEL_FORMATS:
            return list_sheets(upload)
    return []


def _select_option(label: str, values: Mapping[str, Any], key: str) -> Any:
    """Return the selected item of `values`, or None while the option is detected automatically."""
    name = st.selectbox(
        label,
        list(values),
        None,
        key=f"{key}-{label}",
        placeholder=_AUTOMATIC,
        persist_state="session",
    )
    return None if name is None else values[name]


def _show_upload_result(result: UploadResult, key: str) -> None:
    if result.error:
        st.error(markup.escape_markdown(result.error))
    elif result.ambiguous_option == "split":
        st.info("This text contains paragraphs instead of one sentence per line.")
        with st.container(horizontal=True):
            for label in _PARAGRAPH_OPTIONS:
                st.button(
                    label, on_click=st.session_state.update, args=({f"{key}-Paragraphs": label},)
                )
    elif result.ambiguous_option:
        st.info(
            f"{markup.escape_markdown(result.summary)} Choose the {result.ambiguous_option} above."
        )
    else:
        st.caption(markup.escape_markdown(result.summary))
    if not result.preview.empty:
        st.dataframe(result.preview, hide_index=True, alt="The first rows, as they were read")
    if result.problems:
        st.warning(f"Warnings: {len(result.problems):,}")
        st.container(height=130).text("\n".join(result.problems[:1_000]))
