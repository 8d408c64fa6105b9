"""The figures and claims of the paper (Jang, Seo and Kang, arXiv 1802.03238).

Each claim is expressed as a margin that is positive if the claim is true.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from svae.experiments.report import Row

# The cosines of the paper's three example sentences under its VAE. It reports no other kind.
FIGURE_1 = {"S1-S2": 0.381, "S1-S3": 0.437, "S2-S3": 0.237}

# BLEU, by test set.
TABLE_2 = {
    "News Crawl 2013": {"ae": 17.55, "vae": 37.51, "svae": 41.68},
    "News Crawl 2014": {"ae": 20.21, "vae": 38.62, "svae": 41.89},
    "News Crawl 2015": {"ae": 19.98, "vae": 39.41, "svae": 43.33},
    "News Crawl 2016": {"ae": 20.55, "vae": 38.98, "svae": 43.07},
    "TED": {"ae": 24.84, "vae": 45.49, "svae": 49.32},
}

# Accuracy in scenarios 1 and 2, and BLEU in scenario 3.
TABLE_5 = {"ae": (15.71, 5.76, 34.08), "vae": (16.94, 6.23, 34.17), "svae": (15.05, 6.37, 34.37)}

# The error, false alarm and miss rates, each with its standard deviation.
TABLE_7 = {
    "ae": ((5.10, 0.56), (5.09, 0.80), (5.59, 0.92)),
    "vae": ((6.05, 0.43), (5.64, 0.78), (6.02, 0.88)),
    "svae": ((4.65, 0.33), (3.68, 0.65), (5.86, 0.71)),
}

# The mean cosine of paraphrases.
TABLE_8 = {"vae": 0.598, "svae": 0.631}

# Each test file of the shipped results, and the paper's test set that it substitutes for.
TEST_SET_NAMES = {
    "news-crawl": "News Crawl 2013",
    "newstest2013": "News Crawl 2013",
    "newstest2014": "News Crawl 2014",
    "newstest2015": "News Crawl 2015",
    "newstest2016": "News Crawl 2016",
    "ted": "TED",
}

MAIN_FILE = "news-crawl"  # the test file of every figure that names no other

PAPER_SETUP = "paper"  # the name of the paraphrase setup that Table 7 uses
NOISE_LEVEL = 0.5  # the level at which robustness to noise is compared
MIN_BLEU = 10  # a run below it has not converged, and is excluded from the verdicts
MIN_SEED_COUNT = 3
HELD, REVERSED, NO_DIFFERENCE, NOT_JUDGED = "Held", "Did not hold", "No difference", "Not judged"

RowLookup = Callable[[str, str], list[Row]]  # one model's rows, by experiment and table


class Claim(NamedTuple):
    text: str
    source: str
    unit: str
    margin: Callable[[pd.DataFrame], float]  # of `collect_measures`, with a row for each kind


class Verdict(NamedTuple):
    label: str
    margins: list[float]  # one for each converged seed
    mean: float = math.nan
    half_width: float = math.nan  # half the width of the mean's 95% interval


CLAIMS = (
    Claim(
        "SVAE reconstructs better than VAE", "Table 2", "BLEU", lambda m: m.bleu.svae - m.bleu.vae
    ),
    Claim("VAE reconstructs better than AE", "Table 2", "BLEU", lambda m: m.bleu.vae - m.bleu.ae),
    Claim(
        "VAE keeps both ends of a sentence better than its middle",
        "Table 3",
        "% of words, at the worse end",
        lambda m: np.minimum(m.first_words.vae, m.last_words.vae) - m.middle_words.vae,
    ),
    Claim(
        "Long sentences are harder for every model",
        "Figure 5",
        "BLEU, where the gap is least",
        lambda m: (m.short_bleu - m.long_bleu).min(skipna=False),
    ),
    Claim(
        "Noise harms AE more than VAE",
        "section 1",
        "% of BLEU kept",
        lambda m: m.kept_under_noise.vae - m.kept_under_noise.ae,
    ),
    Claim(
        "VAE groups sentences by their ending more than by their meaning",
        "Figure 1",
        "% of cases, beyond half",
        lambda m: 50 - m.prefers_meaning.vae,
    ),
    Claim(
        "SVAE groups sentences by their meaning more often than VAE",
        "Figure 1",
        "% of cases",
        lambda m: m.prefers_meaning.svae - m.prefers_meaning.vae,
    ),
    Claim(
        "SVAE identifies paraphrases better than VAE",
        "Table 7",
        "% error",
        lambda m: m.error.vae - m.error.svae,
    ),
    Claim(
        "SVAE identifies paraphrases better than AE",
        "Table 7",
        "% error",
        lambda m: m.error.ae - m.error.svae,
    ),
    Claim(
        "Paraphrases lie closer under SVAE than under VAE",
        "Table 8",
        "100 cosines, less unrelated pairs'",
        lambda m: 100 * (m.closeness.svae - m.closeness.vae),
    ),
)

# Each kind has a single imputer run, so these get no verdict.
IMPUTATION_CLAIMS = (
    Claim(
        "VAE guesses a last word better than SVAE",
        "Table 5",
        "% right",
        lambda m: m.scenario_1.vae - m.scenario_1.svae,
    ),
    Claim(
        "SVAE guesses a word near the end better than VAE",
        "Table 5",
        "% right",
        lambda m: m.scenario_2.svae - m.scenario_2.vae,
    ),
)


def collect_measures(by_kind: Mapping[str, RowLookup]) -> pd.DataFrame:
    """Return the claims' metrics, with a row per key of `by_kind` and NaN where unmeasured."""
    rows = {kind: _collect_model_measures(get_rows) for kind, get_rows in by_kind.items()}
    return pd.DataFrame.from_dict(rows, "index")


def has_converged(run: pd.DataFrame) -> bool:
    """Return whether every kind in `run`, the measures of one seed, reaches `MIN_BLEU`."""
    return bool((run.bleu >= MIN_BLEU).all())


def judge_claim(claim: Claim, runs: Sequence[pd.DataFrame]) -> Verdict:
    """Judge `claim` by Student's t interval for its mean margin over `runs`, one per seed."""
    from scipy.special import stdtrit

    all_margins = (float(claim.margin(run)) for run in runs if has_converged(run))
    margins = [margin for margin in all_margins if not math.isnan(margin)]
    if (count := len(margins)) < MIN_SEED_COUNT:
        return Verdict(NOT_JUDGED, margins)
    mean = float(np.mean(margins))
    half_width = float(stdtrit(count - 1, 0.975) * np.std(margins, ddof=1) / count**0.5)
    label = NO_DIFFERENCE if abs(mean) <= half_width else HELD if mean > 0 else REVERSED
    return Verdict(label, margins, mean, half_width)


def _collect_model_measures(get_rows: RowLookup) -> dict[str, float]:
    def get_value(experiment: str, table: str, key: str, **filters: object) -> float:
        rows = (row for row in get_rows(experiment, table) if filters.items() <= row.items())
        return next((row[key] for row in rows), math.nan)

    def get_accuracy(tenth: int) -> float:
        return get_value("reconstruction", "by_position", "accuracy", tenth=tenth)

    def get_noisy_bleu(level: float) -> float:
        return get_value("latent", "noise", "bleu", noise=level)

    get_cosine = partial(get_value, "paraphrase", "cosines")
    all_bins = get_rows("reconstruction", "by_length")
    bins = [row for row in all_bins if row["file"] == all_bins[0]["file"]]
    return {
        "bleu": get_value("reconstruction", "scores", "bleu"),
        "short_bleu": _pool_bleu(bins[:2]),
        "long_bleu": _pool_bleu(bins[-2:]),
        "first_words": get_accuracy(1),
        "middle_words": get_accuracy(5),
        "last_words": get_accuracy(10),
        "kept_under_noise": 100 * get_noisy_bleu(NOISE_LEVEL) / (get_noisy_bleu(0) or math.nan),
        "spearman": get_value("similarity", "correlation", "spearman"),
        "prefers_meaning": get_value("similarity", "triplets", "prefers_meaning"),
        "error": get_value("paraphrase", "classifier", "error", setup=PAPER_SETUP),
        "closeness": get_cosine("paraphrases") - get_cosine("unrelated"),
        "scenario_1": get_value("imputation", "scores", "scenario_1"),
        "scenario_2": get_value("imputation", "scores", "scenario_2"),
    }


def _pool_bleu(bins: list[Row]) -> float:
    if not bins:
        return math.nan
    return float(np.average([b["bleu"] for b in bins], weights=[b["sentences"] for b in bins]))
