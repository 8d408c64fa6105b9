"""Rebuilds everything in `checkpoints/` from a directory of data."""

import shutil
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from svae.analysis.projection import MAPS_FILE, store_maps
from svae.api import load
from svae.checkpoint.catalogue import NETWORK_PATHS, SHIPPED_MODELS
from svae.checkpoint.format import (
    CLASSIFIER_FILE,
    EMBEDDING_FILES,
    WORDS_DIRECTORY,
    filter_existing_files,
    is_svae_metadata,
    list_model_files,
)
from svae.checkpoint.transaction import check_paths_unused, lock_directory, replace_files
from svae.errors import InputError
from svae.files.reader import load_corpus
from svae.model.architecture import KINDS
from svae.progress import Reporter
from svae.release import schedule
from svae.release.measure import VALID_FILE, DatasetDirectory, measure_models
from svae.release.pack import pack_models
from svae.release.store import RESULTS_FILE
from svae.text.corpus import Corpus
from svae.training.job import build_job
from svae.training.paraphrase import add_classifier
from svae.training.prepare import prepare_corpus
from svae.training.run import run_job

SEED_DIRECTORY = "seeds"  # in the work directory


def rebuild_checkpoints(
    dataset: DatasetDirectory,
    output_directory: Path,
    work_directory: Path,
    reporter: Reporter,
    scale: float = 1,
) -> None:
    """Train, pack, map and measure every model, and only then change `output_directory`.

    Runs in `work_directory` are resumed, not repeated. `scale` multiplies each run's steps.
    """
    dataset.check_complete()
    if output_directory.resolve() == work_directory.resolve():
        raise InputError(f"--out and --work are both {output_directory}. Give two directories.")
    with lock_directory(output_directory):
        _list_built_files(output_directory)  # rejects an unmanaged directory before any training
        _train_all(dataset, work_directory, reporter, scale)
        with TemporaryDirectory(dir=work_directory) as temporary_directory:
            packed = Path(temporary_directory, "packed")
            pack_models([work_directory / name for name in SHIPPED_MODELS], packed)
            store_maps([load(packed / name) for name in SHIPPED_MODELS], packed, reporter)
            seed_directory = work_directory / SEED_DIRECTORY
            measure_models(dataset, packed, reporter, SHIPPED_MODELS, seed_directory)
            install_checkpoints(packed, output_directory)
    reporter.log_message(f"Rebuilt {output_directory}. To update the docs, run: svae tables")


def install_checkpoints(packed: Path, output_directory: Path) -> None:
    """Replace an earlier rebuild's files with those of `packed`. The caller holds the lock."""
    with replace_files(output_directory, _list_built_files(output_directory)) as staging:
        shutil.copytree(packed, staging, dirs_exist_ok=True)


def _list_built_files(directory: Path) -> list[Path]:
    """List a previous rebuild's files in `directory`. Raise `InputError` on a name conflict."""
    shared = [*EMBEDDING_FILES, Path(MAPS_FILE), Path(RESULTS_FILE)]
    if not all(is_svae_metadata(directory / path) for path in shared if path.suffix == ".json"):
        check_paths_unused(directory, (*NETWORK_PATHS, WORDS_DIRECTORY, MAPS_FILE, RESULTS_FILE))
        return []
    files = {path: list_model_files(directory / path) for path in NETWORK_PATHS}
    check_paths_unused(directory, (path for path in files if not files[path]))
    model_files = [path / file for path in files for file in files[path]]
    return filter_existing_files(directory, shared) + model_files


def _train_all(
    dataset: DatasetDirectory, work_directory: Path, reporter: Reporter, scale: float
) -> None:
    """Train the models with their classifiers and imputers, and the runs behind the claims."""
    prepared = work_directory / "prepared"
    if not (prepared / "corpus.json").exists():
        prepare_corpus(dataset.train_files, prepared, reporter)
    corpus = Corpus.load(prepared)
    current = load_corpus(dataset.train_files, tokenizer=corpus.tokenizer)
    if corpus.fingerprint != current.fingerprint:
        raise InputError(f"{work_directory} has runs on other training text. Change --work.")

    def run_training(path: str, options: dict[str, Any]) -> None:
        options = options | {"steps": max(1, round(scale * options["steps"]))}
        valid = dataset.get_text_path(VALID_FILE)
        job = build_job(prepared, work_directory / path, valid=valid, resume=True, **options)
        if not run_job(job, reporter.console.quiet):
            raise KeyboardInterrupt

    for name in SHIPPED_MODELS:
        run_training(name, schedule.MODEL_OPTIONS[name])
        if not (work_directory / name / CLASSIFIER_FILE).exists():
            add_classifier(work_directory / name, dataset.get_mrpc_path("train"))
    for name in schedule.IMPUTER_OWNERS:
        run_training(name, schedule.IMPUTER_OPTIONS)
    for seed, kind in product(schedule.SEEDS, KINDS):
        options = schedule.SEED_OPTIONS | {"kind": kind, "seed": seed}
        run_training(f"{SEED_DIRECTORY}/{seed}/{kind}", options)
