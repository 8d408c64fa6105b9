"""Measures whether one latent offset makes the same edit to different sentences."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from svae.api import Model, Sentences, check_pair_counts, to_sentence_list
from svae.experiments.report import (
    CLOSED_VOCABULARY_NOTE,
    Models,
    Report,
    close_vocabularies,
    get_fingerprints,
)
from svae.files.examples import direction_pairs
from svae.metrics import compute_accuracy, l2_normalize

DIRECTION_PAIR_COUNT = 30  # per built-in direction, in the stored results and on the Edit page
AMOUNTS = 1.0, 2.0, 3.0  # multiples of the mean offset
METHOD = (
    "Each direction is defined by model-written pairs of short sentences. For each pair, the mean "
    "latent offset of all other pairs is added to the posterior mean of the first sentence, and "
    "the result is decoded with beam size 7. Hits is the percentage of outputs that exactly match "
    "the second sentence. Random is the same rate for a random offset of equal norm. Ceiling is "
    "the rate at which the second sentence is reconstructed exactly from its own posterior mean. "
    f"The offset is multiplied by the amount, which is 1 unless stated. {CLOSED_VOCABULARY_NOTE}"
)


class Hits(NamedTuple):
    """The number of evaluated pairs, and the percentages that `METHOD` defines."""

    pairs: int
    hits: float
    random: float
    ceiling: float


def evaluate_directions(
    models: Models, limit: int | None = None, amounts: Sequence[float] = AMOUNTS
) -> Report:
    """Evaluate `models` on the first `limit` pairs of each built-in direction.

    The table `amounts` has a row for each of `amounts`, and `hits` has the rows of amount 1.
    """
    rows = [
        {"model": name, "direction": direction, "amount": amount} | hits._asdict()
        for name, model in close_vocabularies(models).items()
        for direction, pairs in direction_pairs().items()
        for amount, hits in compute_hits_by_amount(
            model, pairs.before, pairs.after, limit, amounts
        ).items()
    ]
    tables = {"hits": [row for row in rows if row["amount"] == 1], "amounts": rows}
    return Report("directions", METHOD, get_fingerprints(models), tables)


def hit_rates(model: Model, before: Sentences, after: Sentences, limit: int | None = None) -> Hits:
    """Return the leave-one-out `Hits` of `model` on the direction from `before` to `after`.

    Duplicate pairs count once, and only the first `limit` are decoded. Raise `InputError` if the
    lists differ in length or contain fewer than 2 distinct pairs.
    """
    return compute_hits_by_amount(model, before, after, limit, [1.0])[1.0]


def compute_hits_by_amount(
    model: Model,
    before: Sentences,
    after: Sentences,
    limit: int | None = None,
    amounts: Sequence[float] = AMOUNTS,
) -> dict[float, Hits]:
    """Return `hit_rates` with the offsets multiplied by each of `amounts`."""
    before, after = to_sentence_list(before), to_sentence_list(after)
    check_pair_counts(len(before), len(after))
    tokenized = (map(tuple, model.tokenize_sentences(side)) for side in (before, after))
    pairs = list(dict.fromkeys(zip(*tokenized, strict=True)))
    check_pair_counts(len(pairs), len(pairs), min_count=2)
    sources, targets = ([list(words) for words in side] for side in zip(*pairs, strict=True))

    autoencoder = model.autoencoder
    starts, ends = map(autoencoder.encode_sentences, (sources, targets))
    offsets = ends - starts
    leave_one_out = (offsets.sum(axis=0) - offsets) / (len(offsets) - 1)
    norms = np.linalg.norm(leave_one_out, axis=1, keepdims=True)
    random = norms * l2_normalize(autoencoder.sample_prior(len(offsets)))

    def score_latents(latents: np.ndarray) -> float:
        return compute_accuracy(autoencoder.decode_latents(latents[:limit]), targets[:limit])

    ceiling = score_latents(ends)
    return {
        amount: Hits(
            len(targets[:limit]),
            score_latents(starts + amount * leave_one_out),
            score_latents(starts + amount * random),
            ceiling,
        )
        for amount in amounts
    }
