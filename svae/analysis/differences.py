"""Aligns decoded outputs with their inputs: reconstructions (Tables 3 and 4) and imputations."""

from itertools import takewhile, zip_longest
from typing import NamedTuple

import numpy as np

from svae.api import Model
from svae.inference.autoencoder import Autoencoder
from svae.inference.seq2seq import DEFAULT_BEAM_SIZE, Output
from svae.metrics import align_spans, compute_bleu
from svae.text.gaps import find_gap_positions, parse_gaps
from svae.text.tokenizer import Words
from svae.text.vocabulary import REST_WORD, Vocabulary


class AlignedPair(NamedTuple):
    """A reference word and the output word that is aligned with it."""

    reference: str | None  # None where the model added a word
    output: str | None  # None where it dropped one

    @property
    def is_match(self) -> bool:
        return self.reference == self.output


class Comparison(NamedTuple):
    """A decoded output and the words of the sentence that it should reproduce."""

    output: Output
    reference: Words

    @property
    def columns(self) -> list[AlignedPair]:
        return align_words(self.reference, self.output.words)

    @property
    def bleu(self) -> float:
        return compute_bleu([self.output.words], [self.reference])

    @property
    def match_count(self) -> int:
        return sum(column.is_match for column in self.columns)

    @property
    def insertion_count(self) -> int:
        """The number of output words that are aligned with no reference word."""
        return sum(column.reference is None for column in self.columns)

    @property
    def summary(self) -> str:
        added = f", {self.insertion_count} added" if self.insertion_count else ""
        return f"{self.match_count} of {len(self.reference)} words{added}"

    def has_errors(self, vocabulary: Vocabulary) -> bool:
        """Return whether the output differs, but for `<unk>` for words outside `vocabulary`."""
        masked = vocabulary.to_words(vocabulary.to_ids(self.reference))
        return self.output.words not in (self.reference, masked)


def align_words(reference: Words, output: Words) -> list[AlignedPair]:
    """Align the words of `output` with those of `reference`."""
    return [
        AlignedPair(*pair)
        for _, reference_words, output_words in align_spans(output, reference)
        for pair in zip_longest(reference_words, output_words)
    ]


def compare(
    model: Model, sentence: str, beam: int = DEFAULT_BEAM_SIZE, samples: int = 0, keep: int = 1
) -> list[Comparison]:
    """Return the `keep` best reconstructions of `sentence` by `model`, best first.

    The search has width `beam`. It decodes the posterior mean, or the mean of `samples` draws.
    Raises `InputError` if the sentence cannot be encoded or a count is out of range.
    """
    reference = model.tokenizer.tokenize_sentence(sentence)
    outputs = model.candidates(sentence, beam, samples, keep)
    return [Comparison(output, reference) for output in outputs]


def decode_and_compare(
    autoencoder: Autoencoder, latents: np.ndarray, words: Words
) -> list[Comparison]:
    """Decode `latents` [B, Z] by beam search, and compare each best output with `words`.

    An output can contain the unknown words of `words`. The search is slow, so it skips the
    leading latents that provably decode to `words`.
    """
    exact = (autoencoder.try_exact_reconstruction(latent[None], words) for latent in latents)
    copies = list(filter(None, takewhile(bool, exact)))
    rest = latents[len(copies) :]
    searched = [best for (best,) in autoencoder.search_outputs(rest, sources=[words] * len(rest))]
    return [Comparison(output, words) for output in copies + searched]


class Suggestion(NamedTuple):
    """An imputer's output, inserted into its sentence."""

    fill: Output  # the missing words alone
    words: Words  # the whole sentence
    fill_positions: list[int]  # of the imputed words, in `words`


def suggest_fills(model: Model, sentence: str, count: int = DEFAULT_BEAM_SIZE) -> list[Suggestion]:
    """Return the `count` best results of `model.impute` for the gaps in `sentence`."""
    question = parse_gaps(sentence, tokenizer=model.tokenizer)
    return [insert_fill(question, fill) for fill in model.imputer.fill_gaps(question, count)]


def insert_fill(question: Words, fill: Output) -> Suggestion:
    """Insert `fill` into `question`: one word for each blank, and the rest for an ending."""
    gaps = find_gap_positions(question)
    if question[-1] == REST_WORD:
        question = question + [REST_WORD] * (len(fill.words) - len(gaps))
        gaps = find_gap_positions(question)
    missing = dict(zip(gaps, fill.words, strict=True))
    return Suggestion(fill, [missing.get(index, word) for index, word in enumerate(question)], gaps)
