"""The stored results as tables and findings. Pages import only this module of `svae.release`."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import pandas as pd

from svae.checkpoint.catalogue import (
    ADDITIVE_MODEL,
    DEFAULT_SET,
    MODEL_SETS,
    SHIPPED_MODELS,
    get_model_kind,
    get_set_name,
)
from svae.experiments import paper
from svae.experiments.collection import EXPERIMENT_NAMES, measure_collection
from svae.experiments.paper import MAIN_FILE, Claim, Verdict
from svae.experiments.paraphrase import RARITY_COUNTS
from svae.experiments.report import DIFFERENCES_METHOD, Models, Report, Row, get_checkpoints
from svae.experiments.similarity import WEIGHTED_BASELINE
from svae.experiments.tables import DIFFERENCES, TABLES, Curve, format_rows
from svae.model.architecture import KINDS
from svae.release.store import (
    BASELINES_KEY,
    IMPUTER_PREFIX,
    UNTRAINED_PREFIX,
    Results,
    get_imputer_key,
    get_seed_key,
    get_untrained_key,
    list_result_sources,
)

__all__ = [
    "COLLECTION_EXPERIMENTS",
    "SECTIONS",
    "Results",
    "build_claim_margins",
    "build_paper_comparison",
    "build_probe_frame",
    "build_report_table",
    "build_table",
    "build_training_log",
    "get_label",
    "get_untrained_key",
    "judge_claims",
    "list_findings",
    "list_result_sources",
    "measure_collection",
    "models",
]

# The Results page's sections, and the names of their tables.
SECTIONS = {
    "Claims": ("claims", "imputation_claims", "short_runs"),
    "Reconstruction": (
        "reconstruction",
        "posterior_mean",
        "other_files",
        "by_length",
        "by_position",
    ),
    "Generation": ("short", "midpoints", "samples", "midpoint_texts", "sample_texts"),
    "Imputation": ("blanks", "endings", "gaps"),
    "Paraphrase": ("paraphrase", "rarity", "controls", "cosines"),
    "Similarity": ("similarity", "triplets", "topics"),
    "Latent": ("health", "likelihood", "noise", "attention", "directions", "amounts"),
    "Training": ("training",),
}
# The tables that `measure_collection` can fill for any model, and the experiment behind each.
COLLECTION_EXPERIMENTS = {
    name: spec.experiment
    for name, spec in TABLES.items()
    if spec.experiment in EXPERIMENT_NAMES
    and name not in ("other_files", "texts", "similarity", "amounts")
}
PAPER_SET = "loose"  # the set whose training is closest to that of the paper's models
ERROR_TOLERANCE = 1.0  # percentage points within which the paper's error counts as reproduced

_PAPER_MEASURES = {  # the name in `TABLES`, and the key of the value
    "Reconstruction, BLEU (Table 2)": ("reconstruction", "bleu"),
    "Last word, % correct (Table 5)": ("blanks", "scenario_1"),
    "Paraphrases, % error (Table 7)": ("paraphrase", "error"),
    "Paraphrases, mean cosine (Table 8)": ("cosines", "paraphrases"),
}
_CLAIMS_METHOD = (
    "Each kind was retrained from random weights with a reduced budget, once per seed, and scored "
    "on validation data. A positive margin supports the claim. The margin is the mean over seeds, "
    "with its 95% confidence interval; if the interval includes zero, the verdict is no "
    "difference. A seed is included only if all three of its models reach a BLEU of "
    f"{paper.MIN_BLEU}. The shipped and untrained models are single runs on test data and do not "
    "affect the verdict; the other tables give their sample sizes."
)
_IMPUTATION_METHOD = (
    "Each kind has one imputer, with some manually initialized weights, so the variation between "
    "training runs is unknown."
)
_VERDICT_HEADINGS = {
    paper.HELD: "**What held** in our short, repeated training runs:",
    paper.REVERSED: "**What did not hold.** Those runs showed the opposite of:",
    paper.NO_DIFFERENCE: "**No difference** beyond luck, for:",
}


class ResultTable(NamedTuple):
    title: str
    frame: pd.DataFrame  # text, or numbers if there is a `curve`; empty if nothing was measured
    note: str = ""
    curve: Curve | None = None


def models() -> pd.DataFrame:
    """List the models that `svae.load` knows by name, with the columns name, kind, set, kl, bleu.

    KL, in nats per sentence, and BLEU from the posterior mean were measured on news. An AE has no
    KL, and `svae-additive` has no set.
    """
    get_value = Results.read().get_value
    table = pd.DataFrame(
        {"name": name, "kind": get_model_kind(name), "set": get_set_name(name)}
        | {key: get_value(name, "posterior_mean", "scores", key) for key in ("kl", "bleu")}
        for name in SHIPPED_MODELS
    )
    return table.assign(kl=table.kl.where(table.kind != "ae"))


def get_label(subject: str) -> str:
    """Return the name of `subject` in a table, such as "SVAE, medium"."""
    prefix, _, name = subject.rpartition(" ")
    kind, _, variant = name.partition("-")
    if prefix == IMPUTER_PREFIX:
        return f"{kind.upper()}'s imputer"
    if prefix == UNTRAINED_PREFIX or subject in SHIPPED_MODELS:
        return ", ".join(filter(None, (kind.upper(), variant, prefix)))
    return subject[0].upper() + subject[1:]


def build_table(
    results: Results, name: str, model_set: str, model_names: Sequence[str] = ()
) -> ResultTable:
    """Build the table `name` of `SECTIONS` for `model_set`, or for other `model_names`.

    The table includes the untrained networks, the baselines and the paper's figures, and
    `svae-additive` with the default set. Rows that were not measured are omitted.
    """
    if name == "claims":
        return ResultTable("The paper's claims", _build_claims(results, model_set), _CLAIMS_METHOD)
    if name == "imputation_claims":
        frame = _build_imputation_claims(results)
        return ResultTable("Claims on missing words", frame, _IMPUTATION_METHOD)
    if name == "short_runs":
        return ResultTable("The repeated runs", _build_short_runs(results))

    spec = TABLES[name]
    if spec.curve:
        subjects = MODEL_SETS[model_set]
        rows = results.get_rows(spec.experiment, spec.table, subjects, file=MAIN_FILE)
        frame = pd.DataFrame(row | {"model": get_model_kind(row["model"]).upper()} for row in rows)
        return ResultTable(spec.title, frame, curve=spec.curve)

    variants = [ADDITIVE_MODEL] if model_set == DEFAULT_SET else []
    names = model_names or (*MODEL_SETS[model_set], *variants)
    related = *map(get_untrained_key, names), *map(get_imputer_key, names), BASELINES_KEY
    hidden = {"too_long", *spec.hidden, *([] if spec.pivot else ["file"])}
    rows, methods = [], []
    for subject in dict.fromkeys((*names, *related)):
        stored = filter(spec.select, results.get_rows(spec.experiment, spec.table, [subject]))
        for number, row in enumerate(stored, 1):
            methods.append(results.measured[subject][spec.experiment]["method"])
            rows.append(_relabel_row(row, hidden) | ({"number": number} if spec.pivot else {}))
    frame = format_rows([*rows, *spec.paper_rows] if rows else [], spec.pivot)
    return ResultTable(spec.title, frame, methods[0] if methods else "")


def build_report_table(report: Report, name: str) -> ResultTable:
    """Build the table `name` of `COLLECTION_EXPERIMENTS`, or "differences", from `report`."""
    spec = DIFFERENCES if name == DIFFERENCES.table else TABLES[name]
    rows = report.tables.get(spec.table, [])
    if spec.curve:
        return ResultTable(spec.title, pd.DataFrame(rows), curve=spec.curve)
    hidden, counts, lines = {"too_long", "file", *spec.hidden}, Counter[str](), []
    for row in rows:
        counts[row["model"]] += 1
        number = {"number": counts[row["model"]]} if spec.pivot else {}
        lines.append(_drop_cells(row, hidden) | number)
    method = report.method.removesuffix(DIFFERENCES_METHOD).strip()
    note = DIFFERENCES_METHOD if spec is DIFFERENCES else method
    return ResultTable(spec.title, format_rows(lines, spec.pivot), note)


def build_probe_frame(source: Report | Results, model_names: Sequence[str] = ()) -> pd.DataFrame:
    """Return a row per features and task of a probe report, or of stored `model_names`.

    Stored models are named by kind, and are followed by the untrained networks and the baselines.
    """
    names: dict[str, str] = {}
    if isinstance(source, Report):
        scores, clusters = source.tables["accuracy"], source.tables["clustering"]
    else:
        names = {name: get_model_kind(name).upper() for name in model_names}
        names |= {key: get_label(key) for key in map(get_untrained_key, model_names)}
        is_complete = all(source.get_entry(name, "probe") for name in model_names)
        subjects = [*names, BASELINES_KEY] if is_complete else []
        scores, clusters = (
            source.get_rows("probe", t, subjects) for t in ("accuracy", "clustering")
        )
    v_measures = {
        (row["model"], row["task"]): (row["v_measure"], *row["v_measure_interval"])
        for row in clusters
    }
    rows = [
        (
            *(names.get(row["model"], row["model"]), row["task"], row["sentences"], row["classes"]),
            *(row["accuracy"], *row["accuracy_interval"]),
            *v_measures.get((row["model"], row["task"]), [math.nan] * 3),
        )
        for row in scores
    ]
    columns = ["features", "task", "sentences", "classes", "accuracy", "low", "high"]
    return pd.DataFrame(rows, columns=[*columns, "v_measure", "v_measure_low", "v_measure_high"])


def build_claim_margins(results: Results, model_set: str) -> pd.DataFrame:
    """Return each claim's verdict and margins as numbers, with NaN where unmeasured.

    `margin`, `low` and `high` are of the short runs, and `shipped` is of `model_set`.
    """
    shipped = _collect_measures(results, MODEL_SETS[model_set])
    untrained = _collect_measures(results, [*map(get_untrained_key, KINDS)])
    return pd.DataFrame(
        {"claim": claim.text, "source": claim.source, "unit": claim.unit, "verdict": verdict.label}
        | {"margin": verdict.mean, "low": verdict.mean - verdict.half_width}
        | {"high": verdict.mean + verdict.half_width}
        | {"shipped": claim.margin(shipped), "untrained": claim.margin(untrained)}
        for claim, verdict in judge_claims(results).items()
    )


def build_paper_comparison(results: Results, model_set: str) -> pd.DataFrame:
    """Return the paper's figures beside those of `model_set`, with NaN where unmeasured."""
    rows = []
    for measure, (name, key) in _PAPER_MEASURES.items():
        spec = TABLES[name]
        for paper_row in spec.paper_rows:
            kind = paper_row["model"].partition(",")[0]
            subject = MODEL_SETS[model_set][KINDS.index(kind.lower())]
            subject = get_imputer_key(subject) if spec.experiment == "imputation" else subject
            stored = filter(spec.select, results.get_rows(spec.experiment, spec.table, [subject]))
            value = next((row[key] for row in stored), math.nan)
            rows.append((measure, kind, get_label(subject), value, paper_row[key]))
    return pd.DataFrame(rows, columns=["measure", "kind", "model", "ours", "paper"])


def build_training_log(models: Models, imputers: bool = False) -> pd.DataFrame:
    """Concatenate the training logs of `models` or of their `imputers`, with a `model` column."""
    logs = {name: checkpoint.log for name, checkpoint in get_checkpoints(models, imputers).items()}
    return pd.DataFrame({"model": name} | entry for name, log in logs.items() for entry in log)


def list_findings(results: Results) -> list[str]:
    """Summarize `results` in paragraphs of Markdown, omitting whatever was not measured."""
    name = MODEL_SETS[PAPER_SET][-1]
    paraphrases, scores = _describe_paraphrases(results, name), _describe_scores(results, name)
    return [*_describe_claims(results), *paraphrases, *scores]


def _relabel_row(row: Row, hidden: set[str]) -> Row:
    """Replace the subject in `row` by its label, and drop the `hidden` keys."""
    labels = {key: get_label(row[key]) for key in ("model", "input") if key in row}
    return _drop_cells(row, hidden) | labels


def _drop_cells(row: Row, hidden: set[str]) -> Row:
    """Return `row` without the `hidden` keys, and without an AE's zero KL."""
    cells = {key: value for key, value in row.items() if key not in hidden}
    return cells | ({"kl": None} if row.get("kl") == 0 else {})


def judge_claims(results: Results) -> dict[Claim, Verdict]:
    runs = list(_collect_seed_measures(results).values())
    return {claim: paper.judge_claim(claim, runs) for claim in paper.CLAIMS}


def _build_claims(results: Results, model_set: str) -> pd.DataFrame:
    """Tabulate the short runs' verdicts, with the margins of `model_set` and untrained models."""
    context = {
        f"Shipped, {model_set}": _collect_measures(results, MODEL_SETS[model_set]),
        "Untrained": _collect_measures(results, [*map(get_untrained_key, KINDS)]),
    }
    return pd.DataFrame(
        {
            "Claim": f"{claim.text} ({claim.source})",
            "Verdict": verdict.label,
            "Margin": _format_margin(verdict.mean, f" ± {verdict.half_width:.1f}"),
            "By seed": ", ".join(map(_format_margin, verdict.margins)),
        }
        | {title: _format_margin(claim.margin(measures)) for title, measures in context.items()}
        | {"Unit": claim.unit}
        for claim, verdict in judge_claims(results).items()
    )


def _build_imputation_claims(results: Results) -> pd.DataFrame:
    measures = _collect_measures(results, [*map(get_imputer_key, KINDS)])
    return pd.DataFrame(
        {
            "Claim": f"{claim.text} ({claim.source})",
            "Verdict": paper.NOT_JUDGED,
            "Margin of the one run": _format_margin(claim.margin(measures)),
            "Unit": claim.unit,
        }
        for claim in paper.IMPUTATION_CLAIMS
    )


def _build_short_runs(results: Results) -> pd.DataFrame:
    return format_rows(
        {"seed": seed, "model": kind.upper(), "steps": budget["steps"], "tokens": budget["tokens"]}
        | {"sentences": scores["sentences"]}
        | dict(run.loc[kind, ["bleu", "spearman", "prefers_meaning", "error"]].dropna())
        | {"votes": "yes" if paper.has_converged(run) else "no"}
        for seed, run in _collect_seed_measures(results).items()
        for kind in KINDS
        for budget in results.get_rows("training", "budget", [get_seed_key(seed, kind)])
        for scores in results.get_rows("reconstruction", "scores", [get_seed_key(seed, kind)])
    )


def _describe_claims(results: Results) -> Iterator[str]:
    verdicts = judge_claims(results)
    if all(verdict.label == paper.NOT_JUDGED for verdict in verdicts.values()):
        yield "**No claim is judged yet:** too few repeated training runs have learned."
        return
    for label, heading in _VERDICT_HEADINGS.items():
        quoted = [
            f"“{claim.text}”" for claim, verdict in verdicts.items() if verdict.label == label
        ]
        if quoted:
            yield f"{heading} {'; '.join(quoted)}."
        elif label == paper.HELD:
            yield f"{heading} none of the paper's claims."


def _describe_paraphrases(results: Results, name: str) -> Iterator[str]:
    get_error = partial(results.get_value, table="classifier", key="error")
    error = get_error(name, "paraphrase", setup=paper.PAPER_SETUP)
    paper_error = paper.TABLE_7["svae"][0][0]
    if math.isnan(error):
        return
    outcome = "reproduced" if error <= paper_error + ERROR_TOLERANCE else "could not reproduce"
    text = (
        f"**What we {outcome}.** Asked to tell a paraphrase from a garbled one, the paper's SVAE "
        f"is wrong {paper_error}% of the time, and `{name}` {error:.1f}%."
    )
    rarity_error = get_error(BASELINES_KEY, "rarity", input=RARITY_COUNTS)
    if rarity_error < error:
        text += (
            f" Merely counting rare words, with no model, is wrong {rarity_error:.1f}% of the "
            "time, so a good score on this test need not come from meaning."
        )
    yield text


def _describe_scores(results: Results, name: str) -> Iterator[str]:
    get_spearman = partial(
        results.get_value, experiment="similarity", table="correlation", key="spearman"
    )
    trained, untrained = get_spearman(name), get_spearman(get_untrained_key(name))
    baseline = get_spearman(BASELINES_KEY, model=WEIGHTED_BASELINE)
    bleu = results.get_value(name, "reconstruction", "scores", "bleu", file=MAIN_FILE)
    paper_bleu = paper.TABLE_2[paper.TEST_SET_NAMES[MAIN_FILE]]["svae"]
    if not math.isnan(bleu + trained + untrained + baseline):
        yield (
            f"**Our SVAE that is most like the paper's** (`{name}`) scores {bleu:.0f} out of 100 "
            f"for writing news sentences out again; the paper's scores {paper_bleu:.0f}. On which "
            f"sentences are alike, it agrees with people at {trained:.2f} out of 1, against "
            f"{untrained:.2f} before training and {baseline:.2f} for a weighted mean of word "
            "vectors."
        )


def _collect_seed_measures(results: Results) -> dict[str, pd.DataFrame]:
    return {
        seed: _collect_measures(results, [get_seed_key(seed, kind) for kind in KINDS])
        for seed in results.seeds
    }


def _collect_measures(results: Results, subjects: Sequence[str]) -> pd.DataFrame:
    """Collect the claims' figures for `subjects`: an AE, a VAE and an SVAE, in that order."""
    lookups = (partial(results.get_rows, subjects=[subject]) for subject in subjects)
    return paper.collect_measures(dict(zip(KINDS, lookups, strict=True)))


def _format_margin(value: float, suffix: str = "") -> str:
    return "" if math.isnan(value) else f"{value:+z.1f}{suffix}"
