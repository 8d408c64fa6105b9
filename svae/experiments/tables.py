"""The specification of every results table, and the formatting of rows as text.

`svae evaluate` formats a report with it. The Results page and the docs format stored results.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import pandas as pd

from svae.experiments import paper
from svae.experiments.paper import MAIN_FILE, TEST_SET_NAMES
from svae.experiments.paraphrase import RATE_NAMES
from svae.experiments.report import Report, Row

_PERCENTAGES = (
    *("exact", "scenario_1", "scenario_2", "anywhere", "error", "false_alarm", "miss"),
    *("prefers_meaning", "same_topic", "negative_scores", "seen", "repeats", "blends"),
    *("words_from_ends", "distinct", "repeats_or_copies", "position", "word", "rest"),
    "accuracy",
)
_HEADINGS = {
    "bleu": "BLEU",
    "sentence_bleu": "Sentence BLEU",
    "span_bleu": "Scenario 3, span BLEU",
    "whole_bleu": "Scenario 3, whole BLEU",
    "unstated_bleu": "Scenario 3, paper's BLEU",
    "kl": "KL",
    "kl_weight": "KL weight",
    "nll": "NLL",
    "v_measure": "V-measure",
    "too_long": "Skipped",
} | {name: f"{name.replace('_', ' ').capitalize()} %" for name in _PERCENTAGES}
_NUMBER_FORMATS = dict.fromkeys(("spearman", "paraphrases", "unrelated", "kl_weight"), ".3f") | {
    "perplexity": ".5g",  # a bound from the ELBO can have twenty digits
    "difference": "+z.3f",
}


class Curve(NamedTuple):
    x: str
    y: str
    x_title: str
    y_title: str


class Pivot(NamedTuple):
    """Turns rows into columns. Rows that differ in any of `row_keys` are never merged."""

    row_keys: tuple[str, ...]
    get_heading: Callable[[Row], str]
    format_cell: Callable[[Row], str]


class TableSpec(NamedTuple):
    """A table's title and source. The fields after `curve` apply only to stored results."""

    title: str
    experiment: str
    table: str
    curve: Curve | None = None
    select: Callable[[Row], bool] | None = None
    hidden: tuple[str, ...] = ()
    pivot: Pivot | None = None
    paper_rows: Sequence[Row] = ()


def format_report(report: Report) -> dict[str, pd.DataFrame]:
    """Format each non-empty table of `report` with all its columns, keyed by title."""
    specs = {(spec.experiment, spec.table): spec for spec in reversed(TABLES.values())}
    frames = {}
    for name, rows in report.tables.items():
        if rows:
            spec = DIFFERENCES if name == "differences" else specs[report.experiment, name]
            pivot = spec.curve and _make_pivot(("model", "file"), spec.curve.x, spec.curve.y)
            frames[spec.title] = format_rows(rows, pivot)
    return frames


def format_rows(rows: Iterable[Row], pivot: Pivot | None = None) -> pd.DataFrame:
    """Format `rows` as text. An interval or standard deviation shares the cell of its value."""
    lines: dict[object, dict[str, str]] = {}
    for index, row in enumerate(rows):
        keys = pivot.row_keys if pivot else row
        cells = {
            _get_heading(key): format_cell(row, key)
            for key in keys
            if not key.endswith(("_interval", "_deviation"))
        }
        line = lines.setdefault(tuple(cells.values()) if pivot else index, cells)
        if pivot:
            line[pivot.get_heading(row)] = pivot.format_cell(row)
    return pd.DataFrame(lines.values()).fillna("")


def _get_heading(key: str) -> str:
    return _HEADINGS.get(key, key.replace("_", " ").capitalize())


def format_cell(row: Row, key: str) -> str:
    value = _get_heading(row[key]) if key == "measure" else row.get(key)
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, int):
        return f"{value:,}"
    spec = ".2g" if key.endswith("_p") else _NUMBER_FORMATS.get(key, ".2f")
    if bounds := row.get(f"{key}_interval"):
        return f"{value:{spec}} ({bounds[0]:{spec}} to {bounds[1]:{spec}})"
    if (deviation := row.get(f"{key}_deviation")) is not None:
        return f"{value:{spec}} ± {deviation:{spec}}"
    return f"{value:{spec}}"


def _make_pivot(row_keys: tuple[str, ...], heading_key: str, value_key: str) -> Pivot:
    return Pivot(row_keys, lambda row: str(row[heading_key]), partial(format_cell, key=value_key))


def _format_half_width(row: Row, key: str = "bleu") -> str:
    """Format the value of `key` with half the width of its interval, if it has one."""
    bounds = row.get(f"{key}_interval")
    return f"{row[key]:.1f}" + (f" ± {(bounds[1] - bounds[0]) / 2:.1f}" if bounds else "")


def _build_paper_rows(figures: dict, columns: Sequence[str], **constants: str) -> list[Row]:
    """Build a row for each kind in `figures`, whose values are tuples in the order of `columns`."""
    return [
        {"model": f"{kind.upper()}, the paper's", **constants}
        | dict(zip(columns, values if isinstance(values, tuple) else [values], strict=False))
        for kind, values in figures.items()
    ]


_OTHER_FILES = {file: name for file, name in TEST_SET_NAMES.items() if file != MAIN_FILE}

DIFFERENCES = TableSpec("Paired differences", "", "differences")

# The keys name the blocks in the docs. The command uses the first specification of each source.
TABLES = {
    "reconstruction": TableSpec(
        "Reconstruction (Table 2)",
        "reconstruction",
        "scores",
        select=lambda row: row["file"] == MAIN_FILE,
        paper_rows=_build_paper_rows(paper.TABLE_2[TEST_SET_NAMES[MAIN_FILE]], ["bleu"]),
    ),
    "posterior_mean": TableSpec("Reconstruction from the mean", "posterior_mean", "scores"),
    "other_files": TableSpec(
        "Other test files: BLEU",
        "reconstruction",
        "scores",
        select=lambda row: row["file"] in _OTHER_FILES,
        pivot=Pivot(("model", "sentences"), lambda row: row["file"], _format_half_width),
        paper_rows=[
            row
            for file, name in _OTHER_FILES.items()
            for row in _build_paper_rows(paper.TABLE_2[name], ["bleu"], file=file)
        ],
    ),
    "by_length": TableSpec(
        "BLEU by length in words (Figure 5)",
        "reconstruction",
        "by_length",
        Curve("words", "bleu", "Words", "BLEU"),
    ),
    "by_position": TableSpec(
        "Word accuracy by tenth of the sentence (%)",
        "reconstruction",
        "by_position",
        Curve("tenth", "accuracy", "Tenth of the sentence", "Word accuracy, %"),
    ),
    "short": TableSpec("Reconstruction of short sentences", "generation", "short"),
    "midpoints": TableSpec("Midpoints of two short sentences", "generation", "midpoints"),
    "samples": TableSpec("Samples from the standard Gaussian", "generation", "samples"),
    "texts": TableSpec("The first midpoints and samples", "generation", "texts"),
    "midpoint_texts": TableSpec(
        "Ten midpoints",
        "examples",
        "midpoints",
        pivot=_make_pivot(("first", "second"), "model", "midpoint"),
    ),
    "sample_texts": TableSpec(
        "Ten samples", "examples", "samples", pivot=_make_pivot(("number",), "model", "sample")
    ),
    "blanks": TableSpec(
        "Imputation (Table 5)",
        "imputation",
        "scores",
        paper_rows=_build_paper_rows(paper.TABLE_5, ["scenario_1", "scenario_2"]),
    ),
    "endings": TableSpec(
        "A missing ending (Table 5)",
        "endings",
        "scores",
        paper_rows=_build_paper_rows(
            {kind: scores[2] for kind, scores in paper.TABLE_5.items()}, ["unstated_bleu"]
        ),
    ),
    "gaps": TableSpec(
        "Examples of imputation",
        "gaps",
        "gaps",
        pivot=_make_pivot(("question", "truth"), "model", "guess"),
    ),
    "paraphrase": TableSpec(
        "Paraphrase identification (Table 7)",
        "paraphrase",
        "classifier",
        select=lambda row: row["setup"] == paper.PAPER_SETUP,
        hidden=("setup",),
        paper_rows=_build_paper_rows(
            {kind: sum(rates, ()) for kind, rates in paper.TABLE_7.items()},
            [f"{rate}{suffix}" for rate in RATE_NAMES for suffix in ("", "_deviation")],
        ),
    ),
    "significance": TableSpec("Significance, in the paper's setup", "paraphrase", "significance"),
    "rarity": TableSpec("Paraphrase identification without a model", "rarity", "classifier"),
    "controls": TableSpec(
        "Other setups: error, %",
        "paraphrase",
        "classifier",
        pivot=Pivot(
            ("model", "pairs"),
            lambda row: row["setup"].replace(paper.PAPER_SETUP, "the paper's setup").capitalize(),
            lambda row: format_cell(row, "error"),
        ),
    ),
    "cosines": TableSpec(
        "Mean cosine (Table 8)",
        "paraphrase",
        "cosines",
        paper_rows=_build_paper_rows(paper.TABLE_8, ["paraphrases"]),
    ),
    "similarity": TableSpec("Similarity", "similarity", "correlation"),
    "triplets": TableSpec("Same meaning against same ending (Figure 1)", "similarity", "triplets"),
    "topics": TableSpec("Nearest neighbours of the same topic", "similarity", "topics"),
    "health": TableSpec("Latent health", "latent", "health"),
    "likelihood": TableSpec("Likelihood and mutual information", "latent", "likelihood"),
    "noise": TableSpec(
        "BLEU as noise is added",
        "latent",
        "noise",
        Curve("noise", "bleu", "Noise, in standard deviations", "BLEU"),
    ),
    "attention": TableSpec("Variance of the attention weights", "attention", "shares"),
    "directions": TableSpec(
        "Directions: hits / random / ceiling, %",
        "directions",
        "hits",
        pivot=Pivot(
            ("model", "pairs"),
            lambda row: row["direction"].capitalize(),
            lambda row: " / ".join(f"{row[key]:.0f}" for key in ("hits", "random", "ceiling")),
        ),
    ),
    "amounts": TableSpec(
        "Directions: hits by amount, %",
        "directions",
        "amounts",
        pivot=Pivot(
            ("model", "amount", "pairs"),
            lambda row: row["direction"].capitalize(),
            lambda row: f"{row['hits']:.0f}",
        ),
    ),
    "probe": TableSpec(
        "Linear probes: accuracy, %",
        "probe",
        "accuracy",
        pivot=Pivot(
            ("model",),
            lambda row: f"{row['task'].capitalize()} (n = {row['sentences']:,})",
            partial(_format_half_width, key="accuracy"),
        ),
    ),
    "clustering": TableSpec("Clustering", "probe", "clustering"),
    "transfer": TableSpec("Attribute transfer", "transfer", "scores"),
    "transfer_baselines": TableSpec("Baselines", "transfer", "baselines"),
    "training": TableSpec("Training budgets", "training", "budget"),
}
