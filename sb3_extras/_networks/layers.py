"""What networks need to know of their layers."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from torch import nn

from sb3_extras._checks import is_library_code
from sb3_extras._tape.support import has_hooks


def is_called_plainly(module: nn.Module) -> bool:
    """Whether no hook or wrapper would see a call of it, so its arithmetic may be regrouped."""
    return is_library_code(module.forward) and not has_hooks([module])


@contextlib.contextmanager
def modes_kept(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Puts each one back into the training or evaluation mode that it had."""
    modes = {module: module.training for module in modules}
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode


def submodule(module: nn.Module, name: str) -> Any:
    """As `getattr`, which reaches a submodule only after it has raised and caught an error."""
    found = module._modules.get(name)
    return getattr(module, name) if found is None else found
