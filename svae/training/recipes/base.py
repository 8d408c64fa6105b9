"""The recipe interface and its default implementations."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import torch
from numpy.random import Generator
from torch import Tensor

from svae.model.architecture import Architecture
from svae.model.network import Network
from svae.text.embeddings import EmbeddingTable
from svae.text.tokenizer import MAX_SEQUENCE_LENGTH
from svae.training.batches import Batch, BatchSampler
from svae.training.loss import Loss, Shard, compute_loss
from svae.training.settings import Settings

GPU_BATCH_TOKENS = 32_768  # GRU steps are short, so only a large batch saturates a GPU
GPU_NEGATIVES = 2_048


@dataclass(frozen=True, kw_only=True)
class Recipe(Settings, ABC):
    """Settings and the training procedure that uses them. `progress` ranges from 0 to 1."""

    summary: ClassVar[str]  # logged at the start of a run
    tied: ClassVar[bool] = True
    uses_soap: ClassVar[bool] = False  # run Adam in each matrix's eigenbasis
    betas: ClassVar[tuple[float, float]] = 0.9, 0.98  # Adam's
    max_gradient_norm: ClassVar[float | None] = 1.0
    tuned_word_lr_multiplier: ClassVar[float] = 4  # each word's gradient is sparse
    allows_bfloat16: ClassVar[bool] = True
    counts_distinct_targets: ClassVar[bool] = False  # applies to a CPU; always true on a GPU

    # Defaults.

    @classmethod
    def get_defaults(cls, options: dict[str, Any]) -> dict[str, Any]:
        """Return the defaults that depend on other `options`."""
        return {}

    def get_default_budget(self) -> dict[str, Any]:
        return {"minutes": 10.0, "epochs": 100.0}  # the epoch limit ends small corpora early

    def get_gpu_overrides(self, gpu_count: int) -> dict[str, Any]:
        batch_tokens = GPU_BATCH_TOKENS * gpu_count
        return {"batch_tokens": batch_tokens, "negatives": GPU_NEGATIVES, "rate": 2 * self.rate}

    def get_finetune_overrides(self, parent: dict[str, Any]) -> dict[str, Any]:
        """Return the defaults for `--init-from` a model with the settings `parent`."""
        return {"warm_up": False, "rate": self.rate / 10}

    # The network.

    @property
    def architecture(self) -> Architecture:
        return Architecture(**{f.name: getattr(self, f.name) for f in fields(Architecture)})

    def prepare_embeddings(self, table: EmbeddingTable) -> EmbeddingTable:
        return table.whiten_vectors()

    @abstractmethod
    def init_weights(self, network: Network, counts: Tensor) -> None:
        """Initialize `network`. `counts` [V] are the corpus word counts."""

    # A step.

    @abstractmethod
    def sample_batch(self, sampler: BatchSampler, rng: Generator, progress: float) -> Batch: ...

    def get_noise_shape(self, batch: Batch) -> tuple[int, ...]:
        return len(batch.target), self.latent_size

    def count_candidates(self, target: Tensor, device: torch.device) -> int | None:
        """Return the softmax candidate count for `target`, or None for the full vocabulary."""
        if not self.negatives:
            return None
        if device.type == "cpu" and not self.counts_distinct_targets:
            return target.numel() + self.negatives
        distinct_count = int(target.flatten().bincount().count_nonzero())
        multiple = 128 if device.type == "cpu" else 1024  # each new shape is compiled or captured
        return multiple * math.ceil((distinct_count + self.negatives) / multiple)

    def compute_loss(self, network: Network, shard: Shard, kl_weight: Tensor) -> Loss:
        return compute_loss(network, shard, kl_weight, bag_of_words_weight=self.bag_of_words_weight)

    # The schedules.

    def get_kl_weight(self, progress: float) -> float:
        return self.kl_weight * (min(1.0, 2 * progress) if self.warm_up else 1.0)

    def get_learning_rate(self, progress: float) -> float:
        """Return the rate at `progress`: a short warm-up, and linear decay in the second half."""
        return self.rate * min(1.0, 0.1 + 50 * progress, 2 * (1 - progress))

    def get_lr_multiplier(self, name: str) -> float:
        """Return the learning rate multiplier of the parameter `name`."""
        return self.tuned_word_lr_multiplier if name == "shifts" else 1


def get_crop_length(initial_length: int, progress: float) -> int:
    """Return the crop length: `initial_length` up to `progress` 0, and the maximum from 1."""
    fraction = min(1.0, max(0.0, progress))
    return round(initial_length + (MAX_SEQUENCE_LENGTH - initial_length) * fraction)
