"""Weight initializers shared by the recipes."""

from typing import NamedTuple

from torch import Tensor, nn

from svae.model.attention import BUILT_IN_ATTENTIONS
from svae.model.network import Network


class Gates(NamedTuple):
    """Views of one GRU direction's parameters. A high update gate keeps the previous state."""

    candidate_input: Tensor  # [H, inputs], input to candidate state
    candidate_recurrent: Tensor  # [H, H], previous state to candidate state
    candidate_bias: Tensor  # [H]
    update_input: Tensor  # the same three, for the update gate
    update_recurrent: Tensor
    update_bias: Tensor
    reset_bias: Tensor


def get_initialized_parameters(network: Network) -> dict[str, Tensor]:
    """Return the parameters that a recipe initializes. A user's attention initializes its own."""
    is_built_in = network.architecture.attention in BUILT_IN_ATTENTIONS
    parameters = network.named_parameters()
    return {name: value for name, value in parameters if is_built_in or "_attention." not in name}


def init_xavier(network: Network) -> None:
    """Initialize `network` as in section 4.1.2: Xavier-uniform weights and zero biases."""
    for name, parameter in get_initialized_parameters(network).items():
        if "weight" in name:
            nn.init.xavier_uniform_(parameter)
        else:
            parameter.zero_()


def copy_parent_weights(network: Network, parent: Network) -> None:
    """Copy the weights of `parent` into `network`. New words get the median output bias."""
    network.decoder.word_bias.fill_(parent.decoder.word_bias.median())
    targets = network.state_dict()
    for name, source in parent.state_dict().items():
        targets[name][tuple(map(slice, source.shape))] = source


def set_log_variance(network: Network, value: float) -> None:
    """Set the posterior log variance of `network` to the constant `value`."""
    if (layer := network.encoder.log_variance) is not None:
        layer.weight.zero_()
        layer.bias.fill_(value)


def set_word_bias(network: Network, counts: Tensor, power: float) -> None:
    """Set the output bias so that probabilities are proportional to `counts` [V] ** `power`."""
    network.decoder.word_bias.copy_(power * (counts / counts.sum()).log())


def get_gates(network: Network) -> list[Gates]:
    """Return the gates of the forward encoder, backward encoder and decoder of `network`."""

    def split_gates(gru: nn.GRU, layer: str) -> Gates:
        _, w_update, w_new = getattr(gru, f"weight_ih_{layer}").chunk(3)
        _, u_update, u_new = getattr(gru, f"weight_hh_{layer}").chunk(3)
        b_reset, b_update, b_new = getattr(gru, f"bias_ih_{layer}").chunk(3)
        return Gates(w_new, u_new, b_new, w_update, u_update, b_update, b_reset)

    encoder_gates = (split_gates(network.encoder.gru, layer) for layer in ("l0", "l0_reverse"))
    return [*encoder_gates, split_gates(network.decoder.gru, "l0")]
