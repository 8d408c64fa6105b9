"""The paraphrase classifier (section 4.3)."""

from typing import Literal

import torch
from torch import Tensor, nn

# The input: both latents (the paper), both with their difference and product, or only the second.
FeatureSet = Literal["both", "compared", "second"]


def build_pair_features(first: Tensor, second: Tensor, features: FeatureSet = "compared") -> Tensor:
    parts = {
        "both": [first, second],
        "compared": [first, second, (first - second).abs(), first * second],
        "second": [second],
    }
    return torch.cat(parts[features], dim=-1)


def build_perceptron(input_size: int) -> nn.Sequential:
    """Build the paper's MLP, which maps `input_size` features to a paraphrase logit."""
    return nn.Sequential(
        *(nn.Linear(input_size, 100), nn.ReLU(), nn.Dropout(0.3)),
        *(nn.Linear(100, 50), nn.ReLU(), nn.Dropout(0.3)),
        nn.Linear(50, 1),
        nn.Flatten(0),
    )
