"""Evaluates interpolation and sampling from the prior, which the paper does not measure."""

from collections.abc import Sequence
from itertools import chain, islice
from random import Random

import numpy as np

from svae.api import Model
from svae.errors import InputError
from svae.experiments.report import (
    CLOSED_VOCABULARY_NOTE,
    EvaluationSet,
    Models,
    Report,
    Row,
    close_vocabularies,
    estimate_bleu,
    get_fingerprints,
    iterate_cases,
)
from svae.files.examples import load_example_sentences
from svae.inference.seq2seq import DEFAULT_BEAM_SIZE, DEFAULT_SAMPLE_COUNT
from svae.metrics import compute_accuracy
from svae.progress import QUIET_REPORTER, Reporter
from svae.text.corpus import Corpus
from svae.text.tokenizer import Words, tokenize

SHORT_LENGTHS = range(5, 15)  # words
SENTENCE_COUNT = 400
REAL_SENTENCES = "real sentences"
METHOD = (
    f"The sentences are a seeded random subset of those with {SHORT_LENGTHS[0]} to "
    f"{SHORT_LENGTHS[-1]} words. Decoding uses beam size {DEFAULT_BEAM_SIZE}. A reconstruction is "
    "decoded from the posterior mean, a midpoint from the average of two posterior means, and a "
    "sample from the standard Gaussian, without <unk>. Seen is the percentage of output trigrams "
    "that occur in the training text; repetition and frequent phrases inflate it, so read it with "
    "the other columns. "
    "A blend is a midpoint that differs from both endpoints and their reconstructions, "
    "and shares a word with each endpoint. An output repeats if it contains a trigram twice, or a "
    "word or bigram twice in succession. A copy is a training sentence. The baseline uses real "
    f"sentences from the same subset as outputs. {CLOSED_VOCABULARY_NOTE}"
)

EXAMPLE_COUNT = 10  # of samples, and of midpoints
JOIN_COUNTS = 1, 1, 2, 3  # short sentences concatenated into each reconstruction input
WALK_ENDPOINTS = "i do not want to go home", "the company said it would cut more jobs"
EXAMPLES_METHOD = (
    "The outputs are not selected for quality. Every model receives the same seeded random subset "
    "of the model-written example sentences, some concatenated into longer inputs, and the same "
    f"samples from the standard Gaussian, without <unk>. {CLOSED_VOCABULARY_NOTE}"
)


class NgramIndex:
    """An index of the trigrams and sentences of a corpus, used as a proxy for fluency."""

    def __init__(self, corpus: Corpus) -> None:
        self._ids = {word: index for index, word in enumerate(corpus.words)}
        self._unknown_id = len(corpus.words)  # the id of any word that the corpus lacks
        tokens = np.asarray(corpus.tokens, dtype=np.int32)
        self._trigrams = np.sort(self._hash_trigrams(tokens, corpus.lengths))
        text, ends = tokens.tobytes(), (tokens.itemsize * np.cumsum(corpus.lengths)).tolist()
        hashes = (hash(text[start:end]) for start, end in zip([0, *ends], ends, strict=False))
        self._sentences = np.sort(np.fromiter(hashes, np.int64))

    def compute_trigram_share(self, sentences: Sequence[Words]) -> float:
        """Return the percentage of the trigrams of `sentences` in the corpus, or 0 without any."""
        tokens = self._to_ids([word for words in sentences for word in words])
        keys = self._hash_trigrams(tokens, np.array([*map(len, sentences)]))
        return 100 * float(_is_in_sorted(keys, self._trigrams).mean()) if len(keys) else 0.0

    def has_sentence(self, words: Words) -> bool:
        keys = np.array([hash(self._to_ids(words).tobytes())])
        return bool(_is_in_sorted(keys, self._sentences)[0])

    def _to_ids(self, words: Words) -> np.ndarray:
        return np.array([self._ids.get(word, self._unknown_id) for word in words], dtype=np.int32)

    def _hash_trigrams(self, tokens: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Return an integer key for each trigram of `tokens` that lies within one sentence."""
        base = self._unknown_id + 1
        keys = (tokens[:-2].astype(np.int64) * base + tokens[1:-1]) * base + tokens[2:]
        sentence = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
        return keys[sentence[:-2] == sentence[2:]]


def _is_in_sorted(keys: np.ndarray, sorted_keys: np.ndarray) -> np.ndarray:
    return sorted_keys.searchsorted(keys, "left") < sorted_keys.searchsorted(keys, "right")


def evaluate_generation(
    models: Models,
    datasets: Sequence[EvaluationSet],
    ngrams: NgramIndex | None,
    count: int = SENTENCE_COUNT,
    text_count: int = 0,
    reporter: Reporter = QUIET_REPORTER,
) -> Report:
    """Score `count` reconstructions and half as many midpoints and samples; list `text_count`.

    Without `ngrams`, the columns that need the training text are omitted.
    """
    tables: dict[str, list[Row]] = {"short": [], "midpoints": [], "samples": [], "texts": []}
    for key, model, dataset in iterate_cases(models, datasets, reporter):
        references = _sample_short_sentences(dataset, count)
        latents = model.encode([*map(model.tokenizer.join, references)])
        outputs = _decode_words(model, latents)
        midpoints = _decode_words(model, (latents[0::2] + latents[1::2]) / 2)
        prior = model.autoencoder.sample_prior(len(midpoints), seed=0)
        samples = model.autoencoder.decode_latents(prior, allow_unknown=False)
        scores = {
            "sentences": len(references),
            **estimate_bleu(outputs, references),
            "exact": compute_accuracy(outputs, references),
            "kl": model.autoencoder.compute_posterior(references).compute_kl().mean().item(),
        }
        tables["short"].append(key | scores)
        tables["midpoints"].append(key | score_midpoints(midpoints, references, outputs, ngrams))
        tables["samples"].append(key | score_samples(samples, ngrams))
        columns = "first", "midpoint", "second", "sample"
        examples = zip(references[0::2], midpoints, references[1::2], samples, strict=True)
        for texts in islice(examples, text_count):
            cells = dict(zip(columns, map(model.tokenizer.join, texts), strict=True))
            tables["texts"].append({"model": key["model"]} | cells)
    return Report("generation", METHOD, get_fingerprints(models), tables)


def evaluate_baseline(
    datasets: Sequence[EvaluationSet], ngrams: NgramIndex, count: int = SENTENCE_COUNT
) -> Report:
    """Score real sentences of `datasets` as if they were midpoints and samples."""
    tables: dict[str, list[Row]] = {"midpoints": [], "samples": []}
    for dataset in datasets:
        references = _sample_short_sentences(dataset, count)
        key = {"model": REAL_SENTENCES, "file": dataset.name}
        others = [*references[2::2], references[0]]
        tables["midpoints"].append(key | score_midpoints(others, references, references, ngrams))
        tables["samples"].append(key | score_samples(others, ngrams))
    return Report("generation", METHOD, {}, tables)


def evaluate_examples(models: Models) -> Report:
    """Decode random examples with `models`, as in Tables 3 and 4, with midpoints and samples."""
    short = [words for words in shuffle_examples() if len(words) in SHORT_LENGTHS]
    ends = [" ".join(words) for words in short[: 2 * EXAMPLE_COUNT]]
    references = [" ".join(chain(*(short.pop() for _ in range(count)))) for count in JOIN_COUNTS]
    tables: dict[str, list[Row]] = {}

    def add_rows(table: str, name: str, **columns: list[str]) -> None:
        for texts in zip(*columns.values(), strict=True):
            row = {"model": name} | dict(zip(columns, texts, strict=True))
            tables.setdefault(table, []).append(row)

    for name, model in close_vocabularies(models).items():
        latents = model.encode(ends)
        midpoints = model.decode((latents[0::2] + latents[1::2]) / 2)
        outputs = model.reconstruct(references, samples=DEFAULT_SAMPLE_COUNT)
        samples = model.decode(model.autoencoder.sample_prior(EXAMPLE_COUNT), allow_unknown=False)
        add_rows("reconstructions", name, truth=references, output=outputs)
        add_rows("midpoints", name, first=ends[0::2], midpoint=midpoints, second=ends[1::2])
        add_rows("samples", name, sample=samples)
        add_rows("walk", name, step=model.interpolate(*WALK_ENDPOINTS))
    return Report("examples", EXAMPLES_METHOD, get_fingerprints(models), tables)


def shuffle_examples() -> list[Words]:
    sentences = [*map(tokenize, load_example_sentences().sentence)]
    Random(0).shuffle(sentences)
    return sentences


def score_midpoints(
    midpoints: Sequence[Words],
    ends: Sequence[Words],
    decoded: Sequence[Words],
    ngrams: NgramIndex | None,
) -> Row:
    """Score `midpoints[i]` against `ends[2i]`, `ends[2i + 1]` and their `decoded` outputs."""
    blends, from_ends = [], []
    for index, words in enumerate(midpoints):
        pair = slice(2 * index, 2 * index + 2)
        first, second = map(set, ends[pair])
        is_new = words not in (*ends[pair], *decoded[pair])
        blends.append(is_new and not first.isdisjoint(words) and not second.isdisjoint(words))
        from_ends += [word in first or word in second for word in words]
    scores = {"blends": _to_percent(blends), "words_from_ends": _to_percent(from_ends)}
    return _score_fluency(midpoints, ngrams) | scores


def score_samples(samples: Sequence[Words], ngrams: NgramIndex | None) -> Row:
    row = _score_fluency(samples, ngrams)
    row["distinct"] = 100 * len({*map(tuple, samples)}) / len(samples)
    if ngrams:
        is_degenerate = [has_repeat(words) or ngrams.has_sentence(words) for words in samples]
        row["repeats_or_copies"] = _to_percent(is_degenerate)
    return row


def has_repeat(words: Words) -> bool:
    trigrams = list(zip(words, words[1:], words[2:], strict=False))
    return len(set(trigrams)) < len(trigrams) or any(
        words[start : start + size] == words[start + size : start + 2 * size]
        for size in (1, 2)
        for start in range(len(words))
    )


def _score_fluency(texts: Sequence[Words], ngrams: NgramIndex | None) -> Row:
    return {
        "texts": len(texts),
        "mean_words": sum(map(len, texts)) / len(texts),
        **({"seen": ngrams.compute_trigram_share(texts)} if ngrams else {}),
        "repeats": _to_percent([*map(has_repeat, texts)]),
    }


def _sample_short_sentences(dataset: EvaluationSet, count: int) -> list[Words]:
    """Sample up to `count` short sentences of `dataset`: an even number, to form pairs."""
    sentences = dataset.sample_subset(count, SHORT_LENGTHS).sentences
    if len(sentences) < 2:
        raise InputError(
            f"{dataset.name} has fewer than two sentences of {SHORT_LENGTHS[0]} to "
            f"{SHORT_LENGTHS[-1]} words. Give more short sentences."
        )
    return sentences[: len(sentences) // 2 * 2]


def _decode_words(model: Model, latents: np.ndarray) -> list[Words]:
    return [*map(model.tokenizer.split_output, model.decode(latents))]


def _to_percent(flags: Sequence[bool]) -> float:
    return 100 * sum(flags) / len(flags)
