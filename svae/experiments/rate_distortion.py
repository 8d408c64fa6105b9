"""Measures KL against reconstruction and sample quality, on the bundled example text."""

from collections.abc import Sequence
from itertools import pairwise

from svae.api import Model
from svae.experiments.report import CLOSED_VOCABULARY_NOTE, Models, Report, Row, get_fingerprints
from svae.files import examples
from svae.metrics import compute_bleu
from svae.text.tokenizer import Words
from svae.text.vocabulary import UNKNOWN_ID

SENTENCE_COUNT = 200
METHOD = (
    "KL, in nats per sentence, and BLEU are measured on model-written example sentences, with "
    "greedy decoding from the posterior mean. Familiar is a proxy for the fluency of samples from "
    "the prior: the percentage of their bigrams that occur in the project's other example text, "
    "where a bigram repeated within a sample matches only once. Its baseline is measured on the "
    "example sentences. Unknown is the percentage of their words outside the model's vocabulary. "
    "The text is English, so these metrics do not apply to models of other languages. "
    f"{CLOSED_VOCABULARY_NOTE}"
)


def evaluate_rate_distortion(models: Models, limit: int = SENTENCE_COUNT) -> Report:
    """Measure `models` on `limit` example sentences and half as many samples."""
    rows = [{"model": name} | measure_point(model, limit) for name, model in models.items()]
    return Report("rate_distortion", METHOD, get_fingerprints(models), {"points": rows})


def measure_point(model: Model, limit: int = SENTENCE_COUNT) -> Row:
    """Return the metrics of `METHOD` for `model` on `limit` sentences. An AE's `kl` is None."""
    autoencoder, texts = model.with_closed_vocabulary().autoencoder, examples.sample_examples(limit)
    sentences = model.tokenize_sentences(texts)
    posterior = autoencoder.compute_posterior(sentences)
    prior = autoencoder.sample_prior(max(1, len(texts) // 2))
    samples = autoencoder.decode_latents(prior, beam=1, allow_unknown=False)
    tables = [examples.load_example_sentences()[["sentence"]], examples.load_triplets()]
    tables += examples.direction_pairs().values()
    other_texts = {text for table in tables for text in table.to_numpy().flat} - {*texts}
    bigrams = {pair for text in other_texts for pair in pairwise(model.tokenizer(text))}
    ids = [index for words in sentences for index in model.vocabulary.to_ids(words)]
    return {
        "kind": model.architecture.kind,
        "sentences": len(sentences),
        "kl": posterior.compute_kl().mean().item() if model.architecture.variational else None,
        "bleu": compute_bleu(autoencoder.decode_latents(posterior.mean.numpy(), beam=1), sentences),
        "familiar": compute_bigram_precision(samples, bigrams),
        "real": compute_bigram_precision(sentences, bigrams),
        "unknown": 100 * ids.count(UNKNOWN_ID) / len(ids),
    }


def compute_bigram_precision(sentences: Sequence[Words], bigrams: set[tuple[str, str]]) -> float:
    match_count = sum(len(bigrams.intersection(pairwise(words))) for words in sentences)
    return 100 * match_count / max(1, sum(len(words) - 1 for words in sentences))
