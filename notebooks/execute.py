"""Execute lecture.ipynb in a temporary directory, and store its outputs with relative paths."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from nbclient import NotebookClient

from svae.paths import ROOT

if __name__ == "__main__":
    path = ROOT / "notebooks" / "lecture.ipynb"
    notebook = nbformat.read(path, as_version=4)
    environment = os.environ | {"PLOTLY_RENDERER": "plotly_mimetype"}  # does not embed plotly.js
    with TemporaryDirectory() as directory:
        NotebookClient(notebook, record_timing=False).execute(cwd=directory, env=environment)
        content = nbformat.writes(notebook)
        for prefix in Path(directory).resolve(), ROOT:
            content = content.replace(f"{prefix}/", "")
    path.write_text(content + "\n", encoding="utf-8")
