"""Inference with a network that predicts the missing words of a sentence (section 4.2)."""

import math
from collections.abc import Sequence

from svae.inference.seq2seq import DEFAULT_BEAM_SIZE, DEFAULT_SAMPLE_COUNT, Output, Seq2Seq
from svae.text.gaps import find_gap_positions
from svae.text.tokenizer import MAX_SEQUENCE_LENGTH, Words, get_span_length
from svae.text.vocabulary import (
    BLANK_WORD,
    END_ID,
    NON_WORD_IDS,
    SPECIAL_WORDS,
    UNKNOWN_WORD,
)

# Neither size depends on `top_k`, so a longer list of fills starts with the shorter one.
MAX_FILL_COUNT = 100  # the beam size for an ending, and so the largest `top_k`
_PARTIAL_FILL_COUNT = 10  # fills that are extended to the next gap


class Imputer(Seq2Seq):
    def fill_blank(self, sentences: Sequence[Words], top_k: int = 1) -> list[list[Output]]:
        """Return the `top_k` best vocabulary words for the `___` in each of `sentences`."""
        latents = self.encode_sentences(sentences, DEFAULT_SAMPLE_COUNT)
        banned = END_ID, *NON_WORD_IDS
        return self.search_outputs(latents, top_k, top_k, max_words=1, banned=banned)

    def rank_word(self, question: Words, word: str) -> tuple[int, float]:
        """Return the rank and probability of `word` among the fills of the `___` in `question`."""
        latent = self.encode_sentences([question], DEFAULT_SAMPLE_COUNT)
        probabilities = self.compute_log_probs(latent, [])[0].exp()
        target = probabilities[self.vocabulary.to_ids([word])[0]]
        rank = 1 + int((probabilities[len(SPECIAL_WORDS) :] > target).sum())
        return rank, target.item()

    def fill_ending(
        self, sentences: Sequence[Words], top_k: int = 1, beam: int = DEFAULT_BEAM_SIZE
    ) -> list[list[Output]]:
        """Return the `top_k` best word sequences for the final `...` of each of `sentences`."""
        return self.search_outputs(
            self.encode_sentences(sentences, DEFAULT_SAMPLE_COUNT),
            beam,
            top_k,
            get_span_length(MAX_SEQUENCE_LENGTH),
            allow_unknown=False,
            allow_repeats=False,  # an uncertain model loops
            margin=math.inf,  # it would apply only at top_k=1
        )

    def fill_gaps(self, words: Words, top_k: int) -> list[Output]:
        """Return the `top_k` best fills for all gaps in `words`, searched from left to right.

        An imputer is trained on one gap at a time, so later gaps are encoded as `<unk>`.
        """
        gaps = find_gap_positions(words)
        fills = [self.build_output([], 0.0)]
        for gap in gaps:
            inputs = []
            for fill in fills:
                gap_words = iter([*fill.words, words[gap]])
                inputs.append(
                    [next(gap_words, UNKNOWN_WORD) if i in gaps else w for i, w in enumerate(words)]
                )
            count = top_k if gap == gaps[-1] else _PARTIAL_FILL_COUNT
            if words[gap] == BLANK_WORD:
                results = self.fill_blank(inputs, count)
            else:
                results = self.fill_ending(inputs, count, MAX_FILL_COUNT)
            extended = [
                Output(fill.words + new_words, fill.log_probability + log_probability, tokenizer)
                for fill, outputs in zip(fills, results, strict=True)
                for new_words, log_probability, tokenizer in outputs
            ]
            fills = sorted(extended, key=lambda fill: -fill.log_probability)[:count]
        return fills
