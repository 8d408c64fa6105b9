"""Linear probes and clustering: which properties of a sentence can be read from its latent."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from svae.analysis.space import EmbeddingModel, ProgressCallback
from svae.api import Model, Sentences, to_sentence_list
from svae.errors import InputError
from svae.experiments.labels import select_labelled_rows
from svae.experiments.report import (
    Estimate,
    Models,
    Report,
    Row,
    add_untrained_models,
    estimate_statistic,
    get_fingerprints,
    get_shared_tokenizer,
)
from svae.metrics import l2_normalize
from svae.reference import ReferenceModel
from svae.text.tokenizer import Tokenizer, Words

FOLD_COUNT, CLUSTERING_RUN_COUNT = 5, 10
MAX_SENTENCES = 10_000  # per task; a larger input is sampled
SURFACE_TASKS = "length", "word content", "word order", "first word", "last word"
LENGTH_BIN_COUNT, WORD_CLASS_COUNT, STOP_WORD_COUNT = 5, 10, 20
BASELINES = TFIDF_BASELINE, MAJORITY_BASELINE = "TF-IDF", "majority class"
METHOD = (
    "Accuracy is that of a logistic regression on standardized posterior means, by stratified "
    f"{FOLD_COUNT}-fold cross-validation on at most {MAX_SENTENCES:,} distinct sentences. TF-IDF "
    "is a linear SVM on single words. V-measure, from 0 to 100, compares the labels with k-means "
    "clusters of the normalized vectors, one cluster per class; it is the mean of "
    f"{CLUSTERING_RUN_COUNT} runs, whose variation its range includes. Ranges are 95% bootstrap "
    f"intervals over sentences. Length has up to {LENGTH_BIN_COUNT} bins of about equal size. "
    "Word content "
    f"is which of {WORD_CLASS_COUNT} frequent words a sentence contains. Word order is whether two "
    "adjacent words were swapped. First word and last word use the sentences that have one of the "
    f"{WORD_CLASS_COUNT} most frequent ones. Each unknown word has its own vector."
)

Labels = Iterable[Any]


class Task(NamedTuple):
    sentences: list[str]
    classes: np.ndarray  # [n], numbered from 0
    is_clustered: bool = False


def probe(
    model: Model | Models,
    sentences: Sentences,
    labels: Labels | str,
    reference: ReferenceModel | str | Path | None = None,
) -> pd.DataFrame:
    """Return how accurately a linear classifier predicts `labels` from the latents of `sentences`.

    `model` is a model, or a dict of them by name. `labels` has one class for each sentence, or
    names one of `SURFACE_TASKS`. `reference` is a sentence-transformers model. The columns are
    features, accuracy, low and high: percentages, with a 95% interval. The rows are the models,
    their untrained networks, `reference`, TF-IDF and the majority class.
    """
    models = {model.architecture.kind.upper(): model} if isinstance(model, Model) else model
    if not (isinstance(models, Mapping) and models):
        raise InputError(f"model is {model!r}. Give the result of svae.load, or a dict of them.")
    encoders: dict[str, EmbeddingModel] = {**add_untrained_models(models)}
    if isinstance(reference, str | Path):
        encoders[str(reference)] = ReferenceModel(str(reference))
    elif reference is not None:
        encoders["reference"] = reference
    tokenizer = get_shared_tokenizer(models)
    if isinstance(labels, str):
        tasks = build_tasks(sentences, {}, [labels], tokenizer)
    else:
        tasks = {"labels": _build_label_task(sentences, labels, "labels", tokenizer)}
    return pd.DataFrame(
        [
            (row["model"], row["accuracy"], *row["accuracy_interval"])
            for row in score_tasks(encoders, tasks, tokenizer)["accuracy"]
        ],
        columns=["features", "accuracy", "low", "high"],
    ).astype({"accuracy": float})


def evaluate_probes(
    models: Models,
    sentences: Sentences,
    labels: Mapping[str, Labels] | None = None,
    surface_tasks: Sequence[str] = SURFACE_TASKS,
    references: Mapping[str, ReferenceModel] | None = None,
    on_progress: ProgressCallback = lambda fraction: None,
) -> Report:
    """Probe `models`, their untrained networks and `references`, and cluster by each of `labels`.

    `on_progress` receives the completed fraction. `build_tasks` describes the errors.
    """
    tokenizer = get_shared_tokenizer(models)
    tasks = build_tasks(sentences, labels or {}, surface_tasks, tokenizer)
    encoders: dict[str, EmbeddingModel] = {**add_untrained_models(models), **(references or {})}
    tables = score_tasks(encoders, tasks, tokenizer, on_progress=on_progress)
    return Report("probe", METHOD, get_fingerprints(models), tables)


def build_tasks(
    sentences: Sentences,
    labels: Mapping[str, Labels],
    surface_tasks: Sequence[str],
    tokenizer: Tokenizer,
) -> dict[str, Task]:
    """Build a task for each column of `labels`, and each of `surface_tasks` that has two classes.

    Raise `InputError` if a column does not hold classes, or if no task remains.
    """
    if unknown := set(surface_tasks).difference(SURFACE_TASKS):
        raise InputError(f"Unknown task {min(unknown)!r}. Choose from: {', '.join(SURFACE_TASKS)}.")
    texts = to_sentence_list(sentences)
    tasks = {
        name: _build_label_task(texts, column, name, tokenizer)._replace(is_clustered=True)
        for name, column in labels.items()
    }
    if surface_tasks:
        tokenized = (
            tokenizer.tokenize_sentence(t, f"Sentence {n}") for n, t in enumerate(texts, 1)
        )
        distinct = [*map(list, dict.fromkeys(map(tuple, tokenized)))]
        Random(0).shuffle(distinct)
        for name in surface_tasks:
            task = _build_surface_task(name, distinct[:MAX_SENTENCES], tokenizer)
            if task.classes.any():
                tasks[f"{name} (computed)" if name in labels else name] = task
    if not tasks:
        raise InputError(
            f"These sentences have fewer than 2 classes of {FOLD_COUNT} distinct sentences for "
            f"{', '.join(surface_tasks) or 'any task'}. Give more sentences, or labels."
        )
    return tasks


def score_tasks(
    encoders: Mapping[str, EmbeddingModel],
    tasks: Mapping[str, Task],
    tokenizer: Tokenizer,
    baselines: Sequence[str] = BASELINES,
    on_progress: ProgressCallback = lambda fraction: None,
) -> dict[str, list[Row]]:
    """Return the tables `accuracy` and `clustering` for `encoders` and `baselines` on `tasks`."""
    from sklearn.dummy import DummyClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import PredefinedSplit, cross_val_predict
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    tables: dict[str, list[Row]] = {"accuracy": [], "clustering": []}
    cases = [*product(tasks.items(), [*encoders, *baselines])]
    for index, ((task_name, task), name) in enumerate(cases):
        on_progress(index / len(cases))
        inputs: Any
        if name in encoders:
            inputs = encoders[name].encode(task.sentences)
            regression = LogisticRegression(alpha=10, tol=3e-3, max_iter=1_000)
            classifier = make_pipeline(StandardScaler(), regression)
        elif name == TFIDF_BASELINE:
            inputs, classifier = [*map(tokenizer, task.sentences)], build_tfidf_classifier()
        else:
            inputs, classifier = task.classes, DummyClassifier()
        # Unlike StratifiedKFold, this accepts classes that are smaller than FOLD_COUNT.
        folds = PredefinedSplit(task.classes.argsort(kind="stable").argsort() % FOLD_COUNT)
        is_correct = cross_val_predict(classifier, inputs, task.classes, cv=folds) == task.classes
        key = {"task": task_name, "model": name, "sentences": len(task.classes)}
        key["classes"] = int(task.classes.max()) + 1
        tables["accuracy"].append(key | estimate_statistic("accuracy", 100.0 * is_correct))
        if task.is_clustered and name in encoders:
            tables["clustering"].append(key | score_clusters(l2_normalize(inputs), task.classes))
        elif task.is_clustered and name == TFIDF_BASELINE:
            vectors = classifier[0].fit_transform(inputs)
            tables["clustering"].append(key | score_clusters(vectors, task.classes))
    on_progress(1.0)
    return tables


def build_tfidf_classifier(extract_terms: Callable[[Words], list[str]] = list) -> Any:
    """Return a linear SVM whose input is token lists, and whose features are `extract_terms`."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    return make_pipeline(TfidfVectorizer(analyzer=extract_terms), LinearSVC(random_state=0))


def score_clusters(vectors: Any, classes: np.ndarray) -> Row:
    """Return the mean V-measure of k-means runs on `vectors`, against `classes`."""
    from sklearn.cluster import KMeans

    runs = [
        np.column_stack(
            [classes, KMeans(classes.max() + 1, random_state=seed).fit_predict(vectors)]
        )
        for seed in range(CLUSTERING_RUN_COUNT)
    ]
    scores = [*map(compute_v_measure, runs)]
    resampled = Estimate.from_rows(runs[0], compute_v_measure).resampled
    # Repeated rows inflate mutual information, so centre the resampled values on the runs' scores.
    estimate = Estimate(np.mean(scores))
    estimate.resampled = (resampled - resampled.mean() + np.resize(scores, len(resampled))).clip(
        0, 100
    )
    return {"v_measure": estimate, "v_measure_interval": estimate.get_interval()}


def compute_v_measure(rows: np.ndarray) -> float:
    """Return `v_measure_score` of `rows` [n, 2] in percent, without its slow input checks."""
    classes, clusters = rows.T

    def compute_entropy(codes: np.ndarray) -> float:
        counts = np.bincount(codes)
        shares = counts[counts > 0] / len(codes)
        return -float(shares @ np.log(shares))

    total = compute_entropy(classes) + compute_entropy(clusters)
    joint = compute_entropy(classes * (clusters.max() + 1) + clusters)
    return 200 * (total - joint) / total if total else 100.0


def _build_label_task(
    sentences: Sentences, labels: Labels, name: str, tokenizer: Tokenizer
) -> Task:
    rows = select_labelled_rows(sentences, labels, name, tokenizer)
    is_optional = rows.groupby("label").cumcount() >= 2  # a sample keeps 2 sentences of each class
    rows = rows.iloc[np.argsort(is_optional.to_numpy(), kind="stable")[:MAX_SENTENCES]]
    return Task(rows.sentence.tolist(), pd.factorize(rows.label)[0])


def _build_surface_task(name: str, sentences: list[Words], tokenizer: Tokenizer) -> Task:
    """Label the shuffled, distinct `sentences` for the task `name`, after Conneau et al. 2018."""
    labels: Sequence[object]
    if name == "length":
        ranks = pd.Series(map(len, sentences)).rank(method="min") - 1
        labels = (ranks * LENGTH_BIN_COUNT // len(sentences)).tolist()
    elif name == "word content":
        counts = Counter(word for words in sentences for word in dict.fromkeys(words))
        start = min(STOP_WORD_COUNT, len(counts) // 2)
        targets = {word for word, _ in counts.most_common(start + WORD_CLASS_COUNT)[start:]}
        matches = (targets.intersection(words) for words in sentences)
        labels = [min(words) if len(words) == 1 else None for words in matches]
    elif name == "word order":
        random, sentences = Random(0), [words for words in sentences if len({*words}) > 1]
        sentences[1::2] = [_swap_adjacent_words(words, random) for words in sentences[1::2]]
        labels = [index % 2 for index in range(len(sentences))]
    else:
        labels = [words[0 if name == "first word" else -1] for words in sentences]
    frequent = Counter(label for label in labels if label is not None).most_common(WORD_CLASS_COUNT)
    classes = [label for label, count in frequent if count >= FOLD_COUNT]
    indices = [index for index, label in enumerate(labels) if label in classes]
    texts = [tokenizer.join(sentences[index]) for index in indices]
    return Task(texts, np.array([classes.index(labels[index]) for index in indices]))


def _swap_adjacent_words(words: Words, random: Random) -> Words:
    index = random.choice([i for i in range(len(words) - 1) if words[i] != words[i + 1]])
    return [*words[:index], words[index + 1], words[index], *words[index + 2 :]]
