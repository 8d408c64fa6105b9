"""Evaluates latent cosines against meaning: STS-B, Figure 1 as a rate, and neighbours' topics."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np

from svae.analysis.space import EmbeddingModel
from svae.api import Model
from svae.experiments.report import (
    CLOSED_VOCABULARY_NOTE,
    Models,
    Report,
    Row,
    close_vocabularies,
    estimate_statistic,
    get_fingerprints,
)
from svae.files.examples import load_example_sentences, load_triplets
from svae.files.pairs import Pairs
from svae.metrics import compute_cosine_matrix, compute_paired_cosines, compute_spearman
from svae.reference import ReferenceModel
from svae.text.embeddings import EmbeddingTable
from svae.training.paraphrase import add_negatives

MEAN_BASELINE, WEIGHTED_BASELINE = "mean of word vectors", "weighted mean of word vectors"
SMOOTHING = 0.001
NEIGHBOUR_COUNT = 5
METHOD = (
    "Spearman is the rank correlation between the pairs' scores and the cosines of their "
    "posterior means. A triplet is a model-written sentence, a paraphrase of it, and a sentence "
    "with the opposite meaning but the same ending; prefers meaning is the percentage in which "
    "the paraphrase has the higher cosine. Same topic is the percentage of each example's "
    f"{NEIGHBOUR_COUNT} nearest neighbours by cosine that share its topic; the examples are "
    "model-written and model-labelled. Ranges are 95% bootstrap intervals. The baselines average "
    f"the first model's centred word vectors, either uniformly or with weights {SMOOTHING} / "
    f"({SMOOTHING} + relative frequency). {CLOSED_VOCABULARY_NOTE}"
)

EncodeFunction = Callable[[list[str]], np.ndarray]
Encoders = Mapping[str, EncodeFunction]

_CACHE_SIZE = 16


def evaluate_similarity(
    models: Models,
    files: Mapping[str, Pairs],
    references: Mapping[str, ReferenceModel] | None = None,
) -> Report:
    table = next(iter(models.values())).checkpoint.embeddings
    extra_encoders = {name: reference.encode for name, reference in (references or {}).items()}
    return compare_encoders(models, files, extra_encoders | build_baselines(table))


def compare_encoders(
    models: Models, files: Mapping[str, Pairs], extra_encoders: Encoders | None = None
) -> Report:
    encoders: dict[str, EncodeFunction] = {
        n: m.encode for n, m in close_vocabularies(models).items()
    }
    encoders |= extra_encoders or {}
    tables = {
        "correlation": [
            {"model": name, "file": file} | score_correlation(encode, pairs)
            for file, pairs in files.items()
            for name, encode in encoders.items()
        ],
        "triplets": [{"model": name} | score_triplets(encode) for name, encode in encoders.items()],
        "topics": [{"model": name} | score_topics(encode) for name, encode in encoders.items()],
    }
    return Report("similarity", METHOD, get_fingerprints(models), tables)


def build_baselines(table: EmbeddingTable) -> dict[str, EncodeFunction]:
    return {
        MEAN_BASELINE: partial(compute_mean_vectors, table, weighted=False),
        WEIGHTED_BASELINE: partial(compute_mean_vectors, table, weighted=True),
    }


def compute_mean_vectors(
    table: EmbeddingTable, sentences: Sequence[str], weighted: bool
) -> np.ndarray:
    vectors = table.vectors.astype(np.float32)
    vectors -= vectors.mean(axis=0)
    if weighted:
        vectors *= (SMOOTHING / (SMOOTHING + table.counts / table.counts.sum()))[:, None]
    ids = (table.vocabulary.to_ids(table.tokenizer(sentence)) for sentence in sentences)
    return np.array([vectors[row].mean(axis=0) for row in ids])


def score_correlation(encode: EncodeFunction, pairs: Pairs) -> Row:
    cosines = compute_paired_cosines(encode(pairs.first), encode(pairs.second))
    points = np.column_stack([cosines, pairs.values])
    spearman = estimate_statistic("spearman", points, lambda rows: compute_spearman(*rows.T))
    return {"pairs": len(pairs)} | spearman


def score_triplets(encode: EncodeFunction) -> Row:
    """Return the percentage of triplets in which `encode` puts the paraphrase nearer."""
    anchor, meaning, ending = (encode(list(texts)) for _, texts in load_triplets().items())
    is_nearer = compute_paired_cosines(anchor, meaning) > compute_paired_cosines(anchor, ending)
    return {"triplets": len(anchor)} | estimate_statistic("prefers_meaning", 100.0 * is_nearer)


def score_topics(encode: EncodeFunction) -> Row:
    """Compute the percentage of each example's nearest neighbours that have its topic."""
    examples = load_example_sentences()
    vectors, topics = encode(examples.sentence.tolist()), examples.topic.to_numpy()
    similarities = compute_cosine_matrix(vectors, vectors)
    np.fill_diagonal(similarities, -np.inf)
    neighbours = np.argpartition(-similarities, NEIGHBOUR_COUNT)[:, :NEIGHBOUR_COUNT]
    shares = 100 * (topics[neighbours] == topics[:, None]).mean(axis=1)
    return {"sentences": len(shares)} | estimate_statistic("same_topic", shares)


class Triplet(NamedTuple):
    sentence: str
    same_meaning: str
    same_ending: str


class CorruptionRates(NamedTuple):
    """The fractions of the example paraphrases that the classifier rejects."""

    detection_rate: float  # with 20% of the words replaced
    false_alarm_rate: float  # unmodified


@cache
def load_shuffled_triplets() -> list[Triplet]:
    """Return all the triplets in a fixed random order, which depends on no model."""
    rows = load_triplets().sample(frac=1, random_state=0)
    return [Triplet(*row) for row in rows.itertuples(index=False)]


@lru_cache(_CACHE_SIZE)
def measure_triplet_accuracy(model: EmbeddingModel) -> float:
    """Return the fraction of triplets in which `model` puts the paraphrase nearer."""
    return score_triplets(model.encode)["prefers_meaning"] / 100


def corrupt_sentence(model: Model, sentence: str, seed: int) -> str:
    """Replace a fifth of the words of `sentence` with random words of `model` (section 4.3)."""
    pair = Pairs([sentence], [sentence], np.ones(1))
    return add_negatives(pair, model.checkpoint.embeddings, seed).second[-1]


@lru_cache(_CACHE_SIZE)
def measure_corruption_rates(model: Model) -> CorruptionRates:
    """Run the classifier of `model` on the example paraphrases, corrupted and unmodified."""
    first, second, _ = map(list, zip(*load_shuffled_triplets(), strict=True))
    pairs = add_negatives(Pairs(first, second, np.ones(len(first))), model.checkpoint.embeddings, 0)
    flagged = model.paraphrase(pairs.first, pairs.second) < 0.5
    return CorruptionRates(flagged[pairs.values == 0].mean(), flagged[pairs.values == 1].mean())
