"""Attribute transfer with a latent direction from two unpaired groups (Shen et al. 2020)."""

from collections.abc import Sequence
from itertools import pairwise
from random import Random
from typing import Any

import numpy as np
import pandas as pd

from svae.analysis.space import ProgressCallback
from svae.api import MAX_OUTPUT_COUNT, Model, Sentences, check_int_range
from svae.errors import InputError
from svae.experiments.labels import format_classes, select_labelled_rows
from svae.experiments.probe import Labels, build_tfidf_classifier
from svae.experiments.report import (
    Models,
    Report,
    Row,
    add_untrained_models,
    estimate_bleu,
    estimate_statistic,
    get_fingerprints,
    get_shared_tokenizer,
)
from svae.text.tokenizer import MAX_SEQUENCE_LENGTH, Words

AMOUNTS = 0.0, 0.5, 1.0, 1.5, 2.0, 3.0
MAX_AMOUNT = 100
SENTENCE_COUNT = 100  # decoded for each amount
MIN_CLASS_SIZE, MAX_CLASS_SIZE = 6, 10_000  # a larger class is sampled
COPY_BASELINE, REAL_BASELINE = "unchanged input", "sentences of the other class"
METHOD = (
    "Each class is split into three disjoint parts. The first gives the direction: the difference "
    "of the two classes' mean latents. The second trains a linear SVM on TF-IDF features of words "
    "and bigrams. Each sentence of the third is moved towards the other class by amount times the "
    "direction, and decoded greedily with the closed vocabulary. Accuracy is the percentage of "
    "outputs that the classifier assigns to the other class; both classes have equally many "
    "inputs, so unrelated outputs score about 50. BLEU is against the input. Ranges are 95% "
    "bootstrap intervals. The baselines use the unchanged input, and test sentences of the other "
    f"class, as outputs. Sentences have under {MAX_SEQUENCE_LENGTH} words."
)


def split_by_label(
    sentences: Sentences,
    labels: Labels,
    source: object = None,
    target: object = None,
    name: str = "labels",
) -> tuple[list[str], list[str]]:
    """Return the `sentences` of the classes `source` and `target`, by default the only two.

    Raise `InputError`, naming the column `name`, if `labels` does not have those classes.
    """
    rows = select_labelled_rows(sentences, labels, name, min_class_size=1)
    classes = sorted(set(rows.label))
    selected = [None if label is None else str(label).strip() for label in (source, target)]
    others = [label for label in classes if label not in selected]
    description = f"The column {name!r} has the classes {format_classes(classes)}"
    for label in selected:
        if label is not None and label not in classes:
            raise InputError(f"{description}, and no {label!r}.")
    if None in selected and len(classes) > 2:
        raise InputError(f"{description}. Select two as the source and the target.")
    first, second = (others.pop(0) if label is None else label for label in selected)
    if first == second:
        raise InputError(f"The source and the target are both {first!r}. Give two classes.")
    return rows.sentence[rows.label == first].tolist(), rows.sentence[rows.label == second].tolist()


def compute_transfer_curve(
    model: Model,
    source_sentences: Sentences,
    target_sentences: Sentences,
    amounts: Sequence[float] = AMOUNTS,
    limit: int = SENTENCE_COUNT,
    on_progress: ProgressCallback = lambda fraction: None,
) -> pd.DataFrame:
    """Return the percentages of `METHOD` for each of `amounts`, on at most `limit` test sentences.

    The columns are amount, sentences, accuracy, its interval low and high, bleu, and the accuracy
    of the two baselines: copy_accuracy and real_accuracy.
    """
    groups = source_sentences, target_sentences
    tables = _score_transfer({"": model}, groups, amounts, limit, on_progress)
    copy, real = (row["accuracy"] for row in tables["baselines"])
    curve = pd.DataFrame(tables["scores"]).assign(copy_accuracy=copy, real_accuracy=real)
    curve[["low", "high"]] = curve.accuracy_interval.tolist()
    return curve[
        ["amount", "sentences", "accuracy", "low", "high", "bleu", "copy_accuracy", "real_accuracy"]
    ]


def evaluate_transfer(
    models: Models,
    source_sentences: Sentences,
    target_sentences: Sentences,
    amounts: Sequence[float] = AMOUNTS,
    limit: int = SENTENCE_COUNT,
    on_progress: ProgressCallback = lambda fraction: None,
) -> Report:
    """Score `models`, and the untrained network of the last one, since it is slow to decode."""
    subjects = {**models, **add_untrained_models(dict([*models.items()][-1:]))}
    groups = source_sentences, target_sentences
    tables = _score_transfer(subjects, groups, amounts, limit, on_progress)
    return Report("transfer", METHOD, get_fingerprints(models), tables)


def _score_transfer(
    models: Models,
    groups: tuple[Sentences, Sentences],
    amounts: Sequence[float],
    limit: int,
    on_progress: ProgressCallback,
) -> dict[str, list[Row]]:
    check_int_range("limit", limit, 2, MAX_OUTPUT_COUNT)
    amounts = _validate_amounts(amounts)
    get_shared_tokenizer(models)
    source, target = _select_distinct(next(iter(models.values())), groups)
    size = min(limit // 2, len(source) // 3, len(target) // 3)  # test sentences per class
    inputs, signs = source[:size] + target[:size], np.repeat([1, -1], size)

    classifier = build_tfidf_classifier(lambda words: [*words, *map(" ".join, pairwise(words))])
    classifier.set_params(linearsvc__class_weight="balanced")
    train_source, train_target = source[size + 1 :: 2], target[size + 1 :: 2]
    classifier.fit(train_source + train_target, [-1] * len(train_source) + [1] * len(train_target))

    def score_outputs(outputs: list[Words]) -> Row:
        accuracy = estimate_statistic("accuracy", 100.0 * (classifier.predict(outputs) == signs))
        return {"sentences": len(inputs)} | accuracy | estimate_bleu(outputs, inputs)

    scores: list[Row] = []
    for name, model in models.items():
        autoencoder = model.with_closed_vocabulary().autoencoder
        start, end = (
            autoencoder.encode_sentences(g[size::2]).mean(axis=0) for g in (source, target)
        )
        latents = autoencoder.encode_sentences(inputs)
        offsets = np.outer(signs, end - start).astype(np.float32)
        for amount in amounts:
            on_progress(len(scores) / (len(models) * len(amounts)))
            outputs = autoencoder.decode_latents(latents + amount * offsets, beam=1)
            scores.append({"model": name, "amount": amount} | score_outputs(outputs))
    on_progress(1.0)
    baselines = {COPY_BASELINE: inputs, REAL_BASELINE: inputs[size:] + inputs[:size]}
    rows = [{"model": name} | score_outputs(outputs) for name, outputs in baselines.items()]
    return {"scores": scores, "baselines": rows}


def _validate_amounts(amounts: Any) -> list[float]:
    try:
        values = [float(amount) for amount in np.atleast_1d(amounts)]
    except (TypeError, ValueError):
        values = []
    if not values or not all(abs(value) <= MAX_AMOUNT for value in values):
        raise InputError(
            f"amounts is {amounts!r}. Give numbers from -{MAX_AMOUNT} to {MAX_AMOUNT}."
        )
    return list(dict.fromkeys(values))


def _select_distinct(model: Model, groups: tuple[Sentences, Sentences]) -> list[list[Words]]:
    """Tokenize and shuffle `groups`, without repeated, shared or undecodably long sentences."""
    source, target = (dict.fromkeys(map(tuple, model.tokenize_sentences(g))) for g in groups)
    selected = []
    for role, group, other in ("source", source, target), ("target", target, source):
        sentences = [[*w] for w in group if w not in other and len(w) < MAX_SEQUENCE_LENGTH]
        if len(sentences) < MIN_CLASS_SIZE:
            raise InputError(
                f"The {role} class has too few distinct sentences of under {MAX_SEQUENCE_LENGTH} "
                f"words: {len(sentences)}. Give at least {MIN_CLASS_SIZE} in each class."
            )
        Random(0).shuffle(sentences)
        selected.append(sentences[:MAX_CLASS_SIZE])
    return selected
