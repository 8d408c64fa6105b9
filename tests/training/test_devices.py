import os
import socket
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from conftest import TINY_FLAGS, TINY_OPTIONS, make_toy_sentences, train_tiny_model
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import svae
from svae import InputError, devices
from svae.files.reader import load_corpus
from svae.training.batches import Batch, BatchSampler
from svae.training.distributed import World, init_process_group
from svae.training.optimizer import BASIS_STEPS
from svae.training.recipes import build_recipe
from svae.training.trainer import Trainer, init_network, select_precision

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture
def make_trainer(toy_text_file):
    table, corpus = svae.load("svae", "cpu").checkpoint.embeddings, load_corpus([toy_text_file])

    def build_trainer(device, precision=None, rank=0, size=1, small_vocabulary=False, **options):
        embeddings = table.truncate_vocabulary(100) if small_vocabulary else table
        recipe = build_recipe(TINY_OPTIONS | options)
        world = World(torch.device(device), rank, size)
        sampler = BatchSampler(corpus, np.arange(len(corpus)), embeddings.vocabulary, recipe)
        network = init_network(recipe, embeddings, sampler.counts)
        return Trainer(recipe, network, sampler, world, precision)

    return build_trainer


class SingleDeviceMode(TorchDispatchMode):
    """Rejects operations that mix devices, some of which the meta device would allow."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
        assert len({tensor.device for tensor in tensors if tensor.dim()}) <= 1, operation
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kind": "ae"},
        {"task": "imputation"},
        {"preset": "paper", "min_count": 1},
        {"preset": "learned", "free_bits": 0.1, "word_dropout": 0.1, "denoise": 0.1},
        {"preset": "learned", "attention": "additive", "alignment_weight": 1, "mixup": 0.2},
    ],
)
def test_step_stays_on_device_without_host_reads(make_trainer, options):
    """A meta tensor has no values, so any operation that would synchronize a GPU raises."""
    trainer = make_trainer("meta", **options)
    trainer.totals.steps = BASIS_STEPS + 1  # between SOAP basis updates, which read the device
    with SingleDeviceMode():
        assert all(trainer.run_step(0.5).is_meta for _ in range(6))


@pytest.mark.parametrize("half_dtype", [torch.float16, torch.bfloat16])
def test_mixed_precision_loss_tracks_float32(make_trainer, half_dtype):
    losses = []
    for precision in torch.float32, half_dtype:
        trainer = make_trainer("cpu", precision, rate=1e-2)
        losses.append([trainer.run_step(0.3)[0].item() for _ in range(12)])
    assert losses[1] != losses[0] and losses[1] == pytest.approx(losses[0], rel=0.05)
    assert losses[1][-1] < losses[1][0]
    make_trainer("cpu", torch.float32).restore_state(trainer.export_state())


def test_soap_basis_update_keeps_step_size_bounded(make_trainer):
    """Adam's step is about the learning rate. A larger one would ruin an `--init-from` model."""
    trainer = make_trainer("cpu", torch.float32, preset="learned", batch_tokens=40)
    weight = trainer.network.encoder.mean.weight
    for _ in range(5):
        previous = weight.detach().clone()
        trainer.run_step(0.5)
        assert (weight - previous).square().mean().sqrt() < 2 * trainer.recipe.get_learning_rate(
            0.5
        )


def test_multithreaded_gradient_matches_single_thread_and_is_deterministic(make_trainer):
    sentences = torch.randint(4, 100, (301, 5), generator=torch.Generator().manual_seed(0))

    def compute_gradient(threads):
        torch.set_num_threads(threads)
        trainer = make_trainer("cpu", torch.float32, small_vocabulary=True, kind="ae", swap_rate=0)
        assert len(trainer._split_batch(Batch.from_sentences(sentences))) == threads
        trainer.sampler.sample_sentences = lambda *_: sentences
        trainer.run_step(0.5)
        assert torch.get_num_threads() == threads
        return torch.cat([parameter.grad.flatten() for parameter in trainer.network.parameters()])

    torch.testing.assert_close(compute_gradient(3), compute_gradient(1), atol=1e-6, rtol=1e-3)
    assert torch.equal(compute_gradient(3), compute_gradient(3))


def test_shard_shapes_are_independent_of_world_size(make_trainer):
    def get_shapes(size):
        batch = Batch.from_sentences(torch.ones(10 * size, 5).long())
        ((shard, weight),) = make_trainer("cpu", size=size)._split_batch(batch)
        assert weight == 1 / size
        return shard.candidates.ids.shape, shard.noise.shape

    assert get_shapes(8) == get_shapes(1)


@pytest.mark.parametrize("rows", [1, 2, 3, 7])
def test_weighted_shards_sum_to_batch_mean(make_trainer, rows):
    batch = Batch.from_sentences(torch.arange(1, rows + 1)[:, None])
    trainers = [make_trainer("cpu", rank=rank, size=3, small_vocabulary=True) for rank in range(3)]
    shards = [shard for trainer in trainers for shard in trainer._split_batch(batch)]
    total = sum(weight * shard.batch.source.float().mean() for shard, weight in shards)
    assert total.item() == pytest.approx((rows + 1) / 2)


def run_torchrun(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}", "--local-addr=127.0.0.1"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    return subprocess.run(
        [*command, *arguments], timeout=300, env=os.environ | loopback, capture_output=True
    )


def test_imputer_trains_in_float32_on_gpu():
    device = torch.device("cuda")
    assert select_precision(build_recipe({"task": "imputation"}), device) == torch.float32
    assert select_precision(build_recipe({}), device) == torch.float16


def test_two_processes_match_single_process(toy_text_file, tmp_path):
    """Uses an AE, since latent noise differs per rank, and float32, for equal rounding."""
    script = tmp_path / "exact.py"
    script.write_text(
        "import svae.cli, svae.training.trainer as trainer\n"
        "trainer.has_fast_bfloat16 = lambda: False\n"
        "svae.cli.main()"
    )
    flags = ["train", toy_text_file, "--kind=ae", "--steps=20", "--device=cpu", *TINY_FLAGS]
    result = run_torchrun(script, *flags, "--out", tmp_path / "two")
    assert result.returncode == 0, result.stderr.decode()
    subprocess.run([sys.executable, script, *flags, "--out", tmp_path / "one"], check=True)
    one, two = (svae.load(tmp_path / name).checkpoint for name in ("one", "two"))
    assert (one.training["processes"], two.training["processes"]) == (1, 2)
    for name, weights in one.weights.items():
        np.testing.assert_allclose(two.weights[name], weights, atol=1e-4, err_msg=name)


def test_rank_failure_ends_run_with_error_message(toy_text_file, tmp_path):
    """`destroy_process_group` hangs here, as it can with NCCL during another's collective."""
    script = tmp_path / "failing.py"
    script.write_text(
        "import os, time, torch, svae.cli, svae.training.trainer as trainer\n"
        "torch.distributed.destroy_process_group = lambda: time.sleep(1000)\n"
        "if os.environ['RANK'] == '1':\n"
        "    trainer.Trainer.run_step = lambda *_: torch.empty(2**60, dtype=torch.uint8)\n"
        "svae.cli.main()"
    )
    flags = "--out", tmp_path / "out", "--device=cpu", *TINY_FLAGS
    result = run_torchrun(script, "train", toy_text_file, *flags)
    assert result.returncode != 0 and b"Error: Out of memory" in result.stderr


def test_torchrun_rejects_mps(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(InputError, match="torchrun cannot use mps"), init_process_group("mps"):
        pass


def test_select_device_uses_mps_only_when_requested(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert devices.select_device("auto").type == devices.select_device(None).type == "cpu"
    assert devices.select_device(torch.device("mps")).type == "mps"


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine where CUDA cannot run")
def test_select_device_warns_and_skips_unusable_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.warns(UserWarning, match=r"CUDA does not work here: \w+"):
        assert devices.select_device("auto").type == "cpu"
    with pytest.raises(InputError, match="CUDA does not work here"):
        devices.select_device("cuda")


def test_step_flushes_denormals_in_every_thread(make_trainer, monkeypatch):
    torch.set_num_threads(2)
    trainer, nonzero_counts = make_trainer("cpu", small_vocabulary=True), {}
    trainer.sampler.sample_sentences = lambda *_: torch.ones(300, 5).long()
    compute_loss = type(trainer.recipe).compute_loss

    def record_denormals(*arguments):
        nonzero_counts[threading.get_ident()] = (
            torch.full((100_000,), 1e-30) * 1e-10
        ).count_nonzero()
        return compute_loss(*arguments)

    monkeypatch.setattr(type(trainer.recipe), "compute_loss", record_denormals)
    trainer.run_step(0.5)
    assert list(nonzero_counts.values()) == [0, 0]


@needs_cuda
@pytest.mark.parametrize(
    "options",
    [
        {"preset": "learned", "attention": "additive", "alignment_weight": 1, "rate": 3e-3},
        {"preset": "copier"},
        {"preset": "paper"},
        {"task": "imputation"},
    ],
)
def test_cuda_graphs_and_kernels_match_cudnn(make_trainer, monkeypatch, options):
    def compute_losses():
        trainer = make_trainer("cuda", **options)
        return torch.stack([trainer.run_step(step / 40) for step in range(40)]).cpu()

    fused = compute_losses()
    for module in "model.gru", "training.loss", "training.graphs":
        monkeypatch.setattr(f"svae.{module}.has_triton", lambda device: False)
    torch.testing.assert_close(fused, compute_losses(), rtol=0.03, atol=0.03)


@needs_cuda
def test_cuda_run_resumes_from_state(make_trainer):
    uninterrupted, resumed = (make_trainer("cuda", preset="learned") for _ in range(2))
    for _ in range(10):
        uninterrupted.run_step(0.5)
    resumed.restore_state(uninterrupted.export_state())
    losses = [
        torch.stack([trainer.run_step(0.5) for _ in range(10)])
        for trainer in (uninterrupted, resumed)
    ]
    torch.testing.assert_close(*losses, rtol=0.01, atol=0.01)


@needs_cuda
def test_cuda_trained_model_runs_on_both_devices(toy_text_file, tmp_path):
    train_tiny_model(toy_text_file, tmp_path, 300, {"rate": 1e-2}, device="cuda", words_from="svae")
    gpu, cpu = svae.load(tmp_path, "cuda"), svae.load(tmp_path, "cpu")
    texts = make_toy_sentences(20, 1)
    assert gpu.checkpoint.log[-1]["bleu"] > 80
    np.testing.assert_allclose(gpu.encode(texts, 5), cpu.encode(texts, 5), atol=2e-2)
    assert gpu.reconstruct(texts) == cpu.reconstruct(texts)


@needs_cuda
def test_learned_recipe_converges_on_cuda(toy_text_file, tmp_path):
    options = {"preset": "learned", "rate": 1e-2, "kl_weight": 0.01}
    train_tiny_model(toy_text_file, tmp_path, 300, options, device="cuda", words_from="svae")
    assert svae.load(tmp_path, "cpu").checkpoint.log[-1]["bleu"] > 80


@needs_cuda
def test_analysis_methods_match_on_cuda_and_cpu():
    gpu, cpu = svae.load("svae-medium", "cuda"), svae.load("svae-medium", "cpu")
    endpoints = ["The ferry leaves before dawn.", "We missed the last train."]
    assert gpu.sample(5, seed=0) == cpu.sample(5, seed=0)
    assert gpu.interpolate(*endpoints) == cpu.interpolate(*endpoints)
    np.testing.assert_allclose(
        gpu.score(endpoints)["elbo"], cpu.score(endpoints)["elbo"], rtol=1e-2
    )
    np.testing.assert_allclose(gpu.influence(endpoints[0]), cpu.influence(endpoints[0]), atol=0.1)
