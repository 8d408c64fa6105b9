"""The lecture notebook, executed in a Jupyter kernel."""

import json
import re

import nbformat
from nbclient import NotebookClient

from svae.paths import ROOT

NOTEBOOK_PATH = ROOT / "notebooks" / "lecture.ipynb"


def read_code_cells():
    notebook = nbformat.read(NOTEBOOK_PATH, as_version=4)
    return notebook, [cell for cell in notebook.cells if cell.cell_type == "code"]


def test_stored_outputs_are_complete_small_and_portable():
    _, cells = read_code_cells()
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert all(cell.outputs for cell in cells)
    assert not any(output.output_type == "error" for cell in cells for output in cell.outputs)
    assert NOTEBOOK_PATH.stat().st_size < 400_000
    content = NOTEBOOK_PATH.read_text(encoding="utf-8")
    assert "<script" not in content
    assert not re.findall(r"[\s>\"']/[\w.-]+/[\w.-]+", content)  # absolute paths


def test_lecture_runs_and_supports_its_claims(tmp_path):
    notebook, cells = read_code_cells()
    notebook.cells.append(nbformat.v4.new_code_cell("print(pd.DataFrame(rows).to_json())"))
    progress_bars = []

    class RecordingClient(NotebookClient):
        def process_message(self, message, *arguments):
            if message["msg_type"] == "update_display_data":
                progress_bars.append(message["content"]["data"]["text/html"])
            return super().process_message(message, *arguments)

    RecordingClient(notebook, timeout=300).execute(cwd=tmp_path)
    displays = [output.get("data", {}) for cell in cells for output in cell.outputs]
    assert all(cell.outputs for cell in cells)
    assert sum("application/vnd.plotly.v1+json" in data for data in displays) == 4
    assert any("<progress" in bar and "tokens/s" in bar for bar in progress_bars)
    assert any("The learned preset" in data.get("text/html", "") for data in displays)
    assert (tmp_path / "runs" / "lecture" / "model.json").exists()
    assert any("SVAE, untrained" in data.get("text/plain", "") for data in displays)
    assert "bilinear" in (tmp_path / "runs" / "ablation" / "model.json").read_text()

    recall = json.loads(notebook.cells[-1].outputs[0].text)
    loose, medium, tight = recall["loose"], recall["medium"], recall["tight"]
    for column in "KL, nats", "other words, %":
        assert loose[column] > medium[column] > tight[column]
    assert tight["frequent words, %"] > max(50, tight["other words, %"])
