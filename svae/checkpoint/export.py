"""Writes a self-contained copy of a model, with a model card."""

import re
from dataclasses import replace
from pathlib import Path

from svae import storage
from svae.checkpoint.catalogue import derives_from_shipped
from svae.checkpoint.format import (
    CLASSIFIER_FILE,
    IMPUTER_DIRECTORY,
    METADATA_FILE,
    OWNER_KEY,
    WORDS_DIRECTORY,
    Checkpoint,
    load_classifier,
    read_metadata,
    save_classifier,
)
from svae.checkpoint.transaction import lock_directory, replace_files
from svae.errors import InputError
from svae.model.attention import BUILT_IN_ATTENTIONS, ENTRY_POINT_GROUP
from svae.paths import CHECKPOINTS_DIRECTORY

CARD_FILE, TERMS_HEADING = "README.md", "## Data and terms"


def export_model(checkpoint: Checkpoint, directory: Path, summary: dict[str, str]) -> None:
    """Write `checkpoint` with its imputer, classifier and card to the new or empty `directory`.

    `summary` holds the rows of the card. `directory` may have hidden entries, such as `.git`.
    """
    if not checkpoint.training:
        raise InputError("An untrained model cannot be saved. Save the trained model instead.")
    source = checkpoint.directory
    if read_metadata(source)["fingerprint"] != checkpoint.fingerprint:
        raise InputError(f"The model in {source} was replaced after it was loaded. Load it again.")
    is_derived = derives_from_shipped(checkpoint)
    data = checkpoint.training["data"] | {"from_shipped": is_derived}
    model = replace(checkpoint, training=checkpoint.training | {"data": data}, shared_imputer=None)
    imputer_directory = source / checkpoint.imputer_path

    with lock_directory(directory):
        if names := sorted(p.name for p in directory.iterdir() if not p.name.startswith(".")):
            raise InputError(f"{directory} contains {names[0]}. Give a new or empty directory.")
        with replace_files(directory) as staged:
            model.save(staged)
            if storage.resolve_pending_path(imputer_directory / METADATA_FILE).exists():
                imputer = Checkpoint.load(imputer_directory)
                imputer.save(staged / IMPUTER_DIRECTORY, f"../{WORDS_DIRECTORY}")
            if storage.resolve_pending_path(source / CLASSIFIER_FILE).exists():
                load_classifier(checkpoint)  # rejects a damaged one
                weights = storage.read_arrays(source / CLASSIFIER_FILE)  # in the stored precision
                weights.pop(OWNER_KEY, None)
                save_classifier(staged, weights, model)
            card = _build_card(checkpoint, summary, staged, is_derived)
            (staged / CARD_FILE).write_text(card, encoding="utf-8", newline="\n")


def _build_card(
    checkpoint: Checkpoint, summary: dict[str, str], directory: Path, is_derived: bool
) -> str:
    """Return the Markdown card of the export in `directory`, with the Hub's metadata header."""
    attention = checkpoint.architecture.attention
    rows = {name: text for name, text in summary.items() if name != "Place"}  # a local path
    if checkpoint.architecture.uses_document_vector:
        rows["Attention"] = attention
    for name, path in ("Imputer", IMPUTER_DIRECTORY), ("Paraphrase classifier", CLASSIFIER_FILE):
        rows[name] = "Included" if (directory / path).exists() else "None"
    table = "".join(f"\n| {name} | {_escape_cell(text)} |" for name, text in rows.items())
    license_lines = "license: other\nlicense_name: non-commercial-research\n" if is_derived else ""
    sections = [
        f"---\nlibrary_name: svae\npipeline_tag: feature-extraction\n{license_lines}---",
        f"# {checkpoint.architecture.kind.upper()} sentence autoencoder",
        "A model of the `svae` package, after Jang, Seo and Kang (arXiv 1802.03238).",
        f"| Property | Value |\n|---|---|{table}",
        '```python\nimport svae\n\nmodel = svae.load("DIRECTORY")  # or "hf://USER/REPOSITORY"\n'
        'model.reconstruct("We need more water.")\n```',
    ]
    if attention not in BUILT_IN_ATTENTIONS:
        sections.append(
            "The attention's code is not included. Before loading, register it with "
            f"`svae.register_attention`, or install its `{ENTRY_POINT_GROUP}` entry point."
        )
    sections.append(TERMS_HEADING)
    if is_derived:
        sections.append(
            "This model contains, or was trained from, weights or embeddings that ship with "
            "`svae`. The rest of this section describes those, and their terms apply here."
        )
        sections.append(_read_shipped_terms())
    else:
        sections.append("The author has not stated the training data or the terms of use.")
    return "\n\n".join(sections) + "\n"


def _read_shipped_terms() -> str:
    """Return the body of the shipped model card's section on data and terms."""
    with storage.translate_read_errors(path := CHECKPOINTS_DIRECTORY / CARD_FILE):
        section = path.read_text(encoding="utf-8").split(f"\n{TERMS_HEADING}\n")[1]
    return section.split("\n## ")[0].strip()


def _escape_cell(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|])", r"\\\1", " ".join(text.split()))
