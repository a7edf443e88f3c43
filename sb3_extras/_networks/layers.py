"""What networks need to know of their layers."""

from torch import nn

from sb3_extras._checks import is_library_code
from sb3_extras._tape.support import has_hooks


def is_called_plainly(module: nn.Module) -> bool:
    """Whether no hook or wrapper would see a call of it, so its arithmetic may be regrouped."""
    return is_library_code(module.forward) and not has_hooks([module])
