"""One table of sentences in several latent spaces, its labels, and how the spaces differ."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from svae.analysis.projection import Maps, align_maps, compute_pca, load_stored_map
from svae.analysis.space import NEIGHBOUR_COUNT, EmbeddingModel, ProgressCallback, Space
from svae.api import Model
from svae.errors import InputError
from svae.files.reader import Table, deduplicate_names
from svae.text.coverage import count_unknown_words
from svae.text.tokenizer import (
    MAX_INPUT_LENGTH,
    WORD_TOKENIZER,
    Tokenizer,
    has_unspaced_script,
    tokenize,
)

MAX_SENTENCES = 100_000
MAX_ROWS = 300_000  # including blank rows, which downloads preserve
MAX_COLUMNS = 30
MAX_GROUPS = 20
BIN_COUNT = 5  # of a quantity
OTHER_LABEL, EMPTY_LABEL = "(other)", "(empty)"
PLACEHOLDER_LABELS = (OTHER_LABEL, EMPTY_LABEL)
LENGTH_BINS = {"1-6 words": 6, "7-10": 10, "11-15": 15, "16-22": 22, "23 or more": MAX_INPUT_LENGTH}

_MISSING_VALUES = ("", "-", "?", "na", "n/a", "#n/a", "<na>", "nan", "none", "null")


EmbeddingModels = Mapping[str, EmbeddingModel]  # by name
RowCallback = Callable[[], object]  # called for each row of a long loop, which it may pause


class ValidatedRows(NamedTuple):
    table: pd.DataFrame  # every row, as `sentence` and the other columns
    locations: dict[int, str]  # of the rows that can be encoded, such as "Line 4"
    problems: list[str]  # error messages for the other rows


def validate_rows(
    table: Table, models: Iterable[Model] = (), on_row: RowCallback = lambda: None
) -> ValidatedRows:
    """Find the rows of `table` that all `models` can encode, and call `on_row` for each.

    Raises `InputError` if there are too many rows, or too few usable ones.
    """
    if (count := sum(bool(text.strip()) for text in table.texts)) > MAX_SENTENCES:
        problem = f"{table.source} has {count:,} sentences, and the limit is {MAX_SENTENCES:,}."
        raise InputError(f"{problem} Give a sample of them.")
    if len(table.rows) > MAX_ROWS:
        raise InputError(f"{table.source} has over {MAX_ROWS:,} rows. Delete the blank ones.")
    tokenizers = dict.fromkeys([WORD_TOKENIZER, *(model.tokenizer for model in models)])

    def validate_text(text: str, location: str) -> None:
        on_row()
        for tokenizer in tokenizers:
            tokenizer.tokenize_sentence(text, location)

    texts, problems = table.validate_texts(validate_text)
    if len(texts) <= NEIGHBOUR_COUNT:
        minimum = NEIGHBOUR_COUNT + 1
        raise InputError(f"A map needs {minimum} usable sentences, and there are {len(texts)}.")
    others = [index for index in range(len(table.columns)) if index != table.text_column]
    if len(others) > MAX_COLUMNS:
        problems.append(f"Only the first {MAX_COLUMNS} other columns are kept as colours.")
        others = others[:MAX_COLUMNS]
    names = deduplicate_names(["sentence", *(table.columns[index] for index in others)])
    records = zip(table.texts, table.rows, strict=True)
    cells = ([text, *(row[index] for index in others)] for text, row in records)
    rows = [
        ["" if cell is None else str(cell) for cell in row] for row in _iterate_rows(cells, on_row)
    ]
    locations = {row: table.format_location(row) for row in _iterate_rows(texts, on_row)}
    return ValidatedRows(pd.DataFrame(rows, columns=names), locations, problems)


def _iterate_rows[T](rows: Iterable[T], on_row: RowCallback) -> Iterator[T]:
    for row in rows:
        on_row()
        yield row


class Collection:
    def __init__(
        self,
        table: pd.DataFrame,
        models: EmbeddingModels,
        on_progress: ProgressCallback = lambda fraction: None,
        valid_rows: Iterable[int] | None = None,
        on_row: RowCallback = lambda: None,
    ) -> None:
        """Encode the `sentence` column of `table` with `models`. Its other columns are labels.

        Only the `valid_rows` rows are encoded. The others keep their positions in downloads.
        `on_row` is called for each sentence that is tokenized for the labels or the statistics.
        """
        self._on_row = on_row
        self._full_table = table.reset_index(drop=True)
        self._valid_rows = list(range(len(table)) if valid_rows is None else valid_rows)
        self.table = self._full_table.iloc[self._valid_rows].reset_index(drop=True)
        self.sentences = self.table.sentence.tolist()
        self.spaces: dict[str, Space] = {}
        self._encode_sentences(models, on_progress)

    def __len__(self) -> int:
        return len(self.sentences)

    @property
    def models(self) -> dict[str, EmbeddingModel]:
        return {name: space.model for name, space in self.spaces.items()}

    def reencode_sentences(
        self, models: EmbeddingModels, on_progress: ProgressCallback = lambda fraction: None
    ) -> "Collection":
        """Return these sentences encoded by `models`, and reuse the spaces that exist."""
        other = Collection(self._full_table, {}, valid_rows=self._valid_rows, on_row=self._on_row)
        other._encode_sentences(models, on_progress, self.spaces.values())
        return other

    def _encode_sentences(
        self, models: EmbeddingModels, on_progress: ProgressCallback, reusable: Iterable[Space] = ()
    ) -> None:
        def report_progress(fraction: float) -> None:
            on_progress((len(self.spaces) + fraction) / len(models))

        cache = {space.model: space for space in reusable}
        for name, model in models.items():
            self.spaces[name] = cache.get(model) or Space.of(model, self.sentences, report_progress)

    def _iterate_sentences(self) -> Iterator[str]:
        return _iterate_rows(self.sentences, self._on_row)

    @cached_property
    def labels(self) -> pd.DataFrame:
        """The categorical labels. Lengths use the last model's tokenizer, which may be a user's."""
        models = [space.model for space in self.spaces.values() if isinstance(space.model, Model)]
        tokenizer = models[-1].tokenizer if models else WORD_TOKENIZER
        return build_labels(
            self._iterate_sentences(), self.table.drop(columns="sentence"), tokenizer
        )

    @cached_property
    def default_label(self) -> str:
        """The name of the label that colours a map by default."""
        return self.labels.columns[select_default_label(self.table.drop(columns="sentence"))]

    @cached_property
    def unknown_fractions(self) -> dict[str, float]:
        """The fraction of the words that are outside each model's vocabulary."""
        return {name: fraction for name, (fraction, _) in self._unknown_stats.items()}

    @property
    def all_unknown_rows(self) -> dict[int, list[str]]:
        """The rows of the whole table in which some models know no word, with those models."""
        names_by_row: dict[int, list[str]] = {}
        for name, (_, rows) in self._unknown_stats.items():
            for row in rows:
                names_by_row.setdefault(row, []).append(name)
        return dict(sorted(names_by_row.items()))

    @cached_property
    def _unknown_stats(self) -> dict[str, tuple[float, list[int]]]:
        models = {n: s.model for n, s in self.spaces.items() if isinstance(s.model, Model)}
        rows = {
            tokenizer: list(
                zip(self._valid_rows, map(tokenizer, self._iterate_sentences()), strict=True)
            )
            for tokenizer in {model.tokenizer for model in models.values()}
        }
        return {
            name: count_unknown_words(
                model.vocabulary, _iterate_rows(rows[model.tokenizer], self._on_row)
            )
            for name, model in models.items()
        }

    def search_text(self, text: str) -> np.ndarray:
        """Return the rows in which a word starts with `text`, ignoring case and punctuation."""
        prefix = _normalize_text(text)
        if has_unspaced_script(text):  # there a word may start anywhere
            prefix = prefix.lstrip()
        return np.flatnonzero(self._search_index.str.contains(prefix, regex=False))

    @cached_property
    def _search_index(self) -> pd.Series:
        return pd.Series(map(_normalize_text, self._iterate_sentences()))

    @cached_property
    def pca_maps(self) -> Maps:
        return align_maps({name: compute_pca(space.latents) for name, space in self.spaces.items()})

    @cached_property
    def stored_maps(self) -> dict[str, np.ndarray | None]:
        """Each model's precomputed UMAP points, or None."""
        return {
            name: load_stored_map(model, self.sentences) if isinstance(model, Model) else None
            for name, model in self.models.items()
        }

    def tabulate_points(self, maps: Maps) -> pd.DataFrame:
        """Return the whole table, with an x and a y column for each of `maps`."""
        rows = self._valid_rows
        points = [pd.DataFrame(xy, rows, [f"{name} x", f"{name} y"]) for name, xy in maps.items()]
        return pd.concat([self._full_table, *points], axis=1)

    def get_latents_by_row(self, name: str) -> np.ndarray:
        """Return the model `name`'s latents for the whole table, with NaN for unusable rows."""
        latents = self.spaces[name].latents
        padded = np.full((len(self._full_table), latents.shape[1]), np.nan, latents.dtype)
        padded[self._valid_rows] = latents
        return padded

    # These are measured on the neighbours of the sampled rows, before any projection.

    @cached_property
    def label_agreement(self) -> pd.DataFrame:
        """For each label, the fraction of neighbours that share it, by model and by `chance`."""
        sample, rows = next(iter(self.spaces.values())).sampled_rows, {}
        for label, values in self.labels.items():
            codes = values.cat.codes.to_numpy()
            labelled = ~values.isin(PLACEHOLDER_LABELS).to_numpy()[sample]
            if labelled.any():
                targets = codes[sample][labelled]
                neighbours = [codes[s.neighbour_rows[labelled]] for s in self.spaces.values()]
                chance = (np.bincount(codes)[targets] - 1).mean() / (len(self) - 1)
                rows[label] = [*((n == targets[:, None]).mean() for n in neighbours), chance]
        return pd.DataFrame.from_dict(rows, "index", columns=[*self.spaces, "chance"])

    @cached_property
    def neighbour_overlap(self) -> pd.DataFrame:
        """The fraction of common neighbours, by sampled row and by pair of models (columns)."""
        overlaps = {}
        for (first, a), (second, b) in combinations(self.spaces.items(), 2):
            shared = (a.neighbour_rows[:, :, None] == b.neighbour_rows[:, None, :]).any(-1)
            overlaps[f"{first} and {second}"] = shared.mean(-1)
        return pd.DataFrame(overlaps, index=next(iter(self.spaces.values())).sampled_rows)

    @cached_property
    def rows_by_overlap(self) -> np.ndarray:
        """The sampled rows, in ascending order of mean `neighbour_overlap`."""
        return self.neighbour_overlap.mean(axis=1).sort_values(kind="stable").index.to_numpy()


def _normalize_text(text: str) -> str:
    return "".join(f" {word}" for word in tokenize(text)) or "?"


def build_labels(
    sentences: Iterable[str], columns: pd.DataFrame, tokenizer: Tokenizer = WORD_TOKENIZER
) -> pd.DataFrame:
    """Return `columns` as categoricals, then the length, first and last word of `sentences`."""
    words = pd.Series(map(tokenizer, sentences))
    bins = pd.cut(words.map(len), [0, *LENGTH_BINS.values()], labels=list(LENGTH_BINS))
    first, last = _keep_most_frequent(words.str[0], 7), _keep_most_frequent(words.str[-1], 7)
    surface = {"length": bins, "first word": first, "last word": last}
    names = deduplicate_names([*columns, *surface])
    grouped = [_categorize_cells(_to_strings(column)) for _, column in columns.items()]
    return pd.DataFrame(dict(zip(names, [*grouped, *surface.values()], strict=True)))


def select_default_label(columns: pd.DataFrame) -> int:
    """Return the index, in `build_labels`, of the default label for `columns`.

    It is the first column of classes, or else of fractions, or else the length: never an id.
    """
    fractions = []
    for position, (_, column) in enumerate(columns.items()):
        numbers = _parse_numbers(cells := _to_strings(column))
        if numbers is None or not _is_quantity(numbers):
            if _has_repeats(cells[cells != ""]):
                return position
        elif (numbers.dropna() % 1 != 0).any():
            fractions.append(position)
    return min(fractions, default=columns.shape[1])


def _to_strings(column: pd.Series) -> pd.Series:
    return column.map(str).str.strip()


def _parse_numbers(cells: pd.Series) -> pd.Series | None:
    """Parse `cells` as floats, with NaN for a missing value. Return None if any is other text."""
    numbers = pd.to_numeric(cells, errors="coerce").astype(float)
    blank = cells.str.lower().isin(_MISSING_VALUES)
    return numbers if (numbers.notna() | blank).all() and not blank.all() else None


def _has_repeats(values: pd.Series) -> bool:
    return 2 <= values.nunique() <= values.count() / 2


def _is_quantity(numbers: pd.Series) -> bool:
    """Return whether `numbers` are not classes: a few values, or repeated ids from 0 or 1."""
    unique = numbers.dropna().drop_duplicates()
    if not (unique % 1 == 0).all():
        return len(unique) > 2 * BIN_COUNT
    is_consecutive = unique.min() in (0, 1) and unique.max() - unique.min() + 1 == len(unique)
    return len(unique) > MAX_GROUPS and not (is_consecutive and _has_repeats(numbers))


def _categorize_cells(cells: pd.Series) -> pd.Series:
    numbers = _parse_numbers(cells)
    if numbers is None:
        return _keep_most_frequent(cells.replace("", EMPTY_LABEL), MAX_GROUPS)
    if _is_quantity(numbers):
        return _bin_numbers(numbers)
    return _keep_most_frequent(cells.where(numbers.notna(), EMPTY_LABEL), MAX_GROUPS, numeric=True)


def _bin_numbers(numbers: pd.Series) -> pd.Series:
    """Cut `numbers` into ordered bins of about equal size. Equal numbers share a bin."""
    bins = (numbers.rank(method="min") - 1) * BIN_COUNT // numbers.count()
    bounds = numbers.groupby(bins).agg(["min", "max"])
    ranges = [f"{a:g}" if a == b else f"{a:g} to {b:g}" for a, b in bounds.to_numpy()]
    names = deduplicate_names(ranges)
    labels = bins.map(dict(zip(bounds.index, names, strict=True))).fillna(EMPTY_LABEL)
    return _to_categorical(labels, names, ordered=True)


def _keep_most_frequent(values: pd.Series, count: int, numeric: bool = False) -> pd.Series:
    common = values[~values.isin(PLACEHOLDER_LABELS)].value_counts().index[:count]
    categories = sorted(common, key=pd.to_numeric if numeric else str)
    grouped = values.where(values.isin([*categories, EMPTY_LABEL]), OTHER_LABEL)
    return _to_categorical(grouped, categories)


def _to_categorical(values: pd.Series, names: list[str], ordered: bool = False) -> pd.Series:
    categorical = pd.Categorical(values, [*names, *PLACEHOLDER_LABELS], ordered)
    return pd.Series(categorical).cat.remove_unused_categories()
