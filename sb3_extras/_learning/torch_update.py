"""What the torch updates share: the batch, the burst, a gradient step and target networks."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import Tensor, nn

from sb3_extras._replay.prioritized import PrioritizedReplayBuffer
from sb3_extras._replay.uniform import UniformReplayBuffer


class Batch(NamedTuple):
    """Replayed transitions. `rewards`, `discounts` and `weights` have shape (batch, 1)."""

    observations: PyTorchObs
    actions: Tensor  # In [-1, 1] for a Box, and otherwise choices counted from 0.
    rewards: Tensor
    discounts: Tensor  # gamma ** steps taken, and 0 where the episode terminated.
    next_observations: PyTorchObs
    weights: Tensor
    action_masks: Tensor | None
    next_action_masks: Tensor | None


def _aligned(observations: Any) -> Any:
    """Torch aligns its own memory alike in every run. A product's last bit can depend on that."""
    if isinstance(observations, dict):
        return {key: _aligned(values) for key, values in observations.items()}
    borrowed = observations.is_cpu and observations.dtype == torch.float32
    return observations.clone() if borrowed else observations


def batch_from(model: Any, samples: Any, reward_scale: float = 1.0) -> Batch:
    """Takes SB3's samples too, which have neither weights nor masks, and perhaps no discounts."""
    discounts, rewards = getattr(samples, "discounts", None), samples.rewards.float()
    actions = samples.actions.float() if model._actions.continuous else samples.actions.long()
    if model._actions.has_start:
        actions = actions - torch.as_tensor(model._actions.start, device=actions.device)
    return Batch(
        observations=_aligned(samples.observations),
        actions=actions,
        rewards=rewards * reward_scale,
        discounts=(1 - samples.dones) * (model.gamma if discounts is None else discounts),
        next_observations=_aligned(samples.next_observations),
        weights=samples.weights if hasattr(samples, "weights") else torch.ones_like(rewards),
        action_masks=getattr(samples, "action_masks", None),
        next_action_masks=getattr(samples, "next_action_masks", None),
    )


@contextlib.contextmanager
def ready_to_train(policy: Any, plain_relus: list[nn.ReLU] | None) -> Iterator[None]:
    """Plain MLPs have no training mode, and no hook that would see their ReLUs work in place."""
    if plain_relus is None:
        policy.set_training_mode(True)
    settings = [vars(relu) for relu in plain_relus or () if not relu.inplace]
    for each in settings:
        each["inplace"] = True
    try:
        yield
    finally:
        for each in settings:
            each["inplace"] = False


def burst(model: Any, buffer: Any, gradient_steps: int, batch_size: int) -> dict[str, float]:
    """Returns the means of the figures to log. Only priorities make it wait for the device."""
    history, reward_scale = defaultdict(list), model._reward_scale()
    # A subclass's `sample` need not know of the extra argument.
    ours = type(buffer).sample is UniformReplayBuffer.sample
    options = {"generator": model._generator} if ours else {}
    for _ in range(gradient_steps):
        samples = buffer.sample(batch_size, env=model._vec_normalize_env, **options)
        model._n_updates += 1
        errors, figures = model._torch_update(batch_from(model, samples, reward_scale))
        if isinstance(buffer, PrioritizedReplayBuffer):
            errors = errors.cpu().numpy()
            if not math.isfinite(largest := abs(errors).max()):
                raise model._diverged(largest)
            buffer.update_priorities(samples.indices, errors)
        for name, value in figures.items():
            history[name].append(value.detach())
    means = {
        name: (torch.stack(values).mean() if len(values) > 1 else values[0]).item()
        for name, values in history.items()
    }
    for name, mean in means.items():
        if name.endswith("loss") and not math.isfinite(mean):
            raise model._diverged(mean)
    return means


def descend(
    loss: Tensor,
    optimizer: torch.optim.Optimizer,
    max_norm: float | None = None,
    max_value: float | None = None,
) -> None:
    """One step. No gradient is computed for the parameters of any other optimizer."""
    every = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    for parameter in every:
        parameter.grad = None
    if not (parameters := [parameter for parameter in every if parameter.requires_grad]):
        return
    loss.backward(inputs=parameters)
    if max_value is not None:
        nn.utils.clip_grad_value_(parameters, max_value, foreach=True)
    if max_norm is not None:
        nn.utils.clip_grad_norm_(parameters, max_norm, foreach=True)
    optimizer.step()


@torch.no_grad()
def follow(online: nn.Module, target: nn.Module, tau: float) -> None:
    """Polyak averaging. Batch norm's running statistics are copied, as SB3 does."""
    torch._foreach_lerp_([*target.parameters()], [*online.parameters()], tau)
    for (name, source), copy in zip(online.named_buffers(), target.buffers(), strict=True):
        if "running_" in name:
            copy.copy_(source)


def prefer_fused_adam(optimizer: torch.optim.Optimizer, given_options: dict[str, Any]) -> None:
    """Choose torch's single-pass Adam, unless the user has chosen an implementation."""
    chosen = given_options.keys() & {"fused", "foreach", "capturable", "differentiable"}
    if type(optimizer) is torch.optim.Adam and not chosen:
        for group in optimizer.param_groups:
            group["fused"] = all(
                p.is_floating_point() and (p.is_cpu or p.is_cuda) for p in group["params"]
            )
