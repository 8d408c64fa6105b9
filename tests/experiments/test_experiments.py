import json
import math
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import svae
from svae import tokenize
from svae.checkpoint.catalogue import MODEL_SETS
from svae.checkpoint.format import Checkpoint
from svae.experiments import (
    generation,
    imputation,
    latent,
    paper,
    paraphrase,
    reconstruction,
    similarity,
)
from svae.experiments.generation import NgramIndex
from svae.experiments.imputation import NgramFiller
from svae.experiments.report import Estimate, EvaluationSet
from svae.experiments.tables import TABLES, format_rows
from svae.files.examples import load_example_sentences, load_triplets
from svae.files.pairs import Pairs
from svae.metrics import compute_bleu_statistics
from svae.text.corpus import Corpus
from svae.text.embeddings import EmbeddingTable
from svae.text.vocabulary import Vocabulary
from svae.training.paraphrase import add_negatives


def split_texts(*texts):
    return [text.split() for text in texts]


def test_bootstrap_interval_spans_two_standard_errors():
    assert Estimate.from_rows(np.repeat([0.0, 1.0], 200)).get_interval() == pytest.approx(
        [0.451, 0.549], abs=0.006
    )


def test_score_by_length_bins_bleu_by_reference_length():
    references = split_texts("a b c d e", "a b c d e f")
    rows = reconstruction.score_by_length(
        compute_bleu_statistics([references[0], ["x"]], references)
    )
    assert [(row["words"], round(row["bleu"])) for row in rows] == [("1-5", 100), ("6-10", 0)]


def test_score_by_position_locates_a_dropped_word():
    reference = list("abcdefghijklmnopqrst")
    rows = reconstruction.score_by_position(
        [reference[:8] + reference[9:], ["x"]], [reference, ["short"]]
    )
    assert [row["accuracy"] for row in rows] == [100] * 4 + [50] + [100] * 5


def test_reconstruction_ceiling_counts_unknown_words_as_errors(toy_model_directory):
    dataset = EvaluationSet("one", split_texts("the red cat eats qwzx"))
    (row,) = reconstruction.evaluate_reconstruction(
        {"toy": svae.load(toy_model_directory)}, [dataset]
    ).get_rows("scores")
    assert row["ceiling"] == pytest.approx(100 * 0.2**0.25) and row["exact"] == 0


def test_paper_experiments_use_closed_vocabulary(loose_models):
    models, text = {"svae": loose_models["svae"]}, "we met qwzxia in the city"
    assert "qwzxia" in models["svae"].reconstruct(text)[0]
    reports = [
        reconstruction.evaluate_reconstruction(models, [EvaluationSet("one", [words])], 1, 0)
        for words in split_texts(text, text.replace("qwzxia", "xzwqia"))
    ]
    assert reports[0].tables == reports[1].tables and "vocabulary is closed" in reports[0].method
    assert reports[0].tables["scores"][0]["exact"] == 0


def test_ngram_filler_backs_off_to_shorter_contexts():
    corpus = Corpus.from_sentences(split_texts("a b c", "x b d", "y b d", "the the the the the"))
    filler = NgramFiller(corpus)
    questions = split_texts("a b ___", "new b ___", "new ___ new", "___ b c", "y ...")
    assert [*map(filler.fill_gap, questions)] == split_texts("c", "d", "the", "a", "b")
    assert NgramFiller(corpus, ()).fill_gap(questions[0]) == ["the"]


def test_score_filler_computes_accuracy_and_bleu():
    dataset = EvaluationSet("two", split_texts("a b c d e", "f g h i z", "alone"))
    row = imputation.score_filler(lambda questions: [["e"]] * len(questions), dataset)
    assert (row["sentences"], row["scenario_1"], row["scenario_2"]) == (2, 50, 50)
    assert row["span_bleu"] == pytest.approx(50)
    assert row["whole_bleu"] == pytest.approx(100 * (9 / 10 * 7 / 8 * 5 / 6 * 3 / 4) ** 0.25)
    assert row["adding_nothing"] == pytest.approx(100 * math.exp(1 - 10 / 8))


def test_add_negatives_replaces_20_percent_with_rare_or_matched_words(default_models):
    table = default_models["svae"].checkpoint.embeddings
    sentences = list(load_example_sentences().sentence)
    pairs = Pairs(sentences, sentences, np.arange(1000) % 2)
    log_count_change = {}
    for matched in False, True:
        augmented = add_negatives(pairs, table, 0, matched)
        assert (
            augmented.values.tolist() == [1] * 500 + [0] * 500
            and augmented.first == sentences[1::2] * 2
        )
        swaps = []
        for reference, corrupted in zip(
            map(tokenize, augmented.second[:500]), augmented.second[500:], strict=True
        ):
            changed = [
                pair
                for pair in zip(reference, corrupted.split(), strict=True)
                if pair[0] != pair[1]
            ]
            assert len(changed) == max(1, round(len(reference) / 5))
            swaps += [table.vocabulary.to_ids(pair) for pair in changed]
        log_count_change[matched] = np.diff(np.log(table.counts[swaps])).mean()
    assert log_count_change[False] < -4 and abs(log_count_change[True]) < 0.5


def test_compute_significance_matches_welch_t_test():
    def make_row(name, mean):
        rates = dict.fromkeys(paraphrase.RATE_NAMES, mean)
        return {"model": name, "runs": 2} | rates | {f"{rate}_deviation": 1.0 for rate in rates}

    rows = [make_row("a", 0), make_row("b", 2)]  # t = 2 with 2 degrees of freedom
    (result,) = paraphrase.compute_significance(rows)
    assert result["error_p"] == pytest.approx(1 - 2 / math.sqrt(6))


def test_compute_mean_vectors_applies_frequency_weights():
    vectors = np.array([[0], [0], [0], [0], [2], [-2]], dtype=np.float16)
    table = EmbeddingTable(Vocabulary(["common", "rare"]), vectors, np.array([0, 0, 0, 0, 999, 1]))
    actual = [
        similarity.compute_mean_vectors(table, ["common rare"], w).item() for w in (False, True)
    ]
    assert actual == pytest.approx([0, (2 * 0.001 - 2 * 0.5) / 2])


def test_score_topics_excludes_the_query_sentence():
    topics = pd.get_dummies(load_example_sentences().topic).to_numpy(float)
    assert similarity.score_topics(lambda _: topics)["same_topic"] == 100
    noise = np.random.default_rng(0).normal(size=(len(topics), 20))
    chance = 100 * (topics.mean(axis=0) ** 2).sum()
    assert similarity.score_topics(lambda _: noise)["same_topic"] == pytest.approx(chance, abs=2)


def test_negative_scores_are_counted_only_for_ratio_attention(toy_model_directory):
    checkpoint, counts = Checkpoint.load(toy_model_directory), {}
    for attention in "ratio", "softmax":
        architecture = replace(checkpoint.architecture, attention=attention)
        variant = replace(checkpoint, architecture=architecture)
        autoencoder = svae.Model(toy_model_directory, torch.device("cpu"), variant).autoencoder
        counts[attention] = latent.count_negative_scores(
            autoencoder, split_texts("the cat eats bread")
        )
    assert 0 <= counts["ratio"] < 100 and counts["softmax"] is None


def test_pivot_never_merges_rows_of_different_sample_sizes():
    rows = [
        {"model": "a", "file": file, "sentences": size, "bleu": 50.0}
        for file, size in (("x", 100), ("y", 100), ("z", 30))
    ]
    table = format_rows(rows, TABLES["other_files"].pivot)
    assert table.to_numpy().tolist() == [
        ["a", "100", "50.0", "50.0", ""],
        ["a", "30", "", "", "50.0"],
    ]


def test_score_triplets_is_zero_for_last_word_encoder():
    def encode_last_word(sentences):
        return np.array(
            [
                np.random.default_rng(list(tokenize(s)[-1].encode())).normal(size=9)
                for s in sentences
            ]
        )

    assert len(load_triplets()) >= 200
    assert similarity.score_triplets(encode_last_word)["prefers_meaning"] == 0


@pytest.mark.parametrize(
    "experiment, table, key, minimum",
    [
        ("reconstruction", "scores", "bleu", 90),
        ("latent", "noise", "bleu", 90),
        ("similarity", "correlation", "spearman", 0.7),
        ("paraphrase", "cosines", "paraphrases", 0.999),
    ],
)
def test_evaluate_prints_tables_and_json(
    run_cli, toy_model_directory, toy_text_file, pairs_file, experiment, table, key, minimum
):
    files = {"similarity": [pairs_file], "paraphrase": [pairs_file, pairs_file, "--runs=1"]}
    command = (
        "evaluate",
        experiment,
        *files.get(experiment, [toy_text_file]),
        "--model",
        toy_model_directory,
    )
    report = json.loads(run_cli(*command, "--json").out)
    value = report["tables"][table][0][key]
    assert value > minimum
    assert report["fingerprints"] == {
        str(toy_model_directory): svae.load(toy_model_directory).checkpoint.fingerprint
    }
    assert f"{value:.{2 if key == 'bleu' else 3}f}" in run_cli(*command).out


def test_evaluate_imputation_includes_baselines(run_cli, toy_text_file):
    command = (
        "evaluate",
        "imputation",
        toy_text_file,
        "--model=svae",
        "--limit=40",
        "--corpus",
        toy_text_file,
    )
    rows = json.loads(run_cli(*command, "--json").out)["tables"]["scores"]
    assert [row["model"] for row in rows] == ["svae", "commonest word", "word counts"]
    assert [row["scenario_1"] for row in rows[1:]] == [0, 100]
    assert "Scenario 3, span BLEU" in run_cli(*command).out


def test_train_paraphrase_adds_classifier_and_requires_overwrite(
    run_cli, toy_model_directory, pairs_file, tmp_path
):
    directory = shutil.copytree(toy_model_directory, tmp_path / "model")
    command = "train", pairs_file, "--task", "paraphrase", "--out", directory
    assert run_cli(*command).code == 0 and "--overwrite" in run_cli(*command).err
    same, other = svae.load(directory).paraphrase(
        ["the cat eats bread"] * 2, ["the cat eats bread", "the milk eats the"]
    )
    assert same > 0.5 > other


def test_ngram_index_counts_trigrams_within_sentences():
    ngrams = NgramIndex(Corpus.from_sentences(split_texts("a b c d", "e f g")))
    assert ngrams.compute_trigram_share(split_texts("a b c x", "c d e", "b", "e f g")) == 50
    assert ngrams.compute_trigram_share(split_texts("a b", "c d")) == 0
    assert [*map(ngrams.has_sentence, split_texts("e f g", "a b c", "e f new"))] == [
        True,
        False,
        False,
    ]


def test_score_samples_detects_repeats_and_copies():
    ngrams = NgramIndex(Corpus.from_sentences(split_texts("a b c")))
    samples = split_texts("a b c", "a b c", "x x y", "x y x y", "x y z q x y z", "x y q x y")
    row = generation.score_samples(samples, ngrams)
    actual = [row[key] for key in ("distinct", "repeats", "repeats_or_copies")]
    assert actual == pytest.approx([500 / 6, 50, 500 / 6])


@pytest.mark.parametrize(
    "midpoint, blends, from_ends",
    [("a y", 100, 100), ("a b x", 0, 100), ("a x q", 0, 200 / 3), ("b q", 0, 50)],
)
def test_blend_differs_from_endpoints_and_shares_words_with_both(midpoint, blends, from_ends):
    ends, decoded = split_texts("a b x", "x y z"), split_texts("a x q", "x y z")
    ngrams = NgramIndex(Corpus.from_sentences(ends))
    row = generation.score_midpoints(split_texts(midpoint), ends, decoded, ngrams)
    assert (row["blends"], row["words_from_ends"]) == pytest.approx((blends, from_ends))


def test_sample_subset_is_shuffled_prefix_of_larger_subset():
    dataset = EvaluationSet("all", [["word"] * length for length in range(1, 40)])
    small, large = (dataset.sample_subset(count, range(5, 15)).sentences for count in (4, 99))
    assert small == large[:4] and large != sorted(large) == dataset.sentences[4:14]


def test_evaluate_generation_scores_samples_and_rejects_short_file(
    run_cli, toy_model_directory, toy_text_file, tmp_path
):
    flags = "--corpus", toy_text_file, "--model", toy_model_directory, "--count=21", "--show=3"
    result = run_cli("evaluate", "generation", toy_text_file, *flags, "--json")
    tables = json.loads(result.out)["tables"]
    assert tables["short"][0]["sentences"] == 20 and tables["short"][0]["bleu"] > 90
    real = tables["samples"][1]
    assert (real["seen"], real["repeats_or_copies"], len(tables["texts"])) == (100, 100, 3)
    (tmp_path / "tiny.txt").write_text("Too short.\nThis too.")
    assert "5 to 14 words" in run_cli("evaluate", "generation", tmp_path / "tiny.txt", *flags).err


@pytest.mark.parametrize("flags, model_set", [(["--model=tight"], "tight"), ([], "medium")])
def test_evaluate_expands_set_name_to_three_models(run_cli, toy_text_file, flags, model_set):
    command = "evaluate", "reconstruction", toy_text_file, *flags, "--limit=1", "--beam=1"
    report = json.loads(run_cli(*command, "--json").out)
    assert tuple(report["fingerprints"]) == MODEL_SETS[model_set]
    assert "the mean of 5 samples" in report["method"]


def test_rarity_features_detect_uniform_but_not_matched_negatives(default_models):
    sentences = list(load_example_sentences().sentence)
    pairs = Pairs(sentences, sentences, np.ones(len(sentences)))
    report = paraphrase.evaluate_rarity(
        default_models["svae"].checkpoint.embeddings, pairs[::2], pairs[1::2], runs=1
    )
    errors = {row["input"]: row["error"] for row in report.tables["classifier"]}
    assert errors[paraphrase.RARITY_COUNTS] < 10 and errors[paraphrase.RARITY_MATCHED] > 40


@pytest.mark.parametrize(
    "svae_bleus, label, margins",
    [
        ((22, 23, 24), paper.HELD, [2, 3, 4]),
        ((18, 17, 16), paper.REVERSED, [-2, -3, -4]),
        ((21, 22, 23), paper.NO_DIFFERENCE, [1, 2, 3]),
        ((22, 23, 2, 24), paper.HELD, [2, 3, 4]),
        ((22, 23, 2), paper.NOT_JUDGED, [2, 3]),
    ],
)
def test_judge_claim_requires_three_converged_seeds_and_significant_margin(
    svae_bleus, label, margins
):
    runs = [pd.DataFrame({"bleu": {"ae": 20, "vae": 20, "svae": bleu}}) for bleu in svae_bleus]
    verdict = paper.judge_claim(paper.CLAIMS[0], runs)
    assert (verdict.label, verdict.margins) == (label, margins)
    if label != paper.NOT_JUDGED:
        assert verdict.half_width == pytest.approx(4.303 / 3**0.5, abs=1e-3)


def test_claim_margins_are_positive_for_paper_figures():
    figures = {
        "bleu": (17.55, 37.51, 41.68),
        "error": (5.10, 6.05, 4.65),
        "closeness": (0, 0.598, 0.631),
        "scenario_1": (15.71, 16.94, 15.05),
        "scenario_2": (5.76, 6.23, 6.37),
        "kept_under_noise": (10, 50, 50),
        "prefers_meaning": (40, 40, 60),
    }
    shared_figures = {
        "short_bleu": 80,
        "long_bleu": 10,
        "first_words": 90,
        "middle_words": 20,
        "last_words": 80,
    }
    measures = pd.DataFrame(figures | shared_figures, index=["ae", "vae", "svae"])
    assert all(claim.margin(measures) > 0 for claim in paper.CLAIMS + paper.IMPUTATION_CLAIMS)
