"""Time and memory at ten times the typical input size."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.timing import (
    BenchmarkResult,
    generate_sentences,
    measure_subprocess,
    time_interleaved,
)
from svae.analysis.words import explain_words
from svae.api import Model
from svae.files.examples import load_lee_sentences

_READ = """
import pathlib, sys
from svae.files.reader import read_table
read_table(pathlib.Path(sys.argv[1])).validate_texts()
"""
_ENCODE = """
import sys, svae.cli
svae.cli.root_command(["encode", sys.argv[1], "--out", sys.argv[1] + ".npy"], standalone_mode=False)
"""


def benchmark_file_sizes(model: Model) -> Iterator[BenchmarkResult]:
    if sys.platform != "linux":  # the peak memory is read from /proc
        return
    table = pd.DataFrame({"text": [*generate_sentences(model.checkpoint.embeddings, 500_000)]})
    table = table.assign(number=table.index, note='says "so", twice')
    tasks = {
        "Reading .csv": (_READ, "rows.csv", 50_000),
        "Reading .tsv.gz": (_READ, "rows.tsv.gz", 50_000),
        "Reading .jsonl": (_READ, "rows.jsonl", 50_000),
        "svae encode, .csv": (_ENCODE, "rows.csv", 10_000),
    }
    with tempfile.TemporaryDirectory() as directory:
        for task, (program, name, base_size) in tasks.items():
            usages = []
            for rows in base_size, 10 * base_size:
                _write_table(table[:rows], path := Path(directory) / name)
                usages.append(measure_subprocess(program, path))
            small, large = usages
            ratios = (f"{b / a:.1f} x" for a, b in zip(small, large, strict=True))
            yield BenchmarkResult(
                f"{task}, {rows:,} rows", str(large), f"{small}, a tenth", ", ".join(ratios)
            )


def benchmark_settings(model: Model) -> Iterator[BenchmarkResult]:
    texts = list(load_lee_sentences().sentence[:30])
    words = " ".join(texts).split()
    tasks: dict[str, tuple[int, Callable[[int], object]]] = {
        "Beam {}, all candidates": (7, lambda n: [model.candidates(t, n) for t in texts[:10]]),
        "{} samples": (100, lambda n: model.encode(texts, n)),
        "Encoding {} words": (20, lambda n: model.encode([" ".join(words[:n])] * 50)),
        "Explaining {} words": (20, lambda n: explain_words(model, " ".join(words[:n]))),
    }
    for task, (base_size, run) in tasks.items():
        small, large = time_interleaved(partial(run, base_size), partial(run, 10 * base_size))
        times = f"{large:.2f} s", f"{small:.2f} s, a tenth"
        yield BenchmarkResult(task.format(10 * base_size), *times, f"{large / small:.1f} x")


def benchmark_scaling(model: Model) -> Iterator[BenchmarkResult]:
    yield from benchmark_file_sizes(model)
    yield from benchmark_settings(model)


def _write_table(table: pd.DataFrame, path: Path) -> None:
    if path.suffix == ".jsonl":
        table.to_json(path, orient="records", lines=True)
    else:
        compression = {"method": "gzip", "compresslevel": 1} if path.suffix == ".gz" else None
        table.to_csv(
            path, sep="," if path.suffix == ".csv" else "\t", index=False, compression=compression
        )
