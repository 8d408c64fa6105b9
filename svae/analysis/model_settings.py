"""Finds the settings in which models differ."""

from collections.abc import Iterable
from dataclasses import asdict

from svae.api import Model


def collect_settings(model: Model) -> dict[str, object]:
    """Return the architecture, training settings and corpus fingerprint of `model`."""
    settings: dict[str, object] = asdict(model.architecture)
    if training := model.checkpoint.training:
        settings |= {k: v for k, v in training["settings"].items() if k not in settings}
        settings |= {"steps": training["steps"], "corpus": training["data"]["text"][:6]}
    return settings


def find_different_settings(model: Model, others: Iterable[Model]) -> dict[str, object]:
    """Return the settings of `model` for which any of `others` has a different value.

    A setting that an earlier version did not record counts as disabled.
    """
    other_settings = [collect_settings(other) for other in others]
    return {
        name: value
        for name, value in collect_settings(model).items()
        if any((settings.get(name) or None) != (value or None) for settings in other_settings)
    }
