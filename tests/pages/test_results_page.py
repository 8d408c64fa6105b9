"""Tests of the Results page."""

import numpy as np
import pandas as pd
import pytest
from browser_helpers import expect
from custom_model_helpers import TOY_SENTENCES, add_custom_model
from page_helpers import get_charts, get_element_text, get_visible_text, open_page

from pages.components import cache, measures
from pages.components.collection_cache import CollectionCache
from svae.analysis import baseline
from svae.experiments import collection
from svae.files import examples
from svae.release.results import (
    Results,
    build_claim_margins,
    build_paper_comparison,
    measure_collection,
)


def get_table_text(page):
    return "".join(table.value.to_csv() for table in page.table).replace("\\", "")


def test_page_opens_on_claim_margins_and_paper_figures():
    page, results = open_page("results", models="tight"), Results.read()
    margins, *comparisons = get_charts(page)
    expected = build_claim_margins(results, "tight")
    *verdicts, shipped, _ = margins["data"]
    points = {(t["name"], y): x for t in verdicts for x, y in zip(t["x"], t["y"], strict=True)}
    judged = expected.dropna(subset="margin")
    assert points == {(row.verdict, row.Index): row.margin for row in judged.itertuples()}
    assert shipped["name"] == "The shipped tight set"
    np.testing.assert_array_equal(np.array(shipped["x"], float), expected.shipped)
    paper, ours = comparisons[0]["data"]
    assert paper["y"] == [17.55, 37.51, 41.68] and ours["x"][-1] == "SVAE,<br>tight"
    assert ours["y"] == [*build_paper_comparison(results, "tight").ours[:3]]
    assert all(claim in get_visible_text(page).replace("&#x27;", "'") for claim in expected.claim)
    assert "svae-loose" not in get_element_text(page.markdown)


@pytest.mark.parametrize(
    "section, expected",
    [
        ("Generation", "Real sentences"),
        ("Reconstruction", "41.68"),
        ("Imputation", "Word counts"),
        ("Paraphrase", "4.65 ± 0.33"),
        ("Similarity", "Weighted mean"),
        ("Latent", "Active units"),
    ],
)
def test_section_shows_expected_table(section, expected):
    page = open_page("results", section=section)
    assert expected in get_table_text(page)
    for figure in get_charts(page):
        assert [t["name"] for t in figure["data"]] == ["AE, learned", "VAE, medium", "SVAE, medium"]


def test_training_section_names_three_models_per_chart():
    *curves, imputers = get_charts(open_page("results", section="Training"))
    assert [[trace["name"] for trace in figure["data"]][2:] for figure in curves] == [
        ["SVAE, medium"]
    ] * 3
    assert [trace["name"] for trace in imputers["data"]][2:] == ["SVAE's imputer"]


def test_given_models_are_measured_on_collection(toy_model_directory, tmp_path, monkeypatch):
    model = add_custom_model(toy_model_directory, tmp_path, monkeypatch, False, ("one", "two"))
    monkeypatch.setattr(collection, "SENTENCE_COUNT", 10)
    page = open_page("results")
    assert "not measured on it: one, two" in get_element_text(page.info) and not page.table
    assert "Claims" not in page.button_group(key="section").options

    table = pd.DataFrame({"sentence": TOY_SENTENCES})
    toy_cache = CollectionCache(table)
    monkeypatch.setattr("pages.components.cache._get_collection_cache", lambda name: toy_cache)
    scores, _, _, differences = (t.value.replace(r"\\", "", regex=True) for t in page.run().table)
    (row,) = measure_collection({"two": model}, table, "reconstruction").tables["scores"]
    assert [*scores.Model] == ["one", "two"] and scores.BLEU[1].startswith(f"{row['bleu']:.2f}")
    assert "+0.000" in differences.to_csv() and "paper" not in get_table_text(page)
    assert [trace["name"] for trace in get_charts(page)[0]["data"]] == ["one", "two"]
    for section, expected in ("Generation", "Blends"), ("Latent", "Active units"):
        page = open_page("results", section=section)
        assert expected in get_table_text(page)
        assert measures.UNREADABLE_MESSAGE in get_element_text(page.caption)
    assert "two has no imputer" in get_element_text(
        open_page("results", section="Imputation").caption
    )
    assert len(get_charts(open_page("results", section="Training"))) == 3


def test_given_model_stands_beside_shipped_svae(toy_model_directory, tmp_path, monkeypatch):
    add_custom_model(toy_model_directory, tmp_path, monkeypatch)
    monkeypatch.setattr(baseline, "MAX_UNKNOWN_FRACTION", 1)
    page = open_page("results", section="Similarity")
    triplets = page.table[0].value.replace(r"\\", "", regex=True)
    assert [*triplets.Model[:2]] == ["SVAE, medium", "<i>mine"]
    assert triplets.Triplets[1] == str(len(examples.load_triplets()))
    assert [header.value for header in page.header] == ["Your models", "The shipped models"]


def test_claims_fit_phone_viewport(open_tab):
    page = open_tab("results", viewport={"width": 360, "height": 740})
    claims = page.get_by_test_id("stHtml").get_by_role("listitem")
    expect(claims).to_have_count(12)
    assert claims.evaluate_all(
        "items => items.every(i => i.scrollWidth <= 360 && i.clientHeight < 200)"
    )
    assert page.locator(".nsewdrag").first.bounding_box()["width"] > 120
    with page.expect_download() as download:
        page.get_by_role("button", name="The paper's claims").click()
    assert download.value.suggested_filename == "claims-medium.csv"


def test_stored_results_are_cached_until_a_source_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "list_result_sources", lambda: [tmp_path / "model.json"])
    first = cache.get_stored_results()
    assert cache.get_stored_results() is first
    (tmp_path / "model.json").touch()
    assert cache.get_stored_results() is not first
