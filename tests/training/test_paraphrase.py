"""The classifier of `model.paraphrase`: its training and its file."""

import shutil
from itertools import combinations

import numpy as np
import pytest
import torch
from conftest import FIXTURES_DIRECTORY, make_toy_sentences

import svae
from svae import InputError, storage
from svae.checkpoint.format import CLASSIFIER_FILE, OWNER_KEY
from svae.model.classifier import build_pair_features, build_perceptron
from svae.training.paraphrase import add_classifier, calibrate_threshold

TEXTS = make_toy_sentences(40, seed=1)


@pytest.fixture(scope="module")
def model(toy_model_directory, tmp_path_factory):
    root = tmp_path_factory.mktemp("classifier")
    directory = shutil.copytree(toy_model_directory, root / "model")
    rows = [f"{text}\t{text}\t1" for text in make_toy_sentences(80)]
    (root / "pairs.tsv").write_text("\n".join([*rows, "the cat\tthe owl\t0"]))
    add_classifier(directory, root / "pairs.tsv")
    return svae.load(directory)


def test_classifier_rejects_fluent_unrelated_pairs(model):
    unrelated = [
        (first, second)
        for first, second in combinations(TEXTS, 2)
        if set(svae.tokenize(first)) & set(svae.tokenize(second)) == {"the"}
    ]
    assert len(unrelated) > 100
    assert (model.paraphrase(*zip(*unrelated, strict=True)) > 0.5).mean() <= 0.05
    assert (model.paraphrase(TEXTS, TEXTS) > 0.5).mean() >= 0.8


@pytest.mark.parametrize(
    ("noise", "bias", "expected"),
    [
        (0.01, 0.0, {"recall": 0.92}),
        (1.0, 0.0, {"unrelated": 0.05}),
        (0.01, 9.0, {"unrelated": 0.05}),
    ],
)
def test_calibration_raises_recall_within_unrelated_limit(noise, bias, expected):
    classifier = build_perceptron(4).eval().requires_grad_(False)
    for parameter in classifier.parameters():
        parameter.zero_()
    # The logit is `bias - abs(first - second)`.
    classifier[0].weight[0, 2] = classifier[3].weight[0, 0] = 1
    classifier[6].weight[0, 0], classifier[6].bias[0] = -1, bias
    first, offset = torch.randn(2, 500, 1, generator=torch.Generator().manual_seed(0))
    calibrate_threshold(classifier, first, second := first + noise * offset)
    shuffled = first.repeat_interleave(len(first), 0), second.repeat(len(first), 1)
    pairs = {"recall": (first, second), "unrelated": shuffled}
    for name, rate in expected.items():
        actual = (classifier(build_pair_features(*pairs[name])) > 0).float().mean()
        assert actual == pytest.approx(rate, abs=0.005)


def test_damaged_classifier_is_rejected(model, tmp_path):
    directory = shutil.copytree(model.directory, tmp_path / "model")
    content = bytearray((directory / CLASSIFIER_FILE).read_bytes())
    content[len(content) // 2] ^= 1
    (directory / CLASSIFIER_FILE).write_bytes(content)
    with pytest.raises(InputError, match=r"paraphrase\.safetensors is damaged"):
        svae.load(directory).paraphrase(TEXTS, TEXTS)


def test_classifier_without_checksum_loads_unless_non_finite(model, tmp_path):
    directory = shutil.copytree(model.directory, tmp_path / "model")
    arrays = storage.read_arrays(directory / CLASSIFIER_FILE)
    arrays[OWNER_KEY] = np.frombuffer(model.checkpoint.fingerprint.encode(), np.uint8)
    storage.write_arrays(directory / CLASSIFIER_FILE, arrays)
    expected = model.paraphrase(TEXTS, TEXTS)
    assert np.array_equal(svae.load(directory).paraphrase(TEXTS, TEXTS), expected)

    directory = shutil.copytree(FIXTURES_DIRECTORY / "format_2" / "model", tmp_path / "old")
    arrays = storage.read_arrays(directory / CLASSIFIER_FILE)
    storage.write_arrays(directory / CLASSIFIER_FILE, arrays | {"0.bias": np.full(100, np.nan)})
    with pytest.raises(InputError, match=r"paraphrase\.safetensors"):
        svae.load(directory).paraphrase(TEXTS, TEXTS)
