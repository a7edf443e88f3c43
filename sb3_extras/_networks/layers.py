"""What networks need to know of their layers."""

import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from torch import nn

from sb3_extras._checks import is_library_code
from sb3_extras._tape.support import has_hooks

Method = TypeVar("Method", bound=Callable[..., Any])

# Beside the policies, so that no copy or file holds one.
_LOCKS: "weakref.WeakKeyDictionary[nn.Module, threading.RLock]" = weakref.WeakKeyDictionary()
if hasattr(os, "register_at_fork"):  # The thread that holds one does not live on in a child.
    os.register_at_fork(after_in_child=_LOCKS.clear)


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


def lock_of(policy: nn.Module) -> "threading.RLock":
    """For whoever runs its networks: their modes and noise serve one thread at a time."""
    return _LOCKS.get(policy) or _LOCKS.setdefault(policy, threading.RLock())


def locked(method: Method) -> Method:
    """Holds the lock for a method of a policy, or of a model that has one."""

    @functools.wraps(method)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        with lock_of(vars(self).get("policy", self)):
            return method(self, *args, **kwargs)

    return call  # type: ignore[return-value]
