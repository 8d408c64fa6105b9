"""Section 4.1: Table 2, Figure 5, and accuracy by position in the sentence."""

from collections.abc import Sequence

import numpy as np

from svae.experiments.report import (
    CLOSED_VOCABULARY_NOTE,
    EvaluationSet,
    Models,
    Report,
    Row,
    compute_corpus_bleu,
    estimate_statistic,
    get_fingerprints,
    iterate_cases,
)
from svae.inference.seq2seq import DEFAULT_BEAM_SIZE, DEFAULT_SAMPLE_COUNT
from svae.metrics import (
    compute_accuracy,
    compute_bleu,
    compute_bleu_statistics,
    find_matched_words,
    score_bleu_statistics,
)
from svae.progress import QUIET_REPORTER, Reporter
from svae.text.tokenizer import Words

LENGTH_BIN_WIDTH = 5
POSITION_BIN_COUNT = 10


def evaluate_reconstruction(
    models: Models,
    datasets: Sequence[EvaluationSet],
    beam: int = DEFAULT_BEAM_SIZE,
    draw_count: int = DEFAULT_SAMPLE_COUNT,
    reporter: Reporter = QUIET_REPORTER,
) -> Report:
    tables: dict[str, list[Row]] = {"scores": [], "by_length": [], "by_position": []}
    for key, model, dataset in iterate_cases(models, datasets, reporter):
        references, vocabulary = dataset.sentences, model.vocabulary
        texts = model.reconstruct(map(model.tokenizer.join, references), beam, draw_count)
        outputs = [model.tokenizer.split_output(text) for text in texts]
        statistics = compute_bleu_statistics(outputs, references)
        masked = [vocabulary.to_words(vocabulary.to_ids(words)) for words in references]
        scores = estimate_statistic("bleu", statistics, compute_corpus_bleu) | {
            "sentence_bleu": float(np.mean([score_bleu_statistics(row) for row in statistics])),
            "exact": compute_accuracy(outputs, references),
            "ceiling": compute_bleu(masked, references),
            "kl": model.autoencoder.compute_posterior(references).compute_kl().mean().item(),
        }
        tables["scores"].append(key | dataset.columns | scores)
        tables["by_length"] += [key | row for row in score_by_length(statistics)]
        tables["by_position"] += [key | row for row in score_by_position(outputs, references)]
    method = describe_method(beam, draw_count)
    return Report("reconstruction", method, get_fingerprints(models), tables)


def describe_method(beam: int, draw_count: int) -> str:
    source = f"the mean of {draw_count} samples" if draw_count else "the posterior mean"
    return (
        f"Sentences under 40 words are decoded from {source} with beam size {beam}. BLEU is "
        "corpus BLEU against the input, so an unknown word is an error; its range is a 95% "
        "bootstrap interval. Sentence BLEU is the mean of smoothed per-sentence scores. Ceiling is "
        "the BLEU of an exact copy with unknown words masked. Accuracy by position aligns each "
        f"output with its input, for inputs of at least {POSITION_BIN_COUNT} words. "
        f"{CLOSED_VOCABULARY_NOTE}"
    )


def score_by_length(statistics: np.ndarray) -> list[Row]:
    """Return corpus BLEU by bin of reference length from per-sentence `statistics` (Figure 5)."""
    bins = (statistics[:, 1] - 1) // LENGTH_BIN_WIDTH
    return [
        {
            "words": f"{index * LENGTH_BIN_WIDTH + 1}-{min(39, (index + 1) * LENGTH_BIN_WIDTH)}",
            "sentences": int((bins == index).sum()),
            "bleu": compute_corpus_bleu(statistics[bins == index]),
        }
        for index in np.unique(bins).tolist()
    ]


def score_by_position(outputs: Sequence[Words], references: Sequence[Words]) -> list[Row]:
    """Return the percentage of words that `outputs` match in each tenth of the `references`."""
    matches, total = np.zeros(POSITION_BIN_COUNT), np.zeros(POSITION_BIN_COUNT)
    for output, reference in zip(outputs, references, strict=True):
        if len(reference) >= POSITION_BIN_COUNT:
            tenths = np.arange(len(reference)) * POSITION_BIN_COUNT // len(reference)
            matches += np.bincount(tenths, find_matched_words(output, reference))
            total += np.bincount(tenths)
    return [
        {"tenth": tenth + 1, "accuracy": float(100 * matches[tenth] / total[tenth])}
        for tenth in np.flatnonzero(total).tolist()
    ]
