"""Commands that run a model on each row of a file, or generate sentences."""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer
from typer import Argument, Option

import svae
from svae.checkpoint.catalogue import DEFAULT_MODEL
from svae.cli.parameters import (
    BeamOption,
    DeviceOption,
    FileArgument,
    ModelOption,
    SamplesOption,
    SeedOption,
    add_read_options,
    create_reporter,
)
from svae.files.export import format_delimited, format_json
from svae.files.options import DEFAULT_READ_OPTIONS, ReadOptions
from svae.text.gaps import parse_gaps
from svae.text.tokenizer import MAX_SEQUENCE_LENGTH

if TYPE_CHECKING:
    import pandas as pd

    from svae.api import Model

commands = typer.Typer()

CHUNK_SIZE = 4_000

OutputRows = Sequence[Sequence[Any]]  # the output rows for one input row
RowFunction = Callable[[list[str]], Sequence[OutputRows]]


class RowProcessor:
    """Reads and checks a file's rows, loads the model, and prints an output for each row."""

    def __init__(
        self, path: Path, read_options: ReadOptions, model: str, device: str, gaps: bool = False
    ) -> None:
        from svae.files.reader import read_table
        from svae.text.coverage import describe_unknown_words

        self.table = read_table(path, read_options)  # first, since a model takes seconds to load
        self.model = svae.load(model, device)
        tokenizer = self.model.tokenizer
        validate = partial(parse_gaps, tokenizer=tokenizer) if gaps else tokenizer.tokenize_sentence
        self.valid_texts, self.problems = self.table.validate_texts(validate)
        self.reporter = create_reporter()
        located = ((self.table.format_location(i), text) for i, text in self.valid_texts.items())
        unknown = describe_unknown_words({model: self.model.vocabulary}, located)
        messages = self.table.describe_source(), *self.problems, *unknown
        self.reporter.log_message("\n".join(messages))

    def iterate_results(self, compute: Callable[[list[str]], Any]) -> Iterator[tuple[int, Any]]:
        """Yield each row's index with its result from `compute`, or None for an invalid row."""
        count = len(self.table.rows)
        for first in self.reporter.track_items("Working", range(0, count, CHUNK_SIZE)):
            rows = range(first, min(count, first + CHUNK_SIZE))
            valid_rows = [row for row in rows if row in self.valid_texts]
            outputs = compute([self.valid_texts[row] for row in valid_rows])
            results = dict(zip(valid_rows, outputs, strict=True))
            yield from ((row, results.get(row)) for row in rows)

    def write_rows(self, columns: list[str], compute: RowFunction, bare: bool = False) -> NoReturn:
        """Print the input table with the `columns` that `compute` returns appended, and exit.

        For plain text the output is tab-separated, and `bare` omits the line number and header.
        """
        from svae.files.formats import JSON_FORMATS
        from svae.files.lines import get_file_format
        from svae.files.reader import deduplicate_names

        table, file_format = self.table, get_file_format(self.table.source)
        separator = "\t" if table.is_plain_text or file_format == ".tsv" else ","
        input_columns, input_rows = table.columns, table.rows
        if table.is_plain_text:
            input_columns = [] if bare else ["line"]
            input_rows = [[] if bare else [number] for number in table.line_numbers]
        header = deduplicate_names([*input_columns, *columns])
        blank: OutputRows = [[None] * len(columns)]
        for row, output_rows in self.iterate_results(compute):
            if row == 0 and input_columns and file_format not in JSON_FORMATS:
                sys.stdout.write(format_delimited([header], separator))
            lines = [[*input_rows[row], *cells] for cells in output_rows or blank]
            if file_format in JSON_FORMATS:
                for line in lines:
                    print(format_json(dict(zip(header, line, strict=True))))
            elif output_rows or not table.is_plain_text:
                sys.stdout.write(format_delimited(lines, separator))
            elif bare:
                print(separator.join(["nan"] * len(columns)) if len(columns) > 1 else "")
        self.exit_command()

    def exit_command(self) -> NoReturn:
        raise typer.Exit(1 if self.problems else 0)


@commands.command()
@add_read_options()
def encode(
    file: FileArgument,
    model: ModelOption = DEFAULT_MODEL,
    out: Annotated[Path | None, Option(help="Write the latents alone to a .npy file.")] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace --out even if this command did not write it.")
    ] = False,
    samples: SamplesOption = 0,
    seed: SeedOption = 0,
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    device: DeviceOption = "auto",
) -> None:
    """Print each row's latent. A row without words gets nan.

    Example: svae encode sentences.txt --out latents.npy
    """
    import numpy as np

    from svae.files.latents import check_destination, write_latents

    if out:
        check_destination(out, file, overwrite)
    rows = RowProcessor(file, read_options, model, device)
    size = rows.model.architecture.latent_size

    def compute_latents(texts: list[str]) -> np.ndarray:
        return rows.model.encode(texts, samples, seed)

    if out is None:
        columns = [f"z{number}" for number in range(1, size + 1)]
        rows.write_rows(columns, lambda texts: compute_latents(texts)[:, None].tolist(), bare=True)
    latents = (latent for _, latent in rows.iterate_results(compute_latents))
    write_latents(out, latents, (len(rows.table.rows), size))
    rows.exit_command()


@commands.command()
@add_read_options()
def reconstruct(
    file: FileArgument,
    model: ModelOption = DEFAULT_MODEL,
    beam: BeamOption = 7,
    samples: SamplesOption = 0,
    seed: SeedOption = 0,
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    device: DeviceOption = "auto",
) -> None:
    """Encode and decode each row, and print the results row for row.

    The posterior mean is decoded, and a row's own unknown words can appear in its output.
    The paper averages --samples 5.

    Example: echo "We need more water." | svae reconstruct - --model vae
    """
    rows = RowProcessor(file, read_options, model, device)
    locations = map(rows.table.format_location, rows.valid_texts)

    def compute_rows(texts: list[str]) -> list[OutputRows]:
        outputs = rows.model.reconstruct(texts, beam, samples, seed)
        for output, location in zip(outputs, locations, strict=False):
            if rows.model.is_capped(output):
                message = f"{location} was truncated at the {MAX_SEQUENCE_LENGTH}-word cap."
                rows.reporter.log_message(message)
        return [[[output]] for output in outputs]

    rows.write_rows(["reconstruction"], compute_rows, bare=True)


@commands.command()
@add_read_options()
def attention(
    file: FileArgument,
    model: ModelOption = DEFAULT_MODEL,
    explain: Annotated[
        bool, Option("--explain", help="Add each word's departure and influence.")
    ] = False,
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    device: DeviceOption = "auto",
) -> None:
    """Print each word's forward, backward and mean weight, one word per row.

    Example: echo "We need more water." | svae attention - --explain
    """
    from svae.analysis.words import build_weight_table, explain_words

    rows = RowProcessor(file, read_options, model, device)
    if not rows.model.architecture.uses_document_vector:
        rows.reporter.log_message("This model has these weights but does not use them.")
    build_table = partial(explain_words if explain else build_weight_table, rows.model)
    columns = list(build_table(next(iter(rows.valid_texts.values()))))
    rows.write_rows(columns, lambda texts: [build_table(t).to_numpy().tolist() for t in texts])


@commands.command()
@add_read_options(exclude=("split",))
def impute(
    file: FileArgument,
    model: ModelOption = DEFAULT_MODEL,
    top_k: Annotated[int, Option(help="Suggestions for each row.")] = 5,
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    device: DeviceOption = "auto",
) -> None:
    """Suggest words for each ___, or for a final ..., best first.

    Example: echo "we need more ___" | svae impute -
    """
    rows = RowProcessor(file, read_options, model, device, gaps=True)
    suggest = partial(rows.model.impute, top_k=top_k)
    columns = ["text", "probability"]
    rows.write_rows(columns, lambda texts: [suggest(text).to_numpy().tolist() for text in texts])


@commands.command()
@add_read_options()
def score(
    file: FileArgument,
    model: ModelOption = DEFAULT_MODEL,
    samples: Annotated[
        int, Option(help="Add the log-likelihood, estimated from this many importance samples.")
    ] = 0,
    log_probability: Annotated[
        bool, Option("--log-probability", help="Add log p(x | z) at the row's posterior mean.")
    ] = False,
    given: Annotated[
        str | None, Option(metavar="SENTENCE", help="Add log p(x | z) at this sentence's latent.")
    ] = None,
    seed: SeedOption = 0,
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    device: DeviceOption = "auto",
) -> None:
    """Print each row's words, and its reconstruction, KL and ELBO in nats.

    Example: echo "We need more water." | svae score - --model svae-medium --samples 200
    """
    from svae.api import NO_KL_MESSAGE

    rows = RowProcessor(file, read_options, model, device)
    _warn_if_ae(rows.model, NO_KL_MESSAGE)

    if given is not None:
        rows.model.tokenizer.tokenize_sentence(given, "--given")

    def compute_scores(texts: list[str]) -> "pd.DataFrame":
        scores = rows.model.score(texts, samples, seed)
        if log_probability or given is not None:
            scores["log_probability"] = rows.model.log_probability(
                texts, rows.model.encode(given or texts)
            )
        return scores

    def compute_rows(texts: list[str]) -> list[OutputRows]:
        return [[row] for row in compute_scores(texts).itertuples(index=False)]

    rows.write_rows(list(compute_scores([])), compute_rows)


@commands.command()
def sample(
    count: Annotated[int, Option(help="The number of sentences.")] = 10,
    model: ModelOption = DEFAULT_MODEL,
    temperature: Annotated[
        float | None, Option(help="Scales the draw from the prior. [default: as in model.sample]")
    ] = None,
    top_p: Annotated[
        float | None, Option(help="Use nucleus sampling with this mass, instead of beam search.")
    ] = None,
    beam: BeamOption = 7,
    seed: SeedOption = 0,
    device: DeviceOption = "auto",
) -> None:
    """Print sentences decoded from the Gaussian prior.

    Example: svae sample --count 5 --model svae-tight
    """
    from svae.api import DEFAULT_TEMPERATURE, NO_PRIOR_MESSAGE

    loaded = svae.load(model, device)
    _warn_if_ae(loaded, NO_PRIOR_MESSAGE)
    temperature = DEFAULT_TEMPERATURE if temperature is None else temperature
    _print_outputs(loaded, loaded.sample(count, seed, beam, temperature, top_p))


@commands.command()
def interpolate(
    first: Annotated[str, Argument(metavar="FIRST", help="The sentence to start from.")],
    second: Annotated[str, Argument(metavar="SECOND", help="The sentence to end at.")],
    steps: Annotated[int, Option(help="The number of points, including the endpoints.")] = 7,
    method: Annotated[
        str | None, Option(help="slerp or linear. [default: as in model.interpolate]")
    ] = None,
    model: ModelOption = DEFAULT_MODEL,
    beam: BeamOption = 7,
    device: DeviceOption = "auto",
) -> None:
    """Print the sentences on a path between two sentences' latents.

    Example: svae interpolate "We need more water." "He left the city." --model svae-medium
    """
    from svae.api import DEFAULT_INTERPOLATION

    loaded = svae.load(model, device)
    outputs = loaded.interpolate(first, second, steps, beam, method or DEFAULT_INTERPOLATION)
    if unknown := dict.fromkeys(loaded.unknown_words(first) + loaded.unknown_words(second)):
        create_reporter().log_message(f"Out-of-vocabulary words: {', '.join(unknown)}.")
    _print_outputs(loaded, outputs)


def _warn_if_ae(model: "Model", message: str) -> None:
    """Print `message` once, without the source line that Python's own warning would add."""
    if not model.architecture.variational:
        warnings.filterwarnings("ignore", message)
        create_reporter().log_message(message)


def _print_outputs(model: "Model", outputs: list[str]) -> None:
    sys.stdout.write(format_delimited(([output] for output in outputs), "\t"))
    if capped_count := sum(map(model.is_capped, outputs)):
        message = f"The {MAX_SEQUENCE_LENGTH}-word cap truncated {capped_count:,} of the outputs."
        create_reporter().log_message(message)
