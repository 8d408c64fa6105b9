"""Adam, optionally in each weight matrix's eigenbasis (SOAP, Vyas et al. 2024).

Adam scales gradient entries independently, so it is slow where they correlate, as in a GRU. SOAP
takes the Adam step in the eigenbasis of the gradient's row and column covariances.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from svae.devices import allow_tf32
from svae.storage import Arrays
from svae.training.distributed import World
from svae.training.graphs import GraphedFunction, capture_on_cuda
from svae.training.recipes import Recipe

COVARIANCE_STEPS, COVARIANCE_DECAY = 4, 0.95  # update interval and moving-average decay
BASIS_STEPS = 100  # eigendecomposition interval; before the first, at each power of two
GPU_BASIS_STEPS = 200  # longer, since the GPU idles while the CPU decomposes


class Eigenbasis:
    """The SOAP state of one weight, viewed as G matrices [G, M, N], one per GRU gate."""

    def __init__(self, weight: Tensor, matrix_count: int, precision: torch.dtype) -> None:
        self.weight = weight.detach().unflatten(0, (matrix_count, -1))
        self.update = torch.zeros_like(self.weight)  # optimized by Adam instead of the weight
        sizes = self.weight.shape[1:]
        self.covariances = [weight.new_zeros(matrix_count, size, size) for size in sizes]
        identities = (torch.eye(size, device=weight.device, dtype=precision) for size in sizes)
        self.bases = [identity.repeat(matrix_count, 1, 1) for identity in identities]

    def update_covariances(self, gradient: Tensor) -> None:
        gradient = gradient.view_as(self.weight).nan_to_num(0, 0, 0).to(self.bases[0].dtype)
        for covariance, side in zip(self.covariances, (gradient, gradient.mT), strict=True):
            covariance.mul_(COVARIANCE_DECAY).add_(side @ side.mT)

    def rotate_to_basis(self, matrices: Tensor) -> Tensor:
        left, right = self.bases
        return (left.mT @ matrices.view_as(self.weight).to(left.dtype) @ right).float()

    def rotate_from_basis(self, matrices: Tensor) -> Tensor:
        left, right = self.bases
        return (left @ matrices.to(left.dtype) @ right.mT).float()


class Optimizer:
    def __init__(
        self,
        recipe: Recipe,
        network: nn.Module,
        world: World,
        precision: torch.dtype,
        map_parallel: Callable[[Callable, Collection], list],
    ) -> None:
        self.recipe, self.world, self.map_on_cpu = recipe, world, map_parallel
        is_cpu = world.device.type == "cpu"
        self.map_parallel = map_parallel if is_cpu else lambda func, items: [*map(func, items)]
        self.basis_steps = BASIS_STEPS if is_cpu else GPU_BASIS_STEPS
        self._covariance_step = capture_on_cuda(self._update_covariances, world.device)
        self._weight_step = capture_on_cuda(self._update_weights, world.device)
        scaled = precision == torch.float16  # float16 gradients underflow without loss scaling
        self.scaler = torch.amp.GradScaler(world.device.type, init_scale=1024, enabled=scaled)

        self.eigenbases: dict[str, Eigenbasis] = {}
        self.adam_parameters: dict[str, Tensor] = dict(network.named_parameters())
        by_multiplier = defaultdict(list)
        for name, parameter in network.named_parameters():
            if recipe.uses_soap and "weight" in name and parameter.ndim == 2:
                matrix_count = 3 if ".gru." in name else 1
                basis = Eigenbasis(parameter, matrix_count, torch.float32 if scaled else precision)
                self.eigenbases[name], self.adam_parameters[name] = basis, basis.update
            by_multiplier[recipe.get_lr_multiplier(name)].append(self.adam_parameters[name])
        groups = [{"params": group, "multiplier": scale} for scale, group in by_multiplier.items()]
        self.adam = torch.optim.Adam(groups, betas=recipe.betas, fused=world.device.type != "meta")

    def step(self, flat_gradient: Tensor, steps_done: int, progress: float) -> None:
        """Apply `flat_gradient`, the concatenated, loss-scaled gradients of all parameters."""
        is_early = steps_done < BASIS_STEPS
        rate: Tensor | float = self.recipe.get_learning_rate(progress)
        if isinstance(self._weight_step, GraphedFunction):  # a float would be captured
            rate = flat_gradient.new_full((), float(rate))
        with allow_tf32() if flat_gradient.is_cuda else nullcontext():
            if self.eigenbases:
                if is_early or steps_done % COVARIANCE_STEPS == 0:
                    self._covariance_step(flat_gradient)
                if steps_done % self.basis_steps == 0 or (is_early and steps_done.bit_count() == 1):
                    self._update_bases()
            self._weight_step(flat_gradient, rate)

    def _split_gradient(self, flat_gradient: Tensor) -> dict[str, Tensor]:
        parts = flat_gradient.split([tensor.numel() for tensor in self.adam_parameters.values()])
        return dict(zip(self.adam_parameters, parts, strict=True))

    def _update_covariances(self, flat_gradient: Tensor) -> None:
        gradients = self._split_gradient(flat_gradient / flat_gradient.norm())  # equal weights
        bases = self.eigenbases
        self.map_parallel(lambda name: bases[name].update_covariances(gradients[name]), bases)

    def _update_weights(self, flat_gradient: Tensor, rate: Tensor | float) -> None:
        gradients, bases = self._split_gradient(flat_gradient), self.eigenbases
        rotated = self.map_parallel(lambda key: bases[key].rotate_to_basis(gradients[key]), bases)
        gradients.update(zip(bases, rotated, strict=True))
        for name, tensor in self.adam_parameters.items():
            tensor.grad = gradients[name].view_as(tensor)

        self.scaler.unscale_(self.adam)
        if self.recipe.max_gradient_norm:  # the norm is invariant under rotation
            nn.utils.clip_grad_norm_(self.adam_parameters.values(), self.recipe.max_gradient_norm)
        for group in self.adam.param_groups:
            group["lr"] = group["multiplier"] * rate
            group["capturable"] = flat_gradient.is_cuda and torch.cuda.is_current_stream_capturing()
        self.scaler.step(self.adam)
        self.scaler.update()

        def apply_update(basis: Eigenbasis) -> None:
            basis.weight += basis.rotate_from_basis(basis.update)
            basis.update.zero_()

        self.map_parallel(apply_update, bases.values())

    def _update_bases(self) -> None:
        """Recompute the bases and rotate Adam's momentum. Sorted eigenvalues keep its variances."""
        bases = self.eigenbases.values()
        covariances = [matrices.cpu() for basis in bases for matrices in basis.covariances]
        solutions = self.map_on_cpu(_compute_eigenvectors, covariances)
        for basis, *eigenvectors in zip(bases, solutions[::2], solutions[1::2], strict=True):
            moments = self.adam.state[basis.update]  # none before the first step
            unrotated = basis.rotate_from_basis(moments.get("exp_avg", basis.update))
            for old, new in zip(basis.bases, eigenvectors, strict=True):
                new = new.to(old.device)
                self.world.broadcast_tensor(new)  # eigenvectors are not unique; ranks must agree
                old.copy_(new)
            if moments:
                momentum = moments["exp_avg"].copy_(basis.rotate_to_basis(unrotated))
                # Momentum on a near-zero variance would make the next update explode.
                moments["exp_avg_sq"].clamp_(min=momentum.square())

    def export_state(self) -> Arrays:
        tensors = self._get_soap_state()
        for name, tensor in self.adam_parameters.items():
            for moment, value in self.adam.state.get(tensor, {}).items():
                tensors[f"adam/{name}/{moment}"] = value
        return {key: tensor.float().cpu().numpy() for key, tensor in tensors.items()}

    def restore_state(self, state: Arrays) -> None:
        for key, tensor in self._get_soap_state().items():
            tensor.copy_(torch.tensor(state[key]))
        legacy_names = _sort_as_format_2(list(self.adam_parameters))
        for key, array in state.items():
            if key.startswith("adam/"):
                _, name, moment = key.split("/")
                tensor = self.adam_parameters[legacy_names[int(name)] if name.isdigit() else name]
                self.adam.state[tensor][moment] = torch.tensor(array, device=tensor.device)

    def _get_soap_state(self) -> dict[str, Tensor]:
        return {
            f"soap/{name}/{index}": tensor
            for name, basis in self.eigenbases.items()
            for index, tensor in enumerate([*basis.covariances, *basis.bases])
        }


def _compute_eigenvectors(matrices: Tensor) -> Tensor:
    """Return the eigenvectors of `matrices` [G, N, N], regularized as near-zero ones can fail."""
    regularized = matrices + 1e-12 * torch.eye(matrices.shape[-1])
    try:
        return torch.linalg.eigh(regularized).eigenvectors.contiguous()
    except torch.linalg.LinAlgError:  # float32 can fail to converge on repeated eigenvalues
        return torch.linalg.eigh(regularized.double()).eigenvectors.float().contiguous()


def _sort_as_format_2(names: list[str]) -> list[str]:
    """Sort `names` in the order by which formats 1 and 2 index Adam's state."""
    last = ("gru.weight", "encoder.mean.weight", "decoder.first_state.weight")
    return sorted(names, key=lambda name: (name == "shifts", any(part in name for part in last)))
