"""Alignment models and the document information vector (section 3.1).

An alignment model is a module built from `hidden_size`. It maps one direction's states [B, T, H]
and final state [B, H] to weights [B, T] that sum to 1.
"""

from collections.abc import Callable
from importlib.metadata import entry_points
from typing import NamedTuple

import torch
from torch import Tensor, nn

from svae.errors import InputError

SCORE_FLOOR = 1e-6
ADDITIVE_SIZE = 64
ENTRY_POINT_GROUP = "svae.attention"

ATTENTION_MODULES: dict[str, type[nn.Module]] = {}


def register_attention[M: type[nn.Module]](name: str) -> Callable[[M], M]:
    """Return a class decorator that makes an alignment model available as `attention=name`.

    The class takes `hidden_size`, and `forward(states, final_state)` maps [B, T, H] and [B, H] to
    weights [B, T] that sum to 1. A class may be registered again, as when a notebook cell is rerun.
    Raises `InputError` if `name` belongs to another class.
    """
    if not isinstance(name, str) or not name.strip():
        raise InputError(f'name is {name!r}. Give a string, as in @register_attention("mine").')

    def register_class(module_type: M) -> M:
        if not (isinstance(module_type, type) and issubclass(module_type, nn.Module)):
            raise InputError(f"Attention {name!r} must be a subclass of torch.nn.Module.")
        existing = ATTENTION_MODULES.get(name, module_type)
        if repr(existing) != repr(module_type):  # the module and qualified name
            raise InputError(f"Attention {name!r} is already {existing}. Choose another name.")
        ATTENTION_MODULES[name] = module_type
        return module_type

    return register_class


def get_attention_type(name: str) -> type[nn.Module]:
    """Return the class registered as `name`, importing an installed entry point if necessary."""
    if isinstance(name, str) and name in ATTENTION_MODULES:
        return ATTENTION_MODULES[name]
    installed = {entry.name: entry for entry in entry_points(group=ENTRY_POINT_GROUP)}
    if not isinstance(name, str) or name not in installed:
        raise InputError(
            f"The attention {name!r} is not registered. Choose from: "
            f"{', '.join(ATTENTION_MODULES | installed)}. To add it, call svae.register_attention "
            f"first, or install the package that has it as an {ENTRY_POINT_GROUP} entry point."
        )
    try:
        module_type = installed[name].load()
    except (ImportError, AttributeError) as error:
        raise InputError(f"Cannot import the attention {name!r}: {error}") from error
    return register_attention(name)(module_type)


def check_attention(name: str, hidden_size: int) -> None:
    """Raise `InputError` unless the attention `name` is trainable and returns valid weights."""
    with torch.random.fork_rng(devices=[]):  # preserves the caller's RNG state
        module = get_attention_type(name)(hidden_size)
        if frozen := [key for key, value in module.named_parameters() if not value.requires_grad]:
            raise InputError(f"Attention {name!r} has a frozen {frozen[0]}. Use register_buffer.")
        for shape in (2, 5), (3, 1):
            states = torch.randn(*shape, hidden_size).tanh()
            weights = module(states, states[:, -1])
            actual = tuple(weights.shape) if isinstance(weights, Tensor) else type(weights).__name__
            if actual != shape:
                raise InputError(
                    f"Attention {name!r} returned {actual} for states of shape "
                    f"{tuple(states.shape)}. Return a tensor of shape {shape}."
                )
            if not ((sums := weights.detach().sum(-1)) - 1).abs().max() < 1e-3:
                raise InputError(
                    f"The weights of attention {name!r} do not sum to 1 for each sentence, but to "
                    f"{', '.join(f'{value:.3g}' for value in sums)}. Apply softmax(-1)."
                )


class AttentionWeights(NamedTuple):
    forward: Tensor  # [B, T]
    backward: Tensor

    @property
    def mean(self) -> Tensor:
        """Return eq. 8, the mean of the two directions."""
        return (self.forward + self.backward) / 2


@register_attention("ratio")
class RatioAttention(nn.Module):
    """Eq. 7: each dot product with the final state, divided by their sum."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__()

    def forward(self, states: Tensor, final_state: Tensor) -> Tensor:
        return self.normalize_scores(compute_dot_scores(states, final_state))

    def normalize_scores(self, scores: Tensor) -> Tensor:
        """Clamp `scores` [..., T] to a positive floor, since their sum could otherwise be zero."""
        clamped = scores.relu() + SCORE_FLOOR
        return clamped / clamped.sum(-1, keepdim=True)


@register_attention("softmax")
class SoftmaxAttention(RatioAttention):
    """Eq. 7's dot products under a softmax, as in the authors' code."""

    def normalize_scores(self, scores: Tensor) -> Tensor:
        return scores.softmax(-1)


@register_attention("uniform")
class UniformAttention(nn.Module):
    """Equal weights, which make the document vector the mean of the word vectors."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__()

    def forward(self, states: Tensor, final_state: Tensor) -> Tensor:
        return torch.full(states.shape[:2], 1 / states.shape[1], device=states.device)


@register_attention("additive")
class AdditiveAttention(nn.Module):
    """Bahdanau et al. 2015: softmax(v . tanh(W state + U final_state))."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.state = nn.Linear(hidden_size, ADDITIVE_SIZE)
        self.final_state = nn.Linear(hidden_size, ADDITIVE_SIZE, bias=False)
        self.score = nn.Linear(ADDITIVE_SIZE, 1, bias=False)

    def forward(self, states: Tensor, final_state: Tensor) -> Tensor:
        hidden = self.state(states) + self.final_state(final_state)[:, None]
        return self.score(hidden.tanh())[..., 0].float().softmax(-1)


BUILT_IN_ATTENTIONS = frozenset(ATTENTION_MODULES)


def compute_dot_scores(states: Tensor, final_state: Tensor) -> Tensor:
    """Return eq. 7's e [B, T] for `states` [B, T, H] and `final_state` [B, H], in float32."""
    return (states * final_state[:, None].float()).sum(-1)


def compute_document_vector(weights: Tensor, words: Tensor) -> Tensor:
    """Return eq. 9 [B, E]: the sum of the vectors `words` [B, T, E] under `weights` [B, T]."""
    return (weights[..., None] * words).sum(1)
