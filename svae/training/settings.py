"""The settings common to all recipes, and their validation."""

import math
from dataclasses import dataclass, field, fields
from typing import Any, Literal, get_args, get_origin

from svae.errors import InputError
from svae.model.architecture import Kind

Preset = Literal["learned", "copier", "paper"]
Task = Literal["reconstruction", "imputation"]
Start = Literal["split", "xavier"]

BUDGETS = {"minutes", "steps", "epochs"}


def make_non_negative_field(default: float, below: float = math.inf) -> Any:
    """Declare a setting in [0, `below`). A setting with a plain default must be positive."""
    return field(default=default, metadata={"minimum": 0, "below": below})


def make_exponent_field(default: float) -> Any:
    """Declare a setting in [-10, 10) with the given `default`."""
    return field(default=default, metadata={"minimum": -10, "below": 10})


@dataclass(frozen=True, kw_only=True)
class Settings:
    preset: Preset = "learned"
    kind: Kind = "svae"
    task: Task = "reconstruction"
    attention: str = "ratio"
    hidden_size: int = 300
    latent_size: int = 300
    coded: bool = False
    tuned_words: int = make_non_negative_field(0)
    seed: int = make_non_negative_field(0)
    min_count: int | None = None  # None derives it from the corpus size

    # The run ends when any of these budgets is exhausted.
    minutes: float | None = None
    steps: int | None = None
    epochs: float | None = None

    batch_tokens: int = 2200
    batch_sentences: int | None = None  # overrides `batch_tokens`
    length_bias: float = make_exponent_field(0)  # sampling weight is length ** length_bias
    known_only: bool = False  # exclude sentences with an unknown word
    snippet_rate: float = make_non_negative_field(0)  # fraction of batches with very short crops
    negatives: int | None = 256  # sampled softmax negatives; None is the full softmax
    rate: float = 3e-3
    kl_weight: float = make_non_negative_field(1.0)
    bag_of_words_weight: float = make_non_negative_field(0)
    warm_up: bool = True  # anneal the crop length and KL weight; off for fine-tuning

    @classmethod
    def get_field_names(cls) -> set[str]:
        return {setting.name for setting in fields(cls)}

    def __post_init__(self) -> None:
        from svae.model.attention import get_attention_type  # `svae --help` must not import torch

        for setting in fields(self):
            name, value = setting.name, getattr(self, setting.name)
            if get_origin(setting.type) is Literal:
                if value not in (choices := get_args(setting.type)):
                    raise InputError(f"{name} is {value!r}. Choose from: {', '.join(choices)}.")
            elif value is not None and setting.type not in (bool, str):
                is_integer = setting.type in (int, int | None)
                _check_number(name, value, is_integer, **setting.metadata)
        get_attention_type(self.attention)
        if self.kind != "svae" and self.attention not in ("ratio", "softmax", "uniform"):
            raise InputError(
                f"Kind {self.kind} cannot train {self.attention} attention. Give --kind svae."
            )
        if not (self.minutes or self.steps or self.epochs):
            raise InputError("One of `minutes`, `steps` or `epochs` must be set.")


def _check_number(
    name: str,
    value: object,
    is_integer: bool,
    minimum: float | None = None,
    below: float = math.inf,
) -> None:
    if isinstance(value, int) or (isinstance(value, float) and not is_integer):
        meets_minimum = value > 0 if minimum is None else value >= minimum
        if meets_minimum and value < below:
            return
    lower_bound = "above zero" if minimum is None else f"of {minimum or 'zero'} or more"
    upper_bound = f" and below {below:g}" if below < math.inf else ""
    type_name = "whole number" if is_integer else "finite number"
    raise InputError(f"{name} is {value!r}. Give a {type_name} {lower_bound}{upper_bound}.")
