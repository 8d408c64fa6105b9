"""The `svae` command. Each subcommand defers its imports, so that `--help` is fast."""

import io
import sys
from typing import Annotated

import typer

import svae
from svae.cli import app, evaluate, inference, release, train
from svae.errors import InputError, TrainingError
from svae.files.export import escape_control_characters

root_command = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for group in (app, inference, train, release):
    root_command.add_typer(group.commands)
root_command.add_typer(evaluate.commands, name="evaluate")


def _show_version(requested: bool) -> None:
    if requested:
        print(f"svae {svae.__version__}")
        raise typer.Exit


@root_command.callback()
def _configure_process(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Train, use and explore sentence autoencoders: AE, VAE and SVAE.

    Example: echo "We need more water." | svae reconstruct -
    """
    from svae.devices import configure_allocator

    configure_allocator()


def main() -> None:
    """Run the command line. The exit code is 2 for invalid input and 1 for a runtime failure."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        root_command(prog_name="svae")
    except (InputError, TrainingError, OSError) as error:
        print(escape_control_characters(f"Error: {error}"), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
