"""One optimisation step, and the state that a resumed run needs.

A batch is split into shards, one per GPU or CPU thread, which synchronize once per step. Torch's
intra-op threads synchronize after every small matmul, and stall when another process takes a core.
"""

import json
import math
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field

import numpy as np
import torch
from torch import Tensor

from svae.checkpoint.format import Checkpoint, build_network, export_weights
from svae.devices import flush_denormals, has_fast_bfloat16, use_single_thread
from svae.model.network import Network
from svae.storage import Arrays
from svae.text.embeddings import EmbeddingTable
from svae.training.batches import Batch, BatchSampler
from svae.training.distributed import World
from svae.training.graphs import capture_on_cuda
from svae.training.initialization import copy_parent_weights
from svae.training.loss import SAMPLING_POWER, Shard, sample_candidates
from svae.training.optimizer import Optimizer
from svae.training.recipes import Recipe

# A smaller shard contends for the GIL, and a larger one exceeds the CPU cache.
MIN_SHARD_TOKENS, MAX_SHARD_TOKENS = 500, 2200


@dataclass
class Totals:
    steps: int = 0
    tokens: int = 0  # source tokens, plus one end token per sentence
    seconds: float = 0.0
    log: list[dict[str, float]] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)  # of each step since the last log entry


@torch.no_grad()
def init_network(
    recipe: Recipe, table: EmbeddingTable, counts: Tensor, parent: Checkpoint | None = None
) -> Network:
    """Build a network initialized by `recipe` or from `parent`. `counts` [V] are word counts."""
    torch.manual_seed(recipe.seed)
    network = build_network(table, recipe.architecture)
    recipe.init_weights(network, counts)
    if parent:
        copy_parent_weights(network, parent.load_network())
    return network


def select_precision(recipe: Recipe, device: torch.device) -> torch.dtype:
    """Return the matmul dtype for `recipe` on `device`. Weights are always float32."""
    if device.type == "cuda" and recipe.task != "imputation":  # gap gates need float32
        return torch.float16  # supported by every GPU, and more precise than bfloat16
    if device.type == "cpu" and recipe.allows_bfloat16 and has_fast_bfloat16():
        return torch.bfloat16
    return torch.float32


class Trainer:
    def __init__(
        self,
        recipe: Recipe,
        network: Network,
        sampler: BatchSampler,
        world: World,
        precision: torch.dtype | None = None,
    ) -> None:
        self.recipe, self.network, self.sampler, self.world = recipe, network, sampler, world
        network.to(world.device)
        self.precision = precision or select_precision(recipe, world.device)
        if world.device.type == "cuda" and world.device.index is not None:
            torch.cuda.set_device(world.device)  # Triton and graphs use the current device
        self.thread_count = torch.get_num_threads()
        self.workers = ThreadPoolExecutor(self.thread_count, initializer=_prepare_worker)
        self.sampling_weights = (sampler.counts**SAMPLING_POWER).to(world.device)
        self.frequencies = (sampler.counts / sampler.counts.sum()).to(world.device)
        self.totals = Totals()
        self._compute_gradient = capture_on_cuda(self._compute_shard_gradient, world.device)
        self.optimizer = Optimizer(recipe, network, world, self.precision, self._map_parallel)

    @property
    def progress(self) -> float:
        """The fraction of the budget consumed."""
        recipe, totals = self.recipe, self.totals
        usage = (
            (totals.seconds / 60, recipe.minutes),
            (totals.steps, recipe.steps),
            (totals.steps / self.sampler.steps_per_epoch, recipe.epochs),
        )
        return max(used / budget for used, budget in usage if budget)

    @use_single_thread()
    @flush_denormals()
    def run_step(self, progress: float) -> Tensor:
        """Train on one batch at `progress`. Return its cross-entropy and KL, on the device."""
        # Seed the RNG from `(seed, step)`, so that resume is deterministic and every rank
        # samples the same batch.
        rng = np.random.default_rng([self.recipe.seed, self.totals.steps])
        torch.manual_seed(int(rng.integers(2**32)))
        batch = self.recipe.sample_batch(self.sampler, rng, progress)
        if self.world.size > 1:  # noise and candidates differ between ranks
            torch.manual_seed(int(rng.integers(2**32, size=self.world.size)[self.world.rank]))

        kl_weight = torch.full((), self.recipe.get_kl_weight(progress), device=self.world.device)
        shards = self._split_batch(batch)
        flat, *others = self._map_parallel(lambda s: self._compute_gradient(*s, kl_weight), shards)
        for other in others:
            flat += other
        self.world.all_reduce_sum(flat)
        gradient, metrics = flat[:-2], flat[-2:]
        self.optimizer.step(gradient, self.totals.steps, progress)

        self.totals.steps += 1
        self.totals.tokens += batch.source.numel() + len(batch.source)
        return metrics.clone()

    def _split_batch(self, batch: Batch) -> list[tuple[Shard, float]]:
        """Return this rank's shards of `batch`, each with its weight in the batch mean."""
        world, row_count = self.world, len(batch.source)
        if row_count >= world.size:
            batch = batch.slice_rows(slice(world.rank, None, world.size))
        else:  # fewer rows than ranks, so every rank processes all of them
            row_count *= world.size
        tokens = batch.source.numel()
        count = 1
        if world.device.type == "cpu":
            rounds = math.ceil(tokens / MAX_SHARD_TOKENS / self.thread_count)
            count = min(rounds * self.thread_count, len(batch.source), tokens // MIN_SHARD_TOKENS)
            count = max(1, count)
        shards = []
        for index in range(count):
            part = batch.slice_rows(slice(index, None, count))
            size = self.recipe.count_candidates(part.target, world.device)
            part = part.to_device(world.device)
            noise = torch.randn(self.recipe.get_noise_shape(part), device=world.device)
            candidates = sample_candidates(part.target, self.sampling_weights, size)
            shard = Shard(part, noise, candidates, self.frequencies)
            shards.append((shard, len(part.source) / row_count))
        return shards

    def _compute_shard_gradient(self, shard: Shard, weight: float, kl_weight: Tensor) -> Tensor:
        """Return the concatenated gradients of `shard`, followed by its cross-entropy and KL."""
        is_mixed = self.precision != torch.float32
        with torch.autocast(self.world.device.type, self.precision) if is_mixed else nullcontext():
            loss = self.recipe.compute_loss(self.network, shard, kl_weight)
        scaled = self.optimizer.scaler.scale(weight * loss.total)
        parameters = list(self.network.parameters())  # a user's attention may not use all its own
        gradients = torch.autograd.grad(scaled, parameters, materialize_grads=True)
        metrics = weight * torch.stack([loss.cross_entropy, loss.kl]).detach()
        return torch.cat([part.flatten() for part in (*gradients, metrics)])

    def _map_parallel[T, R](self, function: Callable[[T], R], items: Collection[T]) -> list[R]:
        is_parallel = min(self.thread_count, len(items)) > 1
        return list(self.workers.map(function, items) if is_parallel else map(function, items))

    def export_state(self) -> Arrays:
        state = {f"weights/{name}": array for name, array in export_weights(self.network).items()}
        state |= self.optimizer.export_state()
        metadata = {
            "totals": asdict(self.totals),
            "dealt": self.sampler.sample_offsets.tolist(),
            "scaler": self.optimizer.scaler.state_dict(),
        }
        return state | {"facts": np.frombuffer(json.dumps(metadata).encode(), dtype=np.uint8)}

    def restore_state(self, state: Arrays) -> None:
        weights = {key: torch.tensor(state[f"weights/{key}"]) for key in self.network.state_dict()}
        self.network.load_state_dict(weights)
        self.optimizer.restore_state(state)
        metadata = json.loads(state["facts"].tobytes())
        self.totals = Totals(**metadata["totals"])
        self.sampler.sample_offsets[:] = metadata["dealt"]
        if metadata["scaler"]:  # empty from a device without loss scaling
            self.optimizer.scaler.load_state_dict(metadata["scaler"])


def _prepare_worker() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
