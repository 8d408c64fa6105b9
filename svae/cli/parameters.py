"""The options and the set-up that several commands share."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from svae.files.options import SEPARATORS, ReadOptions, parse_separator
from svae.text.tokenizer import TokenizerName

if TYPE_CHECKING:
    from svae.progress import Reporter

_FORMATS = "Text, .csv, .tsv, .xlsx, .parquet or JSON"

FilesArgument = Annotated[
    list[Path], Argument(metavar="FILE...", help=f"{_FORMATS}; compressed or not.")
]
FileArgument = Annotated[
    Path, Argument(metavar="FILE", help=f"{_FORMATS}, or - for standard input.")
]
ModelOption = Annotated[
    str, Option("--model", help="A name such as svae-medium, or a model's directory.")
]
DeviceOption = Annotated[str, Option(help="auto, cpu, mps, cuda or cuda:N.")]
BeamOption = Annotated[int, Option(help="The beam size.")]
SamplesOption = Annotated[int, Option(help="Samples to average; 0 uses the posterior mean.")]
SeedOption = Annotated[int, Option(min=0, max=2**32 - 1)]
MinCountOption = Annotated[
    int | None, Option(min=1, help="Rarer words are unknown. [default: 1 to 7, by corpus size]")
]
TokensOption = Annotated[
    TokenizerName | None,
    Option(
        help="The tokenizer: spaces for pre-tokenized text, characters for Chinese, "
        "Japanese or Thai. [default: words]"
    ),
]
VectorsOption = Annotated[
    Path | None, Option(help="A word2vec, GloVe or fastText file. [default: learn the vectors]")
]
ReferenceOption = Annotated[
    str | None,
    Option(help="A sentence-transformers model to compare with: a hub name or directory."),
]

_READ_OPTION_TYPES = {
    "column": Annotated[str | None, Option(help="The name of the text column.")],
    "split": Annotated[bool, Option("--split", help="Split paragraphs into sentences.")],
    "header": Annotated[
        bool | None, Option("--header/--no-header", help="Whether the first row names the columns.")
    ],
    "separator": Annotated[str | None, Option(help=f"{', '.join(SEPARATORS)}, or a character.")],
    "encoding": Annotated[str | None, Option(help="Such as cp1250. [default: detect it]")],
    "sheet": Annotated[
        str | None, Option(metavar="NAME", help="The workbook's sheet, or the JSON file's list.")
    ],
    "language": Annotated[
        str | None, Option(metavar="CODE", help="The rules for --split, such as de. [default: en]")
    ],
}

Command = Callable[..., None]
Options = dict[str, tuple[Any, Any]]  # the annotation and default of each option, by name


def create_reporter() -> "Reporter":
    """Create a command's reporter. The import is deferred, since `--help` does not need rich."""
    from svae.progress import Reporter

    return Reporter()


def add_read_options(*, exclude: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Expose a command's `read_options` as an option per `ReadOptions` field not in `exclude`."""
    if "split" in exclude:
        exclude = (*exclude, "language")
    options = {
        name: (_READ_OPTION_TYPES[name], default)
        for name, default in ReadOptions._field_defaults.items()
        if name not in exclude
    }

    def build_options(separator: str | None, **fields: Any) -> ReadOptions:
        return ReadOptions(separator=parse_separator(separator), **fields)

    return lambda command: expand_parameter(command, "read_options", options, build_options)


def expand_parameter(command: Command, name: str, options: Options, build: Callable) -> Command:
    """Replace the parameter `name` of `command` with `options`, from which `build` creates it."""

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        arguments[name] = build(**{key: arguments.pop(key) for key in options})
        command(**arguments)

    parameters = [p for p in signature(command).parameters.values() if p.name != name] + [
        Parameter(key, Parameter.KEYWORD_ONLY, annotation=annotation, default=default)
        for key, (annotation, default) in options.items()
    ]
    run_command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {p.name: p.annotation for p in parameters}
    return run_command
