"""Writes the figures in the README, the docs and the model card from `results.json`.

In a document, `<!-- results: NAME -->` opens a block and `<!-- end -->` closes it.
"""

import re
from pathlib import Path
from statistics import mode

import pandas as pd

from svae.checkpoint.catalogue import ADDITIVE_MODEL, DEFAULT_MODEL, DEFAULT_SET, MODEL_SETS
from svae.errors import InputError
from svae.experiments.generation import REAL_SENTENCES
from svae.experiments.similarity import WEIGHTED_BASELINE
from svae.experiments.tables import TABLES
from svae.release.results import PAPER_SET, SECTIONS, build_table, get_label, list_findings
from svae.release.store import BASELINES_KEY, Results, get_untrained_key

DOCUMENTS = "README.md", "docs/results.md", "checkpoints/README.md"
NOT_MEASURED = "Not measured."

_BLOCK = re.compile(r"(<!-- results: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
_SET_MODELS = MODEL_SETS["loose"] + MODEL_SETS["medium"] + MODEL_SETS["tight"]
_ALL_MODELS = *dict.fromkeys(_SET_MODELS), ADDITIVE_MODEL
_BLOCK_MODELS = {  # the tables that have a column for each model show only some
    "sample_texts": MODEL_SETS["medium"][1:] + MODEL_SETS["tight"][1:],
    "midpoint_texts": MODEL_SETS[DEFAULT_SET][1:],
}
# Heading: the name in `TABLES`, the keys of the value and of the sample size, and the format.
_HEADLINE_COLUMNS = {
    "KL, nats": ("posterior_mean", "kl", "sentences", ".0f"),
    "BLEU, news": ("posterior_mean", "bleu", "sentences", ".1f"),
    "BLEU, short": ("short", "bleu", "sentences", ".1f"),
    "Midpoints seen, %": ("midpoints", "seen", "texts", ".0f"),
    "Samples seen, %": ("samples", "seen", "texts", ".0f"),
    "STS-B": ("similarity", "spearman", "pairs", ".2f"),
    "Same topic, %": ("topics", "same_topic", "sentences", ".0f"),
}


def update_documents(root: Path) -> list[Path]:
    """Rewrite the outdated documents of the clone at `root`, and return their paths."""
    outdated = find_outdated(root)
    for path, text in outdated.items():
        path.write_text(text, encoding="utf-8", newline="\n")
    return list(outdated)


def find_outdated(root: Path) -> dict[Path, str]:
    """Return the correct text of each document whose figures differ from the stored results."""
    results, outdated = Results.read(root / "checkpoints"), {}
    for path in (root / name for name in DOCUMENTS):
        if not path.is_file():
            raise InputError(f"{path} is missing. Run this in a clone, or give --root.")
        before = path.read_text(encoding="utf-8")
        after = _BLOCK.sub(lambda m: f"{m[1]}{_render_block(results, m[2])}\n{m[3]}", before)
        if after != before:
            outdated[path] = after
    return outdated


def build_headline(results: Results) -> pd.DataFrame:
    """Build the README's table of every model and baseline.

    The last row gives each column's sample size. A cell of any other size states its own.
    """
    subjects = *_ALL_MODELS, get_untrained_key(DEFAULT_MODEL)
    names = *subjects, WEIGHTED_BASELINE, REAL_SENTENCES
    lines = {name: {"Model": get_label(name)} for name in names}
    sizes = {"Model": "Sample size, n"}
    for heading, (name, key, size_key, number_format) in _HEADLINE_COLUMNS.items():
        spec = TABLES[name]
        stored = results.get_rows(spec.experiment, spec.table, [*subjects, BASELINES_KEY])
        rows = [row for row in stored if row["model"] in lines and (key != "kl" or row[key])]
        modal_size = mode(row[size_key] for row in rows) if rows else 0
        sizes[heading] = f"{modal_size:,}" if rows else ""
        for row in rows:
            suffix = "" if row[size_key] == modal_size else f" (n = {row[size_key]:,})"
            lines[row["model"]][heading] = f"{row[key]:{number_format}}{suffix}"
    paper_lines = [
        {"Model": f"{row['model']} (five draws)", "BLEU, news": f"{row['bleu']:.1f}"}
        for row in TABLES["reconstruction"].paper_rows
    ]
    return pd.DataFrame([*lines.values(), *paper_lines, sizes], columns=[*sizes]).fillna("")


def _render_block(results: Results, name: str) -> str:
    if name == "findings":
        return "\n\n".join(list_findings(results))
    if name == "walk":
        steps = [row["step"] for row in results.get_rows("examples", "walk", [DEFAULT_MODEL])]
        return "\n".join(["```text", *steps, "```"]) if steps else NOT_MEASURED
    if name == "headline":
        return _render_markdown(build_headline(results))
    names = [*SECTIONS["Claims"], *(key for key, spec in TABLES.items() if not spec.curve)]
    if name not in names:
        choices = ", ".join(["findings", "walk", "headline", *names])
        raise InputError(f"Unknown results block {name}. Choose from: {choices}.")
    table = build_table(results, name, PAPER_SET, _BLOCK_MODELS.get(name, _ALL_MODELS))
    return _render_markdown(table.frame)


def _render_markdown(table: pd.DataFrame) -> str:
    if table.empty:
        return NOT_MEASURED
    rows = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    escaped = ((re.sub(r"([<|_*])", r"\\\1", cell) for cell in row) for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in escaped)
