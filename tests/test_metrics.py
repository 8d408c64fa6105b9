"""Each metric against an analytically computed value."""

import math

import numpy as np
import pytest

from svae import metrics


def split_texts(*texts):
    return [text.split() for text in texts]


def test_bleu_is_geometric_mean_of_four_precisions():
    score = metrics.compute_bleu(split_texts("a b c d x"), split_texts("a b c d e"))
    assert score == pytest.approx(100 * (4 / 5 * 3 / 4 * 2 / 3 * 1 / 2) ** 0.25)


def test_bleu_penalises_brevity():
    assert metrics.compute_bleu(split_texts("a b c d"), split_texts("a b c d e")) == pytest.approx(
        100 * math.exp(-0.25)
    )


def test_corpus_bleu_pools_sentences():
    score = metrics.compute_bleu(
        split_texts("a b c d", "w x y z"), split_texts("a b c d", "e f g h")
    )
    assert score == pytest.approx(50)


def test_bleu_counts_unknown_word_as_one_token():
    reference = split_texts("a b c d unk")
    assert metrics.compute_bleu(split_texts("a b c d <unk>"), reference) == metrics.compute_bleu(
        split_texts("a b c d x"), reference
    )


def test_bleu_of_exact_short_outputs_is_100():
    assert metrics.compute_bleu(split_texts("a", "b c"), split_texts("a", "b c")) == pytest.approx(
        100
    )


def test_sentence_bleu_is_smoothed():
    (row,) = metrics.compute_bleu_statistics(split_texts("a b x d"), split_texts("a b c d"))
    assert metrics.score_bleu_statistics(row) == pytest.approx(
        100 * (3 / 4 * 1 / 3 * 1 / 4 * 1 / 4) ** 0.25
    )


def test_bleu_rejects_unequal_list_lengths():
    with pytest.raises(ValueError, match="zip"):
        metrics.compute_bleu(split_texts("a", "b"), split_texts("a"))


def test_accuracy_counts_exact_matches():
    assert (
        metrics.compute_accuracy(split_texts("a", "b", "c d", "e"), split_texts("a", "x", "c", "y"))
        == 25
    )


def test_error_rates_complement_accuracy_precision_and_recall():
    predictions, references = np.array([[1, 1, 1, 0, 0], [1, 1, 0, 1, 1]], dtype=bool)
    assert metrics.compute_error_rates(predictions, references) == pytest.approx((60, 100 / 3, 50))


def test_matched_words_realign_after_deletion():
    assert metrics.find_matched_words(*split_texts("a c d", "a b c d")) == [True, False, True, True]


def test_spearman_matches_rank_formula():
    actual = metrics.compute_spearman(np.array([1, 2, 3, 40]), np.array([1, 3, 2, 4]))
    assert actual == pytest.approx(1 - 6 * 2 / (4 * 15))


def test_cosines_match_closed_form():
    first, second = np.array([[3.0, 4], [1, 0]]), np.array([[4.0, 3], [0, 2]])
    assert metrics.compute_paired_cosines(first, second) == pytest.approx([0.96, 0])
    assert metrics.compute_cosine_matrix(first, second).ravel() == pytest.approx(
        [0.96, 0.8, 0.8, 0]
    )
    assert metrics.compute_baseline_cosine(first, second) == pytest.approx(0.8)


def test_active_units_exceed_variance_threshold():
    assert metrics.count_active_units(np.array([[5, 0.09, 0.11], [5, -0.09, -0.11]])) == 1
