"""The `copier` preset: a network whose initial weights are built by hand to copy a sentence.

A GRU whose update gate is closed and whose reset gate is open is nearly linear. With an orthogonal
recurrence, its state is the sum of the words so far, each rotated once more than the next, and a
decoder can invert that word by word. Training only fine-tunes this, and takes a minute or two.
"""

from dataclasses import dataclass
from typing import Any

import torch
from numpy.random import Generator
from torch import Tensor, nn

from svae.model.network import Network
from svae.text.embeddings import SEMANTIC_COLUMNS, WORD_FLAG_COLUMN
from svae.text.vocabulary import SPECIAL_WORDS
from svae.training.batches import Batch, BatchSampler
from svae.training.initialization import (
    get_gates,
    get_initialized_parameters,
    init_xavier,
    set_log_variance,
    set_word_bias,
)
from svae.training.recipes.base import Recipe, get_crop_length
from svae.training.settings import Preset, Start, make_exponent_field, make_non_negative_field

COPY_FRACTION = 0.8  # more copy units reconstruct better and encode less semantics
CONSTANT_FRACTION = 0.13  # of the units, initialized to a constant output
WORD_GAIN, LATENT_GAIN, OUTPUT_GAIN, CONTEXT_GAIN = 0.14, 2.0, 4.0, 0.15
# Either makes the averaging latents 5 times the norm of the copy latents, to dominate cosines.
DOCUMENT_GAIN, AVERAGER_GAIN = 28.0, 100.0
GATE_BIAS = 4.5  # saturates a gate to 99%

# These weights are applied to a word up to 80 times, so their noise compounds.
COPY_WEIGHTS = ("gru.weight", "encoder.mean.weight", "decoder.first_state.weight")
COPY_LR_MULTIPLIER = 0.027


@dataclass(frozen=True, kw_only=True)
class CopierRecipe(Recipe):
    preset: Preset = "copier"
    coded: bool = True
    start: Start = "split"
    kl_weight: float = make_non_negative_field(0.004)
    bag_of_words_weight: float = make_non_negative_field(1.0)
    length_bias: float = make_exponent_field(2.0)
    swap_rate: float = make_non_negative_field(0.25)  # words randomized in source and target
    snippet_rate: float = make_non_negative_field(0.08)

    summary = "a copier with hand-built weights"

    @classmethod
    def get_defaults(cls, options: dict[str, Any]) -> dict[str, Any]:
        return {"rate": 1e-3} if options.get("start") == "xavier" else {}

    def init_weights(self, network: Network, counts: Tensor) -> None:
        init_xavier(network)
        if self.start == "split":
            init_copy_weights(network)
        set_word_bias(network, counts, power=0.5)

    def sample_batch(self, sampler: BatchSampler, rng: Generator, progress: float) -> Batch:
        crop = get_crop_length(8, 4 * progress if self.warm_up else 1)
        ids = sampler.sample_sentences(rng, crop)
        if self.swap_rate:
            replacements = torch.randint_like(ids, len(SPECIAL_WORDS), len(sampler.counts))
            swapped = torch.rand(ids.shape, device=ids.device) < self.swap_rate
            ids = torch.where(swapped, replacements, ids)
        return Batch.from_sentences(ids)

    def get_lr_multiplier(self, name: str) -> float:
        is_copy_weight = self.start == "split" and any(part in name for part in COPY_WEIGHTS)
        return COPY_LR_MULTIPLIER if is_copy_weight else super().get_lr_multiplier(name)


def init_copy_weights(network: Network) -> None:
    """Initialize the latents of `network` as an ordered copy of the words, and their mean."""
    for parameter in get_initialized_parameters(network).values():
        parameter.mul_(0.09)
    for gates in get_gates(network):
        gates.reset_bias.fill_(GATE_BIAS)
    set_log_variance(network, -6)
    architecture = network.architecture
    size = int(COPY_FRACTION * min(architecture.hidden_size, architecture.latent_size))
    _init_copy_units(network, size)
    _init_averaging_units(network, slice(size, None))


def _init_copy_units(network: Network, size: int) -> None:
    """Initialize `size` backward encoder units as a rotating sum, and the decoder as its inverse.

    Each decoder step subtracts the previous word and rotates back, which exposes the next word.
    """
    encoder, decoder = network.encoder, network.decoder
    hidden, word_size = network.architecture.hidden_size, network.table.shape[1]
    copy, rest = slice(size), slice(size, None)
    _, backward, decoding = get_gates(network)
    rotation, projection = _sample_orthogonal(size, size), _sample_orthogonal(size, word_size)
    projection[:, WORD_FLAG_COLUMN] = 0  # constant across words

    for gates in backward, decoding:
        gates.update_bias[copy], gates.update_bias[rest] = -GATE_BIAS, 2
        gates.candidate_input[rest] *= 10
        gates.candidate_recurrent[copy] = 0
    backward.candidate_input[copy] = WORD_GAIN * projection
    backward.candidate_recurrent[copy, copy] = rotation
    decoding.candidate_input[copy, :word_size] = -WORD_GAIN * rotation.T @ projection
    decoding.candidate_recurrent[copy, copy] = 1.05 * rotation.T  # offsets tanh's contraction

    encoder.mean.weight[copy, hidden : hidden + size] = LATENT_GAIN * torch.eye(size)
    decoder.first_state.weight[copy, copy] = rotation / LATENT_GAIN  # inverted by the first step
    if network.architecture.tied:
        decoder.output.weight[:, copy] = OUTPUT_GAIN * projection.T


def _init_averaging_units(network: Network, units: slice) -> None:
    """Initialize the latents `units` from the document vector, else from moving-average units."""
    architecture, mean = network.architecture, network.encoder.mean.weight
    hidden, width = architecture.hidden_size, SEMANTIC_COLUMNS.stop - SEMANTIC_COLUMNS.start
    forward, backward, _ = get_gates(network)
    forward.update_bias.copy_(torch.linspace(3.5, 1, hidden))
    forward.candidate_input.mul_(10)
    forward.candidate_recurrent.zero_()
    averagers = slice(min(width, units.start))
    forward.candidate_input[averagers] = 0
    forward.candidate_input[averagers, SEMANTIC_COLUMNS] = torch.eye(averagers.stop, width)

    # A constant component in all states stops eq. 7 from concentrating on the boundary words.
    constant = slice(hidden - int(CONSTANT_FRACTION * hidden), None)
    for gates in forward, backward:
        gates.update_bias[constant], gates.candidate_bias[constant] = -3, 2

    block = _sample_orthogonal(len(mean[units]), width)
    if architecture.uses_document_vector:
        mean[units, 2 * hidden :][:, SEMANTIC_COLUMNS] = DOCUMENT_GAIN * block
    else:
        mean[units, averagers] = AVERAGER_GAIN * block[:, averagers]
    network.decoder.context.weight[SEMANTIC_COLUMNS, units] = CONTEXT_GAIN * block.T


def _sample_orthogonal(rows: int, columns: int) -> Tensor:
    return nn.init.orthogonal_(torch.empty(rows, columns))
