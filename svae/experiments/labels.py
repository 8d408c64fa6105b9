"""Validates sentences with class labels, for probes and attribute transfer."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from svae.api import Sentences, to_sentence_list
from svae.errors import InputError
from svae.text.tokenizer import WORD_TOKENIZER, Tokenizer

MAX_LISTED_CLASSES = 10


def select_labelled_rows(
    sentences: Sentences,
    labels: Iterable[Any],
    name: str = "labels",
    tokenizer: Tokenizer = WORD_TOKENIZER,
    min_class_size: int = 2,
) -> pd.DataFrame:
    """Return the columns sentence and label, as text, in a fixed random order.

    A row with a missing label is dropped. So is a repeated sentence, which would otherwise be in
    both the training and the test split. Raise `InputError`, naming the column `name`, unless
    there are at least 2 classes, each with `min_class_size` sentences.
    """
    texts = to_sentence_list(sentences)
    is_flat = isinstance(labels, Iterable) and getattr(labels, "ndim", 1) == 1
    if not is_flat or isinstance(labels, str | Mapping | set):
        raise InputError(f"labels is a {type(labels).__name__}. Give a flat list of classes.")
    cells = pd.Series(list(labels), dtype=object)
    if len(cells) != len(texts):
        raise InputError(
            f"There are {len(texts):,} sentences and {len(cells):,} labels. Give one for each."
        )
    classes = [str(cell).strip() for cell in cells.where(cells.notna(), "")]
    distinct: dict[tuple[str, ...], tuple[str, str]] = {}
    for number, (text, label) in enumerate(zip(texts, classes, strict=True), 1):
        if label:
            words = tokenizer.tokenize_sentence(text, f"Sentence {number}")
            distinct.setdefault(tuple(words), (text, label))
    rows = pd.DataFrame(distinct.values(), columns=["sentence", "label"])
    counts = rows.label.value_counts()
    if len(counts) < 2:
        content = f"only one class, {format_classes(counts.index)}" if len(counts) else "no class"
        raise InputError(f"The column {name!r} has {content}. Give at least 2 classes.")
    if (counts == 1).sum() > len(rows) / 2:
        raise InputError(
            f"The column {name!r} has {len(counts):,} different values in {len(rows):,} distinct "
            "sentences, so it holds free text, ids or measurements. Give a column of classes."
        )
    if len(small := counts.index[counts < min_class_size]):
        raise InputError(
            f"The column {name!r} has classes of only one distinct sentence: "
            f"{format_classes(small)}. Add sentences to them, or leave those labels blank."
        )
    return rows.sample(frac=1, random_state=0)


def format_classes(classes: Iterable[str]) -> str:
    """List the first `MAX_LISTED_CLASSES` of `classes` for an error message."""
    names = [repr(name[:40]) for name in classes]
    return ", ".join(names[:MAX_LISTED_CLASSES] + ["..."] * (len(names) > MAX_LISTED_CLASSES))
