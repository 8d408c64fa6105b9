"""Benchmarks of CLI commands, each in a subprocess."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import (
    BenchmarkResult,
    generate_sentences,
    measure_subprocess,
    time_interleaved,
)
from svae.api import Model

# `svae prepare` with gensim's training stubbed out.
_PREPARE = """
import collections, sys, types, gensim.models, numpy, svae.cli
class Vectors(collections.UserDict):
    __contains__ = lambda self, word: True
    __missing__ = lambda self, word: numpy.ones(100)
gensim.models.Word2Vec = lambda **_: types.SimpleNamespace(wv=Vectors())
svae.cli.root_command(["prepare", sys.argv[1], "--out", sys.argv[2]], standalone_mode=False)
"""


def benchmark_prepare(model: Model) -> Iterator[BenchmarkResult]:
    if sys.platform != "linux":  # the peak memory is read from /proc
        return
    for count in 250_000, 2_500_000:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "text.txt"
            with path.open("w", encoding="utf-8") as file:
                file.writelines(
                    f"{s}\n" for s in generate_sentences(model.checkpoint.embeddings, count)
                )
            usage = measure_subprocess(_PREPARE, path, Path(directory) / "prepared")
        yield BenchmarkResult(f"Preparing {count:,} sentences", str(usage))


def benchmark_startup(model: Model) -> Iterator[BenchmarkResult]:
    measured, baseline = time_interleaved(
        lambda: subprocess.check_output([sys.executable, "-m", "svae", "--help"]),
        lambda: subprocess.check_output([sys.executable, "-c", "import typer"]),
        round_count=9,
    )
    yield BenchmarkResult("svae --help", f"{measured:.2f} s", f"{baseline:.2f} s to import typer")
