"""Timing utilities and synthetic benchmark text."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch

from svae.files.examples import load_lee_sentences
from svae.text.embeddings import EmbeddingTable
from svae.text.tokenizer import tokenize


class BenchmarkResult(NamedTuple):
    task: str
    measured: str
    baseline: str = ""
    ratio: str = ""


def measure_seconds(function: Callable[[], object]) -> float:
    def read_clock() -> float:
        if torch.accelerator.is_available():
            torch.accelerator.synchronize()
        return time.perf_counter()

    start_time = read_clock()
    function()
    return read_clock() - start_time


def time_interleaved(*functions: Callable[[], object], round_count: int = 3) -> list[float]:
    """Return the median seconds of each of `functions`, interleaved to even out system load."""
    times = [[measure_seconds(function) for function in functions] for _ in range(round_count)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


class ResourceUsage(NamedTuple):
    seconds: float
    gigabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


def measure_subprocess(program: str, *arguments: object) -> ResourceUsage:
    """Return the time and peak memory of the Python `program` in a subprocess. Linux only."""
    program += '\nprint(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])'
    start_time = time.perf_counter()
    kilobytes = subprocess.check_output([sys.executable, "-c", program, *map(str, arguments)])
    return ResourceUsage(time.perf_counter() - start_time, int(kilobytes) / 1e6)


def generate_sentences(table: EmbeddingTable, count: int) -> Iterator[str]:
    """Yield `count` unigram samples of `table` with news-like lengths and 2% unknown words."""
    rng = np.random.default_rng(0)
    lengths = [len(tokenize(text)) for text in load_lee_sentences().sentence]
    words = np.array(table.vocabulary.ordinary_words, dtype=object)
    counts = table.counts[-len(words) :]
    for offset in range(0, count, 10_000):
        sizes = rng.choice(lengths, min(10_000, count - offset))
        tokens = rng.choice(words, sizes.sum(), p=counts / counts.sum())
        tokens[::50] = [f"name{number}" for number in rng.zipf(1.1, len(tokens[::50])) % 10**6]
        for sentence in np.split(tokens, np.cumsum(sizes)[:-1]):
            yield " ".join(sentence).capitalize() + "."
