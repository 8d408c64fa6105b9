"""One command for each experiment."""

import textwrap
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import svae
from svae.checkpoint.catalogue import DEFAULT_MODEL, DEFAULT_SET, MODEL_SETS
from svae.cli.parameters import (
    BeamOption,
    Command,
    DeviceOption,
    FileArgument,
    FilesArgument,
    Options,
    ReferenceOption,
    SamplesOption,
    add_read_options,
    create_reporter,
    expand_parameter,
)
from svae.errors import InputError
from svae.files.export import escape_control_characters, format_json
from svae.files.options import DEFAULT_READ_OPTIONS, ReadOptions

if TYPE_CHECKING:
    from svae.experiments.report import EvaluationSet, Report
    from svae.files.pairs import Pairs
    from svae.reference import ReferenceModel
    from svae.text.corpus import Corpus

commands = typer.Typer(
    no_args_is_help=True,
    help="Run an experiment. With several models, it also prints their paired differences.\n\n"
    "Example: svae evaluate reconstruction test.txt",
)

ModelNames = Annotated[
    list[str] | None,
    Option(
        "--model",
        help="A shipped model, a set of three (tight, medium or loose), or a directory. "
        "Repeat for several. [default: medium]",
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON instead of tables.")]
Skip = Annotated[int, Option(min=0, help="Skip this many lines at the start of each file.")]
Limit = Annotated[int | None, Option(min=1, help="Use the first N sentences of each file.")]
TrainPairs = Annotated[Path, Argument(help="Labelled pairs to train the classifier on.")]
TestPairs = Annotated[Path, Argument(help="Labelled pairs to evaluate the classifier on.")]

_TEXT_OPTIONS = "column", "split"  # these do not apply to a file of pairs
_SHARED_OPTIONS: Options = {
    "models": (ModelNames, None),
    "device": (DeviceOption, "auto"),
    "as_json": (AsJson, False),
    "read_options": (ReadOptions, DEFAULT_READ_OPTIONS),
}


class _Evaluation:
    """Loads an experiment's models, reads files with their tokenizer, and prints the report."""

    def __init__(
        self, models: list[str] | None, device: str, read_options: ReadOptions, as_json: bool
    ) -> None:
        """Load `models`, which name models or sets. An existing path takes priority over a set."""
        self.models: dict[str, svae.Model] = {}
        for entry in models or MODEL_SETS[DEFAULT_SET]:
            is_set = entry in MODEL_SETS and not Path(entry).exists()
            for name in MODEL_SETS[entry] if is_set else [entry]:
                self.models[name] = svae.load(name, device)
        self.device, self.read_options, self.as_json = device, read_options, as_json
        self.reporter = create_reporter()

    def read_sets(self, files: list[Path], skip: int, limit: int | None) -> list["EvaluationSet"]:
        from svae.experiments.report import EvaluationSet, get_shared_tokenizer

        tokenizer, datasets = get_shared_tokenizer(self.models), []
        for file in files:
            dataset = EvaluationSet.read_file(
                file, skip, limit, self.read_options, tokenizer, self.reporter.log_message
            )
            rows = zip(dataset.rows, dataset.sentences, strict=True)
            self._log_unknown_words(((f"Row {row}", " ".join(words)) for row, words in rows), file)
            datasets.append(dataset)
        return datasets

    def read_corpus(self, files: list[Path], read_options: ReadOptions) -> "Corpus":
        from svae.experiments.report import get_shared_tokenizer
        from svae.files.reader import load_corpus
        from svae.training.prepare import select_tokenizer

        tokenizer = select_tokenizer(None, files, get_shared_tokenizer(self.models))
        return load_corpus(files, read_options, tokenizer, self.reporter.log_message)

    def read_pairs(self, file: Path, labelled: bool = True) -> "Pairs":
        from svae.files.pairs import read_labelled_pairs, read_pairs

        read = read_labelled_pairs if labelled else read_pairs
        pairs = read(file, self.read_options, self.reporter.log_message)
        self._log_unknown_words(pairs.iterate_with_locations(), file)
        return pairs

    def read_labels(self, file: Path, names: list[str]) -> tuple[list[str], dict[str, list[Any]]]:
        """Return the usable sentences of `file`, and their cells in each column of `names`."""
        from svae.experiments.labels import format_classes
        from svae.experiments.report import get_shared_tokenizer
        from svae.files.reader import read_table

        table = read_table(file, self.read_options)
        columns = {n: i for i, n in enumerate(table.columns) if i != table.text_column}
        if missing := [name for name in names if name not in columns]:
            choices = f"Choose from: {format_classes(columns)}." if columns else "It has only text."
            raise InputError(f"{file} has no label column {missing[0]!r}. {choices}")
        texts, problems = table.validate_texts(get_shared_tokenizer(self.models).tokenize_sentence)
        self.reporter.log_message("\n".join([table.describe_source(), *problems]))
        self._log_unknown_words(((table.format_location(i), t) for i, t in texts.items()), file)
        labels = {name: [table.rows[row][columns[name]] for row in texts] for name in names}
        return list(texts.values()), labels

    def load_references(self, name: str | None) -> dict[str, "ReferenceModel"]:
        from svae.reference import ReferenceModel

        return {name: ReferenceModel(name, self.device)} if name else {}

    def _log_unknown_words(self, texts: Iterable[tuple[str, str]], file: Path) -> None:
        from svae.text.coverage import describe_unknown_words

        vocabularies = {name: model.vocabulary for name, model in self.models.items()}
        lines = describe_unknown_words(vocabularies, texts, f" of {file}")
        self.reporter.log_message("\n".join(lines))

    def print_report(self, report: "Report") -> None:
        from svae.experiments.report import add_differences
        from svae.experiments.tables import format_report

        report = add_differences(report)
        if self.as_json:
            print(format_json(vars(report), indent=1))
            return
        for title, table in format_report(report).items():
            print(title, escape_control_characters(table.to_string(index=False)), "", sep="\n")
        print(textwrap.fill(report.method, 100))


def _register_experiment(exclude: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Register a command whose `run` is built from options. `exclude` omits read options."""

    def decorate_command(command: Command) -> Command:
        command = expand_parameter(command, "run", _SHARED_OPTIONS, _Evaluation)
        return commands.command()(add_read_options(exclude=exclude)(command))

    return decorate_command


@_register_experiment()
def reconstruction(
    run: _Evaluation,
    files: FilesArgument,
    beam: BeamOption = 7,
    samples: SamplesOption = 5,
    skip: Skip = 0,
    limit: Limit = None,
) -> None:
    """BLEU (Table 2), by length (Figure 5) and by position.

    Example: svae evaluate reconstruction test.txt --model svae --model runs/mine
    """
    from svae.experiments.reconstruction import evaluate_reconstruction

    datasets = run.read_sets(files, skip, limit)
    run.print_report(evaluate_reconstruction(run.models, datasets, beam, samples, run.reporter))


@_register_experiment()
def generation(
    run: _Evaluation,
    files: FilesArgument,
    corpus: Annotated[
        list[Path], Option(help="The training text: a prepared directory, or files (repeat it).")
    ],
    count: Annotated[
        int, Option(min=2, help="Sentences to use; half as many midpoints and samples.")
    ] = 400,
    show: Annotated[int, Option(min=0, help="Midpoints and samples to print.")] = 20,
    skip: Skip = 0,
) -> None:
    """BLEU on short sentences, and the fluency of midpoints and samples.

    Example: svae evaluate generation valid.txt --corpus train.txt --model medium
    """
    from svae.experiments.generation import NgramIndex, evaluate_baseline, evaluate_generation
    from svae.experiments.report import merge_reports

    datasets = run.read_sets(files, skip, limit=None)
    ngrams = NgramIndex(run.read_corpus(corpus, run.read_options))
    report = evaluate_generation(run.models, datasets, ngrams, count, show, run.reporter)
    run.print_report(merge_reports(report, evaluate_baseline(datasets, ngrams, count)))


@_register_experiment()
def imputation(
    run: _Evaluation,
    files: FilesArgument,
    corpus: Annotated[
        list[Path] | None,
        Option(help="Text for the n-gram baselines: a prepared directory, or files (repeat it)."),
    ] = None,
    skip: Skip = 0,
    limit: Limit = None,
) -> None:
    """Table 5's three scenarios, and a blank anywhere.

    Example: svae evaluate imputation test.txt --corpus train.txt
    """
    from svae.experiments.imputation import evaluate_imputation

    datasets = run.read_sets(files, skip, limit)
    if not corpus:
        run.reporter.log_message("Pass the training text as --corpus to add the n-gram baselines.")
    training_text = run.read_corpus(corpus, run.read_options) if corpus else None
    run.print_report(evaluate_imputation(run.models, datasets, training_text, run.reporter))


@_register_experiment(exclude=_TEXT_OPTIONS)
def paraphrase(
    run: _Evaluation,
    train: TrainPairs,
    test: TestPairs,
    runs: Annotated[
        int, Option(min=1, help="Classifiers for the paper's setup; the others get up to 5.")
    ] = 30,
) -> None:
    """Tables 7 and 8, with controls.

    Example: svae evaluate paraphrase msr_paraphrase_train.txt msr_paraphrase_test.txt --runs 3
    """
    from svae.experiments.paraphrase import evaluate_paraphrase

    train_set, test_set = run.read_pairs(train), run.read_pairs(test)
    run.print_report(evaluate_paraphrase(run.models, train_set, test_set, runs, run.reporter))


@commands.command()
@add_read_options(exclude=_TEXT_OPTIONS)
def rarity(
    train: TrainPairs,
    test: TestPairs,
    model: Annotated[str, Option(help="The model whose embeddings to use.")] = DEFAULT_MODEL,
    corpus: Annotated[
        list[Path] | None, Option(help="Text to learn raw word vectors from, for comparison.")
    ] = None,
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    as_json: AsJson = False,
) -> None:
    """Table 7's task with no autoencoder: the error from word frequency alone.

    Example: svae evaluate rarity msr_paraphrase_train.txt msr_paraphrase_test.txt
    """
    from svae.experiments.paraphrase import evaluate_rarity

    run = _Evaluation([model], "cpu", read_options, as_json)
    train_set, test_set = run.read_pairs(train), run.read_pairs(test)
    text = run.read_corpus(corpus, DEFAULT_READ_OPTIONS) if corpus else None
    embeddings = next(iter(run.models.values())).checkpoint.embeddings
    run.print_report(evaluate_rarity(embeddings, train_set, test_set, text))


@_register_experiment(exclude=_TEXT_OPTIONS)
def similarity(
    run: _Evaluation,
    files: Annotated[list[Path] | None, Argument(metavar="[FILE]...", help="Scored pairs.")] = None,
    reference: ReferenceOption = None,
) -> None:
    """Spearman's correlation on scored pairs, Figure 1 as a rate, and neighbours' topics.

    Example: svae evaluate similarity stsb-en-dev.csv
    """
    from svae.experiments.similarity import evaluate_similarity

    scored = {str(file): run.read_pairs(file, labelled=False) for file in files or ()}
    run.print_report(evaluate_similarity(run.models, scored, run.load_references(reference)))


@_register_experiment()
def latent(
    run: _Evaluation,
    files: FilesArgument,
    samples: Annotated[
        int, Option(help="Importance samples for the perplexity; 0 uses the ELBO.")
    ] = 0,
    skip: Skip = 0,
    limit: Limit = 1_000,
) -> None:
    """KL, active units, perplexity, mutual information, and BLEU as noise is added.

    Example: svae evaluate latent test.txt --json
    """
    from svae.experiments.latent import evaluate_latents

    datasets = run.read_sets(files, skip, limit)
    run.print_report(evaluate_latents(run.models, datasets, run.reporter, draw_count=samples))


@_register_experiment()
def probe(
    run: _Evaluation,
    file: FileArgument,
    labels: Annotated[
        list[str] | None,
        Option(
            "--label",
            metavar="COLUMN",
            help="A column of classes. Repeatable. [default: length, word content, word order, "
            "first word and last word, which are computed from the text]",
        ),
    ] = None,
    reference: ReferenceOption = None,
) -> None:
    """The accuracy of a linear classifier on the latents, and clustering by each --label.

    Example: svae evaluate probe intents.csv --label intent
    """
    from svae.experiments.probe import SURFACE_TASKS, evaluate_probes

    sentences, columns = run.read_labels(file, labels or [])
    tasks, references = () if labels else SURFACE_TASKS, run.load_references(reference)
    with run.reporter.show_stage("Probing"):
        on_progress = run.reporter.update_progress
        report = evaluate_probes(run.models, sentences, columns, tasks, references, on_progress)
    if skipped := [task for task in tasks if not report.get_rows("accuracy", task=task)]:
        run.reporter.log_message(f"Skipped for too few sentences per class: {', '.join(skipped)}.")
    run.print_report(report)


@_register_experiment()
def transfer(
    run: _Evaluation,
    file: FileArgument,
    label: Annotated[str, Option(metavar="COLUMN", help="The column of classes.")],
    source: Annotated[str | None, Option(help="One class, if there are more than two.")] = None,
    target: Annotated[str | None, Option(help="The other class.")] = None,
    amounts: Annotated[
        list[float] | None,
        Option("--amount", help="A multiple of the direction. Repeatable. [default: six, 0 to 3]"),
    ] = None,
    limit: Annotated[int, Option(min=2, help="Sentences to decode for each amount.")] = 100,
) -> None:
    """Attribute transfer between two classes: accuracy and BLEU for each amount.

    Example: svae evaluate transfer reviews.csv --label sentiment
    """
    from svae.experiments.transfer import AMOUNTS, evaluate_transfer, split_by_label

    sentences, columns = run.read_labels(file, [label])
    groups = split_by_label(sentences, columns[label], source, target, label)
    with run.reporter.show_stage("Decoding"):
        on_progress = run.reporter.update_progress
        report = evaluate_transfer(run.models, *groups, amounts or AMOUNTS, limit, on_progress)
    run.print_report(report)
