"""CUDA graphs, which launch the hundreds of small kernels of a training step in one call."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from svae.model.matmul import has_triton

MAX_QUEUED_CALLS = 3  # bounds how far the host's timer and Ctrl-C run ahead of the device


class GraphedFunction:
    """Replay `function` from one CUDA graph for each set of argument shapes.

    Arguments are tensors, hashable constants, or tuples of those. `function` must not read from
    the device. It returns None or a tensor of a fixed shape, which the next call overwrites.
    The first call with new shapes is eager, and compiles the kernels. The second is captured.
    """

    def __init__(self, function: Callable[..., Tensor | None], device: torch.device) -> None:
        self._function, self._device = function, device
        self._stream = torch.cuda.Stream(device)  # the default stream cannot be captured
        self._memory_pool = torch.cuda.graph_pool_handle()
        self._arguments: dict[tuple, tuple] = {}
        self._graphs: dict[tuple, torch.cuda.CUDAGraph] = {}
        self._output: Tensor | None = None
        self._queued_calls: deque[torch.cuda.Event] = deque()

    def __call__(self, *arguments: Any) -> Any:
        leaves = tree_leaves(arguments)
        key = tuple(leaf.shape if isinstance(leaf, Tensor) else leaf for leaf in leaves)
        if key not in self._arguments:
            self._arguments[key] = tree_map_only(Tensor, Tensor.clone, arguments)
            with self._use_side_stream():
                self._run_function(key)
            return self._output

        for buffer, leaf in zip(tree_leaves(self._arguments[key]), leaves, strict=True):
            if isinstance(leaf, Tensor):
                buffer.copy_(leaf)
        if key not in self._graphs:
            self._graphs[key] = self._capture_graph(key)
        self._graphs[key].replay()
        self._queued_calls.append(torch.cuda.current_stream(self._device).record_event())
        if len(self._queued_calls) > MAX_QUEUED_CALLS:
            self._queued_calls.popleft().synchronize()
        return self._output

    def _run_function(self, key: tuple) -> None:
        output = self._function(*self._arguments[key])
        self._output = (
            output if self._output is None or output is None else self._output.copy_(output)
        )

    def _capture_graph(self, key: tuple) -> torch.cuda.CUDAGraph:
        """Capture without `torch.cuda.graph`, which would synchronize and empty the cache."""
        graph = torch.cuda.CUDAGraph()
        with self._use_side_stream():
            graph.capture_begin(self._memory_pool, capture_error_mode="thread_local")
            try:
                self._run_function(key)
            finally:
                graph.capture_end()
        return graph

    @contextmanager
    def _use_side_stream(self) -> Iterator[None]:
        main_stream = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(main_stream)
        with torch.cuda.stream(self._stream):
            yield
        main_stream.wait_stream(self._stream)


def capture_on_cuda[F: Callable](function: F, device: torch.device) -> F | GraphedFunction:
    """Return `function` as a `GraphedFunction` where `device` runs the fused kernels."""
    return GraphedFunction(function, device) if has_triton(device) else function
