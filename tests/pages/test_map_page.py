"""Tests of the Map page's colours, images and UMAP worker."""

import io
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from base64 import b64decode

import numpy as np
import pandas as pd
import psutil
import pytest
from browser_helpers import list_umap_workers, wait_until
from conftest import make_toy_sentences, train_tiny_model
from page_helpers import get_charts, get_element_text, open_page
from PIL import Image

from pages.components import scheduling
from pages.components.umap_jobs import SharedUmap, UmapJob, get_shared_umap
from svae import InputError
from svae.analysis.collection import Collection, build_labels, select_default_label, validate_rows
from svae.analysis.projection import find_points_in_polygon
from svae.files.lines import Upload
from svae.files.reader import read_table
from svae.paths import ROOT
from svae.plot.latent_maps import DENSITY_GRID_SIZE, Viewport, draw_latent_maps

TEXTS = make_toy_sentences(600)


def upload_table(table):
    file = "mine.csv", pd.DataFrame(table).to_csv(index=False).encode(), "text/csv"
    page = open_page("map", projection="PCA").file_uploader[0].set_value(file).run()
    assert not page.exception and not page.error
    return page


def get_legend_markers(page):
    return {t["name"]: t["marker"] for t in get_charts(page)[0]["data"] if t["showlegend"]}


def build_label_column(cells):
    return build_labels(["Go"] * len(cells), pd.DataFrame({"column": cells})).column


def test_default_colour_is_class_column_not_id():
    page = upload_table({"id": range(60), "text": TEXTS[:60], "class": [*range(20)] * 3})
    assert page.selectbox(key="colour").value == "class"
    markers = list(get_legend_markers(page).items())[:-2]
    assert [name for name, _ in markers] == [str(number) for number in range(20)]
    assert len({marker["color"] for _, marker in markers}) == 20


@pytest.mark.parametrize(
    "columns, expected",
    [
        ({"id": range(12)}, 1),
        ({"id": range(100, 400, 3), "code": [f"r{n}" for n in range(100)]}, 2),
        ({"id": range(40), "split": "train", "score": np.linspace(0, 1, 40)}, 2),
        ({"score": np.linspace(0, 1, 40), "mood": ["glad", "sad"] * 20}, 1),
        ({}, 0),
    ],
)
def test_default_label_prefers_classes_then_fractions_then_length(columns, expected):
    assert select_default_label(pd.DataFrame(columns)) == expected


@pytest.mark.parametrize("blank", ["", " ", "NA", None, np.nan])
def test_numeric_column_with_blank_cell_has_ordered_bins(blank):
    bands = build_label_column([*np.arange(50) / 2, blank])
    assert bands.cat.ordered and bands.iloc[[0, 49, 50]].tolist() == [
        "0 to 4.5",
        "20 to 24.5",
        "(empty)",
    ]


def test_class_indices_are_categorical_and_other_numbers_are_binned():
    assert not build_label_column([*range(77)] * 3).cat.ordered
    assert build_label_column([*range(1950, 2020)] * 3).cat.ordered
    assert build_label_column([0] * 90 + [*range(5, 155, 5)])[0] == "0"
    assert build_label_column([*range(0, 90, 3), "inf"]).iloc[-1].endswith("to inf")


def test_long_table_reports_truncation():
    page = open_page("map", find="t")
    assert int(page.subheader[0].value.split()[0]) > len(page.dataframe[0].value) == 500
    assert "lists the first 500" in get_element_text(page.caption)
    assert "lists the first" not in get_element_text(open_page("map", find="guitar").caption)


def test_all_unknown_sentence_has_neighbours_and_star():
    traces = get_charts(open_page("map", sentence="qwzx zzkq"))[0]["data"]
    counts = [len(trace["hovertext"]) for trace in traces if "text" in trace]
    assert counts == [5, 1] * 3


def test_long_class_names_are_distinct_and_small_selection_is_framed():
    names = [f"{prefix}{suffix}" for prefix in ("card payment " * 3, "x" * 200) for suffix in "ab"]
    groups, points = pd.Series(pd.Categorical(names)), {"AE": np.eye(4, 2), "VAE": np.eye(4, 2)}
    colours = dict.fromkeys(points, "#000000")
    figure = draw_latent_maps(points, colours, TEXTS[:4], groups, [], np.array([2]))
    assert len({trace.name for trace in figure.data[:4]}) == 4
    frames = [trace.hovertext for trace in figure.data if trace.name == "selected"]
    assert frames == [(TEXTS[2],)] * 2
    assert "sendChartToCloud" in figure.layout.modebar.remove


def test_download_is_named_pca_while_umap_runs(monkeypatch):
    monkeypatch.setattr(SharedUmap, "poll_maps", lambda _: None)
    monkeypatch.setattr(SharedUmap, "running", True)
    page = open_page("map").text_area(key="pasted").set_value("\n".join(TEXTS[:9])).run()
    assert page.segmented_control(key="projection").value == "UMAP"
    assert any(str(button.key).startswith("map-own-pca-medium.csv") for button in page.button)


def test_refused_or_removed_file_unmaps_earlier_upload():
    page = open_page("map", allow_errors=True, projection="PCA")
    for replacement in ("bad.txt", b"too few", "text/plain"), None:
        page.file_uploader[0].set_value(
            ("a.txt", "\n".join(TEXTS[:9]).encode(), "text/plain")
        ).run()
        assert "of your own (a.txt)" in get_element_text(page.caption)
        page.file_uploader[0].set_value(replacement).run()
        assert "model-written" in get_element_text(page.caption) and not page.warning
        assert page.session_state["session"].uploaded is None


def test_upload_pauses_for_other_page_run_but_not_its_own():
    events = []

    def process_upload():
        with scheduling.prioritize_thread():
            table = read_table(Upload("a.txt", "\n".join(TEXTS[:9]).encode()))
            validate_rows(table, on_row=scheduling.yield_to_page_runs)
            events.append("upload")

    with scheduling.prioritize_thread():
        (thread := threading.Thread(target=process_upload)).start()
        thread.join(scheduling.MAX_PAUSE_SECONDS / 2)
        events.append("page")
    thread.join()
    assert events == ["page", "upload"]


def test_worker_imports_scipy_before_starting_input_thread():
    script = "import os, sys, threading; from pages.components import umap_jobs; "
    script += "threading.Thread.start = lambda _: os._exit(7 * ('scipy.linalg' in sys.modules)); "
    script += "umap_jobs._run_worker()"
    worker = subprocess.run([sys.executable, "-c", script], input=pickle.dumps({}), cwd=ROOT)
    assert worker.returncode == 7


def test_row_over_character_limit_is_reported_and_skipped(toy_text_file, tmp_path, monkeypatch):
    train_tiny_model(toy_text_file, tmp_path / "letters", tokens="characters")
    monkeypatch.setenv("SVAE_APP", json.dumps({"models": [str(tmp_path / "letters")]}))
    page = upload_table({"text": [*TEXTS[:7], "the happy cat drinks milk " * 15], "n": range(8)})
    assert "7 sentences of your own" in get_element_text(page.caption)
    assert "Line 9" in get_element_text(page.text) and "256" in get_element_text(page.text)


@pytest.fixture(scope="module")
def large_collection():
    points = np.random.default_rng(0).normal(size=(100_000, 2))
    return points, [f"sentence {row}" for row in range(len(points))]


def draw_map(large_collection, **options):
    points, sentences = large_collection
    groups = pd.Series(pd.Categorical(np.where(points[:, 0] < 0, "left", "right")))
    figure = draw_latent_maps({"AE": points}, {"AE": "#000000"}, sentences, groups, [], **options)
    images = [b64decode(image.source.partition(",")[2]) for image in figure.layout.images]
    return images, figure.data[-1]


def test_density_image_includes_every_sentence(large_collection):
    (image,), hover = draw_map(large_collection)
    pixels = np.array(Image.open(io.BytesIO(image)))
    left, right, bottom, top = Viewport.from_points(large_collection[0])
    counts = np.histogram2d(
        *large_collection[0].T, DENSITY_GRID_SIZE, [[left, right], [bottom, top]]
    )[0].T[::-1]
    assert ((pixels[..., 3] > 0) == (counts > 0)).all()
    assert pixels[counts == 1, 3].max() < pixels[counts > 20, 3].min()
    assert pixels[100, 70, :3].tolist() != pixels[100, 130, :3].tolist()
    assert len(hover.x) <= 1_600 and hover.hovertext[0] == f"sentence {hover.customdata[0]}"


def test_few_visible_or_selected_sentences_are_drawn_as_points(large_collection):
    rows = np.flatnonzero((np.abs(large_collection[0]) < 0.1).all(axis=1))
    (image,), hover = draw_map(large_collection, viewports=[Viewport(-0.1, 0.1, -0.1, 0.1)])
    assert image.count(b"M") == len(rows) and (hover.customdata == rows).all()
    (grey, highlighted), _ = draw_map(large_collection, highlighted=rows)
    assert grey.startswith(b"\x89PNG") and highlighted.count(b"M") == len(rows)


def test_circular_lasso_selects_interior_points(large_collection):
    angles = np.linspace(0, 2 * np.pi, 2_000)
    selected = find_points_in_polygon(
        large_collection[0], np.column_stack([np.cos(angles), np.sin(angles)])
    )
    assert (selected == np.flatnonzero(np.hypot(*large_collection[0].T) < 1)).all()


def test_workers_run_serially_and_stop_without_subscribers(default_models):
    table = pd.DataFrame({"sentence": TEXTS[:30]})
    first, second = (
        get_shared_umap(Collection(table, {"AE": default_models["ae"]})) for _ in range(2)
    )
    for shared_umap in first, first, second:
        assert shared_umap.poll_maps() is None
        shared_umap.add_subscriber()
        (worker,) = wait_until(list_umap_workers)
    first.remove_subscriber()
    time.sleep(0.5)
    assert list_umap_workers() == [worker]
    first.remove_subscriber()
    wait_until(lambda: not worker.is_running() and list_umap_workers())
    second.remove_subscriber()
    wait_until(lambda: not list_umap_workers())


def test_killed_worker_raises_input_error():
    job = UmapJob({"AE": np.eye(30)})
    wait_until(list_umap_workers)[0].kill()
    wait_until(lambda: not job.running)
    with pytest.raises(InputError, match="UMAP stopped"):
        job.get_result()


def test_worker_exits_with_parent_and_leaves_no_files(tmp_path):
    script = "import numpy, time; from pages.components.umap_jobs import UmapJob; "
    script += "job = UmapJob({'AE': numpy.random.rand(300_000, 4)}); time.sleep(99)"
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", script], env=environment, cwd=ROOT) as app:
        (worker,) = wait_until(lambda: list_umap_workers(app.pid))
        time.sleep(3)  # the worker has now read latents that take minutes to project
        app.send_signal(signal.SIGKILL)
    wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
    assert not list(tmp_path.iterdir())
