"""The validation split, validation metrics and posterior collapse detection."""

from collections.abc import Sequence
from random import Random

import numpy as np
import torch

from svae.errors import InputError
from svae.inference.autoencoder import Autoencoder
from svae.inference.imputer import Imputer
from svae.metrics import compute_accuracy, compute_bleu, count_active_units
from svae.model.network import Network, Posterior
from svae.model.search import compute_token_nll
from svae.text.corpus import Corpus
from svae.text.gaps import mask_tokens
from svae.text.tokenizer import Words
from svae.text.vocabulary import Vocabulary
from svae.training.recipes import Recipe

MAX_VALIDATION_SENTENCES = 1_000
COLLAPSED_KL = 1.0  # nats; less than the information in one word

ValidationScores = dict[str, float]


def split_validation(
    corpus: Corpus, valid: Corpus | None, excludes_copies: bool = True
) -> tuple[np.ndarray, list[Words]]:
    """Return the training rows of `corpus` and the validation sentences, whatever the seed."""
    order = np.random.default_rng(0).permutation(len(valid or corpus))
    count = min(MAX_VALIDATION_SENTENCES, len(valid) if valid else max(1, len(corpus) // 20))
    sentences = list((valid or corpus).iterate_sentences(order[:count]))
    rows = np.arange(len(corpus)) if valid else order[count:]
    if excludes_copies:
        rows = rows[~_find_copies(corpus, sentences)[rows]]
    if not len(rows):
        raise InputError(
            "Every sentence is a copy of a validation sentence, so none is left to train on. "
            "Give more distinct sentences, or another --valid file."
        )
    return rows, sentences


def _find_copies(corpus: Corpus, sentences: Sequence[Words]) -> np.ndarray:
    """Return a mask of the rows of `corpus` that equal one of `sentences`."""
    token_ids = {word: token for token, word in enumerate(corpus.words)}
    is_copy = np.zeros(len(corpus), dtype=bool)
    for length in {len(words) for words in sentences}:
        bucket = (words for words in sentences if len(words) == length)
        queries = {tuple(token_ids.get(word, -1) for word in words) for words in bucket}
        rows = np.flatnonzero(corpus.lengths == length)
        for index, column in enumerate(zip(*queries, strict=True)):  # few rows pass this filter
            rows = rows[np.isin(corpus.tokens[corpus.starts[rows] + index], column)]
        candidates = corpus.tokens[corpus.starts[rows, None] + np.arange(length)].tolist()
        is_copy[rows] = [tuple(tokens) in queries for tokens in candidates]
    return is_copy


def validate_network(
    network: Network, vocabulary: Vocabulary, sentences: Sequence[Words], task: str
) -> ValidationScores:
    if task == "imputation":
        return _score_imputation(Imputer(network, vocabulary), sentences)
    return _score_reconstruction(Autoencoder(network, vocabulary), sentences)


def format_scores(scores: ValidationScores) -> str:
    latent = f"KL {scores['kl']:.1f} nats  active units {scores['active_units']}"
    if "accuracy" in scores:
        return f"{latent}  validation accuracy {scores['accuracy']:.1f}"
    reconstruction = f"reconstruction {scores['reconstruction']:.1f} nats"
    return f"{reconstruction}  {latent}  validation BLEU {scores['bleu']:.1f}"


def get_collapse_warning(scores: ValidationScores, recipe: Recipe) -> str | None:
    if not recipe.architecture.variational or scores["kl"] >= COLLAPSED_KL:
        return None
    return (
        f"Posterior collapse: KL is {scores['kl']:.2f} nats with {scores['active_units']} active "
        "units, so the decoder nearly ignores the latent. "
        f"Train again with a --kl-weight well below {recipe.kl_weight:g}."
    )


def _score_imputation(imputer: Imputer, sentences: Sequence[Words]) -> ValidationScores:
    """Return the accuracy of `imputer` on `sentences` in scenario 2, and posterior statistics."""
    random = Random(0)
    masked, targets = zip(*(mask_tokens(words, 2, random) for words in sentences), strict=True)
    predictions = [hypotheses[0].words for hypotheses in imputer.fill_blank(masked)]
    scores = {"accuracy": compute_accuracy(predictions, targets)}
    return scores | _score_posterior(imputer.compute_posterior(masked))


def _score_reconstruction(autoencoder: Autoencoder, sentences: Sequence[Words]) -> ValidationScores:
    """Return greedy BLEU from the posterior means of `sentences`, and both ELBO terms."""
    posterior = autoencoder.compute_posterior(sentences)
    beams = autoencoder.search_outputs(posterior.mean.numpy(), beam=1)
    bleu = compute_bleu([hypotheses[0].words for hypotheses in beams], sentences)
    noise = torch.randn(posterior.mean.shape, generator=torch.Generator().manual_seed(0))
    latents = posterior.sample_latents(noise).to(autoencoder.device)
    nats = sum(
        compute_token_nll(autoencoder.network, latents[rows], ids).sum()
        for rows, ids in autoencoder.iterate_batches(sentences)
    )
    scores = {"bleu": bleu, "reconstruction": float(nats) / len(sentences)}
    return scores | _score_posterior(posterior)


def _score_posterior(posterior: Posterior) -> ValidationScores:
    kl = posterior.compute_kl().mean().item()
    return {"kl": kl, "active_units": count_active_units(posterior.mean.numpy())}
