"""Runs the experiments that need no outside data, on a user's models and one table of sentences."""

from collections.abc import Callable

import pandas as pd

from svae.errors import InputError
from svae.experiments import (
    attention,
    directions,
    generation,
    imputation,
    latent,
    reconstruction,
    similarity,
)
from svae.experiments.report import (
    EvaluationSet,
    Models,
    Report,
    add_differences,
    get_shared_tokenizer,
)
from svae.text.tokenizer import MAX_SEQUENCE_LENGTH

SENTENCE_COUNT = 100  # per model, so that a page can wait for the result
DATASET_NAME = "The collection"

_EXPERIMENTS: dict[str, Callable[[Models, list[EvaluationSet]], Report]] = {
    "reconstruction": reconstruction.evaluate_reconstruction,
    "posterior_mean": lambda models, datasets: reconstruction.evaluate_reconstruction(
        models, datasets, draw_count=0
    ),
    "generation": lambda models, datasets: generation.evaluate_generation(models, datasets, None),
    "latent": latent.evaluate_latents,
    "imputation": lambda models, datasets: imputation.evaluate_imputation(
        models, datasets, scorers=[imputation.score_blanks]
    ),
    "endings": lambda models, datasets: imputation.evaluate_imputation(
        models, datasets, scorers=[imputation.score_endings]
    ),
    # These use the bundled examples, whatever the collection.
    "examples": lambda models, _: generation.evaluate_examples(models),
    "similarity": lambda models, _: similarity.evaluate_similarity(models, {}),
    "attention": lambda models, _: attention.evaluate_attention(models),
    "directions": lambda models, _: directions.evaluate_directions(
        models, directions.DIRECTION_PAIR_COUNT, [1.0]
    ),
}
EXPERIMENT_NAMES = tuple(_EXPERIMENTS)


def measure_collection(models: Models, table: pd.DataFrame, experiment: str) -> Report:
    """Run `experiment` on `models` and a seeded subset of the `sentence` column of `table`.

    The report includes the paired differences. Raise `InputError` if the models or the sentences
    do not support `experiment`, such as imputation without an imputer.
    """
    tokenized = map(get_shared_tokenizer(models), table.sentence)
    sentences = [words for words in tokenized if 0 < len(words) < MAX_SEQUENCE_LENGTH]
    if not sentences:
        raise InputError(f"{DATASET_NAME} has no sentence of under {MAX_SEQUENCE_LENGTH} words.")
    lengths = generation.SHORT_LENGTHS if experiment == "generation" else range(MAX_SEQUENCE_LENGTH)
    dataset = EvaluationSet(DATASET_NAME, sentences).sample_subset(SENTENCE_COUNT, lengths)
    return add_differences(_EXPERIMENTS[experiment](models, [dataset]))
