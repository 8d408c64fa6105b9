"""`svae.SentenceEncoder` as a scikit-learn transformer."""

import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
from conftest import make_toy_sentences
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import svae
from svae import InputError

TEXTS = make_toy_sentences(60, seed=1)


@pytest.fixture
def encoder(toy_model_directory):
    return svae.SentenceEncoder(str(toy_model_directory), "cpu")


@pytest.mark.parametrize(
    "check_name",
    [  # the other checks fit on numeric matrices
        "check_estimator_cloneable",
        "check_estimator_repr",
        "check_estimator_tags_renamed",
        "check_valid_tag_types",
        "check_mixin_order",
        "check_no_attributes_set_in_init",
        "check_do_not_raise_errors_in_init_or_set_params",
        "check_parameters_default_constructible",
        "check_get_params_invariance",
        "check_set_params",
        "check_estimators_fit_returns_self",
        "check_estimators_overwrite_params",
        "check_dont_overwrite_parameters",
        "check_fit_check_is_fitted",
        "check_transformers_unfitted",
    ],
)
def test_encoder_passes_estimator_check(encoder, check_name):
    getattr(estimator_checks, check_name)("SentenceEncoder", encoder)


def test_transform_matches_encode_for_every_container(encoder):
    with pytest.raises(NotFittedError):
        encoder.transform(TEXTS)
    expected = encoder.fit(TEXTS).model_.encode(TEXTS)
    frame = pd.DataFrame({"text": TEXTS}, index=range(100, 160))
    for sentences in TEXTS, np.array(TEXTS), frame, frame.text, frame.to_numpy():
        assert np.array_equal(encoder.transform(sentences), expected)
    assert np.array_equal(make_column_transformer((encoder, "text")).fit_transform(frame), expected)
    table = encoder.set_output(transform="pandas").transform(frame)
    assert table.index.equals(frame.index) and table.columns[0] == "sentenceencoder0"


def test_pipeline_cross_validates_and_unpickles_without_checkpoint(toy_model_directory, tmp_path):
    directory = shutil.copytree(toy_model_directory, tmp_path / "model")
    labels = [text.split()[-1] for text in TEXTS]
    pipeline = make_pipeline(svae.SentenceEncoder(directory), LogisticRegression(max_iter=1000))
    assert cross_val_score(pipeline, TEXTS, labels, cv=2).mean() > 0.6  # chance is 0.2
    expected = pipeline.fit(TEXTS, labels).predict_proba(TEXTS)
    shutil.rmtree(directory)
    assert np.array_equal(pickle.loads(pickle.dumps(pipeline)).predict_proba(TEXTS), expected)


def test_transform_rejects_invalid_input(encoder):
    encoder.fit(TEXTS)
    for sentences, message in (
        (TEXTS[0], "one string"),
        (pd.DataFrame({"a": TEXTS, "b": TEXTS}), "2 columns"),
        ([TEXTS[0], "?!"], "Sentence 2"),
    ):
        with pytest.raises(InputError, match=message):
            encoder.transform(sentences)
    latents = encoder.set_params(errors="nan").transform([TEXTS[0], "?!"])
    assert np.isnan(latents).all(axis=1).tolist() == [False, True]
    with pytest.raises(InputError, match="model is 3"):
        svae.SentenceEncoder(3).fit(TEXTS)
