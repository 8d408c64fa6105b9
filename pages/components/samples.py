"""Renders decoded samples: those of the set that samples best, and lines with a score."""

from collections.abc import Callable, Sequence
from html import escape

from pages.components import cache, markup, state
from pages.components.config import KIND_TITLES, AppConfig, load_model_cached
from svae.api import Model
from svae.checkpoint.catalogue import MODEL_SETS


def get_best_sampling_set() -> str | None:
    """Return the set whose VAE and SVAE have the best stored samples, or None if none is stored.

    The score is the percentage of trigrams seen in training, times that of samples with no repeat.
    """
    if not AppConfig.get_current().shipped:
        return None
    results, scores = cache.get_stored_results(), {}
    for model_set, (_, *names) in MODEL_SETS.items():
        if rows := results.get_rows("generation", "samples", names):
            scores[model_set] = sum(r["seen"] * (100 - r["repeats"]) for r in rows) / len(rows)
    return max(scores, key=scores.__getitem__, default=None)


def get_best_samplers() -> dict[str, tuple[str, str]]:
    """Map VAE and SVAE to the best sampling set and its model's name, unless it is selected."""
    best = get_best_sampling_set()
    if best is None or best == state.get_model_set():
        return {}
    variational = zip(KIND_TITLES[1:], MODEL_SETS[best][1:], strict=True)
    return {name: (best, source) for name, source in variational}


def render_scored_line(line: str, score: str) -> str:
    """Render the HTML `line`, with the plain-text `score` at its right."""
    return (
        '<div style="display:flex;gap:8px;justify-content:space-between;align-items:baseline">'
        f'<div>{line}</div><small style="opacity:.75;flex:none">{escape(score)}</small></div>'
    )


def render_best_samples(name: str, decode: Callable[[Model], Sequence[str]]) -> str:
    """Render `decode(model)` for the best sampler of the kind `name`, or "" if there is none."""
    if not (sampler := get_best_samplers().get(name)):
        return ""
    model_set, source = sampler
    model = load_model_cached(source)
    texts = [markup.render_sentence(text, model.vocabulary) for text in decode(model)]
    rows = markup.render_rows((str(number), text) for number, text in enumerate(texts, 1))
    body = rows if len(texts) > 1 else f'<div style="font-size:.92rem">{"".join(texts)}</div>'
    return markup.render_section(f"{name} {model_set}", "the set that samples best", body)
