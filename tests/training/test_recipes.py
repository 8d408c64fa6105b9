import shutil
import signal

import numpy as np
import pytest
import torch
from conftest import TINY_FLAGS, make_toy_sentences, train_tiny_model

import svae
from svae import InputError
from svae.files.reader import load_corpus
from svae.metrics import compute_accuracy
from svae.text.corpus import Corpus
from svae.text.vocabulary import END_ID, UNKNOWN_ID, Vocabulary
from svae.training.batches import BatchSampler
from svae.training.recipes import build_recipe, restore_recipe
from svae.training.trainer import Trainer
from svae.training.validation import split_validation

TEST_SENTENCES = make_toy_sentences(100, seed=1)


def measure_exact_match(directory, texts=TEST_SENTENCES):
    return compute_accuracy(
        [t.split() for t in svae.load(directory).reconstruct(texts)], [*map(svae.tokenize, texts)]
    )


def test_training_improves_reconstruction(toy_model_directory, toy_text_file, tmp_path):
    train_tiny_model(toy_text_file, tmp_path, steps=1)
    assert measure_exact_match(toy_model_directory) > 90 > measure_exact_match(tmp_path) + 30
    entry = svae.load(toy_model_directory).checkpoint.log[-1]
    assert entry["bleu"] > 90 and entry["kl"] > 1 and entry["active_units"] > 5


@pytest.mark.parametrize(
    "options",
    [
        {"kind": "ae", "start": "xavier"},
        {"kind": "vae", "negatives": 1, "batch_tokens": 20},  # a sampled softmax
        {"attention": "softmax"},
        {"attention": "uniform"},
        {"preset": "learned", "attention": "additive", "kl_weight": 0.03, "alignment_weight": 1},
        {"preset": "paper"},
        {"preset": "learned", "kl_weight": 0.03},
        {"preset": "learned", "kl_weight": 0.03, "mixup": 0.2},
        {
            "preset": "learned",
            "kl_weight": 1,
            "free_bits": 0.3,
            "word_dropout": 0.3,
            "denoise": 0.1,
        },
    ],
)
def test_recipe_variants_converge(toy_model_directory, toy_text_file, tmp_path, options):
    train_tiny_model(
        toy_text_file, tmp_path, 200, {"rate": 1e-2} | options, words_from=str(toy_model_directory)
    )
    assert svae.load(tmp_path).checkpoint.log[-1]["bleu"] > 20


def test_imputer_converges_and_preserves_base_model(toy_model_directory, toy_text_file, tmp_path):
    directory = shutil.copytree(toy_model_directory, tmp_path / "model")
    train_tiny_model(toy_text_file, directory, 300, {"task": "imputation", "rate": 5e-3})
    model = svae.load(directory)
    assert model.checkpoint.fingerprint == svae.load(toy_model_directory).checkpoint.fingerprint
    assert model.impute("the cat drinks ___").text[0] == "milk"
    assert model.impute("the old dog ___ books").text[0] == "reads"
    assert model.impute("the red fox climbs ...").text[0] == "trees"


def test_imputer_trains_on_unwhitened_paper_embeddings(toy_text_file, tmp_path):
    train_tiny_model(toy_text_file, tmp_path, options={"preset": "paper"})
    train_tiny_model(toy_text_file, tmp_path, 300, {"task": "imputation", "rate": 5e-3})
    assert svae.load(tmp_path).impute("the old dog ___ books").text[0] == "reads"


def test_sampler_favors_long_sentences_and_caps_outliers():
    def sample_widths(lengths):
        corpus = Corpus.from_sentences(["word"] * length for length in lengths)
        rows = np.arange(len(corpus))
        settings = build_recipe({"preset": "copier", "snippet_rate": 0, "batch_tokens": 200})
        sampler = BatchSampler(corpus, rows, Vocabulary(["word"]), settings)
        rng = np.random.default_rng(0)
        return np.array([sampler.sample_sentences(rng).shape[1] for _ in range(300)])

    assert (sample_widths([9] * 200 + [19] * 100) == 19).mean() == pytest.approx(0.82, abs=0.06)
    assert (sample_widths([4] * 2000 + [39]) == 39).mean() < 0.05


def test_paper_preset_matches_section_4():
    settings = build_recipe({"preset": "paper"})
    assert (settings.start, settings.batch_sentences, settings.epochs) == ("xavier", 512, 30)
    assert (settings.negatives, settings.architecture.tied, settings.min_count) == (None, False, 7)
    assert (settings.bag_of_words_weight, settings.snippet_rate, settings.warm_up) == (0, 0, False)
    rates = [settings.get_learning_rate(epoch / 30) for epoch in (0, 9.9, 10.1)]
    assert rates == pytest.approx([1e-3, 1e-3, 1e-4])
    assert settings.get_kl_weight(0) == 1 / 512
    assert build_recipe({"preset": "paper", "task": "imputation"}).epochs == 15


def test_seed_determines_weights(toy_text_file, tmp_path):
    for name, seed in ("a", 1), ("b", 1), ("c", 2):
        train_tiny_model(toy_text_file, tmp_path / name, options={"seed": seed})
    a, b, c = (svae.load(tmp_path / name).checkpoint.fingerprint for name in "abc")
    assert a == b != c


def test_learned_run_resumes_to_identical_weights(toy_text_file, tmp_path, monkeypatch):
    """The run is interrupted between two SOAP basis updates."""
    options, run_step = {"preset": "learned", "denoise": 0.1}, Trainer.run_step
    train_tiny_model(toy_text_file, tmp_path / "whole", 20, options)

    def run_interrupted_step(trainer, progress):
        if trainer.totals.steps == 10:
            signal.raise_signal(signal.SIGINT)
        return run_step(trainer, progress)

    monkeypatch.setattr(Trainer, "run_step", run_interrupted_step)
    assert not train_tiny_model(toy_text_file, tmp_path / "resumed", 20, options)
    assert train_tiny_model(toy_text_file, tmp_path / "resumed", 20, options, resume=True)
    uninterrupted, resumed = (
        svae.load(tmp_path / name).checkpoint for name in ("whole", "resumed")
    )
    assert uninterrupted.fingerprint == resumed.fingerprint


def test_log_is_independent_of_report_interval(toy_text_file, tmp_path, monkeypatch):
    train_tiny_model(toy_text_file, tmp_path / "idle", 110)
    monkeypatch.setattr("svae.training.loop.REPORT_SECONDS", 0)
    train_tiny_model(toy_text_file, tmp_path / "busy", 110)
    idle, busy = (
        [entry | {"seconds": 0} for entry in svae.load(tmp_path / name).checkpoint.log]
        for name in ("idle", "busy")
    )
    assert idle == busy and [entry["steps"] for entry in idle] == [50, 100, 110]


def test_default_preset_is_learned_and_stored_default_is_copier():
    assert build_recipe({}).preset == "learned"
    assert (
        restore_recipe({"preset": "default", "steps": 1}).summary
        == build_recipe({"preset": "copier"}).summary
    )


@pytest.mark.parametrize("has_valid_file", [False, True])
def test_split_validation_excludes_duplicates_from_training(has_valid_file):
    sentences = [*map(svae.tokenize, make_toy_sentences(300) * 2)]
    corpus = Corpus.from_sentences(sentences)
    valid = Corpus.from_sentences([*sentences[:20], ["unseen", "cat"]]) if has_valid_file else None
    rows, held_out = split_validation(corpus, valid)
    assert len(held_out) == (21 if has_valid_file else 30)
    assert sorted(rows) == [row for row, words in enumerate(sentences) if words not in held_out]
    with pytest.raises(InputError, match="none is left"):
        split_validation(corpus, corpus)


def test_minutes_budget_ends_run(run_cli, toy_text_file, tmp_path):
    result = run_cli("train", toy_text_file, "--out", tmp_path, "--minutes", 0.005, *TINY_FLAGS)
    assert result.code == 0 and result.out == ""
    assert all(word in result.err for word in ("tokens/s", "loss", "KL", "validation BLEU"))
    assert svae.load(tmp_path).checkpoint.training["seconds"] >= 0.3


def test_words_from_reuses_only_embedding_table(toy_model_directory, toy_text_file, tmp_path):
    train_tiny_model(toy_text_file, tmp_path, 1, words_from=str(toy_model_directory))
    assert (
        svae.load(tmp_path).checkpoint.embeddings.fingerprint
        == svae.load(toy_model_directory).checkpoint.embeddings.fingerprint
    )
    assert measure_exact_match(tmp_path) < 60


def test_init_from_learns_new_words(toy_model_directory, tmp_path):
    def replace_words(texts):
        return [text.replace("cat", "lynx").replace("milk", "kefir") for text in texts]

    (tmp_path / "new.txt").write_text("\n".join(replace_words(make_toy_sentences(300))))
    train_tiny_model(
        tmp_path / "new.txt",
        tmp_path / "tuned",
        200,
        {"rate": 1e-2},
        init_from=str(toy_model_directory),
    )
    assert {"cat", "lynx"} <= set(svae.load(tmp_path / "tuned").vocabulary.words)
    assert (
        measure_exact_match(tmp_path / "tuned", replace_words(TEST_SENTENCES))
        > measure_exact_match(toy_model_directory, replace_words(TEST_SENTENCES)) + 15
    )
    with pytest.raises(InputError, match="kind is svae, not ae"):
        train_tiny_model(
            tmp_path / "new.txt",
            tmp_path / "x",
            options={"kind": "ae"},
            init_from=str(toy_model_directory),
        )


def test_init_from_anneals_from_parent_kl_weight(toy_text_file, tmp_path):
    options = {"preset": "learned", "rate": 0.02}
    train_tiny_model(
        toy_text_file, tmp_path / "loose", 150, {"preset": "learned", "kl_weight": 0.02}
    )
    train_tiny_model(
        toy_text_file,
        tmp_path / "tight",
        100,
        options | {"kl_weight": 1},
        init_from=tmp_path / "loose",
    )
    train_tiny_model(
        toy_text_file, tmp_path / "control", 100, options, init_from=tmp_path / "loose"
    )
    control, tight = (svae.load(tmp_path / name).checkpoint for name in ("control", "tight"))
    recipe = restore_recipe(tight.training["settings"])
    assert [recipe.get_kl_weight(progress) for progress in (0, 0.25, 1)] == pytest.approx(
        [0.02, 0.51, 1]
    )
    assert tight.log[-1]["kl"] < control.log[-1]["kl"] / 2
    assert tight.log[-1]["reconstruction"] > control.log[-1]["reconstruction"]


def test_denoise_corrupts_source_and_word_dropout_corrupts_decoder_input():
    words = [f"w{index}" for index in range(20)]
    corpus, vocabulary = Corpus.from_sentences([words] * 200), Vocabulary(words)
    recipe = build_recipe(
        {"preset": "learned", "denoise": 0.3, "word_dropout": 0.2, "snippet_rate": 0}
    )
    sampler = BatchSampler(corpus, np.arange(200), vocabulary, recipe)
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    batches = [recipe.sample_batch(sampler, rng, 1) for _ in range(50)]
    assert np.mean([batch.source.shape[1] for batch in batches]) == pytest.approx(14, abs=1)
    for source, previous, target in batches:
        assert (target == torch.tensor([*vocabulary.to_ids(words), END_ID])).all()
        assert (source.diff() > 0).all() and len(source.unique()) == 20
        is_masked = previous[:, 1:] != target[:, :-1]
        assert (previous[:, 1:][is_masked] == UNKNOWN_ID).all() and (previous[:, 0] == END_ID).all()
        assert is_masked.float().mean() == pytest.approx(0.2, abs=0.04)


def sample_lengths(sentences, vocabulary_words, **options):
    corpus = Corpus.from_sentences(map(str.split, sentences))
    recipe = build_recipe({"preset": "learned", "snippet_rate": 0, "batch_sentences": 1} | options)
    rows, rng = np.arange(len(corpus)), np.random.default_rng(0)
    sampler = BatchSampler(corpus, rows, Vocabulary(vocabulary_words), recipe)
    return np.array([sampler.sample_sentences(rng).shape[1] for _ in range(1000)])


@pytest.mark.parametrize(("bias", "expected_fraction"), [(-1, 0.8), (0, 0.5), (1, 0.2)])
def test_length_bias_accepts_either_sign(bias, expected_fraction):
    lengths = sample_lengths(["a b", "a b a b a b a b"], "ab", length_bias=bias)
    assert (lengths == 2).mean() == pytest.approx(expected_fraction, abs=0.04)


def test_known_only_excludes_sentences_with_unknown_words():
    sentences = ["a x", "a b a", "x a b a", "b b a a b"]
    assert set(sample_lengths(sentences, "ab")) == {2, 3, 4, 5}
    assert set(sample_lengths(sentences, "ab", known_only=True)) == {3, 5}
    with pytest.raises(InputError, match="Leave out --known-only"):
        sample_lengths(sentences, "x", known_only=True)


def test_posterior_collapse_warning_names_kl_weight(run_cli, toy_text_file, tmp_path):
    def get_training_log(name, weight):
        flags = "--steps", 200, "--start", "xavier", "--rate", 0.01, "--kl-weight", weight
        return run_cli("train", toy_text_file, "--out", tmp_path / name, *flags, *TINY_FLAGS).err

    assert (
        "Posterior collapse" in (stderr := get_training_log("heavy", 10))
        and "--kl-weight" in stderr
    )
    assert "Posterior collapse" not in get_training_log("light", 0.01)


def test_prepare_writes_disjoint_trainable_splits(run_cli, toy_text_file, tmp_path):
    for name in "ab":
        flags = "--out", tmp_path / name, "--sample", 200, "--hold-out", 30
        assert run_cli("prepare", toy_text_file, *flags).code == 0
    corpus = load_corpus([tmp_path / "a"])
    held_out = (tmp_path / "a" / "held-out.txt").read_text().splitlines()
    assert (len(corpus), len(held_out)) == (200, 30)
    assert not set(held_out) & {" ".join(words) for words in corpus.iterate_sentences()}
    assert corpus.fingerprint == load_corpus([tmp_path / "b"]).fingerprint
    assert train_tiny_model(tmp_path / "a", tmp_path / "model")
    assert np.isfinite(svae.load(tmp_path / "model").encode(held_out)).all()
    assert "not an empty folder" in run_cli("prepare", toy_text_file, "--out", tmp_path / "a").err
    assert (
        "Lower --sample"
        in run_cli("prepare", toy_text_file, "--out", tmp_path / "c", "--sample", 999).err
    )


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--steps", 0], "steps is 0"),
        (["--minutes", "nan"], "minutes is nan"),
        (["--kind", "gan"], "gan"),
        (["--preset", "copier", "--free-bits", 0.1], "--preset learned"),
        (["--kind", "vae", "--attention", "additive"], "--kind svae"),
        (["--preset", "learned", "--start", "split"], "--preset copier"),
        (["--preset", "learned", "--denoise", 1], "below 1"),
        (["--task", "imputation"], "no model at"),
        (["--min-count", 9999], "No word occurs"),
        (["--valid", "absent.txt"], "absent.txt"),
    ],
)
def test_invalid_options_create_no_output_directory(
    run_cli, toy_text_file, tmp_path, flags, message
):
    result = run_cli("train", toy_text_file, "--out", tmp_path / "out", *flags)
    assert result.code == 2 and message in result.err
    assert not (tmp_path / "out").exists()


def test_fine_tuning_defaults_to_low_rate_and_few_epochs():
    recipe = build_recipe({}, parent={"kl_weight": 0.5, "alignment_weight": 1.5})
    assert (recipe.rate, recipe.epochs, recipe.alignment_weight) == pytest.approx((1.5e-4, 3, 1.5))
    assert build_recipe({}).epochs == 100
