"""The process group of a training run: a single process, or the ranks of `torchrun`."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from svae.devices import select_device
from svae.errors import InputError, TrainingError


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Whether this is rank 0, the only process that logs and writes files."""
        return self.rank == 0

    def all_reduce_sum(self, values: Tensor) -> None:
        """Sum `values` in place across ranks."""
        if self.size > 1:
            dist.all_reduce(values)

    def broadcast_tensor(self, values: Tensor) -> None:
        """Overwrite `values` on every rank with those of rank 0."""
        if self.size > 1:
            dist.broadcast(values, src=0)

    def all_reduce_max(self, *values: float) -> list[float]:
        """Return the maximum of each of `values` across ranks, without a GPU synchronization."""
        if self.size == 1:
            return list(values)
        maxima = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(maxima, dist.ReduceOp.MAX)
        return maxima.tolist()

    def run_on_main[T](self, function: Callable[[], T]) -> T:
        """Call `function` on rank 0, and return its result or raise its error on every rank."""
        if self.size == 1:
            return function()
        payload: list[Any] = [None]
        if self.is_main:
            try:
                payload[0] = function()
            except (InputError, TrainingError, OSError) as error:
                payload[0] = error
        dist.broadcast_object_list(payload, device=torch.device("cpu"))
        if isinstance(payload[0], Exception):
            raise payload[0]
        return payload[0]


@contextmanager
def init_process_group(device_name: str) -> Iterator[World]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield World(select_device(device_name))
        return
    if str(device_name).startswith("mps"):
        raise InputError("torchrun cannot use mps: gloo does not support it. Use --device cpu.")
    device, backend = select_device(device_name), "gloo"
    if device.type == "cuda":
        device, backend = select_device(f"cuda:{os.environ['LOCAL_RANK']}"), "cpu:gloo,cuda:nccl"
        torch.cuda.set_device(device)
    dist.init_process_group(backend, timeout=timedelta(hours=3))  # covers skip-gram on rank 0
    yield World(device, dist.get_rank(), dist.get_world_size())
    # Not in a `finally`: after a failure, it can deadlock with ranks that are in a collective.
    # The failed process exits instead, and torchrun terminates the others.
    dist.destroy_process_group()
