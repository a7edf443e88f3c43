"""The steps of an update that change weights. They do the same on both backends."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Adam, AdamW, Optimizer

from sb3_extras._networks.norms import batch_norms
from sb3_extras._tape.optimizers import Limits, NotFinite, is_plain_adam, parameters_of, record_step
from sb3_extras._tape.recorder import current_recorder, live

__all__ = ["NotFinite", "Steps", "live", "prefer_fused_adam"]

_LARGEST_NORM = math.sqrt(torch.finfo(torch.float32).max)  # Beyond it, its square overflows.
_ONE: Any = torch.ones((), dtype=torch.float32)
_ADAM_STATE = ("step", "exp_avg", "exp_avg_sq")


class Steps:
    """Keeps the lists of tensors that it works on, so it must not outlive a change of the model."""

    def __init__(self) -> None:
        self._is_fused_adam: dict[Optimizer, bool] = {}
        self._norms: dict[Optimizer, np.ndarray] = {}  # Negative until the first step.
        self._followers: dict[tuple[nn.Module, nn.Module], list[list[Any]]] = {}

    @property
    def gradient_norms(self) -> dict[Optimizer, np.ndarray]:
        """The latest, before any clipping."""
        return {optimizer: norm for optimizer, norm in self._norms.items() if not norm[0] < 0}

    def optimizer_step(self, loss: Tensor, optimizer: Optimizer, limits: Limits) -> None:
        """No gradient is computed for the parameters of any other optimizer.

        Raises `NotFinite`, before the step, if the loss or the gradient is not.
        """
        if loss.numel() != 1:
            raise ValueError(f"A loss must be a scalar, but has shape {tuple(loss.shape)}")
        every = parameters_of(optimizer)
        if not (parameters := [parameter for parameter in every if parameter.requires_grad]):
            return
        if (norm := self._norms.get(optimizer)) is None:
            norm = self._norms[optimizer] = np.full(1, -1, np.float32)
        if recorder := current_recorder():
            record_step(recorder, loss, parameters, optimizer, limits, norm)
            return
        for parameter in every:
            parameter.grad = None
        loss.backward(inputs=parameters)
        gradients = [grad for p in parameters if (grad := p.grad) is not None]
        norm[0] = _clip(loss.item(), gradients, *limits())
        if optimizer not in self._is_fused_adam:
            self._is_fused_adam[optimizer] = is_plain_adam(optimizer)
        if not (self._is_fused_adam[optimizer] and _fused_adam_step(optimizer)):
            optimizer.step()

    @torch.no_grad()
    def polyak_update(self, online: nn.Module, target: nn.Module, tau: Callable[[], float]) -> None:
        """The running statistics of torch's batch norm are copied, as SB3 does."""
        if (online, target) not in self._followers:
            self._followers[online, target] = [
                tensors
                for each in (online, target)
                for tensors in (_averaged(each), _running_statistics(each))
            ]
        sources, statistics, targets, copies = self._followers[online, target]
        if current_recorder():
            share = live(tau)
            for source, trailing in zip(sources, targets, strict=True):
                trailing.lerp_(source, share)
        else:
            torch._foreach_lerp_(targets, sources, tau())
        for statistic, copy in zip(statistics, copies, strict=True):
            copy.copy_(statistic)


def _averaged(module: nn.Module) -> list[Tensor]:
    statistics = (each for norm in batch_norms(module) for each in norm.buffers())
    return [*module.parameters(), *statistics]


def _running_statistics(module: nn.Module) -> list[Tensor]:
    return [buffer for name, buffer in module.named_buffers() if "running_" in name]


def _clip(
    loss: float, gradients: list[Tensor], max_norm: float | None, max_value: float | None
) -> float:
    """Returns the norm that they had."""
    values = [each._values() if each.is_sparse else each for each in gradients]
    if not values:
        return 0.0
    before = norm = _norm(values)
    if max_value is not None:
        torch._foreach_clamp_min_(values, -max_value)
        torch._foreach_clamp_max_(values, max_value)
        norm = _norm(values)
    if not (math.isfinite(loss) and norm < _LARGEST_NORM):
        raise NotFinite.at(loss)
    if max_norm is not None and (scale := max_norm / (norm + 1e-6)) < 1:
        torch._foreach_mul_(values, scale)
    return before


def _norm(tensors: list[Tensor]) -> float:
    return math.hypot(*torch.stack(torch._foreach_norm(tensors)).tolist())


@torch.no_grad()
def _fused_adam_step(optimizer: Optimizer) -> bool:
    """The private op that `step` ends in. False leaves it to `step`.

    For three layers of 64 this takes 19 µs, torch's functional `adam` 35 and `step` 46. With
    `step`, a small update takes 13% longer or more.
    """
    groups, state = optimizer.param_groups, optimizer.state
    if not all(group["fused"] and type(group["lr"]) is float for group in groups):
        return False
    stepped = [[p for p in group["params"] if p.grad is not None] for group in groups]
    states = [[*map(state.get, parameters)] for parameters in stepped]
    if not all(map(all, states)):
        return False
    for group, parameters, own in zip(groups, stepped, states, strict=True):
        if not parameters:
            continue
        steps, means, squares = ([each[name] for each in own] for name in _ADAM_STATE)  # type: ignore[index]
        torch._foreach_add_(steps, [_ONE] * len(steps) if steps[0].is_cpu else 1)  # Quicker so.
        (torch._fused_adamw_ if group["decoupled_weight_decay"] else torch._fused_adam_)(
            *(parameters, [p.grad for p in parameters], means, squares, [], steps),
            lr=group["lr"],
            beta1=float(group["betas"][0]),
            beta2=float(group["betas"][1]),
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            amsgrad=False,
            maximize=False,
        )
    return True


def prefer_fused_adam(optimizer: Optimizer, given_options: dict[str, object]) -> None:
    """Choose torch's single-pass Adam, unless the user has chosen an implementation."""
    chosen = given_options.keys() & {"fused", "foreach", "capturable", "differentiable"}
    if type(optimizer) in (Adam, AdamW) and not chosen:
        for group in optimizer.param_groups:
            group["fused"] = all(
                p.is_floating_point() and (p.is_cpu or p.is_cuda) for p in group["params"]
            )
