"""Training throughput against the baseline, and the quality of a short run."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.baseline import PlainVAE
from benchmarks.timing import BenchmarkResult, generate_sentences, measure_seconds
from svae.api import Model
from svae.text.corpus import Corpus
from svae.text.embeddings import EmbeddingTable
from svae.text.tokenizer import tokenize
from svae.training.batches import Batch, BatchSampler
from svae.training.distributed import World
from svae.training.recipes import build_recipe
from svae.training.trainer import Trainer, init_network

SMALL_VOCABULARY = 2_000
PROGRESS = 0.5  # late enough that sentences are not cropped
STEPS, BASELINE_STEPS = 100, 4  # in each of three rounds
GPU_STEPS, GPU_WARM_UP_STEPS = 400, 1_000  # the warm-up captures the graph of each batch shape


def benchmark_training(model: Model) -> Iterator[BenchmarkResult]:
    table, device = model.checkpoint.embeddings, model.device
    corpus = Corpus.from_sentences(map(tokenize, generate_sentences(table, 100_000)))
    if device.type == "cuda":
        yield measure_gpu_speed(corpus, table, device)
        return
    for embeddings in table, table.truncate_vocabulary(SMALL_VOCABULARY):
        build_trainer = partial(_build_trainer, corpus, embeddings, device)
        trainers = {preset: (build_trainer(preset), STEPS) for preset in ("learned", "copier")}
        if embeddings is table:
            trainers["paper"] = build_trainer("paper"), 1
            if build_trainer("learned").precision == torch.bfloat16:
                trainers["learned, kept to float32"] = (
                    build_trainer("learned", torch.float32),
                    STEPS,
                )
        cases = [*trainers.values(), (_BaselineTrainer(build_trainer("learned")), BASELINE_STEPS)]
        rounds = [[_measure_throughput(*case) for case in cases] for _ in range(3)]
        *rates, baseline_rate = np.median(rounds, axis=0)
        for name, rate in zip(trainers, rates, strict=True):
            task = f"Training {name}, {len(embeddings.vocabulary):,} words"
            yield BenchmarkResult(
                task,
                f"{rate:,.0f} tokens/s",
                f"{baseline_rate:,.0f}",
                f"{rate / baseline_rate:.1f} x",
            )

    for preset in ("learned", "copier") if device.type == "cpu" else ():
        trainer = _build_trainer(corpus, table, device, preset)
        _measure_throughput(trainer, STEPS)
        idle = _measure_throughput(trainer, STEPS)
        with _occupy_all_cores():
            busy = _measure_throughput(trainer, STEPS)
        task, ratio = f"Training {preset} on busy cores", f"{idle / busy:.1f} x slower"
        yield BenchmarkResult(task, f"{busy:,.0f} tokens/s", f"{idle:,.0f} when idle", ratio)


def measure_gpu_speed(
    corpus: Corpus, embeddings: EmbeddingTable, device: torch.device
) -> BenchmarkResult:
    """Time `learned` against the baseline on the GPU `device`, SOAP's eigenvectors included."""
    trainer = _build_trainer(corpus, embeddings, device, "learned")
    baseline = _BaselineTrainer(_build_trainer(corpus, embeddings, device, "learned"))
    _measure_throughput(trainer, GPU_WARM_UP_STEPS)
    rounds = [
        [_measure_throughput(trainer, GPU_STEPS), _measure_throughput(baseline, BASELINE_STEPS)]
        for _ in range(3)
    ]
    rate, baseline_rate = np.median(rounds, axis=0)
    task = f"Training learned, {len(embeddings.vocabulary):,} words"
    return BenchmarkResult(
        task, f"{rate:,.0f} tokens/s", f"{baseline_rate:,.0f}", f"{rate / baseline_rate:.1f} x"
    )


def benchmark_short_run(files: list[Path], valid: Path, device: str) -> Iterator[BenchmarkResult]:
    """Train on `files` for 90 seconds through the CLI, and report BLEU on `valid`."""
    svae = [sys.executable, "-m", "svae"]
    with tempfile.TemporaryDirectory() as output_directory:
        options = ["--preset=copier", "--words-from=svae", "--minutes=1.5"]
        options += ["--out", output_directory, "--device", device]
        subprocess.run([*svae, "train", *files, *options], check=True)
        evaluate = [
            *svae,
            "evaluate",
            "reconstruction",
            valid,
            "--model",
            output_directory,
            "--json",
        ]
        (row,) = json.loads(subprocess.check_output(evaluate))["tables"]["scores"]
    yield BenchmarkResult(
        "90 s from fresh weights", f"BLEU {row['bleu']:.1f}", "41.68 in the paper"
    )


def _build_trainer(
    corpus: Corpus,
    embeddings: EmbeddingTable,
    device: torch.device,
    preset: str,
    precision: torch.dtype | None = None,
) -> Trainer:
    recipe = build_recipe({"preset": preset}, gpu_count=int(device.type == "cuda"))
    sampler = BatchSampler(corpus, np.arange(len(corpus)), embeddings.vocabulary, recipe)
    network = init_network(recipe, embeddings, sampler.counts)
    return Trainer(recipe, network, sampler, World(device), precision)


class _BaselineTrainer:
    """Trains `PlainVAE` with the sampler, totals and device of the `reference` trainer."""

    def __init__(self, reference: Trainer) -> None:
        self.sampler, self.totals, self.device = (
            reference.sampler,
            reference.totals,
            reference.world.device,
        )
        self.model = PlainVAE(len(reference.network.table)).to(reference.world.device)
        self.optimizer = torch.optim.Adam(self.model.parameters())
        self.random = np.random.default_rng(0)

    def run_step(self, progress: float) -> None:
        batch = Batch.from_sentences(self.sampler.sample_sentences(self.random))
        source, _, target = batch.to_device(self.device)
        self.optimizer.zero_grad()
        self.model(source, target).backward()
        self.optimizer.step()
        self.totals.tokens += target.numel()


def _measure_throughput(trainer: Trainer | _BaselineTrainer, steps: int) -> float:
    trainer.run_step(PROGRESS)
    initial_tokens = trainer.totals.tokens
    seconds = measure_seconds(lambda: [trainer.run_step(PROGRESS) for _ in range(steps)])
    return (trainer.totals.tokens - initial_tokens) / seconds


@contextmanager
def _occupy_all_cores() -> Iterator[None]:
    command = [sys.executable, "-c", "while True: pass"]
    processes = [subprocess.Popen(command) for _ in range(os.cpu_count() or 1)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()
