"""Equal-length training batches, built on the CPU."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import pad

from svae.errors import InputError
from svae.text.corpus import Corpus
from svae.text.gaps import ENDING_SCENARIO, get_mask_window
from svae.text.tokenizer import MAX_SEQUENCE_LENGTH
from svae.text.vocabulary import BLANK_ID, END_ID, REST_ID, UNKNOWN_ID, Vocabulary
from svae.training.settings import Settings

SCENARIO_PROBABILITIES = {1: 0.2, 2: 0.2, 4: 0.4, ENDING_SCENARIO: 0.2}
SNIPPET_LENGTHS = (1, 1, 2, 2, 3, 4, 5, 7)  # in tokens


class Batch(NamedTuple):
    source: Tensor  # [B, T], the encoder input
    previous: Tensor  # [B, target length], the decoder input
    target: Tensor  # [B, target length], the expected decoder output

    @classmethod
    def from_target(cls, source: Tensor, target: Tensor) -> "Batch":
        """Build a batch whose decoder input is `target` shifted right, starting with `END_ID`."""
        return cls(source, pad(target[:, :-1], (1, 0), value=END_ID), target)

    @classmethod
    def from_sentences(cls, ids: Tensor) -> "Batch":
        return cls.from_target(ids, append_token(ids, END_ID))

    def slice_rows(self, rows: slice) -> "Batch":
        return Batch(*(part[rows] for part in self))

    def to_device(self, device: torch.device) -> "Batch":
        """Copy the batch to `device`, asynchronously from pinned memory on CUDA."""
        is_cuda = device.type == "cuda"
        parts = (part.contiguous().pin_memory() if is_cuda else part for part in self)
        return Batch(*(part.to(device, non_blocking=is_cuda) for part in parts))


class BatchSampler:
    """Samples length buckets without replacement. `sample_offsets` is the resume state."""

    def __init__(
        self, corpus: Corpus, rows: np.ndarray, vocabulary: Vocabulary, settings: Settings
    ) -> None:
        self.settings = settings
        self.tokens = torch.from_numpy(corpus.tokens)
        self.to_vocabulary = torch.tensor(vocabulary.to_ids(corpus.words))
        self.counts = torch.tensor(1 + corpus.count_token_ids(vocabulary), dtype=torch.float32)

        if settings.known_only:
            rows = _filter_known_rows(corpus, rows, vocabulary)
        lengths = corpus.lengths[rows]
        self.lengths, self.sizes = np.unique(lengths, return_counts=True)
        self.starts = [corpus.starts[rows[lengths == length]] for length in self.lengths]
        # Weights grow with length, as long sentences are harder. They are capped at the length
        # that covers 90% of the tokens, so that a few outliers cannot dominate.
        cumulative_tokens = np.cumsum(self.lengths * self.sizes)
        cap = self.lengths[cumulative_tokens.searchsorted(0.9 * cumulative_tokens[-1])]
        self.length_weights = np.minimum(1, self.lengths / cap) ** settings.length_bias
        self.sample_offsets = np.zeros_like(self.sizes)
        self._permutations: dict[int, tuple[int, Tensor]] = {}

    @property
    def steps_per_epoch(self) -> float:
        return float((self.sizes / self._get_batch_sizes(self.lengths)).sum())

    def sample_sentences(self, rng: Generator, crop: int = MAX_SEQUENCE_LENGTH) -> Tensor:
        """Return the next sentences [B, T], cropped to `crop` tokens at random offsets."""
        starts, length, width = self._sample_bucket(rng, crop)
        return self._gather_tokens(starts + torch.randint_like(starts, length - width + 1), width)

    def sample_gap_batch(self, rng: Generator, crop: int = MAX_SEQUENCE_LENGTH) -> Batch:
        """Return an imputation batch (section 4.2.1). `crop` keeps the end of each sentence."""
        starts, length, width = self._sample_bucket(rng, crop)
        scenarios, probabilities = zip(*SCENARIO_PROBABILITIES.items(), strict=True)
        scenario = int(rng.choice(scenarios, p=probabilities))
        tail = get_mask_window(scenario, length)
        if scenario == ENDING_SCENARIO:
            width = min(length, width + tail - 1)
        ids = self._gather_tokens(starts + length - width, width)
        if scenario == ENDING_SCENARIO:
            prefix, ending = ids[:, :-tail], ids[:, -tail:]
            return Batch.from_target(append_token(prefix, REST_ID), append_token(ending, END_ID))
        position = torch.randint_like(ids[:, :1], max(0, width - tail), width)
        return Batch.from_target(ids.scatter(1, position, BLANK_ID), ids.gather(1, position))

    def _sample_bucket(self, rng: Generator, crop: int) -> tuple[Tensor, int, int]:
        """Return the next batch's start offsets, sentence length, and width after `crop`."""
        if rng.random() < self.settings.snippet_rate:
            # Very short sentences are rare, and their document vectors have the largest norms.
            crop = int(rng.choice(SNIPPET_LENGTHS))
        widths = np.minimum(self.lengths, crop)
        batch_sizes = self._get_batch_sizes(widths)
        weights = self.length_weights * self.sizes / batch_sizes
        bucket = int(rng.choice(len(batch_sizes), p=weights / weights.sum()))
        starts = self._take_batch(bucket, int(batch_sizes[bucket]))
        return starts, int(self.lengths[bucket]), int(widths[bucket])

    def _get_batch_sizes(self, widths: np.ndarray) -> np.ndarray:
        requested = self.settings.batch_sentences or self.settings.batch_tokens // (widths + 1)
        return np.clip(requested, 1, self.sizes)

    def _take_batch(self, bucket: int, batch_size: int) -> Tensor:
        size = int(self.sizes[bucket])
        epoch, offset = divmod(int(self.sample_offsets[bucket]), size)
        if offset + batch_size > size:
            epoch, offset = epoch + 1, 0
        if bucket not in self._permutations or self._permutations[bucket][0] != epoch:
            rng = np.random.default_rng([self.settings.seed, bucket, epoch])
            shuffled = torch.from_numpy(rng.permutation(self.starts[bucket]))
            self._permutations[bucket] = epoch, shuffled
        self.sample_offsets[bucket] = epoch * size + offset + batch_size
        return self._permutations[bucket][1][offset : offset + batch_size]

    def _gather_tokens(self, starts: Tensor, width: int) -> Tensor:
        positions = starts[:, None] + torch.arange(width)
        return self.to_vocabulary[self.tokens[positions]]


def _filter_known_rows(corpus: Corpus, rows: np.ndarray, vocabulary: Vocabulary) -> np.ndarray:
    is_unknown = np.equal(vocabulary.to_ids(corpus.words), UNKNOWN_ID)
    has_unknown = np.logical_or.reduceat(is_unknown[corpus.tokens], corpus.starts)
    if has_unknown[rows].all():
        raise InputError("Every sentence has a word unknown to the model. Leave out --known-only.")
    return rows[~has_unknown[rows]]


def append_token(ids: Tensor, token_id: int) -> Tensor:
    return pad(ids, (0, 1), value=token_id)
