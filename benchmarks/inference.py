"""Decoding and encoding benchmarks, against plain PyTorch."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from benchmarks.baseline import run_plain_search
from benchmarks.timing import BenchmarkResult, generate_sentences, time_interleaved
from svae.api import Model
from svae.files.examples import load_lee_sentences
from svae.inference.seq2seq import DEFAULT_BEAM_SIZE, DEFAULT_SAMPLE_COUNT
from svae.metrics import compute_bleu
from svae.text.tokenizer import MAX_SEQUENCE_LENGTH, tokenize

BASELINE_BATCH_SIZE = 16


def benchmark_decoding(model: Model) -> Iterator[BenchmarkResult]:
    texts = list(load_lee_sentences().sentence[:600])
    texts.sort(key=lambda text: len(tokenize(text)))  # so the baseline's batches end together
    latents, outputs = model.encode(texts, DEFAULT_SAMPLE_COUNT), {}

    def decode_with_svae(batch: np.ndarray) -> None:
        outputs["ours"] = [text.split() for text in model.decode(batch)]

    def decode_with_baseline(batch: np.ndarray) -> None:
        parts = torch.tensor(batch, device=model.device).split(BASELINE_BATCH_SIZE)
        hypotheses = (
            run_plain_search(
                model.autoencoder.network, part, DEFAULT_BEAM_SIZE, MAX_SEQUENCE_LENGTH
            )
            for part in parts
        )
        outputs["plain"] = [model.vocabulary.to_words(ids) for part in hypotheses for ids in part]

    measured, baseline = time_interleaved(
        partial(decode_with_svae, latents), partial(decode_with_baseline, latents), round_count=1
    )
    speeds = f"{len(texts) / measured:,.0f} sentences/s", f"{len(texts) / baseline:,.0f}"
    yield BenchmarkResult(
        f"Beam 7, {len(texts)} sentences", *speeds, f"{baseline / measured:.1f} x faster"
    )
    bleu, baseline_bleu = (
        compute_bleu(hypotheses, [*map(tokenize, texts)]) for hypotheses in outputs.values()
    )
    yield BenchmarkResult(
        "  its BLEU", f"{bleu:.2f}", f"{baseline_bleu:.2f}", f"{bleu - baseline_bleu:+.2f}"
    )

    singles = latents[::20, None]
    measured, baseline = time_interleaved(
        lambda: [*map(decode_with_svae, singles)], lambda: [*map(decode_with_baseline, singles)]
    )
    times = (f"{1000 * seconds / len(singles):.0f} ms" for seconds in (measured, baseline))
    yield BenchmarkResult("Beam 7, one sentence", *times, f"{baseline / measured:.1f} x faster")


def benchmark_encoding(model: Model) -> Iterator[BenchmarkResult]:
    network = model.autoencoder.network
    gru = torch.nn.GRU(100, 300, batch_first=True, bidirectional=True).to(model.device)

    @torch.inference_mode()
    def run_baseline_gru(batches: list[torch.Tensor]) -> None:
        for ids in batches:
            gru(network.embed_ids(ids))

    for count, round_count in (100, 9), (100_000, 1):
        texts = list(generate_sentences(model.checkpoint.embeddings, count))
        batches = [ids for _, ids in model.autoencoder.iterate_batches([*map(tokenize, texts)])]
        measured, baseline = time_interleaved(
            partial(model.encode, texts),
            partial(run_baseline_gru, batches),
            round_count=round_count,
        )
        times = f"{measured:.2f} s", f"{baseline:.2f} s, a bare GRU"
        yield BenchmarkResult(
            f"Encoding {count:,} sentences", *times, f"{measured / baseline:.2f} x the time"
        )
