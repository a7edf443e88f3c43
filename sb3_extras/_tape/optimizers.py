"""An optimizer's step on a tape. It is one opaque op, because torch's Python differs by step."""

import functools
import math
from collections.abc import Callable
from operator import attrgetter, is_, itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Adam, AdamW, Optimizer
from torch.optim import optimizer as torch_optimizer

from sb3_extras._kernels import optimizer as kernels
from sb3_extras._kernels.program import Call
from sb3_extras._tape.builder import FLOAT, Builder, Step
from sb3_extras._tape.memory import Origin, View
from sb3_extras._tape.plans import ITEMS_PER_THREAD, Plan
from sb3_extras._tape.recorder import Recorder

Limits = Callable[[], tuple[float | None, float | None]]  # On the norm, and on each value.

_LINE = 16  # Floats. Each gradient starts on a cache line.
_grad_of = attrgetter("grad")
_settings_of = itemgetter("betas", "eps", "weight_decay", "decoupled_weight_decay")


class NotFinite(ArithmeticError):
    """Stops an update before the optimizer's step."""

    @classmethod
    def at(cls, loss: float) -> "NotFinite":
        return cls("a gradient is not finite" if math.isfinite(loss) else f"the loss is {loss}")


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def step_hooks(optimizer: Optimizer) -> list[dict[int, Any]]:
    return [
        getattr(holder, f"{prefix}_{moment}_hooks", {})
        for holder, prefix in (
            (optimizer, "_optimizer_step"),
            (torch_optimizer, "_global_optimizer"),
        )
        for moment in ("pre", "post")
    ]


def is_plain_adam(optimizer: Optimizer) -> bool:
    """Whether the kernel does all that `optimizer.step` would."""
    if type(optimizer) not in (Adam, AdamW) or "step" in vars(optimizer):
        return False
    step: Any = type(optimizer).step
    while hasattr(step, "__wrapped__") and step.__code__.co_filename.startswith(torch.__path__[0]):
        step = step.__wrapped__
    code = getattr(step, "__code__", None)
    if not (code and code.co_filename.startswith(torch.__path__[0])) or any(step_hooks(optimizer)):
        return False
    if any(group["amsgrad"] or group["maximize"] for group in optimizer.param_groups):
        return False
    tensors = [*parameters_of(optimizer)]
    tensors += [value for state in optimizer.state.values() for value in state.values()]
    return all(isinstance(t, Tensor) and t.dtype == FLOAT and t.is_contiguous() for t in tensors)


def record_step(
    recorder: Recorder,
    loss: Tensor,
    parameters: list[Tensor],
    optimizer: Optimizer,
    limits: Limits,
    norm: np.ndarray,
) -> None:
    """Each replay leaves in `norm`, one float32, the gradients' norm before clipping."""
    gradients = torch.autograd.grad(loss, parameters, allow_unused=True)
    recorder.add(_lower, loss, parameters, gradients, lambda: (optimizer, parameters, limits, norm))


class _Gradients:
    """Room for an optimizer's gradients, side by side. Each `parameter.grad` is a view of it."""

    def __init__(self, parameters: list[Tensor]) -> None:
        sizes = [-(-parameter.numel() // _LINE) * _LINE for parameter in parameters]
        self.flat = torch.zeros(sum(sizes), dtype=FLOAT)
        parts = zip(parameters, self.flat.split(sizes), strict=True)
        # In its parameter's layout, on which torch's fused optimizers rely.
        self.each = [part.as_strided(p.shape, torch.empty_like(p).stride()) for p, part in parts]
        self.whole = View.keeping(self.flat, Origin.OWN)
        self.new_state: dict[Tensor, dict[str, Tensor]] = {}  # For parameters that had none.


def _lower(
    b: Builder, loss: View, values: list[View], gradients: list[View | None], details: Any
) -> None:
    optimizer, parameters, limits, norm = details()
    if optimizer not in b.gradients:
        b.gradients[optimizer] = _Gradients(parameters)
    room: _Gradients = b.gradients[optimizer]
    for tensor, gradient in zip(room.each, gradients, strict=True):
        b.write(View.of(tensor, room.whole.memory), gradient or 0)
    shown = {
        p: own for p, own, found in zip(parameters, room.each, gradients, strict=True) if found
    }
    show = _gradient_setter(optimizer, shown)
    clipping = kernels.Clipping(size=len(room.flat), gradients=room.flat.data_ptr())
    clipping.norm_before, vars(clipping)["kept_alive"] = norm.ctypes.data, norm
    b.after_users_code += [show, _follower(limits, functools.partial(_set_limits, clipping))]

    value = torch.zeros((), dtype=FLOAT)  # In one place, since each plan of the tape has this job.
    b.write(kept_loss := View.keeping(value, Origin.OWN), b.contiguous(loss).reshape())
    clipping.loss = value.data_ptr()

    def refuse() -> None:
        raise NotFinite.at(value.item())

    def add(label: str, outputs: list[View], inputs: list[View], plan: Any) -> None:
        b.add(Step("own", label, outputs, inputs, {"plan": plan}, is_effect=True))

    clipped = Plan(Call(kernels.clip, clipping), refuse)
    add("clip", [room.whole], [kept_loss, room.whole], lambda *_: clipped)
    if is_plain_adam(optimizer):
        job = _adam_job(b, optimizer, shown)
        threads = len(room.flat) // ITEMS_PER_THREAD
        add("count steps", [], [], lambda *_: Plan(Call(kernels.count_steps, job)))
        add("adam", values, [room.whole], lambda *_: Plan(Call(kernels.adam_step, job, threads)))
    else:
        as_it_is = Plan(None, functools.partial(_step_in_place, optimizer, parameters, show))
        add(f"torch: {type(optimizer).__name__}.step", values, [room.whole], lambda *_: as_it_is)
        b.forget_results()


def _gradient_setter(optimizer: Optimizer, gradients: dict[Tensor, Tensor]) -> Callable[[], None]:
    parameters = parameters_of(optimizer)
    wanted = [gradients.get(parameter) for parameter in parameters]

    def show() -> None:
        if not all(map(is_, map(_grad_of, parameters), wanted)):
            for parameter, gradient in zip(parameters, wanted, strict=True):
                parameter.grad = gradient

    return show


def _follower(read: Callable[[], Any], apply: Callable[..., None]) -> Callable[[], None]:
    """Passes on what `read` gives, whenever that has changed."""
    seen: tuple[Any, ...] = ()

    def follow() -> None:
        nonlocal seen
        if (current := read()) != seen:
            apply(*current)
            # A tensor or a list may change in place.
            is_plain = not any(isinstance(each, Tensor | list) for each in current)
            seen = current if is_plain else ()

    return follow


def _set_limits(job: kernels.Clipping, max_norm: float | None, max_value: float | None) -> None:
    job.max_norm, job.max_value = max_norm or math.inf, max_value or math.inf


def _set_adam(
    job: kernels.AdamSettings, betas: Any, epsilon: float, decay: float, decoupled: bool
) -> None:
    job.epsilon, (job.beta1, job.beta2) = epsilon, map(float, betas)
    job.coupled_decay, job.decoupled_decay = (0, decay) if decoupled else (decay, 0)


def _rate_of(group: dict[str, Any]) -> float:
    return float(group["lr"])


def _adam_job(b: Builder, optimizer: Optimizer, gradients: dict[Tensor, Tensor]) -> kernels.Adam:
    slots = []
    for group in optimizer.param_groups:
        settings = kernels.AdamSettings(rate=np.zeros(1))
        b.numbers.append((settings.rate, functools.partial(_rate_of, group)))
        read, apply = functools.partial(_settings_of, group), functools.partial(_set_adam, settings)
        b.after_users_code.append(_follower(read, apply))
        for parameter in filter(gradients.__contains__, group["params"]):
            if not (state := optimizer.state.get(parameter)):
                zeros = {"step": torch.zeros((), dtype=FLOAT)}
                zeros |= {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
                state = b.gradients[optimizer].new_state.setdefault(parameter, zeros)
                b.new_state.append((optimizer.state, parameter, state))
            slot = kernels.AdamSlot(size=parameter.numel(), settings=settings)
            slot.values, slot.gradient = parameter.data_ptr(), gradients[parameter].data_ptr()
            slot.mean, slot.square = state["exp_avg"].data_ptr(), state["exp_avg_sq"].data_ptr()
            slot.step = state["step"].data_ptr()
            b.storages += [each.untyped_storage() for each in state.values()]
            slots.append(slot)
    return kernels.Adam(slots=slots)


def _step_in_place(
    optimizer: Optimizer, parameters: list[Tensor], show: Callable[[], None]
) -> None:
    """Some optimizers give a parameter new storage, which the rest of the tape would not see."""
    before = [parameter.data for parameter in parameters]
    show()
    optimizer.step()
    for parameter, home in zip(parameters, before, strict=True):
        if parameter.data_ptr() != home.data_ptr():
            parameter.data = home.copy_(parameter.data)
