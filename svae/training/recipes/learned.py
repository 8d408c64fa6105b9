"""The `learned` preset: random initial weights, and the ELBO with a weight on KL."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from numpy.random import Generator
from torch import Tensor, nn

from svae.api import Model
from svae.checkpoint.format import build_network, export_weights
from svae.errors import InputError
from svae.model.network import Network
from svae.text.vocabulary import UNKNOWN_ID
from svae.training.batches import Batch, BatchSampler
from svae.training.initialization import get_gates, init_xavier, set_log_variance, set_word_bias
from svae.training.loss import Loss, Shard, compute_loss
from svae.training.recipes.base import Recipe, get_crop_length
from svae.training.settings import make_exponent_field, make_non_negative_field


@dataclass(frozen=True, kw_only=True)
class LearnedRecipe(Recipe):
    tuned_words: int = make_non_negative_field(6000)
    batch_tokens: int = 4400
    snippet_rate: float = make_non_negative_field(0.02)
    negatives: int | None = 512
    length_bias: float = make_exponent_field(1.0)
    rate: float = 3e-3
    kl_weight: float = make_non_negative_field(0.3)
    first_kl_weight: float = make_non_negative_field(0)  # annealed to `kl_weight` by mid-run
    alignment_weight: float = make_non_negative_field(0)
    mixup: float = make_non_negative_field(0, below=0.5)  # fraction of interpolated latents
    free_bits: float = make_non_negative_field(0)  # nats per unit
    word_dropout: float = make_non_negative_field(0, below=1)  # decoder input masking rate
    denoise: float = make_non_negative_field(0, below=1)  # encoder input deletion rate

    summary = "learned from random weights"
    uses_soap = True
    counts_distinct_targets = True
    tuned_word_lr_multiplier = 3

    def get_finetune_overrides(self, parent: dict[str, Any]) -> dict[str, Any]:
        kl_weight = parent["kl_weight"]
        weights = {"kl_weight": kl_weight, "first_kl_weight": kl_weight}
        weights["alignment_weight"] = parent.get("alignment_weight", 0)
        return weights | {"warm_up": False, "rate": self.rate / 20}

    def get_default_budget(self) -> dict[str, Any]:
        """Limit fine-tuning, which has no warm-up, to 3 epochs: more memorize a small corpus."""
        return super().get_default_budget() | ({} if self.warm_up else {"epochs": 3.0})

    def init_weights(self, network: Network, counts: Tensor) -> None:
        init_xavier(network)
        for gates in get_gates(network):  # preserves states and gradients over many steps
            nn.init.orthogonal_(gates.candidate_recurrent)
            gates.reset_bias.fill_(2)
        set_log_variance(network, -3)
        set_word_bias(network, counts, power=1)

    def sample_batch(self, sampler: BatchSampler, rng: Generator, progress: float) -> Batch:
        crop = get_crop_length(6, progress / 0.25 if self.warm_up else 1)
        source, previous, target = Batch.from_sentences(sampler.sample_sentences(rng, crop))
        if self.denoise:
            source = _delete_words(source, rng.binomial(source.shape[1], self.denoise))
        if self.word_dropout:
            dropped = torch.rand(previous.shape, device=previous.device) < self.word_dropout
            dropped[:, :1] = False  # the start token
            previous = previous.masked_fill(dropped, UNKNOWN_ID)
        return Batch(source, previous, target)

    def compute_loss(self, network: Network, shard: Shard, kl_weight: Tensor) -> Loss:
        weights = self.bag_of_words_weight, self.alignment_weight
        return compute_loss(network, shard, kl_weight, self.free_bits, *weights, mixup=self.mixup)

    def get_kl_weight(self, progress: float) -> float:
        fraction = min(1.0, 2 * progress)
        return (1 - fraction) * self.first_kl_weight + fraction * self.kl_weight

    def get_learning_rate(self, progress: float) -> float:
        """Return the rate at `progress`: a warm-up, then linear decay, as exact copying needs."""
        return self.rate * min(0.1 + 50 * progress, 1 - progress)

    def get_lr_multiplier(self, name: str) -> float:
        if "weight_hh" in name:  # noise in a recurrence compounds at every word
            return 0.4
        return 2 if "output" in name else super().get_lr_multiplier(name)


def _delete_words(ids: Tensor, count: int) -> Tensor:
    """Delete `count` random tokens from each row of `ids` [B, T], leaving at least one."""
    order = torch.rand(ids.shape, device=ids.device).argsort()
    positions = order[:, : max(1, ids.shape[1] - count)]
    return ids.gather(1, positions.sort().values)


class UntrainedModel(Model):
    """A model with random weights. Its `directory` is that of the trained model."""

    def __repr__(self) -> str:
        return f"<Untrained copy of {super().__repr__()[1:]}"

    def _require_file(self, path: str, name: str, task: str) -> None:
        raise InputError(f"An untrained twin has no {name}. Use the trained model instead.")


@torch.no_grad()
def build_untrained_model(model: Model, seed: int = 0) -> Model:
    """Return a copy of `model` with the `learned` preset's initial weights for `seed`."""
    recipe, table = LearnedRecipe(seed=seed, steps=1), model.checkpoint.embeddings
    with torch.random.fork_rng(devices=[]):  # preserves the caller's RNG state
        torch.default_generator.manual_seed(recipe.seed)
        network = build_network(table, model.architecture)
        recipe.init_weights(network, 1 + torch.tensor(table.counts).float())
    checkpoint = replace(model.checkpoint, weights=export_weights(network), training={}, log=[])
    return UntrainedModel(model.directory, model.device, checkpoint)
