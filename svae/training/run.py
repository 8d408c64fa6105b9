"""The steps of a training run, from input files and options to a model directory."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from svae.api import Model, load
from svae.checkpoint.catalogue import derives_from_shipped, locate_model
from svae.checkpoint.format import RUN_STATE_FILE, Checkpoint, export_weights
from svae.devices import is_out_of_memory, use_single_thread
from svae.errors import InputError, TrainingError
from svae.files.reader import load_corpus
from svae.model.attention import check_attention
from svae.progress import Reporter
from svae.text.corpus import Corpus
from svae.text.tokenizer import get_stored_tokenizer
from svae.text.vocabulary import UNKNOWN_ID
from svae.training.batches import BatchSampler
from svae.training.distributed import World, init_process_group
from svae.training.job import Job, TextSource, build_job
from svae.training.loop import Monitor, run_steps
from svae.training.paraphrase import add_classifier
from svae.training.prepare import load_or_learn_embeddings, read_corpus, select_tokenizer
from svae.training.recipes import Recipe, build_recipe, restore_recipe
from svae.training.run_directory import RunDirectory
from svae.training.trainer import Trainer, init_network
from svae.training.validation import split_validation

MIN_SENTENCE_COUNT = 10


def train(
    text: TextSource,
    out: str | Path,
    *,
    device: str | torch.device | None = None,
    quiet: bool = False,
    **options: Any,
) -> Model:
    """Train a model, as `svae train` does, and load it.

    Args:
        text: A list or Series of sentences, a path, or a list of `Path`s.
        out: The model's directory.
        device: `"cpu"`, `"cuda"` or `"mps"`. The default is CUDA where it works.
        quiet: Whether to hide the progress and the log.
        options: Any option of `svae train`, such as `kind="vae"`, `minutes=3` or `resume=True`.
            `valid` takes the same forms as `text`.

    Returns:
        The trained model.

    Raises:
        InputError: The text or an option is invalid, or `out` is in use.
        KeyboardInterrupt: The run was interrupted and saved. `resume=True` continues it.
    """
    job = build_job(text, out, device=device, **options)
    if not run_job(job, quiet):
        raise KeyboardInterrupt(f"Saved in {job.output_directory}. Add resume=True to continue.")
    return load(job.output_directory, device)


def run_job(job: Job, quiet: bool = False) -> bool:
    """Run `job`. Return True once its model is written, or False if it was stopped and saved."""
    if job.options.get("task") == "paraphrase":
        _train_classifier(job, Reporter(quiet))
        return True
    with (
        init_process_group(job.device) as world,
        torch.random.fork_rng(devices=[]),
        ExitStack() as stack,
    ):
        run = _Run(job, world, Reporter(quiet=quiet or not world.is_main))
        run.lock_directory(stack)
        run.load_source_model()
        run.select_recipe()  # before any slow step, so that invalid options fail fast
        stack.enter_context(_translate_memory_errors(run.recipe, world.device))
        run.read_text()
        if run.check_resumed_run():
            return True
        run.prepare_embeddings()
        run.build_trainer()
        if not run.fit_network():
            return False
        run.save_model()
        return True


class _Run:
    """The steps of `run_job`. Each sets attributes that the later ones read."""

    def __init__(self, job: Job, world: World, reporter: Reporter) -> None:
        self.job, self.world, self.reporter = job, world, reporter
        self.run_directory = RunDirectory(job.output_directory, job.for_imputer)
        self.owns_saved_state = job.resume  # else any state is that of a run to be overwritten

    def lock_directory(self, stack: ExitStack) -> None:
        stack.enter_context(self._translate_disk_errors())
        self.world.run_on_main(lambda: stack.enter_context(self.run_directory.acquire_lock()))

    def load_source_model(self) -> None:
        """Load the model that supplies the embedding table, initial weights or kind, if any."""
        job = self.job
        name = job.output_directory if job.for_imputer else job.init_from or job.words_from
        self.source = Checkpoint.load(locate_model(name)) if name else None

    def select_recipe(self) -> None:
        job, run_directory, on_main = self.job, self.run_directory, self.world.run_on_main
        self.stored_data: dict[str, Any] | None = None  # of the run that is resumed
        if on_main(lambda: job.resume and (run_directory.has_run or run_directory.has_model)):
            self.recipe, self.stored_data = on_main(run_directory.read_run_config)
            return
        self.recipe = _select_recipe(job, self.source, self.world)
        on_main(lambda: run_directory.check_writable(job.overwrite))
        check_attention(self.recipe.attention, self.recipe.hidden_size)
        if job.resume:
            message = f"There is nothing to resume in {run_directory.path}. Starting a new run."
            self.reporter.log_message(message)

    def read_text(self) -> None:
        job, log_message = self.job, self.reporter.log_message
        inherited = self.source.embeddings.tokenizer if self.source else None
        if self.stored_data:
            inherited = get_stored_tokenizer(self.stored_data)
        tokenizer = select_tokenizer(job.tokens, job.files, inherited)
        corpus = read_corpus(job.files, job.read_options, self.reporter, tokenizer)
        valid = None
        if job.valid:
            valid = load_corpus([job.valid], job.read_options, tokenizer, log_message)
        if len(corpus) < MIN_SENTENCE_COUNT:
            raise InputError(f"Only {len(corpus)} sentences. Give at least {MIN_SENTENCE_COUNT}.")
        self.corpus, self.data = corpus, self._describe_data(corpus, valid)
        # A version 0.3.0 run lacks the key, and resumes with its original training rows.
        excludes_copies = (self.stored_data or self.data).get("excludes_copies", False)
        self.rows, self.held_out = split_validation(corpus, valid, excludes_copies)

    def check_resumed_run(self) -> bool:
        """Reject data or settings that differ from the stored ones. Return True if finished."""
        if not self.stored_data:
            return False
        _check_resumable(self.stored_data, self.data, self.recipe, self.job.options)
        self.data = self.stored_data
        if is_finished := not self.world.run_on_main(lambda: self.run_directory.has_run):
            self.reporter.log_message(f"The run in {self.run_directory.path} has already finished.")
        return is_finished

    def prepare_embeddings(self) -> None:
        """Store a new run's config and embedding table, and load the table on every rank."""
        self.config = {"settings": asdict(self.recipe), "data": self.data}
        if not self.stored_data:
            self.world.run_on_main(self._create_run)
            self.owns_saved_state = True
        self.embeddings = self.world.run_on_main(self.run_directory.load_embeddings)
        counts = self.corpus.count_token_ids(self.embeddings.vocabulary)
        unknown_rate = counts[UNKNOWN_ID] / len(self.corpus.tokens)
        self.reporter.log_message(f"Words unknown to the model: {unknown_rate:.1%}.")

    def build_trainer(self) -> None:
        recipe, world, vocabulary = self.recipe, self.world, self.embeddings.vocabulary
        parent = self.source if self.job.init_from else None
        sampler = BatchSampler(self.corpus, self.rows, vocabulary, recipe)
        network = init_network(recipe, self.embeddings, sampler.counts, parent)
        self.trainer = Trainer(recipe, network, sampler, world)
        if state := world.run_on_main(self.run_directory.load_state):
            self.trainer.restore_state(state)
        summary = f"fine-tuning {self.job.init_from}" if parent else recipe.summary
        self.reporter.log_message(
            f"Training {recipe.kind.upper()} on {world.size} x {world.device}, with "
            f"{len(vocabulary):,} words, from step {self.trainer.totals.steps:,}.\n"
            f"The recipe: {summary}."
        )

    def fit_network(self) -> bool:
        trainer, reporter, save_seconds = self.trainer, self.reporter, self.job.save_seconds
        monitor = Monitor(
            trainer, self.embeddings, self.held_out, self.run_directory, save_seconds, reporter
        )
        with reporter.show_stage("Training"), use_single_thread():  # the trainer has a thread pool
            is_finished = run_steps(trainer, monitor)
        if not is_finished:
            reporter.log_message(f"Saved at step {trainer.totals.steps:,}. Rerun with --resume.")
        return is_finished

    def save_model(self) -> None:
        totals, world = asdict(self.trainer.totals), self.world
        log, _ = totals.pop("log"), totals.pop("losses")
        hardware = {"device": world.device.type, "processes": world.size}

        def commit_checkpoint() -> None:
            training = self.config | totals | hardware | {"validation": log[-1]}
            weights, architecture = export_weights(self.trainer.network), self.recipe.architecture
            checkpoint = Checkpoint(architecture, weights, self.embeddings, training, log)
            self.run_directory.commit_checkpoint(checkpoint)

        world.run_on_main(commit_checkpoint)
        self.reporter.log_message(f"Saved the model in {self.run_directory.path.resolve()}")

    @contextmanager
    def _translate_disk_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            remedy = "repeat the command"
            if self.owns_saved_state and (self.run_directory.path / RUN_STATE_FILE).exists():
                remedy += " with --resume, and without --overwrite, to continue the saved run"
            raise TrainingError(
                f"Cannot write to {self.run_directory.model_directory}: {error.strerror}. "
                f"Fix the cause, then {remedy}."
            ) from None

    def _describe_data(self, corpus: Corpus, valid: Corpus | None) -> dict[str, Any]:
        """Return fingerprints of the run's inputs, which a resumed run must match."""
        job, source = self.job, self.source
        return {
            "text": corpus.fingerprint,
            "valid": valid.fingerprint if valid else None,
            "words_from": source.embeddings.fingerprint if source and not job.init_from else None,
            "init_from": source.fingerprint if source and job.init_from else None,
            "parent": source.directory.resolve().name if source and job.init_from else None,
            "from_shipped": bool(source and derives_from_shipped(source)),  # so their terms apply
            "sentences": len(corpus),
            "excludes_copies": True,  # of the validation sentences
            "tokenizer": corpus.tokenizer.name,
            "vectors": job.vectors.name if job.vectors else None,
        }

    def _create_run(self) -> None:
        job, source, recipe = self.job, self.source, self.recipe
        if source and not job.init_from:
            table = source.embeddings
        else:
            table = load_or_learn_embeddings(
                job.files, self.corpus, recipe.min_count, recipe.seed, self.reporter, job.vectors
            )
        if source and job.init_from:
            table = source.embeddings.extend_vocabulary(table)
        elif not job.for_imputer:
            table = recipe.prepare_embeddings(table)
        self.run_directory.create_run(self.config, table)


def _train_classifier(job: Job, reporter: Reporter) -> None:
    other_options = job.options.keys() - {"task", "seed", "kind"}
    if len(job.files) > 1 or job.tokens or job.vectors or other_options:
        raise InputError("--task paraphrase takes one file of pairs, --out and --seed.")
    directory, file, seed = job.output_directory, job.files[0], job.options.get("seed", 0)
    add_classifier(directory, file, seed, job.overwrite, job.device, job.read_options, reporter)
    reporter.log_message(f"Saved the paraphrase classifier in {directory}")


def _select_recipe(job: Job, source: Checkpoint | None, world: World) -> Recipe:
    """Build the recipe of `job`, with the kind, or preset and architecture, of `source`."""
    inherited: dict[str, Any] = {}
    parent = None
    if source and job.for_imputer:
        inherited = {"kind": source.architecture.kind}
        if (
            not source.embeddings.whitened
        ):  # the split start needs a whitened table to detect markers
            inherited["start"] = "xavier"
    elif source and job.init_from:
        parent = source.training["settings"]
        inherited = asdict(source.architecture) | {"preset": restore_recipe(parent).preset}
        del inherited["tied"]  # determined by the preset
    for name, value in inherited.items():
        if (requested := job.options.get(name, value)) != value:
            raise InputError(f"That model's {name} is {value}, not {requested}. Omit the option.")
    gpu_count = world.size if world.device.type == "cuda" else 0
    return build_recipe(job.options | inherited, gpu_count, parent)


def _check_resumable(
    stored: dict[str, Any], data: dict[str, Any], recipe: Recipe, options: dict[str, Any]
) -> None:
    """Raise `InputError` if `data` differs from `stored`, or any of `options` from `recipe`."""
    names = {
        "text": "training text",
        "valid": "--valid file",
        "words_from": "--words-from model",
        "init_from": "--init-from model",
    }
    differences = [f"the {names[key]} differs" for key in names if data[key] != stored.get(key)]
    if data["vectors"] not in (None, stored.get("vectors")):
        differences.append("the --vectors file differs")
    for name, value in options.items():
        if (saved := getattr(recipe, name, "not set")) != value:
            differences.append(f"{name.replace('_', '-')} was {saved} and is now {value}")
    if differences:
        raise InputError(
            f"Cannot resume: {'; '.join(differences)}. "
            "Repeat the first command with --resume, or restart with --overwrite."
        )


@contextmanager
def _translate_memory_errors(recipe: Recipe, device: torch.device) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        option = "--batch-sentences" if recipe.batch_sentences else "--batch-tokens"
        raise TrainingError(f"Out of memory on {device}. Lower {option}.") from None
