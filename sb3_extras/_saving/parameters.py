"""What `set_parameters` does before it lets SB3 change the model."""

import copy
from typing import Any

import torch
from stable_baselines3.common.save_util import load_from_zip_file

from sb3_extras import _migrations
from sb3_extras._saving import model_file
from sb3_extras._saving.files import reading

_IMPLEMENTATION_FLAGS = ("fused", "foreach", "capturable")


class OtherNetworks(ValueError, RuntimeError):
    """Programs for SB3 expect torch's `RuntimeError` here."""


def read(source: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Copies of the parameters in a dict or a model's file, and that file's header."""
    if isinstance(source, dict):
        return copy.deepcopy(source), {}
    with reading(source, "zip") as file:
        header = model_file.read_header(file, source, may_lack_data=True)
        _, values, _ = load_from_zip_file(file, load_data=False, device="cpu")
    _migrations.convert_parameters(values, header)
    return values, header


def check_names(parts: dict[str, Any], needed: list[str] | None) -> None:
    """:param parts: the model's, by the parameters' names. None where it has no such part."""
    for name in (name for name, part in parts.items() if part is None):
        raise ValueError(f"Key {name} is an invalid object name.")
    if needed is not None and parts.keys() != {*needed}:
        raise ValueError(
            f"Names of parameters do not match agents' parameters: expected { {*needed} }, got "
            f"{ {*parts} }. For some of them, pass exact_match=False."
        )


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
