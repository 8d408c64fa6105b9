"""Defines the experiments behind `results.json`, and runs those that are missing or stale.

Decoding is slow on a CPU, so most figures use a seeded subset, the same for every model.
"""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from svae import storage
from svae.api import Model, load
from svae.checkpoint.catalogue import ADDITIVE_MODEL, IMPUTER_PATHS, get_model_kind
from svae.checkpoint.format import IMPUTER_DIRECTORY, WORDS_DIRECTORY, contains_checkpoint
from svae.errors import InputError
from svae.experiments import (
    attention,
    directions,
    generation,
    imputation,
    latent,
    paper,
    paraphrase,
    probe,
    rate_distortion,
    reconstruction,
    similarity,
)
from svae.experiments.report import EvaluationSet, Models, Report
from svae.files.examples import load_example_sentences
from svae.files.pairs import Pairs, read_labelled_pairs, read_pairs
from svae.files.reader import load_corpus
from svae.inference.seq2seq import DEFAULT_BEAM_SIZE, DEFAULT_SAMPLE_COUNT
from svae.model.architecture import KINDS
from svae.paths import EXAMPLES_DIRECTORY
from svae.progress import Reporter
from svae.release.store import (
    BASELINES_KEY,
    Results,
    get_imputer_key,
    get_seed_key,
    get_untrained_key,
    store_entry,
)
from svae.text.corpus import Corpus
from svae.text.embeddings import EmbeddingTable
from svae.text.tokenizer import Tokenizer
from svae.training.recipes.learned import build_untrained_model

EXPERIMENTS = (
    *("training", "reconstruction", "posterior_mean", "generation", "examples", "similarity"),
    *("latent", "attention", "directions", "rate_distortion", "paraphrase", "rarity"),
    *("imputation", "endings", "gaps", "probe"),
)
TUNING_LINE_COUNT = 1_000  # the first lines of the main file were used to tune the recipe
SHORT_FILE, VALID_FILE = "ted", "valid"

# Sample sizes, in sentences. An untrained decoder rarely ends a sentence, so it is 10x slower.
MAIN_SIZE, OTHER_FILE_SIZE, LATENT_SIZE, ENDING_SIZE, SEED_SIZE = 500, 100, 200, 2_000, 400
UNTRAINED_SIZE, UNTRAINED_PAIR_COUNT = 30, 2
BLANK_SIZE, PROBE_SIZE = 5_000, 1_000
CLASSIFIER_COUNT = 2  # in the paper's setup; every other setup gets one
_CONTROL_SETUPS = paraphrase.RARITY_SETUP, paraphrase.MATCHED_SETUP, paraphrase.COMPARED_SETUP
SETUPS = paper.PAPER_SETUP, *_CONTROL_SETUPS

_TRAINING_METHOD = "The values are read from the training metadata in the model's checkpoint."
# These read svae/examples/, so a change there makes their figures stale.
_USES_EXAMPLES = {
    *("examples", "similarity", "attention", "directions", "rate_distortion", "gaps", "probe")
}


@dataclass(frozen=True)
class DatasetDirectory:
    """The data behind the shipped models, laid out as docs/results.md describes."""

    path: Path

    @property
    def train_files(self) -> list[Path]:
        return sorted((self.path / "train").glob("*")) or [self.path / "train"]

    def get_text_path(self, name: str) -> Path:
        return self.path / ("" if name == VALID_FILE else "test") / f"{name}.txt"

    def get_stsb_path(self, split: str) -> Path:
        return self.path / "pairs" / f"stsb-en-{split}.csv"

    def get_mrpc_path(self, split: str) -> Path:
        return self.path / "pairs" / f"msr_paraphrase_{split}.txt"

    @property
    def files(self) -> list[Path]:
        return [
            *self.train_files,
            *map(self.get_text_path, (VALID_FILE, *paper.TEST_SET_NAMES)),
            *map(self.get_stsb_path, ("dev", "test")),
            *map(self.get_mrpc_path, ("train", "test")),
        ]

    def check_complete(self) -> None:
        """Raise `InputError` if a file is missing, so that no training starts without it."""
        for file in self.files:
            if not file.is_file():
                raise InputError(
                    f"{file} is missing. docs/results.md lists what DATA must contain."
                )


class Experiment:
    """A deferred call of `function`, whose `method` and `parameters` key the stored figure.

    Sample sizes must be passed in `parameters`, as JSON values; `args` are not part of the key.
    """

    def __init__(self, method: str, function: Callable, *args: Any, **parameters: Any) -> None:
        self.key = {"method": method, "parameters": parameters}
        self.run: Callable[[], Report] = partial(function, *args, **parameters)


Experiments = dict[str, Experiment]


class Subject(NamedTuple):
    name: str
    fingerprints: dict[
        str, str
    ]  # of the weights and the embedding table that its figures depend on
    experiments: Experiments


def measure_models(
    dataset: DatasetDirectory,
    directory: Path,
    reporter: Reporter,
    names: Iterable[str] = (),
    seed_directory: Path | None = None,
    only: Collection[str] = (),
    force: bool = False,
) -> None:
    """Measure the models `names` in `directory`, and the runs in `seed_directory`/SEED/KIND.

    A figure stored for the same weights, data, method and sample size is kept, unless `force`.
    """
    if unknown := set(only).difference(EXPERIMENTS):
        choices = ", ".join(EXPERIMENTS)
        raise InputError(f"Unknown experiment {min(unknown)}. Choose from: {choices}.")
    runs = _find_finished_runs(seed_directory) if seed_directory else []
    data_digest = _hash_files(dataset.files)
    examples_digest = _hash_files(EXAMPLES_DIRECTORY.glob("*.tsv"))
    visited = set()
    for subject in Suite(dataset).iterate_subjects(directory, names, runs):
        for name, experiment in subject.experiments.items():
            if (only and name not in only) or (subject.name, name) in visited:
                continue
            visited.add((subject.name, name))
            digest = data_digest + (f"+{examples_digest}" if name in _USES_EXAMPLES else "")
            key = {"fingerprints": subject.fingerprints, "data": digest} | experiment.key
            stored = Results.read(directory).get_entry(subject.name, name) or {}
            if force or not key.items() <= stored.items():
                entry = key | {"tables": experiment.run().tables}
                store_entry(directory, subject.name, name, entry)
                reporter.log_message(f"Measured {name} of {subject.name}.")
    reporter.log_message(f"The results in {directory} are up to date for these models.")


@dataclass(frozen=True)
class Suite:
    """Plans each subject's experiments. No file of `dataset` is read until one of them runs."""

    dataset: DatasetDirectory

    def iterate_subjects(
        self, directory: Path, names: Iterable[str], runs: Iterable[Path]
    ) -> Iterator[Subject]:
        """Yield each model with its imputer, untrained network and baselines, then each run."""
        for name in names:
            model = load(directory / name)
            words = {WORDS_DIRECTORY: model.checkpoint.embeddings.fingerprint}
            yield Subject(name, {name: model.checkpoint.fingerprint}, self.plan_model(name, model))
            imputer_path = IMPUTER_PATHS[get_model_kind(name)]
            is_shared = model.checkpoint.imputer_path != IMPUTER_DIRECTORY
            if is_shared and contains_checkpoint(directory / imputer_path):
                key, weights = get_imputer_key(name), model.imputer_checkpoint.fingerprint
                yield Subject(key, {imputer_path: weights}, self.plan_imputation({key: model}))
            key, untrained_model = get_untrained_key(name), build_untrained_model(model)
            experiments = self.plan_untrained(key, untrained_model)
            if name == ADDITIVE_MODEL:  # its other figures would repeat the untrained SVAE's
                experiments = {"attention": experiments["attention"]}
            yield Subject(key, words | {key: untrained_model.checkpoint.fingerprint}, experiments)
            yield Subject(BASELINES_KEY, words, self.plan_baselines(model.checkpoint.embeddings))
        for run in runs:
            key, model = get_seed_key(run.parent.name, run.name), load(run)
            settings = model.checkpoint.training["settings"]
            if (settings["preset"], settings["kind"]) != ("learned", run.name):
                raise InputError(f"{run} was not trained with --preset learned --kind {run.name}.")
            yield Subject(key, {key: model.checkpoint.fingerprint}, self.plan_seed(key, model))

    def plan_model(self, name: str, model: Model) -> Experiments:
        models, main_size = {name: model}, {paper.MAIN_FILE: MAIN_SIZE}
        sizes = dict.fromkeys(paper.TEST_SET_NAMES, OTHER_FILE_SIZE) | main_size
        return {
            "training": Experiment(_TRAINING_METHOD, _report_training, name, model),
            "reconstruction": self._plan_reconstruction(models, sizes),
            "posterior_mean": self._plan_reconstruction(models, main_size, draw_count=0),
            "generation": self._plan_generation(models, generation.SENTENCE_COUNT),
            "examples": Experiment(
                generation.EXAMPLES_METHOD, generation.evaluate_examples, models
            ),
            "similarity": self._plan_similarity(models, "test"),
            "latent": self._plan_latent(models, paper.MAIN_FILE, latent.NOISE_LEVELS),
            "attention": Experiment(attention.METHOD, attention.evaluate_attention, models),
            "directions": _plan_directions(
                models, directions.DIRECTION_PAIR_COUNT, directions.AMOUNTS
            ),
            "rate_distortion": Experiment(
                rate_distortion.METHOD,
                rate_distortion.evaluate_rate_distortion,
                models,
                limit=rate_distortion.SENTENCE_COUNT,
            ),
            "paraphrase": self._plan_paraphrase(models, CLASSIFIER_COUNT, SETUPS),
            "probe": _plan_probe(models, model.tokenizer),
        }

    def plan_untrained(self, name: str, model: Model) -> Experiments:
        models, sizes = {name: model}, {paper.MAIN_FILE: UNTRAINED_SIZE}
        return {
            "reconstruction": self._plan_reconstruction(models, sizes),
            "posterior_mean": self._plan_reconstruction(models, sizes, draw_count=0),
            "generation": self._plan_generation(models, UNTRAINED_SIZE),
            "similarity": self._plan_similarity(models, "test"),
            "attention": Experiment(attention.METHOD, attention.evaluate_attention, models),
            "directions": _plan_directions(models, UNTRAINED_PAIR_COUNT, [1.0]),
            "probe": _plan_probe(models, model.tokenizer),
            "paraphrase": self._plan_paraphrase(models, 1, [paper.PAPER_SETUP]),
        }

    def plan_seed(self, name: str, model: Model) -> Experiments:
        """Plan `model` on validation text, STS-B dev and MRPC train, never on a test file."""
        models = {name: model}
        return {
            "training": Experiment(_TRAINING_METHOD, _report_training, name, model),
            "reconstruction": self._plan_reconstruction(models, {VALID_FILE: SEED_SIZE}, beam=1),
            "similarity": self._plan_similarity(models, "dev"),
            "latent": self._plan_latent(models, VALID_FILE, (0, paper.NOISE_LEVEL)),
            "paraphrase": self._plan_paraphrase(models, 1, [paper.PAPER_SETUP], split="train"),
        }

    def plan_baselines(self, embeddings: EmbeddingTable) -> Experiments:
        def evaluate_rarity(runs: int) -> Report:
            train, test = self._read_mrpc("test")
            return paraphrase.evaluate_rarity(embeddings, train, test, self._corpus, runs)

        return self.plan_imputation({}) | {
            "generation": self._plan_generation({}, generation.SENTENCE_COUNT),
            "similarity": self._plan_similarity({}, "test", similarity.build_baselines(embeddings)),
            "probe": _plan_probe({}, embeddings.tokenizer),
            "rarity": Experiment(
                paraphrase.RARITY_METHOD, evaluate_rarity, runs=paraphrase.RARITY_RUN_COUNT
            ),
        }

    def plan_imputation(self, models: Models) -> Experiments:
        """Plan for the imputers of `models`, or for the baselines if there are none."""

        def run_experiment(scorer: imputation.Scorer, size: int) -> Report:
            corpus = None if models else self._corpus
            dataset = self._read_dataset(paper.MAIN_FILE, size)
            return imputation.evaluate_imputation(models, [dataset], corpus, scorers=[scorer])

        plan = partial(Experiment, imputation.METHOD, run_experiment)
        gaps = Experiment(generation.EXAMPLES_METHOD, imputation.evaluate_gaps, models)
        return {
            "imputation": plan(imputation.score_blanks, size=BLANK_SIZE),
            "endings": plan(imputation.score_endings, size=ENDING_SIZE),
        } | ({"gaps": gaps} if models else {})

    def _plan_reconstruction(
        self,
        models: Models,
        sizes: dict[str, int],
        beam: int = DEFAULT_BEAM_SIZE,
        draw_count: int = DEFAULT_SAMPLE_COUNT,
    ) -> Experiment:
        def run_experiment(sizes: dict[str, int]) -> Report:
            datasets = [self._read_dataset(file, size) for file, size in sizes.items()]
            return reconstruction.evaluate_reconstruction(models, datasets, beam, draw_count)

        method = reconstruction.describe_method(beam, draw_count)
        return Experiment(method, run_experiment, sizes=sizes)

    def _plan_generation(self, models: Models, size: int) -> Experiment:
        def run_experiment(file: str, size: int) -> Report:
            datasets = [self._read_dataset(file)]
            if not models:
                return generation.evaluate_baseline(datasets, self._ngram_index, size)
            return generation.evaluate_generation(models, datasets, self._ngram_index, size)

        return Experiment(generation.METHOD, run_experiment, file=SHORT_FILE, size=size)

    def _plan_similarity(
        self, models: Models, split: str, baselines: similarity.Encoders | None = None
    ) -> Experiment:
        def run_experiment(split: str) -> Report:
            files = {f"STS-B {split}": read_pairs(self.dataset.get_stsb_path(split))}
            return similarity.compare_encoders(models, files, baselines)

        return Experiment(similarity.METHOD, run_experiment, split=split)

    def _plan_latent(self, models: Models, file: str, levels: Iterable[float]) -> Experiment:
        def run_experiment(file: str, size: int, levels: list[float]) -> Report:
            return latent.evaluate_latents(models, [self._read_dataset(file, size)], levels=levels)

        method = latent.describe_method()
        return Experiment(method, run_experiment, file=file, size=LATENT_SIZE, levels=[*levels])

    def _plan_paraphrase(
        self, models: Models, runs: int, setups: Iterable[str], split: str = "test"
    ) -> Experiment:
        def run_experiment(split: str, **options: Any) -> Report:
            return paraphrase.evaluate_paraphrase(models, *self._read_mrpc(split), **options)

        options = {"runs": runs, "setups": [*setups], "control_runs": 1}
        return Experiment(paraphrase.METHOD, run_experiment, split=split, **options)

    def _read_dataset(self, name: str, size: int | None = None) -> EvaluationSet:
        """Read the text file `name`: all of it, or a seeded subset of `size` sentences."""
        skip = TUNING_LINE_COUNT if name == paper.MAIN_FILE else 0
        dataset = EvaluationSet.read_file(self.dataset.get_text_path(name), skip)
        return replace(dataset if size is None else dataset.sample_subset(size), name=name)

    def _read_mrpc(self, split: str) -> tuple[Pairs, Pairs]:
        """Return training and test pairs. With `split` "train", its last quarter is the test."""
        pairs = read_labelled_pairs(self.dataset.get_mrpc_path("train"))
        if split == "train":
            return pairs[: 3 * len(pairs) // 4], pairs[3 * len(pairs) // 4 :]
        return pairs, read_labelled_pairs(self.dataset.get_mrpc_path(split))

    @cached_property
    def _corpus(self) -> Corpus:
        return load_corpus(self.dataset.train_files)

    @cached_property
    def _ngram_index(self) -> generation.NgramIndex:
        return generation.NgramIndex(self._corpus)


def _plan_directions(models: Models, limit: int, amounts: Iterable[float]) -> Experiment:
    evaluate = directions.evaluate_directions
    return Experiment(directions.METHOD, evaluate, models, limit=limit, amounts=[*amounts])


def _plan_probe(models: Models, tokenizer: Tokenizer) -> Experiment:
    """Plan the probes of `models` on the examples, or of the baselines if there are none."""

    def run_experiment(size: int) -> Report:
        examples = load_example_sentences()
        examples = examples[:: max(1, len(examples) // size)]
        labels = {"topic": examples.topic, "form": examples.form}
        tasks = probe.build_tasks(examples.sentence, labels, probe.SURFACE_TASKS, tokenizer)
        tables = probe.score_tasks(models, tasks, tokenizer, () if models else probe.BASELINES)
        return Report("probe", probe.METHOD, {}, tables)

    return Experiment(probe.METHOD, run_experiment, size=PROBE_SIZE)


def _report_training(name: str, model: Model) -> Report:
    record = model.checkpoint.training
    row = {
        "model": name,
        "kl_weight": record["settings"]["kl_weight"] if model.architecture.variational else None,
        "alignment_weight": float(record["settings"].get("alignment_weight", 0)),
        "steps": record["steps"],
        "tokens": record["tokens"],
        "minutes": round(record["seconds"] / 60),
    }
    return Report("training", _TRAINING_METHOD, {}, {"budget": [row]})


def _find_finished_runs(directory: Path) -> list[Path]:
    paths = (path for path in sorted(directory.glob("*/*")) if path.parent.name.isdigit())
    runs = [path for path in paths if path.name in KINDS and contains_checkpoint(path)]
    if not runs:
        example = directory / "1" / "vae"
        raise InputError(f"{directory} has no finished run. Expected SEED/KIND, as in {example}.")
    return runs


def _hash_files(paths: Iterable[Path]) -> str:
    """Return one fingerprint of the contents of those `paths` that exist."""
    digests = []
    for path in sorted(filter(Path.is_file, paths)):
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return storage.compute_fingerprint(*digests)
