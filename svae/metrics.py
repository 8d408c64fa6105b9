"""Metrics for outputs and latents, shared by training and evaluation."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

import numpy as np

MIN_ACTIVE_VARIANCE = 0.01  # Burda et al.'s threshold

TokenSequence = Sequence[str]
TokenSequences = Sequence[TokenSequence]


def compute_bleu_statistics(outputs: TokenSequences, references: TokenSequences) -> np.ndarray:
    """Return a row per pair: both lengths, then the matches and totals of 1- to 4-grams.

    Rows are additive, so one pass serves any subset or resample. `outputs` and `references` are
    not tokenized again, since sacreBLEU would split `<unk>` into three tokens.
    """
    from sacrebleu.metrics import BLEU

    metric = BLEU(tokenize="none", effective_order=True)
    rows = np.zeros((len(references), 10), dtype=np.int64)
    for row, output, reference in zip(rows, outputs, references, strict=True):
        score = metric.sentence_score(" ".join(output), [" ".join(reference)])
        row[:] = score.sys_len, score.ref_len, *score.counts, *score.totals
    return rows


def score_bleu_statistics(statistics: np.ndarray) -> float:
    """Return BLEU for `statistics`, a row of `compute_bleu_statistics` or a sum of rows.

    The n-gram order is limited to the output length, or exact short outputs would score 0.
    """
    from sacrebleu.metrics import BLEU

    output_length, reference_length, *counts = statistics.tolist()
    return BLEU.compute_bleu(
        counts[:4], counts[4:], output_length, reference_length, "exp", effective_order=True
    ).score


def compute_bleu(outputs: TokenSequences, references: TokenSequences) -> float:
    """Return the corpus BLEU of `outputs` against `references`, from 0 to 100."""
    return score_bleu_statistics(compute_bleu_statistics(outputs, references).sum(axis=0))


def compute_accuracy(outputs: Sequence[object], references: Sequence[object]) -> float:
    """Return the percentage of `outputs` that equal their `references`."""
    return 100 * sum(a == b for a, b in zip(outputs, references, strict=True)) / len(references)


def compute_error_rates(predictions: np.ndarray, labels: np.ndarray) -> tuple[float, float, float]:
    """Return 1 - accuracy, 1 - precision and 1 - recall of `predictions` in percent (table 7)."""
    errors = predictions != labels
    subsets = errors, errors[predictions], errors[labels]
    error, false_alarm, miss = (100 * float(rows.mean()) if len(rows) else 0.0 for rows in subsets)
    return error, false_alarm, miss


def align_spans(
    output: TokenSequence, reference: TokenSequence
) -> Iterator[tuple[bool, TokenSequence, TokenSequence]]:
    """Yield `(is_equal, reference_span, output_span)` for the aligned spans of two sentences."""
    for tag, *bounds in SequenceMatcher(None, reference, output, autojunk=False).get_opcodes():
        yield tag == "equal", reference[bounds[0] : bounds[1]], output[bounds[2] : bounds[3]]


def find_matched_words(output: TokenSequence, reference: TokenSequence) -> list[bool]:
    """Return whether each word of `reference` is in `output` after alignment."""
    return [is_equal for is_equal, words, _ in align_spans(output, reference) for _ in words]


def compute_spearman(first: np.ndarray, second: np.ndarray) -> float:
    """Return the rank correlation of `first` and `second`, or 0 if either is constant."""
    from scipy.stats import spearmanr

    if np.ptp(first) == 0 or np.ptp(second) == 0:
        return 0.0
    return float(spearmanr(first, second).statistic)


def l2_normalize(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12)


def compute_paired_cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the cosine of each row of `first` with the same row of `second`."""
    return (l2_normalize(first) * l2_normalize(second)).sum(axis=-1).clip(-1, 1)


def compute_cosine_matrix(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the cosine of each row of `first` with every row of `second`."""
    return (l2_normalize(first) @ l2_normalize(second).T).clip(-1, 1)


def compute_baseline_cosine(first: np.ndarray, second: np.ndarray) -> float:
    """Return the mean cosine of `first[i]` and `second[j]` over all `i != j`."""
    total = l2_normalize(first).sum(axis=0) @ l2_normalize(second).sum(axis=0)
    total -= compute_paired_cosines(first, second).sum()
    return float(total / (len(first) * (len(first) - 1)))


def count_active_units(means: np.ndarray) -> int:
    """Count the latent dimensions in which the posterior `means` [n, Z] vary across sentences."""
    return int((means.var(axis=0) > MIN_ACTIVE_VARIANCE).sum())
