"""Negative pair generation and paraphrase classifier training (section 4.3)."""

from collections.abc import Iterable
from itertools import repeat
from pathlib import Path
from random import Random

import numpy as np
import torch
from torch import Tensor, nn

from svae.api import Model, load
from svae.checkpoint.format import CLASSIFIER_FILE, export_weights, save_classifier
from svae.checkpoint.transaction import lock_directory
from svae.devices import flush_denormals
from svae.errors import InputError
from svae.files.options import DEFAULT_READ_OPTIONS, ReadOptions
from svae.files.pairs import Pairs, read_labelled_pairs
from svae.inference.seq2seq import DEFAULT_SAMPLE_COUNT
from svae.model.classifier import build_pair_features, build_perceptron
from svae.progress import QUIET_REPORTER, Reporter
from svae.text.coverage import describe_unknown_words
from svae.text.embeddings import EmbeddingTable
from svae.text.tokenizer import Tokenizer, get_span_length

EPOCHS, BATCH_SIZE, LEARNING_RATE = 100, 512, 1e-3  # section 4.3.2
MAX_RANK_DISTANCE = 10  # in frequency rank, between a word and its matched replacement

# The classifier of `model.paraphrase`, tuned on held-out MRPC pairs and unrelated news sentences.
TRAINING_PAIR_COUNT, MIN_EPOCHS = 55_000, 5  # positives times epochs, with at most EPOCHS epochs
POSITIVE_WEIGHT, INPUT_DROPOUT = 2.0, 0.15
CALIBRATION_PAIR_COUNT, TARGET_RECALL = 250, 0.92
MAX_UNRELATED_RATE = 0.05  # within MRPC, whose sentences are alike; about 0.03 on other news
CROP_LENGTHS = 3, 10  # the inclusive range, in tokens


def add_negatives(pairs: Pairs, table: EmbeddingTable, seed: int, matched: bool = False) -> Pairs:
    """Return each positive of `pairs`, and a copy with 20% of its second sentence replaced.

    The paper samples replacements uniformly from `table`, so most are rare and leak the label.
    With `matched`, each has about the frequency of the word that it replaces.
    """
    random = Random(seed)
    counts = dict(zip(table.vocabulary.words, table.counts.tolist(), strict=True))
    ranked = sorted(table.vocabulary.ordinary_words, key=lambda word: -counts[word])
    rank = {word: index for index, word in enumerate(ranked)}

    def sample_replacement(word: str) -> str:
        pool = ranked
        if matched and word in rank:
            start = max(0, rank[word] - MAX_RANK_DISTANCE)
            pool = ranked[start : rank[word] + MAX_RANK_DISTANCE + 1]
        candidates = random.sample(pool, min(2, len(pool)))
        return next((other for other in candidates if other != word), word)

    def corrupt_sentence(sentence: str) -> str:
        words = table.tokenizer(sentence)
        positions = [i for i, word in enumerate(words) if not matched or word in rank]
        count = min(len(positions), get_span_length(len(words)))
        replaced = random.sample(positions, count) if positions else [0]
        tokens = (sample_replacement(w) if i in replaced else w for i, w in enumerate(words))
        return table.tokenizer.join(tokens)

    rows = np.flatnonzero(pairs.values == 1)
    first, second = [pairs.first[row] for row in rows], [pairs.second[row] for row in rows]
    return Pairs(first * 2, [*second, *map(corrupt_sentence, second)], np.repeat([1, 0], len(rows)))


def fit_classifier(inputs: Tensor, labels: np.ndarray, seed: int) -> nn.Module:
    """Fit the paper's classifier to the fixed features `inputs`, for the experiments."""
    targets = torch.tensor(labels, dtype=torch.float32)
    return _fit_perceptron(inputs.shape[1], repeat((inputs, targets), EPOCHS), seed)


def fit_model_classifier(model: Model, labelled: Pairs, seed: int) -> nn.Module:
    """Fit the classifier of `model.paraphrase` to the positives of `labelled`.

    Negatives are the paper's corrupted copies and unrelated sentences. Each epoch redraws the
    unrelated pairs and the posterior noise. Crops cover sentences shorter than those of `labelled`.
    """
    pairs = add_negatives(labelled, model.checkpoint.embeddings, seed)
    rows = Random(seed).sample(range(len(pairs) // 2), len(pairs) // 2)
    sentences = pairs.first, pairs.second, pairs.second[len(rows) :]  # the last are corrupted
    shuffled = [[column[row] for row in rows] for column in sentences]
    count = len(rows) - (CALIBRATION_PAIR_COUNT if len(rows) >= 4 * CALIBRATION_PAIR_COUNT else 0)
    columns = [column[:count] for column in shuffled]
    columns += _sample_crops(columns[0] + columns[1], model.tokenizer, seed)
    posteriors = [tuple(map(torch.from_numpy, model.posterior(texts))) for texts in columns]
    # Unrelated crops are paired by their first word, which alone makes short latents similar.
    first_words = [model.tokenizer(text)[0] for text in columns[3]]
    first_word_ids = torch.tensor(model.vocabulary.to_ids(first_words))

    def sample_epoch() -> tuple[Tensor, Tensor]:
        first, second, corrupted, crop, overlapping = (
            mean + deviation * torch.randn_like(mean) / DEFAULT_SAMPLE_COUNT**0.5
            for mean, deviation in posteriors
        )
        positives = [(first, second), (second, first), (crop, overlapping)]
        negatives = [(first, corrupted)]
        for left, right, groups in (first, second, 0), (crop, overlapping, first_word_ids):
            order = (groups + torch.rand(len(left), dtype=torch.float64)).argsort()
            is_unrelated = order[1:] % count != order[:-1] % count
            negatives.append((left[order[1:][is_unrelated]], right[order[:-1][is_unrelated]]))
        inputs = torch.cat([build_pair_features(*pair) for pair in positives + negatives])
        targets = torch.arange(len(inputs)) < sum(len(left) for left, _ in positives)
        return nn.functional.dropout(inputs, INPUT_DROPOUT, inplace=True), targets.float()

    input_size = build_pair_features(posteriors[0][0], posteriors[1][0]).shape[1]
    epoch_count = max(MIN_EPOCHS, min(EPOCHS, TRAINING_PAIR_COUNT // count))
    epochs = (sample_epoch() for _ in range(epoch_count))
    classifier = _fit_perceptron(input_size, epochs, seed, torch.tensor(POSITIVE_WEIGHT))
    if count < len(rows):
        held_out = (model.encode(column[count:], DEFAULT_SAMPLE_COUNT) for column in shuffled[:2])
        calibrate_threshold(classifier, *map(torch.from_numpy, held_out))
    return classifier


def calibrate_threshold(classifier: nn.Sequential, first: Tensor, second: Tensor) -> None:
    """Shift the output bias, given the latents `first` and `second` of held-out paraphrases.

    The bias rises until recall is `TARGET_RECALL`, but `MAX_UNRELATED_RATE` takes precedence.
    """
    offsets = range(1, min(len(first), 40))
    unrelated = torch.cat(
        [classifier(build_pair_features(first, second.roll(k, 0))) for k in offsets]
    )
    threshold = classifier(build_pair_features(first, second)).quantile(1 - TARGET_RECALL)
    threshold = threshold.clamp(max=0).maximum(unrelated.quantile(1 - MAX_UNRELATED_RATE))
    classifier.get_parameter("6.bias").sub_(threshold)


def _sample_crops(
    sentences: list[str], tokenizer: Tokenizer, seed: int
) -> tuple[list[str], list[str]]:
    """Return a short crop of each of `sentences`, and a second crop that mostly overlaps it."""
    random, crops, overlapping = Random(seed), [], []
    for words in map(tokenizer, sentences):
        length = min(len(words), random.randint(*CROP_LENGTHS))
        start = random.choice([0, random.randint(0, len(words) - length)])
        shifted = max(0, start + random.randint(-(length // 3), length // 3))
        crops.append(tokenizer.join(words[start : start + length]))
        overlapping.append(tokenizer.join(words[shifted : shifted + length + random.randint(0, 2)]))
    return crops, overlapping


def _fit_perceptron(
    input_size: int,
    epochs: Iterable[tuple[Tensor, Tensor]],
    seed: int,
    positive_weight: Tensor | None = None,
) -> nn.Sequential:
    """Train on the inputs and targets of each of `epochs`, which is iterated under `seed`."""
    with torch.random.fork_rng(devices=[]), flush_denormals():
        torch.manual_seed(seed)
        classifier = build_perceptron(input_size)
        for layer in classifier:
            if isinstance(layer, nn.Linear):
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)
        optimizer = torch.optim.Adam(classifier.parameters(), LEARNING_RATE, fused=True)
        compute_loss = nn.BCEWithLogitsLoss(pos_weight=positive_weight)
        for inputs, targets in epochs:
            for rows in torch.randperm(len(inputs)).split(BATCH_SIZE):
                logits = classifier(inputs.index_select(0, rows))
                optimizer.zero_grad()
                compute_loss(logits, targets[rows]).backward()
                optimizer.step()
    return classifier.eval().requires_grad_(False)


def add_classifier(
    directory: Path,
    file: Path,
    seed: int = 0,
    overwrite: bool = False,
    device: str = "auto",
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    reporter: Reporter = QUIET_REPORTER,
) -> None:
    """Train a paraphrase classifier on the pairs in `file`, and save it in `directory`."""
    with lock_directory(directory):
        model = load(directory, device)
        if (directory / CLASSIFIER_FILE).exists() and not overwrite:
            raise InputError(f"{directory} already has a paraphrase classifier. Add --overwrite.")
        labelled = read_labelled_pairs(file, read_options, reporter.log_message)
        located = labelled.iterate_with_locations()
        messages = describe_unknown_words({"the model": model.vocabulary}, located)
        reporter.log_message("\n".join(messages))
        classifier = fit_model_classifier(model, labelled, seed)
        save_classifier(directory, export_weights(classifier), model.checkpoint)
