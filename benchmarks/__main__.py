"""Print the benchmark table. Run it on an otherwise idle machine."""

from pathlib import Path
from typing import Annotated

import torch
import typer

import svae
from benchmarks import analysis, commands, inference, page_latency, scaling, training
from svae.devices import configure_allocator

BENCHMARKS = {
    "train": training.benchmark_training,
    "decode": inference.benchmark_decoding,
    "encode": inference.benchmark_encoding,
    "instruments": analysis.benchmark_analysis,
    "research": analysis.benchmark_research,
    "prepare": commands.benchmark_prepare,
    "growth": scaling.benchmark_scaling,
    "start": commands.benchmark_startup,
    "pages": page_latency.benchmark_pages,
    "map": page_latency.benchmark_large_map,
}


def main(
    files: Annotated[list[Path] | None, typer.Argument(help="Text for the 90-second run.")] = None,
    valid: Annotated[Path | None, typer.Option(help="Text to score that run on.")] = None,
    only: Annotated[list[str] | None, typer.Option(help=", ".join(BENCHMARKS))] = None,
    device: str = "auto",
) -> None:
    if set(only or ()) - BENCHMARKS.keys() or bool(files) != bool(valid):
        raise typer.BadParameter(
            f"--only takes {', '.join(BENCHMARKS)}; FILES and --valid go together."
        )
    configure_allocator()  # as the CLI does; it also applies to the baselines
    model = svae.load(device=device)
    print(f"torch {torch.__version__} on {model.device}, {torch.get_num_threads()} threads\n")
    benchmarks = [BENCHMARKS[name](model) for name in only or BENCHMARKS]
    if files and valid:
        benchmarks.append(training.benchmark_short_run(files, valid, device))
    print("| Work | svae | Baseline | Ratio |\n|---|---|---|---|")
    for results in benchmarks:
        for result in results:
            print(f"| {' | '.join(result)} |", flush=True)


typer.run(main)
