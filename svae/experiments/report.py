"""The inputs and the output of an experiment: models, evaluation sets, and a report of rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, islice, product
from pathlib import Path
from random import Random
from typing import Any, Self

import numpy as np

from svae.api import Model
from svae.checkpoint.format import Checkpoint
from svae.errors import InputError
from svae.files.options import DEFAULT_READ_OPTIONS, ReadOptions
from svae.files.reader import LogCallback, discard_message, read_sentences
from svae.metrics import compute_bleu_statistics, score_bleu_statistics
from svae.progress import Reporter
from svae.text.corpus import Corpus
from svae.text.embeddings import EmbeddingTable
from svae.text.tokenizer import MAX_SEQUENCE_LENGTH, WORD_TOKENIZER, Tokenizer, Words
from svae.training.recipes.learned import build_untrained_model

RESAMPLE_COUNT = 1_000
CLOSED_VOCABULARY_NOTE = "The vocabulary is closed, as in the paper: every unknown word is <unk>."
DIFFERENCES_METHOD = (
    "A difference is the model's score minus that of the model under Against, on the same test "
    "items. Its range is a 95% paired bootstrap interval, which does not cover the variation "
    "between training seeds."
)
_CONDITION_KEYS = "file", "task", "setup", "amount", "noise"

Models = Mapping[str, Model]  # keyed by the name that appears in a row's "model" column
Row = dict[str, Any]
Statistic = Callable[[np.ndarray], float]


@dataclass(frozen=True)
class EvaluationSet:
    name: str
    sentences: list[Words]
    too_long: int = 0  # the number of lines skipped for their length
    rows: Sequence[int] = ()  # each sentence's row in its file, from 1, not counting a header

    @classmethod
    def read_file(
        cls,
        path: Path,
        skip: int = 0,
        limit: int | None = None,
        read_options: ReadOptions = DEFAULT_READ_OPTIONS,
        tokenizer: Tokenizer = WORD_TOKENIZER,
        log_message: LogCallback = discard_message,
    ) -> Self:
        """Read the first `limit` usable sentences of `path` after its first `skip` lines."""
        texts = islice(read_sentences(path, read_options, log_message), skip, None)
        rows: list[int] = []

        def iterate_sentences() -> Iterator[Words]:
            for row, words in enumerate(map(tokenizer, texts), skip + 1):
                yield words
                if 0 < len(words) < MAX_SEQUENCE_LENGTH:
                    rows.append(row)
                if len(rows) == limit:
                    return

        corpus = Corpus.from_sentences(iterate_sentences(), str(path), tokenizer)
        return cls(str(path), list(corpus.iterate_sentences()), corpus.too_long, rows)

    def sample_subset(self, count: int, lengths: range = range(MAX_SEQUENCE_LENGTH)) -> Self:
        """Sample up to `count` sentences of the given `lengths`, as a prefix of a fixed shuffle."""
        candidates = [words for words in self.sentences if len(words) in lengths]
        Random(0).shuffle(candidates)
        return replace(self, sentences=candidates[:count], rows=())

    @property
    def columns(self) -> Row:
        return {"file": self.name, "sentences": len(self.sentences), "too_long": self.too_long}


@dataclass(frozen=True)
class Report:
    experiment: str
    method: str
    fingerprints: dict[str, str]  # of the weights that were measured
    tables: dict[str, list[Row]]

    def get_rows(self, table: str, **filters: object) -> list[Row]:
        """Return the rows of `table` that have every value in `filters`."""
        return [row for row in self.tables[table] if filters.items() <= row.items()]


def iterate_cases(
    models: Models, datasets: Sequence[EvaluationSet], reporter: Reporter
) -> Iterator[tuple[Row, Model, EvaluationSet]]:
    """Yield the key columns, model and dataset of each pair of `datasets` and `models`.

    The yielded models have the closed vocabulary.
    """
    models = close_vocabularies(models)
    for dataset, name in reporter.track_items("Decoding", list(product(datasets, models))):
        yield {"model": name, "file": dataset.name}, models[name], dataset


def close_vocabularies(models: Models) -> Models:
    return {name: model.with_closed_vocabulary() for name, model in models.items()}


def add_untrained_models(models: Models) -> Models:
    """Return `models`, followed by an untrained network for each different architecture."""
    untrained: dict[object, tuple[str, Model]] = {}
    for name, model in models.items():
        key = model.architecture, model.checkpoint.embeddings.fingerprint
        if key not in untrained:
            untrained[key] = f"{name}, untrained", build_untrained_model(model)
    return {**models, **dict(untrained.values())}


def merge_reports(*reports: Report) -> Report:
    """Merge `reports` of one experiment on different models."""
    tables: dict[str, list[Row]] = {}
    for report in reports:
        for name, rows in report.tables.items():
            tables.setdefault(name, []).extend(rows)
    method = " ".join(dict.fromkeys(report.method for report in reports))
    fingerprints = dict(item for report in reports for item in report.fingerprints.items())
    return Report(reports[0].experiment, method, fingerprints, tables)


def get_checkpoints(models: Models, imputers: bool = False) -> dict[str, Checkpoint]:
    return {name: m.imputer_checkpoint if imputers else m.checkpoint for name, m in models.items()}


def get_fingerprints(models: Models, imputers: bool = False) -> dict[str, str]:
    return {name: c.fingerprint for name, c in get_checkpoints(models, imputers).items()}


class Estimate(float):
    """A statistic of per-item rows, with its values on bootstrap resamples of them.

    The resampled indices depend only on the row count, so estimates on the same items are paired.
    """

    resampled: np.ndarray

    @classmethod
    def from_rows(cls, rows: np.ndarray, statistic: Statistic = np.mean) -> Self:
        estimate, random = cls(statistic(rows)), np.random.default_rng(0)
        indices = (random.integers(len(rows), size=len(rows)) for _ in range(RESAMPLE_COUNT))
        estimate.resampled = np.array([statistic(rows[index]) for index in indices])
        return estimate

    def get_interval(self) -> list[float]:
        """Return the 95% percentile interval."""
        return np.percentile(self.resampled, [2.5, 97.5]).tolist()

    def subtract_paired(self, other: Self) -> Self:
        difference = type(self)(self - other)
        difference.resampled = self.resampled - other.resampled
        return difference


def estimate_statistic(key: str, rows: np.ndarray, statistic: Statistic = np.mean) -> Row:
    """Return the columns `key` and `key`_interval for `statistic` of the per-item `rows`."""
    estimate = Estimate.from_rows(rows, statistic)
    return {key: estimate, f"{key}_interval": estimate.get_interval()}


def compute_corpus_bleu(statistics: np.ndarray) -> float:
    return score_bleu_statistics(statistics.sum(axis=0))


def estimate_bleu(outputs: Sequence[Words], references: Sequence[Words]) -> Row:
    statistics = compute_bleu_statistics(outputs, references)
    return estimate_statistic("bleu", statistics, compute_corpus_bleu)


def add_differences(report: Report) -> Report:
    """Add the table `differences`: each `Estimate` of a model minus that of every earlier model."""
    groups: dict[tuple[str, str, str], dict[str, Estimate]] = {}
    for table, rows in report.tables.items():
        for row in rows:
            condition = ", ".join(
                str(row[key]) if isinstance(row[key], str) else f"{key} {row[key]:g}"
                for key in _CONDITION_KEYS
                if key in row
            )
            for key, value in row.items():
                if isinstance(value, Estimate) and row["model"] in report.fingerprints:
                    groups.setdefault((table, key, condition), {})[row["model"]] = value
    differences = []
    for (_, key, condition), estimates in groups.items():
        for against, name in combinations(estimates, 2):
            difference = estimates[name].subtract_paired(estimates[against])
            differences.append(
                {"measure": key, "condition": condition}
                | {"model": name, "against": against, "difference": float(difference)}
                | {"difference_interval": difference.get_interval()}
            )
    if not differences:
        return report
    tables = report.tables | {"differences": differences}
    return replace(report, method=f"{report.method} {DIFFERENCES_METHOD}", tables=tables)


def get_shared_tokenizer(models: Models) -> Tokenizer:
    """Return the tokenizer of `models`. Raise `InputError` if their tokenizers are incompatible."""
    (name, first), *others = models.items()
    for other, model in others:
        if not _has_same_tokens(first.checkpoint.embeddings, model.checkpoint.embeddings):
            raise InputError(
                f"{name} uses the tokenizer {first.tokenizer.name} and {other} uses "
                f"{model.tokenizer.name}, so their scores are not comparable. "
                "Evaluate them one at a time."
            )
    return first.tokenizer


def _has_same_tokens(a: EmbeddingTable, b: EmbeddingTable) -> bool:
    """Compare the tokenizers of `a` and `b`, ignoring combining marks where those are rare."""
    return a.tokenizer == b.tokenizer or (
        a.tokenizer.option == b.tokenizer.option
        and a.is_compatible(b.tokenizer)
        and b.is_compatible(a.tokenizer)
    )
