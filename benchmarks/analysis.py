"""Times each analysis and research function, against its underlying call."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import compress
from tempfile import TemporaryDirectory

import svae
from benchmarks.timing import BenchmarkResult, generate_sentences, time_interleaved
from svae.analysis.bottleneck import analyze_bottleneck
from svae.analysis.walks import steer_sentence
from svae.api import Model
from svae.experiments.attention import compute_position_shares
from svae.experiments.directions import hit_rates
from svae.experiments.rate_distortion import measure_point
from svae.experiments.transfer import compute_transfer_curve
from svae.files.examples import direction_pairs, load_lee_sentences

Task = Callable[[], object]
RESEARCH_WORD_COUNT = 10  # the maximum sentence length in `benchmark_research`


def benchmark_analysis(model: Model, sentence_count: int = 10_000) -> Iterator[BenchmarkResult]:
    yield from _benchmark_batch_calls(model, 1)
    yield from _benchmark_batch_calls(model, sentence_count)
    yield from _benchmark_fixed_size_calls(model)


def benchmark_research(
    model: Model, small_count: int = 1_000, large_count: int = 100_000, decode_count: int = 2_000
) -> Iterator[BenchmarkResult]:
    """Time each call on `small_count` and `large_count` sentences.

    For the calls that run the decoder on every sentence, `decode_count` replaces `large_count`.
    """
    texts = [
        " ".join(text.split()[:RESEARCH_WORD_COUNT])
        for text in generate_sentences(model.checkpoint.embeddings, large_count)
    ]
    for count, round_count in (small_count, 3), (large_count, 1):
        yield from _benchmark_encoder_calls(model, texts[:count], round_count)
    for count in small_count, decode_count:
        yield from _benchmark_decoder_calls(model, texts[:count])

    def save_model() -> None:
        with TemporaryDirectory() as directory:
            model.save(directory)

    baseline = {"load": partial(svae.load, model.directory, model.device)}
    yield from _compare_with_baseline(baseline, {"save": save_model}, "1 model", round_count=3)


def _benchmark_encoder_calls(
    model: Model, texts: list[str], round_count: int
) -> Iterator[BenchmarkResult]:
    labels = ["the" in text.lower().split() for text in texts]
    groups = [*compress(texts, labels)], [*compress(texts, (not label for label in labels))]
    encoder = svae.SentenceEncoder(model.directory, str(model.device)).fit()
    tasks: dict[str, Task] = {
        "probe, which also encodes with the untrained network": partial(
            svae.probe, model, texts, labels
        ),
        "compute_transfer_curve": partial(compute_transfer_curve, model, *groups),
        "direction, unpaired": partial(model.direction, *groups, paired=False),
        'encode, errors="nan"': partial(model.encode, [*texts[1:], "?!"], errors="nan"),
        "SentenceEncoder.transform": partial(encoder.transform, texts),
    }
    baseline = {"encode": partial(model.encode, texts)}
    yield from _compare_with_baseline(baseline, tasks, f"{len(texts):,}", round_count)


def _benchmark_decoder_calls(model: Model, texts: list[str]) -> Iterator[BenchmarkResult]:
    latents, count = model.encode(texts), len(texts)
    tasks: dict[str, Task] = {
        "sample, temperature=0.5": partial(model.sample, count, temperature=0.5),
        "decode, top_p=0.9": partial(model.decode, latents, top_p=0.9),
        "interpolate, slerp": partial(model.interpolate, *texts[:2], count, method="slerp"),
        "log_probability": partial(model.log_probability, texts, latents),
    }
    baseline = {"decode": partial(model.decode, latents)}
    yield from _compare_with_baseline(baseline, tasks, f"{count:,}", round_count=1)


def _benchmark_batch_calls(model: Model, count: int) -> Iterator[BenchmarkResult]:
    texts = list(generate_sentences(model.checkpoint.embeddings, count))
    first, second = load_lee_sentences().sentence[:2]
    encode = {"encode": partial(model.encode, texts)}
    decode = {"decode": partial(model.decode, model.encode(texts))}
    encoding_tasks: dict[str, Task] = {
        "posterior": partial(model.posterior, texts),
        "direction": partial(model.direction, texts, texts[::-1]),
        "score": partial(model.score, texts),
        "plot.units": partial(svae.plot.units, model, texts),
    }
    if count > 1:
        encoding_tasks["plot.map"] = partial(svae.plot.map, model, texts)
    decoding_tasks: dict[str, Task] = {
        "sample": partial(model.sample, count),
        "interpolate": partial(model.interpolate, first, second, max(2, count)),
    }
    for tasks, baseline in (encoding_tasks, encode), (decoding_tasks, decode):
        yield from _compare_with_baseline(
            baseline, tasks, f"{count:,}", round_count=5 if count == 1 else 1
        )


def _benchmark_fixed_size_calls(model: Model) -> Iterator[BenchmarkResult]:
    """Time the functions that take one sentence or a fixed-size set."""
    sentence, pairs = "The government said that it would not raise taxes.", direction_pairs()
    before, after = pairs["negation"].before, pairs["negation"].after
    tasks: dict[str, Task] = {
        "score, 200 samples": partial(model.score, sentence, samples=200),
        "influence": partial(model.influence, sentence),
        "analyze_bottleneck": partial(analyze_bottleneck, model, sentence),
        "steer_sentence": partial(steer_sentence, model, sentence, model.direction(before, after)),
        "position_shares": partial(compute_position_shares, model, sentence),
        "plot.attention": partial(svae.plot.attention, model, sentence),
        "plot.influence": partial(svae.plot.influence, model, sentence),
    }
    baseline = {"reconstruct": partial(model.reconstruct, sentence)}
    yield from _compare_with_baseline(baseline, tasks, "1", round_count=5)
    set_tasks: dict[str, Task] = {
        "plot.similarity": partial(svae.plot.similarity, model, before),
        "hit_rates": partial(hit_rates, model, before, after),
        "rate_distortion.point": partial(measure_point, model, len(before)),
    }
    baseline = {"reconstruct": partial(model.reconstruct, before)}
    yield from _compare_with_baseline(baseline, set_tasks, str(len(before)), round_count=1)


def _compare_with_baseline(
    baseline: dict[str, Task], tasks: dict[str, Task], count: str, round_count: int
) -> Iterator[BenchmarkResult]:
    (baseline_name,) = baseline
    baseline_seconds, *times = time_interleaved(
        *baseline.values(), *tasks.values(), round_count=round_count
    )
    for name, seconds in zip(tasks, times, strict=True):
        cells = f"{1000 * seconds:,.0f} ms", f"{1000 * baseline_seconds:,.1f} ms, {baseline_name}"
        yield BenchmarkResult(
            f"{name}, on {count}", *cells, f"{seconds / baseline_seconds:.1f} x the time"
        )
