"""The commands that build `checkpoints/` and the figures in the docs."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import svae
from svae.checkpoint.catalogue import list_packed_models
from svae.cli.parameters import create_reporter
from svae.errors import InputError

commands = typer.Typer()

CHECKPOINT_PATH, WORK_PATH = Path("checkpoints"), Path("runs/rebuild")  # relative to a clone

DataArgument = Annotated[Path, Argument(help="Laid out as docs/results.md describes.")]
PackedDirectory = Annotated[Path, Option("--folder", help="The packed models' directory; updated.")]


@commands.command()
def ship(
    runs: Annotated[list[Path], Argument(metavar="MODEL...", help="Trained models' directories.")],
    out: Annotated[Path, Option(help="checkpoints, or a directory to replace it.")],
    overwrite: Annotated[bool, Option("--overwrite", help="Replace existing models.")] = False,
) -> None:
    """Pack trained models in half precision with one shared embedding table.

    A directory named as a shipped model keeps its name. Any other takes the name of the default
    model of its kind. A run's imputer becomes the one that all models of that kind share.

    Example: svae ship runs/svae-medium --out checkpoints --overwrite
    """
    from svae.release.pack import pack_models

    pack_models(runs, out, overwrite)


@commands.command()
def maps(directory: PackedDirectory = CHECKPOINT_PATH) -> None:
    """Compute the UMAP coordinates that the Map page opens on, where they are missing.

    Example: svae maps --folder runs/packed
    """
    from svae.analysis.projection import store_maps

    models = [svae.load(directory / name) for name in _list_models(directory)]
    store_maps(models, directory, create_reporter())


@commands.command()
def measure(
    data: DataArgument,
    directory: PackedDirectory = CHECKPOINT_PATH,
    models: Annotated[
        list[str] | None, Option("--model", help="A model in --folder. Repeatable. [default: all]")
    ] = None,
    seeds: Annotated[
        Path | None, Option(help="Measure the short runs in this directory's SEED/KIND instead.")
    ] = None,
    only: Annotated[list[str] | None, Option(help="An experiment to run. Repeatable.")] = None,
    again: Annotated[bool, Option("--again", help="Remeasure stored results too.")] = False,
) -> None:
    """Run the experiments that the Results page lacks for these weights, and store them.

    Example: svae measure data --model svae-medium
    """
    from svae.release.measure import DatasetDirectory, measure_models

    available = _list_models(directory)
    if missing := set(models or ()).difference(available):
        raise InputError(f"{directory} has no {min(missing)}. Choose from: {', '.join(available)}.")
    names = models or ([] if seeds else available)
    dataset = DatasetDirectory(data)
    measure_models(dataset, directory, create_reporter(), names, seeds, only or (), again)


@commands.command()
def tables(root: Annotated[Path, Option(help="A clone of the project.")] = Path()) -> None:
    """Rewrite the figures in the README, the docs and the model card from the stored results.

    Example: svae tables
    """
    from svae.release.documents import update_documents

    for path in update_documents(root):
        print(f"Rewrote {path}")


@commands.command()
def rebuild(
    data: DataArgument,
    out: Annotated[Path, Option(help="The directory to rebuild.")] = CHECKPOINT_PATH,
    work: Annotated[Path, Option(help="The directory of resumable training runs.")] = WORK_PATH,
    scale: Annotated[float, Option(min=0, max=1_000, help="Multiplies every run's steps.")] = 1,
) -> None:
    """Train, pack, map and measure everything that ships. It takes hours on a CPU.

    Example: svae rebuild data
    """
    from svae.release.measure import DatasetDirectory
    from svae.release.rebuild import rebuild_checkpoints

    rebuild_checkpoints(DatasetDirectory(data), out, work, create_reporter(), scale)


def _list_models(directory: Path) -> list[str]:
    if not (names := list_packed_models(directory)):
        raise InputError(f"{directory} contains no packed model. Add one with svae ship.")
    return names
