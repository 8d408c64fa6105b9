import sys
import time
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.spatial.distance import pdist

from pages.components.umap_jobs import get_shared_umap
from svae import InputError, tokenize
from svae.analysis import walks
from svae.analysis.collection import Collection, build_labels
from svae.analysis.differences import align_words
from svae.analysis.projection import (
    align_maps,
    compute_pca,
    find_points_in_polygon,
    load_stored_map,
    project_point,
)
from svae.analysis.space import Space
from svae.analysis.what_if import reassign_weight, what_if
from svae.analysis.words import explain_words
from svae.files.examples import EXAMPLE_SETS, load_example_sentences


def test_align_words_pairs_substitutions_deletions_and_insertions():
    columns = align_words(["a", "b", "c", "d", "e"], ["a", "x", "c", "e", "f"])
    assert columns == [("a", "a"), ("b", "x"), ("c", "c"), ("d", None), ("e", "e"), (None, "f")]


def test_deletion_equals_latent_displacement(default_models):
    model = default_models["svae"]
    original, without = model.encode(["dogs chase cats", "dogs cats"])
    expected = 100 * np.linalg.norm(original - without) / np.linalg.norm(original)
    assert explain_words(model, "dogs chase cats").deletion[1] == pytest.approx(expected, rel=1e-3)


def test_departure_is_zero_for_identical_words(default_models):
    assert explain_words(default_models["svae"], "go " * 9).departure.abs().max() < 0.01
    assert (
        explain_words(default_models["svae"], "the volcano is one of them").departure.abs().max()
        > 1
    )


def test_single_word_has_influence_and_nan_deletion(default_models):
    (row,) = explain_words(default_models["vae"], "hello").itertuples()
    assert row.weight == 1 and row.influence > 0 and np.isnan(row.deletion)


@pytest.fixture(scope="module")
def examples(default_models):
    return Collection(load_example_sentences(), default_models)


def test_nearest_neighbour_is_query_and_topics_cluster(examples):
    assert examples.spaces["svae"].neighbours(examples.sentences[17]).index[0] == 17
    topic = examples.label_agreement.loc["topic"]
    assert topic["chance"] == pytest.approx(99 / 999) and topic["svae"] > 0.3


def test_neighbour_overlap_is_one_only_for_same_model(default_models):
    models = {"a": default_models["ae"], "b": default_models["ae"], "c": default_models["svae"]}
    collection = Collection(load_example_sentences()[:200], models)
    overlap = collection.neighbour_overlap
    assert (overlap["a and b"] == 1).all() and 0.05 < overlap["a and c"].mean() < 0.8
    assert overlap["a and c"][collection.rows_by_overlap].is_monotonic_increasing


def test_search_text_matches_word_prefixes(examples):
    matches = [tokenize(examples.sentences[row]) for row in examples.search_text("RAIN")]
    assert matches and all(any(word.startswith("rain") for word in words) for words in matches)
    assert len(examples.search_text("(?")) == 0


def test_build_labels_bins_columns_and_adds_surface_labels():
    columns = pd.DataFrame({"length": ["a", ""] * 10, "score": np.arange(20) / 2})
    labels = build_labels(["Go home.", "Go " * 7 + "now"] * 10, columns)
    assert list(labels) == ["length", "score", "length (2)", "first word", "last word"]
    assert labels.drop(columns="score").iloc[1].tolist() == ["(empty)", "7-10", "go", "now"]
    assert labels.score.value_counts().tolist() == [4] * 5


def test_find_points_in_polygon_handles_concave_outline():
    polygon = np.array([[0, 0], [2, 0], [2, 1], [1, 1], [1, 2], [0, 2]])
    points = np.array([[0.5, 1.5], [1.5, 1.5], [1.5, 0.5], [-1, 0.5]])
    assert find_points_in_polygon(points, polygon).tolist() == [0, 2]


def test_what_if_applies_weights_and_rejects_vae(default_models):
    assert reassign_weight([0.2, 0.2, 0.6], 0, 0.6) == pytest.approx([0.6, 0.1, 0.3])
    model, text = default_models["svae"], "the storm closed the bridge"
    assert what_if(model, text, model.attention(text).weight).cosine == pytest.approx(1)
    assert what_if(model, text, np.zeros(5)).cosine < 0.95
    with pytest.raises(InputError, match="no document vector"):
        what_if(default_models["vae"], text, np.zeros(5))


def test_walks_generate_expected_latents(examples):
    space, (a, b) = examples.spaces["vae"], examples.sentences[:2]
    assert_close = partial(np.testing.assert_allclose, atol=1e-4)
    assert_close(
        walks.between(space, a, b, 3),
        [space.latents[0], space.latents[:2].mean(0), space.latents[1]],
    )
    assert_close(walks.compute_analogy(space.model, a, a, b)[0], space.latents[1])
    spread = walks.sample_around(space, a, 0.5, 2000).std(axis=0) / space.unit_deviations
    assert spread == pytest.approx(0.5, abs=0.05)
    assert walks.sample_fitted_normal(space, 2000).std(
        axis=0
    ) / space.unit_deviations == pytest.approx(1, abs=0.1)


def test_pca_finds_direction_of_maximum_variance():
    latents = np.random.default_rng(0).normal(size=(200, 4)) * [0.1, 5, 0.1, 1] + [50, 0, 0, 0]
    assert abs(np.corrcoef(compute_pca(latents)[:, 0], latents[:, 1])[0, 1]) > 0.99


def test_align_maps_preserves_relative_distances():
    points = np.random.default_rng(0).normal(size=(30, 2))
    maps = align_maps({"rotated": 3 * points[:, ::-1] + 7, "plain": points})
    assert maps["rotated"] == pytest.approx(maps["plain"])
    assert np.ptp(pdist(maps["rotated"]) / pdist(points)) < 1e-9


def test_project_point_averages_neighbours_by_cosine():
    points = np.array([[0.0, 0], [9, 9], [2, 4]])
    assert project_point(points, pd.DataFrame({"cosine": [0.5, 0.5]}, index=[0, 2])).tolist() == [
        1,
        2,
    ]
    assert project_point(points, pd.DataFrame({"cosine": [1, 0.5]}, index=[2, 0])) == pytest.approx(
        [2, 4], abs=0.01
    )


@pytest.mark.parametrize("name", EXAMPLE_SETS)
@pytest.mark.parametrize("kind", ["ae", "vae", "svae"])
def test_stored_map_is_keyed_by_model_and_sentences(default_models, name, kind):
    sentences = list(EXAMPLE_SETS[name]().sentence)
    assert load_stored_map(default_models[kind], sentences).shape == (len(sentences), 2)
    assert load_stored_map(default_models[kind], sentences[::-1]) is None


def test_umap_runs_in_worker_process(default_models, monkeypatch):
    monkeypatch.setenv("NUMBA_OPT", "0")  # compiling takes far longer than 200 points do
    table = load_example_sentences().query("topic in ('food', 'politics')")
    shared_umap = get_shared_umap(Collection(table, {"svae": default_models["svae"]}))
    assert shared_umap.poll_maps() is None
    while shared_umap.running:
        time.sleep(0.1)
    points = shared_umap.poll_maps()["svae"]
    assert np.linalg.norm(points[:100].mean(axis=0) - points[100:].mean(axis=0)) > 1
    assert "umap" not in sys.modules


def test_space_reads_series_by_position(default_models):
    texts = pd.Series(["We need more water.", "The game ended in a draw."], index=[1, 0])
    space = Space.of(default_models["svae"], texts)
    for candidate in space, Space(space.model, texts, space.latents):
        assert list(candidate.neighbours("We need more water.").sentence) == list(texts)
    assert Space.of(default_models["svae"], "One sentence.").sentences == ["One sentence."]
    with pytest.raises(InputError, match="no sentences"):
        Space.of(default_models["svae"], [])


def test_analysis_accepts_tensors_that_require_gradients(loose_models):
    model, text = loose_models["svae"], "we need more water"
    latents = torch.tensor(model.encode(text), requires_grad=True)
    assert model.decode(latents) == model.decode([latents[0].bfloat16()]) == [text]
    assert Space.of(model, ["a draw", text]).find_nearest(latents[0]).sentence.iloc[0] == text
    weights = torch.tensor(model.attention(text).weight.to_list(), requires_grad=True)
    assert what_if(model, text, weights).cosine == pytest.approx(1, abs=1e-4)
    assert reassign_weight(weights, 0, 1.0).tolist() == [1, 0, 0, 0]
    assert weights[0] < 1
