"""The CUDA graph logic, on a CPU: a fake graph records torch's operators and replays them."""

from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from conftest import TINY_OPTIONS
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import svae
from svae.files.reader import load_corpus
from svae.training.batches import BatchSampler
from svae.training.distributed import World
from svae.training.recipes import build_recipe
from svae.training.trainer import Trainer, init_network


class RecordedGraph(TorchDispatchMode):
    """Like a CUDA graph, it freezes Python values and control flow, and reuses its buffers."""

    replay_count = 0

    def capture_begin(self, pool, capture_error_mode):
        self.calls, self.has_run_in_capture = [], True
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert operation != torch.ops.aten._local_scalar_dense.default, "a read from the device"
        output = operation(*args, **kwargs or {})
        if operation.namespace != "profiler" and not operation.is_view:
            self.calls.append((operation, args, kwargs or {}, output))
        return output

    @torch.no_grad()
    def replay(self):
        if self.has_run_in_capture:  # a real capture computes nothing until the first replay
            self.has_run_in_capture = False
            return
        RecordedGraph.replay_count += 1
        for operation, args, kwargs, output in self.calls:
            pairs = zip(tree_leaves(output), tree_leaves(operation(*args, **kwargs)), strict=True)
            for buffer, value in pairs:
                if torch.is_tensor(buffer) and buffer.data_ptr() != value.data_ptr():
                    buffer.copy_(value)


@pytest.mark.parametrize(
    "options",
    [{"preset": "learned", "attention": "additive", "alignment_weight": 1}, {"task": "imputation"}],
)
def test_replayed_steps_match_eager_steps(toy_text_file, monkeypatch, options):
    corpus = load_corpus([toy_text_file])
    embeddings = svae.load("svae", "cpu").checkpoint.embeddings.truncate_vocabulary(500)

    def compute_losses():
        recipe = build_recipe(TINY_OPTIONS | options)
        sampler = BatchSampler(corpus, np.arange(len(corpus)), embeddings.vocabulary, recipe)
        network = init_network(recipe, embeddings, sampler.counts)
        trainer = Trainer(recipe, network, sampler, World(torch.device("cpu")), torch.float32)
        return torch.stack([trainer.run_step(step / 16) for step in range(16)])

    torch.set_num_threads(1)
    expected = compute_losses()
    for name in "Stream", "stream", "current_stream", "graph_pool_handle":
        monkeypatch.setattr(torch.cuda, name, MagicMock())
    monkeypatch.setattr(torch.cuda, "CUDAGraph", RecordedGraph)
    monkeypatch.setattr(RecordedGraph, "replay_count", 0)
    monkeypatch.setattr("svae.training.graphs.has_triton", lambda device: True)
    torch.testing.assert_close(compute_losses(), expected, rtol=2e-3, atol=2e-3)
    assert RecordedGraph.replay_count > 16
