"""The unit in which a policy's critics hold their values. Saved policies name this module."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from sb3_extras import _migrations


class OnCpu(nn.Module):
    """Its buffers stay there, where fitting reads them without waiting for a device."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        probe = fn(torch.zeros(1))
        return super()._apply(fn, recurse) if probe.is_cpu and probe.is_shared() else self


class RewardScale(OnCpu):
    """A critic's last layer gives its values in multiples of `unit`."""

    UNKNOWN = _migrations.UNKNOWN

    unit: Tensor
    n_transitions: Tensor  # Behind the unit and any atoms. At 0, no value means anything yet.

    def __init__(self) -> None:
        super().__init__()
        # Otherwise the unit is 1, and costs nothing. None until a model has said.
        self.is_in_use: bool | None = None
        self.register_buffer("unit", torch.ones(()))
        self.register_buffer("n_transitions", torch.zeros((), dtype=torch.float64))

    def _save_to_state_dict(self, destination: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        if self.is_in_use or self.n_transitions.item():  # Or the keys stay those of SB3's policy.
            super()._save_to_state_dict(destination, *args, **kwargs)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        if self.unit.item() == 1:
            _migrations.fill_if_absent(self, state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args)
        if self.unit.item() != 1:
            self.is_in_use = True


def value_unit(policy: nn.Module) -> Tensor | float:
    """A loss is divided by it before a step, so that clips and Adam's eps mean the same."""
    scale = policy._modules.get("reward_scale") or getattr(policy, "reward_scale", None)
    return scale.unit if scale is not None and scale.is_in_use else 1.0  # type: ignore[return-value]


def without_unit(value: Tensor, policy: nn.Module, power: int = 1) -> Tensor:
    """:param power: of the rewards' unit, in which `value` is."""
    unit = value_unit(policy)
    for _ in range(power if isinstance(unit, Tensor) else 0):
        value = value / unit  # Its square need not be within float32's range.
    return value
