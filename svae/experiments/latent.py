"""Latent space diagnostics: KL, active units, likelihood, and robustness to noise."""

import math
from collections.abc import Sequence

import numpy as np

from svae.api import MAX_SAMPLE_COUNT, Model, check_int_range
from svae.experiments.report import (
    CLOSED_VOCABULARY_NOTE,
    Estimate,
    EvaluationSet,
    Models,
    Report,
    Row,
    estimate_bleu,
    get_fingerprints,
    iterate_cases,
)
from svae.inference.autoencoder import Autoencoder
from svae.inference.likelihood import estimate_mutual_information, score_sentences
from svae.metrics import count_active_units
from svae.progress import QUIET_REPORTER, Reporter
from svae.text.tokenizer import Words
from svae.text.vocabulary import END_ID

NOISE_LEVELS = (0.0, 0.1, 0.2, 0.3, 0.5, 0.75, 1.0)
MAX_MIXTURE_SIZE = 1_000  # sentences in the mutual information, whose cost is quadratic
METHOD = (
    "KL and NLL are in nats per sentence. A unit is active if the variance of its posterior mean "
    "across sentences exceeds 0.01. Negative scores is the percentage of eq. 7's dot products "
    "that are clamped to zero; only ratio attention has them. Gaussian noise is added to the "
    "posterior mean in multiples of each unit's standard deviation across sentences, which makes "
    "it independent of the latent scale; decoding is greedy. NLL and perplexity are upper bounds "
    "from {bound}, with the full softmax. The end of a sentence counts as a token, and only "
    "models with the same vocabulary are comparable. Unigram "
    "perplexity uses word frequencies alone. Mutual information is in nats, estimated on at most "
    "{mixed:,} sentences; its ceiling is the logarithm of the number used. An AE has no "
    f"likelihood or mutual information. {CLOSED_VOCABULARY_NOTE}"
)


def evaluate_latents(
    models: Models,
    datasets: Sequence[EvaluationSet],
    reporter: Reporter = QUIET_REPORTER,
    levels: Sequence[float] = NOISE_LEVELS,
    draw_count: int = 0,
) -> Report:
    """Diagnose `models` on `datasets`. A positive `draw_count` enables importance weighting."""
    check_int_range("samples", draw_count, 0, MAX_SAMPLE_COUNT)
    tables: dict[str, list[Row]] = {"health": [], "likelihood": [], "noise": []}
    for key, model, dataset in iterate_cases(models, datasets, reporter):
        autoencoder, sentences = model.autoencoder, dataset.sentences
        posterior = autoencoder.compute_posterior(sentences)
        means = posterior.mean.numpy()
        health = {
            "kl": posterior.compute_kl().mean().item(),
            "active_units": count_active_units(means),
            "negative_scores": count_negative_scores(autoencoder, sentences),
        }
        tables["health"].append(key | dataset.columns | health)
        if model.architecture.variational:
            tables["likelihood"].append(key | score_likelihood(model, sentences, draw_count))
        noise = np.random.default_rng(0).standard_normal(means.shape, np.float32)
        noise *= means.std(axis=0)
        for level in levels:
            outputs = autoencoder.decode_latents(means + level * noise, beam=1)
            bleu = estimate_bleu(outputs, sentences)["bleu"]
            tables["noise"].append(key | {"noise": level, "bleu": bleu})
    return Report("latent", describe_method(draw_count), get_fingerprints(models), tables)


def describe_method(draw_count: int = 0) -> str:
    bound = f"{draw_count:,} importance-weighted samples" if draw_count else "the ELBO"
    return METHOD.format(bound=bound, mixed=MAX_MIXTURE_SIZE)


def score_likelihood(model: Model, sentences: Sequence[Words], draw_count: int = 0) -> Row:
    """Return the likelihood metrics that `METHOD` defines, for `model` on `sentences`."""
    scores = score_sentences(model.autoencoder, sentences, max(1, draw_count))
    nll = -(scores.log_likelihood if draw_count else scores.elbo)
    ids = [index for words in sentences for index in (*model.vocabulary.to_ids(words), END_ID)]
    counts = 1 + model.checkpoint.embeddings.counts
    subset = sentences[:MAX_MIXTURE_SIZE]
    posterior = model.autoencoder.compute_posterior(subset)
    return {
        "sentences": len(sentences),
        "nll": Estimate.from_rows(nll.astype(float)),
        "perplexity": float(np.exp(nll.sum() / len(ids))),
        "unigram_perplexity": float(np.exp(-np.log(counts[ids] / counts.sum()).mean())),
        "mutual_information": estimate_mutual_information(posterior),
        "information_ceiling": math.log(len(subset)),
    }


def count_negative_scores(autoencoder: Autoencoder, sentences: Sequence[Words]) -> float | None:
    """Return the percentage of eq. 7's scores that are negative. Only `ratio` clamps them."""
    if autoencoder.network.architecture.attention != "ratio":
        return None
    batches = autoencoder.iterate_attention_scores(sentences)
    negative_count = sum(int((scores < 0).sum()) for scores in batches)
    return 100 * negative_count / (2 * sum(map(len, sentences)))
