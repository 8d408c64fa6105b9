"""The `paper` preset: sections 4.1.2 and 4.2.2, and nothing else."""

from dataclasses import dataclass
from typing import Any

from numpy.random import Generator
from torch import Tensor

from svae.model.network import Network
from svae.text.embeddings import EmbeddingTable
from svae.training.batches import Batch, BatchSampler
from svae.training.initialization import init_xavier
from svae.training.recipes.base import Recipe
from svae.training.recipes.copier import init_copy_weights
from svae.training.recipes.gap_filling import init_gap_gates
from svae.training.settings import Preset, Start, make_non_negative_field


@dataclass(frozen=True, kw_only=True)
class PaperRecipe(Recipe):
    preset: Preset = "paper"
    start: Start = "xavier"
    min_count: int | None = 7
    batch_sentences: int | None = 512
    negatives: int | None = None
    rate: float = 1e-3
    kl_weight: float = make_non_negative_field(1 / 512)  # the effective value in the authors' code
    warm_up: bool = False

    summary = "the paper's recipe"
    tied = False
    betas = 0.9, 0.999
    max_gradient_norm = None
    allows_bfloat16 = False

    @classmethod
    def get_defaults(cls, options: dict[str, Any]) -> dict[str, Any]:
        return {"batch_sentences": None} if "batch_tokens" in options else {}

    def get_default_budget(self) -> dict[str, Any]:
        return {"epochs": 15.0 if self.task == "imputation" else 30.0}

    def get_gpu_overrides(self, gpu_count: int) -> dict[str, Any]:
        return {}

    def prepare_embeddings(self, table: EmbeddingTable) -> EmbeddingTable:
        return table

    def init_weights(self, network: Network, counts: Tensor) -> None:
        init_xavier(network)
        if self.start == "split":
            (init_gap_gates if self.task == "imputation" else init_copy_weights)(network)

    def sample_batch(self, sampler: BatchSampler, rng: Generator, progress: float) -> Batch:
        if self.task == "imputation":
            return sampler.sample_gap_batch(rng)
        return Batch.from_sentences(sampler.sample_sentences(rng))

    def get_learning_rate(self, progress: float) -> float:
        """Return the full rate for the first third of `progress`, and a tenth of it after."""
        return self.rate if progress < 1 / 3 else self.rate / 10
