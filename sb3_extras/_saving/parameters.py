"""What `set_parameters` does before it lets SB3 change the model."""

import copy
from typing import Any

import torch

_IMPLEMENTATION_FLAGS = ("fused", "foreach", "capturable")


class OtherNetworks(ValueError, RuntimeError):
    """Programs for SB3 expect torch's `RuntimeError` here."""


def keep_own_flags(parameters: dict[str, Any], parts: dict[str, Any]) -> None:
    """How an optimizer is computed depends on this machine, and not on the one that saved it."""
    for name, part in parts.items():
        if isinstance(part, torch.optim.Optimizer):
            groups = parameters[name].get("param_groups", ())
            for saved, live in zip(groups, part.param_groups, strict=False):
                saved.update({flag: live[flag] for flag in _IMPLEMENTATION_FLAGS if flag in live})


def try_on_copies(
    parameters: dict[str, Any], parts: dict[str, Any], exact_match: bool, loader: str
) -> None:
    """Torch reports a mismatch only after it has copied everything else."""
    for name, part in _copies_of(parts).items():
        state = copy.deepcopy(parameters[name])
        try:
            if isinstance(part, torch.optim.Optimizer):
                part.load_state_dict(state)
            else:
                part.load_state_dict(state, strict=exact_match)
        except (RuntimeError, ValueError) as error:
            raise OtherNetworks(
                f"The parameters are for other networks than this model's {name}, so nothing was "
                f"changed. Use {loader}.load, which builds a file's own networks. {error}"
            ) from error


def _copies_of(parts: dict[str, Any]) -> dict[str, Any]:
    # Torch will not copy a computed tensor, such as `weight_norm` leaves in a layer.
    computed = {
        id(value): value.detach()
        for part in parts.values()
        if isinstance(part, torch.nn.Module)
        for module in part.modules()
        for value in vars(module).values()
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }
    try:
        return copy.deepcopy(parts, computed)
    except (TypeError, RuntimeError):  # A user's layer may hold a lock or a file.
        return {}
