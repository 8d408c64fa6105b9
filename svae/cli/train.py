"""The `download`, `prepare` and `train` commands."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from svae.cli.parameters import (
    DeviceOption,
    FilesArgument,
    MinCountOption,
    SeedOption,
    TokensOption,
    VectorsOption,
    add_read_options,
)
from svae.files.options import DEFAULT_READ_OPTIONS, ReadOptions
from svae.model.architecture import Kind
from svae.training.settings import Preset, Start

commands = typer.Typer()


@commands.command()
def download(
    name: Annotated[str, Argument(metavar="NAME", help="A data set name, or `list`.")],
    out: Annotated[Path | None, Option(help="[default: the user's cache directory]")] = None,
) -> None:
    """Fetch one of the paper's data sets, and print the paths of its files.

    Example: svae download mrpc
    """
    from svae.files import downloads

    lines = downloads.DATASET_NAMES if name == "list" else downloads.download_dataset(name, out)
    print(*lines, sep="\n")


@commands.command()
@add_read_options()
def prepare(
    files: FilesArgument,
    out: Annotated[Path, Option(help="The output directory, new or empty.")],
    sample: Annotated[int | None, Option(min=1, help="Training sentences to sample.")] = None,
    hold_out: Annotated[int, Option(min=0, help="Sentences to write to held-out.txt.")] = 0,
    min_count: MinCountOption = None,
    tokens: TokensOption = None,
    vectors: VectorsOption = None,
    seed: SeedOption = 0,
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
) -> None:
    """Precompute token ids and word vectors for repeated training runs.

    Example: svae prepare news.txt.gz --out data --sample 100000 --hold-out 1000
    """
    from svae.progress import Reporter
    from svae.training.prepare import prepare_corpus

    prepare_corpus(
        files,
        out,
        Reporter(),
        sample=sample,
        hold_out=hold_out,
        min_count=min_count,
        seed=seed,
        read_options=read_options,
        tokens=tokens,
        vectors=vectors,
    )


@commands.command()
@add_read_options()
def train(
    context: typer.Context,
    files: FilesArgument,
    out: Annotated[Path, Option(help="The model directory.")],
    kind: Annotated[Kind | None, Option(help="[default: svae]")] = None,
    task: Annotated[
        Literal["reconstruction", "imputation", "paraphrase"],
        Option(help="The last two add an imputer or a classifier to the model in --out."),
    ] = "reconstruction",
    preset: Annotated[
        Preset | None,
        Option(
            help="learned starts from random weights. copier starts from hand-built ones, and only "
            "copies. paper is section 4's recipe alone. [default: learned]"
        ),
    ] = None,
    minutes: Annotated[float | None, Option(help="Time budget. [default: 10]")] = None,
    steps: Annotated[int | None, Option(help="Step budget; reproducible.")] = None,
    epochs: Annotated[float | None, Option(help="Epoch budget.")] = None,
    seed: Annotated[int | None, Option(min=0, max=2**32 - 1, help="[default: 0]")] = None,
    valid: Annotated[Path | None, Option(help="[default: hold out up to 1,000 lines]")] = None,
    words_from: Annotated[str | None, Option(help="Reuse this model's embeddings.")] = None,
    init_from: Annotated[str | None, Option(help="Fine-tune this model; adds new words.")] = None,
    start: Annotated[Start | None, Option(help="The initial weights. [default: split]")] = None,
    attention: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="ratio, softmax, uniform, additive, or an installed one. [default: ratio (eq. 7)]",
        ),
    ] = None,
    min_count: MinCountOption = None,
    tokens: TokensOption = None,
    vectors: VectorsOption = None,
    batch_tokens: Annotated[int | None, Option(help="[default: set by device]")] = None,
    batch_sentences: Annotated[int | None, Option(help="Overrides --batch-tokens.")] = None,
    length_bias: Annotated[
        float | None, Option(help="Sample sentences by this power of their length; 0 is uniform.")
    ] = None,
    known_only: Annotated[
        bool | None, Option("--known-only", help="Exclude sentences with an unknown word.")
    ] = None,
    rate: Annotated[float | None, Option(help="The peak learning rate.")] = None,
    kl_weight: Annotated[float | None, Option(help="KL coefficient; 1 is the ELBO.")] = None,
    alignment_weight: Annotated[
        float | None, Option(help="Weight of the latent-to-word-vector cosine loss. [default: 0]")
    ] = None,
    mixup: Annotated[
        float | None, Option(help="Fraction of latents that are interpolated. [default: 0]")
    ] = None,
    free_bits: Annotated[float | None, Option(help="Unpenalized KL per unit, in nats.")] = None,
    word_dropout: Annotated[float | None, Option(help="Decoder input masking rate.")] = None,
    denoise: Annotated[float | None, Option(help="Encoder input deletion rate.")] = None,
    hidden_size: Annotated[int | None, Option(help="[default: 300]")] = None,
    latent_size: Annotated[int | None, Option(help="[default: 300]")] = None,
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    device: DeviceOption = "auto",
    save_seconds: Annotated[float, Option(min=0, help="Interval between state saves.")] = 30,
    resume: Annotated[bool, Option("--resume", help="Continue the run in --out.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the --out model.")] = False,
) -> None:
    """Train a model on text files, or on a prepared directory.

    Example: svae train my.txt --kind svae --out runs/mine --minutes 3
    """
    from svae.training.job import build_job
    from svae.training.run import run_job

    options = {name: value for name, value in context.params.items() if name != "files"}
    if not run_job(build_job(files, **options)):
        raise typer.Exit(130)
