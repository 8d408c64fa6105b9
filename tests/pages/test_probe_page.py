"""Tests of the Probe page."""

import pandas as pd
import pytest
from custom_model_helpers import TOY_SENTENCES, add_custom_model, build_entry, upload_table
from page_helpers import get_charts, get_element_text, get_visible_text, open_page

import svae
from svae.checkpoint.catalogue import MODEL_SETS
from svae.experiments import probe
from svae.release.results import Results, get_untrained_key


def test_page_opens_on_stored_results_without_measuring(monkeypatch):
    def build_probes(*accuracies):
        rows = [
            {"model": name, "task": "topic", "sentences": 9, "classes": 2, "accuracy": value}
            | {"accuracy_interval": [value - 1, value + 2]}
            for name, value in accuracies
        ]
        return {"probe": build_entry(accuracy=rows, clustering=[])}

    stored = {"baselines": build_probes(("TF-IDF", 80), ("majority class", 10))}
    for index, name in enumerate(MODEL_SETS["tight"]):
        for subject, value in (name, 50 + index), (get_untrained_key(name), 20 + index):
            stored[subject] = build_probes((subject, value))
    monkeypatch.setattr("pages.components.cache.get_stored_results", lambda: Results(stored))
    monkeypatch.setattr(probe, "evaluate_probes", None)
    page = open_page("probe", models="tight", scores="true")
    ((*bars, crosses),) = (figure["data"] for figure in get_charts(page))
    expected = {"AE": [50], "VAE": [51], "SVAE": [52], "TF-IDF": [80], "majority class": [10]}
    assert {bar["name"]: bar["y"] for bar in bars} == expected
    assert (bars[0]["error_y"]["arrayminus"], bars[0]["error_y"]["array"]) == ([1], [2])
    assert crosses["y"] == [20, 21, 22] and crosses["x"] == [bar["x"][0] for bar in bars[:3]]
    assert page.dataframe[0].value.loc["SVAE"].tolist() == ["52 (51 to 54)"]
    assert "SVAE tight" in get_visible_text(page)


def test_upload_is_probed_by_selected_column(toy_model_directory, tmp_path, monkeypatch):
    model = add_custom_model(toy_model_directory, tmp_path, monkeypatch, shipped=False)
    table = pd.DataFrame({"sentence": TOY_SENTENCES, "source": "toy"})
    table["<b>animal"] = table.sentence.str.split().str[-3]
    table["note"] = [f"row {index}" for index in table.index]
    page = open_page("probe", allow_errors=True)
    assert "not measured on it: <i>mine" in get_element_text(page.info) and not get_charts(page)

    (figure,) = get_charts(upload_table(page, table))
    latent, tfidf, majority, untrained = (trace["y"][0] for trace in figure["data"])
    expected = svae.probe(model, table.sentence, table["<b>animal"]).accuracy
    assert [latent, untrained, tfidf, majority] == pytest.approx([*expected])
    assert figure["layout"]["xaxis"]["ticktext"][0].startswith("&lt;b&gt;")
    assert "toy.csv" in get_element_text(page.caption) and not page.get("progress")
    for column, message in ("source", "only one class"), ("note", "free text"):
        page.selectbox(key="label").set_value(column).run()
        assert message in get_element_text(page.error) and not get_charts(page)
