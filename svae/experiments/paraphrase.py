"""Section 4.3: Tables 7 and 8, and controls that show which features the classifier uses."""

from collections.abc import Collection
from functools import partial
from itertools import combinations, compress, product
from typing import NamedTuple

import numpy as np
import torch

from svae.api import Model
from svae.experiments import paper
from svae.experiments.report import (
    CLOSED_VOCABULARY_NOTE,
    Estimate,
    Models,
    Report,
    Row,
    close_vocabularies,
    get_fingerprints,
)
from svae.experiments.similarity import EncodeFunction, compute_mean_vectors
from svae.files.pairs import Pairs
from svae.inference.seq2seq import DEFAULT_SAMPLE_COUNT
from svae.metrics import compute_baseline_cosine, compute_error_rates, compute_paired_cosines
from svae.model.classifier import FeatureSet, build_pair_features
from svae.progress import QUIET_REPORTER, Reporter
from svae.text.corpus import Corpus
from svae.text.embeddings import EmbeddingTable, train_skip_gram
from svae.training.paraphrase import add_negatives, fit_classifier

RUN_COUNT, CONTROL_RUN_COUNT = 30, 5
RATE_NAMES = ("error", "false_alarm", "miss")
MAJORITY_BASELINE = "majority class"
RARITY_SETUP, MATCHED_SETUP = "with how rare the words are", "matched negatives"
COMPARED_SETUP, REAL_LABELS_SETUP = "with difference and product", "real labels"

METHOD = (
    "The classifier is a multilayer perceptron with hidden layers of 100 and 50 units. Its input "
    "is two latents, each the mean of five posterior samples. A negative pair is a paraphrase "
    "with 20% of the second sentence's words replaced by uniformly sampled words or, for matched "
    "negatives, by words of similar frequency. Rates are percentages: the mean and standard "
    "deviation over classifier seeds. Welch's t-test compares those runs in the paper's setup, so "
    "it does not cover variation between autoencoder training runs. Cosines are computed between "
    f"the posterior means of the test pairs. {CLOSED_VOCABULARY_NOTE}"
)

RARITY_RUN_COUNT = 3
RARITY_COUNTS = "how rare the words are"
RARITY_MATCHED = "the same, with negatives matched in frequency"
RAW, WHITENED = "mean of raw skip-gram vectors", "mean of the same vectors, whitened"
MODEL_VECTORS = "mean of the models' word vectors"
RARITY_METHOD = (
    "The classifier and pairs are those of the paper's setup, with a baseline feature vector in "
    "place of each latent. The rarity features count a sentence's words by their frequency in the "
    "training text (under 10 occurrences, 10 to 99, and so on) and do not encode meaning. The "
    "skip-gram vectors are trained for this experiment, for one epoch on the training text. Rates "
    "are percentages: the mean and standard deviation over classifier seeds."
)


class Setup(NamedTuple):
    negatives: str  # "uniform" as in the paper, "matched" in frequency, or the corpus's "real" ones
    features: FeatureSet
    rarity: bool = False  # whether `count_by_frequency` is appended to each latent


SETUPS = {
    paper.PAPER_SETUP: Setup("uniform", "both"),
    COMPARED_SETUP: Setup("uniform", "compared"),
    RARITY_SETUP: Setup("uniform", "both", rarity=True),
    "second sentence alone": Setup("uniform", "second"),
    MATCHED_SETUP: Setup("matched", "both"),
    f"{MATCHED_SETUP}, {COMPARED_SETUP}": Setup("matched", "compared"),
    REAL_LABELS_SETUP: Setup("real", "both"),
    f"{REAL_LABELS_SETUP}, {COMPARED_SETUP}": Setup("real", "compared"),
}


def evaluate_paraphrase(
    models: Models,
    train: Pairs,
    test: Pairs,
    runs: int = RUN_COUNT,
    reporter: Reporter = QUIET_REPORTER,
    setups: Collection[str] = SETUPS,
    control_runs: int = CONTROL_RUN_COUNT,
) -> Report:
    """Fit `runs` classifiers for the paper's setup, and up to `control_runs` for other `setups`."""
    models = close_vocabularies(models)
    rows, caches = [], {name: _LatentCache(model) for name, model in models.items()}
    for name, title in reporter.track_items("Classifying", [*product(models, setups)]):
        setup, cache, pairs = SETUPS[title], caches[name], (train, test)
        if setup.negatives != "real":
            table = models[name].checkpoint.embeddings
            pairs = _add_split_negatives(train, test, table, setup.negatives == "matched")
        encode = cache.encode_with_rarity if setup.rarity else cache.encode_sentences
        count = runs if title == paper.PAPER_SETUP else min(runs, control_runs)
        scores = score_classifier(encode, *pairs, setup.features, count)
        rows.append({"model": name, "setup": title, "runs": count} | scores)

    if REAL_LABELS_SETUP in setups:
        majority = np.full(len(test), train.values.mean() >= 0.5)
        rates = dict(zip(RATE_NAMES, compute_error_rates(majority, test.values == 1), strict=True))
        rows.append({"model": MAJORITY_BASELINE, "setup": REAL_LABELS_SETUP, **rates})
    significance = compute_significance([row for row in rows if row["setup"] == paper.PAPER_SETUP])
    cosines = [{"model": name} | _compute_cosines(model, test) for name, model in models.items()]
    tables = {"classifier": rows, "significance": significance, "cosines": cosines}
    return Report("paraphrase", METHOD, get_fingerprints(models), tables)


def evaluate_rarity(
    table: EmbeddingTable,
    train: Pairs,
    test: Pairs,
    corpus: Corpus | None = None,
    runs: int = RARITY_RUN_COUNT,
) -> Report:
    """Run Table 7's task with no autoencoder, to show that rare words reveal the negatives.

    With the training text as `corpus`, raw skip-gram vectors are compared with whitened ones.
    """
    rarity = partial(count_by_frequency, table)
    encoders: dict[str, EncodeFunction] = {RARITY_COUNTS: rarity, RARITY_MATCHED: rarity}
    if corpus:
        raw = train_skip_gram(corpus, epochs=1)
        encoders[RAW] = partial(compute_mean_vectors, raw, weighted=False)
        encoders[WHITENED] = partial(compute_mean_vectors, raw.whiten_vectors(), weighted=False)
    encoders[MODEL_VECTORS] = partial(compute_mean_vectors, table, weighted=False)
    rows = []
    for name, encode in encoders.items():
        pairs = _add_split_negatives(train, test, table, matched=name == RARITY_MATCHED)
        rows.append({"input": name, "runs": runs} | score_classifier(encode, *pairs, "both", runs))
    return Report("rarity", RARITY_METHOD, {}, {"classifier": rows})


def compute_significance(rows: list[Row]) -> list[Row]:
    """Return the p-value of Welch's t-test for each rate and each pair of `rows`."""
    from scipy.stats import ttest_ind_from_stats

    def compute_p_value(first: Row, second: Row, rate: str) -> float | None:
        stats = [(row[rate], row[f"{rate}_deviation"], row["runs"]) for row in (first, second)]
        if not (stats[0][1] or stats[1][1]):
            return None  # the test is undefined when both variances are zero
        return float(ttest_ind_from_stats(*stats[0], *stats[1], equal_var=False).pvalue)

    return [
        {"model": first["model"], "against": second["model"]}
        | {f"{rate}_p": compute_p_value(first, second, rate) for rate in RATE_NAMES}
        for first, second in combinations(rows, 2)
    ]


def count_by_frequency(table: EmbeddingTable, sentences: list[str]) -> np.ndarray:
    """Count the words of each of `sentences` in log10 bins of their frequency in `table`."""
    bins = np.log10(table.counts.clip(min=1)).astype(int)
    ids = (table.vocabulary.to_ids(table.tokenizer(sentence)) for sentence in sentences)
    bin_count = bins.max() + 1
    return np.array([np.bincount(bins[row], minlength=bin_count) for row in ids], dtype=np.float32)


class _LatentCache:
    """Caches latents by text, since the setups share most of their sentences."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._latents: dict[str, np.ndarray] = {}

    def encode_sentences(self, sentences: list[str]) -> np.ndarray:
        new = [text for text in dict.fromkeys(sentences) if text not in self._latents]
        self._latents.update(zip(new, self._model.encode(new, DEFAULT_SAMPLE_COUNT), strict=True))
        return np.array([self._latents[text] for text in sentences])

    def encode_with_rarity(self, sentences: list[str]) -> np.ndarray:
        counts = count_by_frequency(self._model.checkpoint.embeddings, sentences)
        return np.hstack([self.encode_sentences(sentences), counts])


def score_classifier(
    encode: EncodeFunction, train: Pairs, test: Pairs, features: FeatureSet, runs: int
) -> Row:
    """Return Table 7's rates for `runs` classifiers on the vectors that `encode` returns."""

    def build_features(pairs: Pairs) -> torch.Tensor:
        first, second = (torch.from_numpy(encode(side)) for side in (pairs.first, pairs.second))
        return build_pair_features(first, second, features)

    train_inputs, test_inputs = build_features(train), build_features(test)
    classifiers = (fit_classifier(train_inputs, train.values, seed) for seed in range(runs))
    predictions = np.array([(classifier(test_inputs) > 0).numpy() for classifier in classifiers])
    rates = np.array([compute_error_rates(labels, test.values == 1) for labels in predictions])
    row: Row = {"pairs": len(test)}
    for name, values in zip(RATE_NAMES, rates.T, strict=True):
        row[name] = float(values.mean())
        row[f"{name}_deviation"] = float(values.std(ddof=1)) if runs > 1 else None
    row["error"] = Estimate.from_rows(100 * (predictions != (test.values == 1)).mean(axis=0))
    return row


def _add_split_negatives(
    train: Pairs, test: Pairs, table: EmbeddingTable, matched: bool
) -> tuple[Pairs, Pairs]:
    return add_negatives(train, table, 0, matched), add_negatives(test, table, 1, matched)


def _compute_cosines(model: Model, pairs: Pairs) -> Row:
    sides = (compress(side, pairs.values == 1) for side in (pairs.first, pairs.second))
    first, second = map(model.encode, sides)
    return {
        "pairs": len(first),
        "paraphrases": float(compute_paired_cosines(first, second).mean()),
        "unrelated": compute_baseline_cosine(first, second) if len(first) > 1 else None,
    }
