"""The command that starts the explorer."""

import re
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from svae.cli.parameters import ReferenceOption, add_read_options
from svae.errors import InputError
from svae.files.options import DEFAULT_READ_OPTIONS, ReadOptions
from svae.paths import ROOT

commands = typer.Typer()


@commands.command()
@add_read_options()
def app(
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="Up to 100,000 sentences to map.")
    ] = None,
    models: Annotated[
        list[str] | None, Option("--model", help="A directory or hf:// model to add. Repeatable.")
    ] = None,
    no_shipped: Annotated[
        bool, Option("--no-shipped", help="Show only the models given with --model.")
    ] = False,
    reference: ReferenceOption = None,
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    port: Annotated[int | None, Option(min=1, max=65535, help="[default: 8501]")] = None,
    host: Annotated[
        str | None, Option(metavar="NAME", help="Accept remote connections at host NAME.")
    ] = None,
) -> None:
    """Open the explorer in a browser.

    Example: svae app reviews.csv --model runs/mine
    """
    sys.path.insert(0, str(ROOT))  # a wheel has pages/ in svae/bundle
    from streamlit.web.cli import main

    from pages.components.config import AppConfig

    flags = ["--server.port", str(port)] if port else []
    flags += _build_host_flags(host) if host else []
    sources = [
        source if source.startswith("hf://") else str(Path(source).expanduser().resolve())
        for source in models or ()
    ]
    config = AppConfig(
        str(file) if file else None, read_options, sources, reference, not no_shipped
    )
    config.validate_inputs()
    config.set_current()
    main(["run", str(ROOT / "app.py"), *flags])


def _build_host_flags(host: str) -> list[str]:
    """Return the flags that serve `host`. The last one prevents a lookup of the public IP."""
    if not re.fullmatch(r"[\w-]+(\.[\w-]+)*", host, re.ASCII) or host == "0.0.0.0":
        raise InputError(
            f"--host is {host}. Give the host name or IPv4 address that clients use, such as "
            "lab.example.edu, without http:// or a port."
        )
    return [
        "--server.address=0.0.0.0",
        *(f"--server.allowedHosts={name}" for name in (host, "127.0.0.1", "localhost")),
        f"--browser.serverAddress={host}",
    ]
