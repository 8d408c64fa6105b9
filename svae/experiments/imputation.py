"""Section 4.2: Table 5, a gap at any position, and n-gram baselines."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from random import Random

import numpy as np

from svae.errors import InputError
from svae.experiments.generation import EXAMPLES_METHOD, shuffle_examples
from svae.experiments.report import (
    CLOSED_VOCABULARY_NOTE,
    Estimate,
    EvaluationSet,
    Models,
    Report,
    Row,
    estimate_bleu,
    get_fingerprints,
)
from svae.inference.imputer import Imputer
from svae.metrics import compute_bleu
from svae.progress import QUIET_REPORTER, Reporter
from svae.text.corpus import Corpus
from svae.text.gaps import ENDING_SCENARIO, find_gap_positions, infer_ending_length, mask_tokens
from svae.text.tokenizer import Words
from svae.text.vocabulary import REST_WORD

UNIGRAM_BASELINE, NGRAM_BASELINE = "commonest word", "word counts"
BLANK_SCENARIOS = {"scenario_1": 1, "scenario_2": 2, "anywhere": 4}
METHOD = (
    "Scenario 1 masks the last word, scenario 2 a random word in the last 20% of the sentence, "
    "scenario 3 the entire last 20%, and anywhere a random word at any position. Single words are "
    "scored by accuracy; an out-of-vocabulary word is always an error for a model. The paper does "
    "not state whether scenario 3's BLEU covers the masked span or the whole sentence, so both "
    "are reported, with the whole-sentence BLEU of an empty completion (adding nothing). The "
    "commonest word baseline always predicts the most frequent word. The word counts baseline is "
    "an n-gram model that backs off from four context words to one. Baselines infer the span "
    "length from the unmasked prefix; a model generates until it ends the span. Sentences have 2 "
    f"to 39 words. {CLOSED_VOCABULARY_NOTE}"
)

Filler = Callable[[Sequence[Words]], list[Words]]
Scorer = Callable[[Filler, list[Words]], Row]

# The offsets of the context words that must match, in back-off order.
_WIDE_CONTEXTS = (-3, -2, -1, 1), (-2, -1, 1, 2), (-2, -1, 1), (-1, 1, 2)
CONTEXTS = *_WIDE_CONTEXTS, (-1, 1), (-2, -1), (-1,), (1,)
_MAX_OFFSET = 3
_EDGE = -1  # a position outside the sentence
_UNSEEN = -2  # an out-of-vocabulary word or an unfilled gap
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class NgramFiller:
    """A back-off n-gram gap filler. With no `contexts`, it predicts the most frequent word."""

    def __init__(self, corpus: Corpus, contexts: Sequence[tuple[int, ...]] = CONTEXTS) -> None:
        self.words = corpus.words
        self.ids = {word: index for index, word in enumerate(corpus.words)}
        self.word_bits = np.uint64(len(corpus.words).bit_length())
        padding = _MAX_OFFSET * (1 + np.repeat(np.arange(len(corpus)), corpus.lengths))
        positions = np.arange(len(corpus.tokens)) + padding
        stream = np.full(positions[-1] + 1 + _MAX_OFFSET, _EDGE, dtype=np.int32)
        stream[positions] = corpus.tokens
        self.tables = {
            offsets: self._build_table(stream, positions, offsets) for offsets in contexts
        }

    def fill_gap(self, question: Words) -> Words:
        """Predict the words of the gap in `question`. The prefix determines an ending's length."""
        (gap,) = find_gap_positions(question)
        size = infer_ending_length(gap) if question[gap] == REST_WORD else 1
        ids = [self.ids.get(word, _UNSEEN) for word in question]
        ids[gap : gap + 1] = [_UNSEEN] * size
        stream = np.array([_EDGE] * _MAX_OFFSET + ids + [_EDGE] * _MAX_OFFSET)
        positions = range(_MAX_OFFSET + gap, _MAX_OFFSET + gap + size)
        for position in positions:
            stream[position] = self._predict_word(stream, position)
        return [self.words[stream[position]] for position in positions]

    def _predict_word(self, stream: np.ndarray, position: int) -> int:
        for offsets, (keys, best) in self.tables.items():
            (key,) = self._hash_contexts(stream, np.array([position]), offsets)
            if (index := keys.searchsorted(key)) < len(keys) and keys[index] == key:
                return int(best[index])
        return 0

    def _hash_contexts(
        self, stream: np.ndarray, positions: np.ndarray, offsets: tuple[int, ...]
    ) -> np.ndarray:
        """Hash the words at `offsets` from each of `positions`, leaving bits for a word id."""
        keys = np.zeros(len(positions), dtype=np.uint64)
        for offset in offsets:
            neighbours = stream[positions + offset].astype(np.uint64)
            keys = (keys ^ (keys >> np.uint64(29)) ^ neighbours) * _HASH_MULTIPLIER
        return keys >> self.word_bits

    def _build_table(
        self, stream: np.ndarray, positions: np.ndarray, offsets: tuple[int, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return sorted context keys and each one's most frequent word (lowest id on a tie)."""
        contexts = self._hash_contexts(stream, positions, offsets)
        packed = contexts << self.word_bits | stream[positions].astype(np.uint64)
        packed, counts = np.unique(packed, return_counts=True)
        keys = packed >> self.word_bits
        words = (packed - (keys << self.word_bits)).astype(np.int64)
        group_starts = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]])
        best = np.minimum.reduceat(words - counts * len(self.words), group_starts) % len(self.words)
        return keys[group_starts], best.astype(np.int32)


def evaluate_imputation(
    models: Models,
    datasets: Sequence[EvaluationSet],
    corpus: Corpus | None = None,
    reporter: Reporter = QUIET_REPORTER,
    scorers: Sequence[Scorer] = (),
) -> Report:
    """Score the imputers of `models`, and baselines fitted on their training text `corpus`."""
    fillers = {name: partial(_fill_with_imputer, model.imputer) for name, model in models.items()}
    if corpus:
        fillers[UNIGRAM_BASELINE] = partial(_fill_with_ngrams, NgramFiller(corpus, ()))
        fillers[NGRAM_BASELINE] = partial(_fill_with_ngrams, NgramFiller(corpus))
    rows = [
        {"model": name} | dataset.columns | score_filler(fillers[name], dataset, scorers)
        for dataset, name in reporter.track_items("Filling", list(product(datasets, fillers)))
    ]
    return Report("imputation", METHOD, get_fingerprints(models, imputers=True), {"scores": rows})


def evaluate_gaps(models: Models) -> Report:
    """Run the imputers of `models` on two random examples of each scenario, as in Table 6."""
    random, rows = Random(0), []
    sentences = (words for words in shuffle_examples() if len(words) >= 10)
    for scenario, words in zip((1, 1, 2, 2, 3, 3), sentences, strict=False):
        question, reference = map(" ".join, mask_tokens(words, scenario, random))
        for name, model in models.items():
            prediction = model.impute(question, 1).text[0]
            rows.append(
                {"model": name, "question": question, "truth": reference, "guess": prediction}
            )
    return Report("gaps", EXAMPLES_METHOD, get_fingerprints(models, imputers=True), {"gaps": rows})


def score_filler(fill: Filler, dataset: EvaluationSet, scorers: Sequence[Scorer] = ()) -> Row:
    """Score `fill` on `dataset` with `scorers`, by default on both blanks and endings."""
    sentences = [words for words in dataset.sentences if len(words) > 1]
    if not sentences:
        raise InputError(f"{dataset.name} has only single words. Give sentences of two or more.")
    row: Row = {"sentences": len(sentences)}
    for scorer in scorers or (score_blanks, score_endings):
        row |= scorer(fill, sentences)
    return row


def score_blanks(fill: Filler, sentences: list[Words]) -> Row:
    row: Row = {}
    for name, scenario in BLANK_SCENARIOS.items():
        masked, references = _mask_sentences(sentences, scenario)
        is_correct = [a == b for a, b in zip(fill(masked), references, strict=True)]
        row[name] = Estimate.from_rows(100.0 * np.array(is_correct))
    return row


def score_endings(fill: Filler, sentences: list[Words]) -> Row:
    masked, references = _mask_sentences(sentences, ENDING_SCENARIO)
    prefixes, endings = [words[:-1] for words in masked], fill(masked)
    completed = [prefix + ending for prefix, ending in zip(prefixes, endings, strict=True)]
    return {
        "span_bleu": estimate_bleu(endings, references)["bleu"],
        "whole_bleu": estimate_bleu(completed, sentences)["bleu"],
        "adding_nothing": compute_bleu(prefixes, sentences),
    }


def _mask_sentences(sentences: list[Words], scenario: int) -> tuple[list[Words], list[Words]]:
    random = Random(0)  # every model gets the same masks
    pairs = [mask_tokens(words, scenario, random) for words in sentences]
    return [masked for masked, _ in pairs], [reference for _, reference in pairs]


def _fill_with_imputer(imputer: Imputer, questions: Sequence[Words]) -> list[Words]:
    fill = imputer.fill_ending if questions[0][-1] == REST_WORD else imputer.fill_blank
    return [outputs[0].words for outputs in fill(questions)]


def _fill_with_ngrams(filler: NgramFiller, questions: Sequence[Words]) -> list[Words]:
    return [filler.fill_gap(question) for question in questions]
