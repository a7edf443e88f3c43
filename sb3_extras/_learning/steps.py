"""The steps of an update that change weights. They do the same on both backends."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.optim import Adam, AdamW, Optimizer

from sb3_extras._tape.optimizers import Limits, NotFinite, parameters_of, record_step
from sb3_extras._tape.recorder import current_recorder, live

__all__ = ["NotFinite", "live", "optimizer_step", "polyak_update", "prefer_fused_adam"]


def optimizer_step(loss: Tensor, optimizer: Optimizer, limits: Limits) -> None:
    """No gradient is computed for the parameters of any other optimizer.

    Raises `NotFinite`, before the step, if the loss or the gradient is not.
    """
    if loss.numel() != 1:
        raise ValueError(f"A loss must be a scalar, but has shape {tuple(loss.shape)}")
    every = parameters_of(optimizer)
    if not (parameters := [parameter for parameter in every if parameter.requires_grad]):
        return
    if recorder := current_recorder():
        record_step(recorder, loss, parameters, optimizer, limits)
        return
    for parameter in every:
        parameter.grad = None
    loss.backward(inputs=parameters)
    _clip(loss.item(), [p.grad for p in parameters if p.grad is not None], *limits())
    optimizer.step()


def _clip(
    loss: float, gradients: list[Tensor], max_norm: float | None, max_value: float | None
) -> None:
    values = [each._values() if each.is_sparse else each for each in gradients]
    if not values:
        return
    if max_value is not None:
        torch._foreach_clamp_min_(values, -max_value)
        torch._foreach_clamp_max_(values, max_value)
    norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(values))).item()
    if not (math.isfinite(loss) and math.isfinite(norm)):
        raise NotFinite(loss)
    if max_norm is not None and (scale := max_norm / (norm + 1e-6)) < 1:
        torch._foreach_mul_(values, scale)


@torch.no_grad()
def polyak_update(online: nn.Module, target: nn.Module, tau: Callable[[], float]) -> None:
    """Batch norm's running statistics are copied, as SB3 does."""
    sources, targets, share = [*online.parameters()], [*target.parameters()], live(tau)
    if current_recorder():
        for source, trailing in zip(sources, targets, strict=True):
            trailing.lerp_(source, share)
    else:
        torch._foreach_lerp_(targets, sources, share)  # type: ignore[arg-type]
    for (name, statistic), copy in zip(online.named_buffers(), target.buffers(), strict=True):
        if "running_" in name:
            copy.copy_(statistic)


def prefer_fused_adam(optimizer: Optimizer, given_options: dict[str, object]) -> None:
    """Choose torch's single-pass Adam, unless the user has chosen an implementation."""
    chosen = given_options.keys() & {"fused", "foreach", "capturable", "differentiable"}
    if type(optimizer) in (Adam, AdamW) and not chosen:
        for group in optimizer.param_groups:
            group["fused"] = all(
                p.is_floating_point() and (p.is_cpu or p.is_cuda) for p in group["params"]
            )
