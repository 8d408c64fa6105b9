import json
from itertools import chain
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from conftest import make_toy_sentences
from sklearn.metrics import v_measure_score

import svae
from svae.experiments import probe, transfer
from svae.experiments.collection import measure_collection
from svae.experiments.report import Estimate, Report, add_differences
from svae.release.results import COLLECTION_EXPERIMENTS, build_probe_frame, build_report_table
from svae.text.tokenizer import WORD_TOKENIZER

SENTENCES = list(dict.fromkeys(make_toy_sentences(150)))
VERBS = [text.split()[-2] for text in SENTENCES]


@pytest.fixture(scope="module")
def model(toy_model_directory):
    return svae.load(toy_model_directory, "cpu")


@pytest.fixture
def labels_file(tmp_path):
    table = pd.DataFrame({"text": [*SENTENCES, "?!"], "verb": [*VERBS, "eats"]})
    table.to_csv(path := tmp_path / "labels.csv", index=False)
    return path


def test_probe_scores_model_and_baselines(model):
    reference = SimpleNamespace(encode=lambda texts: np.array([[len(t)] for t in texts], float))
    labels = pd.Series(VERBS, index=range(len(VERBS), 0, -1))
    scores = svae.probe(model, SENTENCES, labels, reference).set_index("features")
    assert list(scores) == ["accuracy", "low", "high"]
    assert list(scores.index) == ["SVAE", "SVAE, untrained", "reference", *probe.BASELINES]
    assert scores.accuracy["SVAE"] > 95 > 60 > scores.accuracy["reference"]
    assert scores.accuracy["TF-IDF"] == 100
    majority = 100 * labels.value_counts(normalize=True).max()
    assert scores.accuracy["majority class"] == pytest.approx(majority)
    assert ((scores.low <= scores.accuracy) & (scores.accuracy <= scores.high)).all()


def test_probe_is_at_chance_for_random_labels_of_repeated_sentences(model):
    labels = np.random.default_rng(0).integers(2, size=len(SENTENCES)).tolist()
    scores = svae.probe(model, SENTENCES + [text.upper() for text in SENTENCES], labels * 2)
    assert scores.accuracy.max() < 65
    pd.testing.assert_frame_equal(scores, svae.probe(model, SENTENCES, labels))


@pytest.mark.parametrize(
    "labels, message",
    [
        (["a"] * 10, "only one class, 'a'"),
        (["a"] * 5 + ["b"] * 4 + ["c"], "only one distinct sentence: 'c'"),
        (SENTENCES[:10], "free text"),
        ([None, np.nan, " ", pd.NA, ""] * 2, "no class"),
        (["a", "b"], "10 sentences and 2 labels"),
        (np.zeros((10, 2)), "flat list"),
        ("sentiment", "Unknown task 'sentiment'"),
        ("word content", "fewer than 2 classes"),
    ],
)
def test_probe_rejects_invalid_labels(model, labels, message):
    with pytest.raises(svae.InputError, match=message):
        svae.probe(model, SENTENCES[:10], labels)


def test_sampled_task_keeps_every_class(monkeypatch):
    monkeypatch.setattr(probe, "MAX_SENTENCES", 10)
    labels = {"rare": ["a", "a"] + ["b"] * (len(SENTENCES) - 2)}
    (task,) = probe.build_tasks(SENTENCES, labels, (), WORD_TOKENIZER).values()
    assert sorted(np.bincount(task.classes)) == [2, 8]


def test_surface_tasks_label_the_property_they_name():
    tasks = probe.build_tasks(SENTENCES, {}, probe.SURFACE_TASKS, WORD_TOKENIZER)
    assert "first word" not in tasks  # every sentence starts with "the"
    originals = {" ".join(svae.tokenize(text)) for text in SENTENCES}
    properties = {
        "length": lambda text: len(text.split()),
        "last word": lambda text: text.split()[-1],
        "word order": lambda text: text in originals,
    }
    for name, get_property in properties.items():
        values = [*map(get_property, tasks[name].sentences)]
        assert v_measure_score(values, tasks[name].classes) > (0.8 if name != "last word" else 0.99)
    content = pd.Series(tasks["word content"].sentences).groupby(tasks["word content"].classes)
    assert all(set.intersection(*map(set, texts.str.split())) - {"the"} for _, texts in content)


def test_v_measure_matches_scikit_learn():
    classes = np.repeat(np.arange(4), 25)
    clusters = (classes + np.random.default_rng(0).integers(2, size=100)) % 3
    actual = probe.compute_v_measure(np.column_stack([classes, clusters]))
    assert actual == pytest.approx(100 * v_measure_score(classes, clusters))
    assert probe.score_clusters(np.eye(4)[classes], classes)["v_measure"] == pytest.approx(100)


def test_v_measure_interval_includes_k_means_variation():
    # Two clusters of a square's corners split it either along the classes or across them.
    corners = np.repeat([[0.0, 0], [0, 1], [1, 0], [1, 1]], 100, axis=0)
    low, high = probe.score_clusters(corners, corners[:, 0].astype(int))["v_measure_interval"]
    assert low < 40 and high > 90


def test_evaluate_probes_reports_progress_and_clusters_by_label(model):
    fractions = []
    report = probe.evaluate_probes(
        {"toy": model}, SENTENCES, {"verb": VERBS}, ["length"], on_progress=fractions.append
    )
    assert fractions == sorted(set(fractions)) and (fractions[0], fractions[-1]) == (0, 1)
    frame = build_probe_frame(report).dropna()
    assert list(frame.features) == ["toy", "toy, untrained", "TF-IDF"] and {*frame.task} == {"verb"}
    assert frame.v_measure.between(frame.v_measure_low - 1e-6, frame.v_measure_high + 1e-6).all()


def test_evaluate_probe_command_matches_python(run_cli, model, labels_file):
    command = "evaluate", "probe", labels_file, "--model", model.directory
    result = run_cli(*command, "--label=verb", "--json")
    actual = [row["accuracy"] for row in json.loads(result.out)["tables"]["accuracy"]]
    assert actual == svae.probe(model, SENTENCES, VERBS).accuracy.tolist()
    assert "has no words" in result.err
    result = run_cli(*command)
    assert "word order" in result.out and "per class: first word" in result.err
    result = run_cli(*command, "--label=noun")
    assert result.code == 2 and "no label column 'noun'. Choose from: 'verb'" in result.err


def test_transfer_curve_trades_bleu_for_accuracy(model):
    groups = transfer.split_by_label(SENTENCES, VERBS, "eats", "sings")
    assert all("eats" in text for text in groups[0]) and all("sings" in text for text in groups[1])
    curve = transfer.compute_transfer_curve(model, *groups, [0, 1.5], limit=10).set_index("amount")
    assert list(curve.sentences) == [10, 10]
    assert (curve.copy_accuracy[0], curve.accuracy[0], curve.real_accuracy[0]) == (0, 0, 100)
    assert curve.accuracy[1.5] >= 80 and curve.bleu[0] > 90 > curve.bleu[1.5]


@pytest.mark.parametrize(
    "flags, message",
    [
        ([], "Select two"),
        (["--source=eats", "--target=runs"], "no 'runs'"),
        (["--source=eats", "--target=eats"], "both 'eats'"),
        (["--source=eats", "--target=sings", "--amount=nan"], "amounts is"),
    ],
)
def test_evaluate_transfer_rejects_invalid_options(run_cli, model, labels_file, flags, message):
    command = "evaluate", "transfer", labels_file, "--label=verb", "--model", model.directory
    result = run_cli(*command, *flags)
    assert result.code == 2 and message in result.err


def test_transfer_rejects_class_with_too_few_distinct_sentences(model):
    with pytest.raises(svae.InputError, match=r"target class .* 2\. Give at least 6"):
        transfer.compute_transfer_curve(model, SENTENCES[:20], SENTENCES[18:22] * 5)


def test_evaluate_transfer_prints_baselines_and_differences(run_cli, model, labels_file):
    models = "--model", model.directory, "--model", f"{model.directory}/."
    flags = "--label=verb", "--source=eats", "--target=sings", "--amount=1", "--limit=4"
    output = run_cli("evaluate", "transfer", labels_file, *models, *flags).out
    assert "untrained" in output and transfer.COPY_BASELINE in output
    assert output.count("+0.000 (+0.000 to +0.000)") == 2  # accuracy and BLEU of equal weights


def test_paired_difference_is_narrower_than_either_interval():
    scores = np.random.default_rng(0).normal(size=200)
    rows = [
        {"model": name, "file": file, "bleu": Estimate.from_rows(scores + offset)}
        for file, gap in (("x", 0.01), ("y", -2))
        for name, offset in (("a", 0), ("b", gap), ("baseline", 5))
    ]
    report = add_differences(Report("test", "", {"a": "", "b": ""}, {"scores": rows}))
    first, second = report.tables["differences"]
    assert (first["model"], first["against"], second["condition"]) == ("b", "a", "y")
    assert [first["difference"], *first["difference_interval"]] == pytest.approx([0.01] * 3)
    assert second["difference"] == pytest.approx(-2)


def test_measure_collection_fills_every_supported_table(model, monkeypatch):
    monkeypatch.setattr("svae.experiments.report.RESAMPLE_COUNT", 10)
    monkeypatch.setattr("svae.experiments.directions.DIRECTION_PAIR_COUNT", 1)
    monkeypatch.setattr("svae.experiments.attention.SENTENCE_COUNT", 2)
    texts = [*SENTENCES[:12], " ".join(SENTENCES[:3])]
    models, table = {"first": model, "second": model}, pd.DataFrame({"sentence": texts})
    reports = {}
    for experiment in dict.fromkeys(COLLECTION_EXPERIMENTS.values()):
        if experiment in ("imputation", "endings"):
            with pytest.raises(svae.InputError, match="has no imputer"):
                measure_collection(models, table, experiment)
        else:
            reports[experiment] = measure_collection(models, table, experiment)
    for name, experiment in COLLECTION_EXPERIMENTS.items():
        if experiment in reports:
            frame = build_report_table(reports[experiment], name).frame
            assert {*models} <= {*frame, *chain(*frame.to_numpy())}, name
    differences = build_report_table(reports["reconstruction"], "differences").frame
    assert differences.to_numpy().tolist()[0][-3:] == [
        "second",
        "first",
        "+0.000 (+0.000 to +0.000)",
    ]
