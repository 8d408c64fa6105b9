"""The options with which `svae rebuild` trains every model, and the runs behind the claims.

Every run starts from random weights, and the sets differ only in their loss weights. These values
are not tuned. checkpoints/README.md describes how the shipped weights were trained.
"""

from typing import Any

Options = dict[str, Any]

# The defaults of these differ between a CPU and a GPU, so they are given.
_SHARED: Options = {"batch_tokens": 32_768, "negatives": 2_048, "rate": 0.004}
_LEARNED = _SHARED | {"preset": "learned", "length_bias": 0, "steps": 12_000}

_LOOSE = _LEARNED | {"kl_weight": 0.01}
_MEDIUM = _LEARNED | {"kl_weight": 0.4, "alignment_weight": 1.5}
_TIGHT = _LEARNED | {"kl_weight": 0.9, "alignment_weight": 1.5}

MODEL_OPTIONS: dict[str, Options] = {
    "ae-learned": _LOOSE | {"kind": "ae"},
    "vae-loose": _LOOSE | {"kind": "vae"},
    "svae-loose": _LOOSE | {"kind": "svae"},
    "vae-medium": _MEDIUM | {"kind": "vae"},
    "svae-medium": _MEDIUM | {"kind": "svae"},
    "svae-additive": _MEDIUM | {"kind": "svae", "attention": "additive"},
    "vae-tight": _TIGHT | {"kind": "vae"},
    "svae-tight": _TIGHT | {"kind": "svae"},
}

IMPUTER_OWNERS = "ae-learned", "vae-medium", "svae-medium"  # the runs that hold the imputers
IMPUTER_OPTIONS = _SHARED | {"task": "imputation", "steps": 6_500}

SEEDS = 1, 2, 3  # the shipped models have seed 0
SEED_OPTIONS = _LOOSE | {"steps": 2_000}
