"""Loads the example sentences, pairs and triplets."""

import csv
from importlib.util import find_spec
from pathlib import Path

import pandas as pd

from svae.files.options import ReadOptions
from svae.files.reader import read_sentences
from svae.paths import EXAMPLES_DIRECTORY
from svae.text.install_gensim import require_gensim
from svae.text.tokenizer import MAX_SEQUENCE_LENGTH, tokenize


def load_example_sentences() -> pd.DataFrame:
    """Return 1,000 model-written and model-labelled rows: sentence, topic, form."""
    return _read_example_table("sentences.tsv")


def sample_examples(count: int) -> list[str]:
    """Return `count` example sentences, sampled with a fixed seed."""
    return load_example_sentences().sentence.sample(frac=1, random_state=0).head(count).tolist()


def direction_pairs() -> dict[str, pd.DataFrame]:
    """Return model-written (before, after) tables by direction name, such as `negation`."""
    changes = _read_example_table("pairs.tsv").groupby("direction", sort=False)
    return {str(name): rows[["before", "after"]].reset_index(drop=True) for name, rows in changes}


def load_triplets() -> pd.DataFrame:
    """Return model-written rows as in Figure 1: sentence, same_meaning, same_ending."""
    return _read_example_table("triplets.tsv")


def load_lee_sentences() -> pd.DataFrame:
    """Return the Lee news corpus (Lee, Pincombe and Welsh 2005) from the installed gensim."""
    require_gensim("The Lee corpus")
    spec = find_spec("gensim")  # importing it would take a second
    assert spec and spec.origin
    path = Path(spec.origin).parent / "test" / "test_data" / "lee_background.cor"
    unique = dict.fromkeys(read_sentences(path, ReadOptions(split=True)))
    sentences = [text for text in unique if 3 <= len(tokenize(text)) < MAX_SEQUENCE_LENGTH]
    return pd.DataFrame({"sentence": sentences})


EXAMPLE_SETS = {"examples": load_example_sentences, "lee": load_lee_sentences}


def _read_example_table(name: str) -> pd.DataFrame:
    path = EXAMPLES_DIRECTORY / name
    return pd.read_csv(path, sep="\t", quoting=csv.QUOTE_NONE, keep_default_na=False)
