"""Chooses between the fused and the torch update, again whenever the model is changed."""

import logging
from typing import TYPE_CHECKING

from torch import nn

from sb3_extras._checks import check_choice
from sb3_extras._kernels.pacing import ThreadPacer
from sb3_extras._kernels.support import Unsupported, Watch
from sb3_extras._learning.fused_update import FusedUpdate

if TYPE_CHECKING:
    from sb3_extras._base.algorithm import ExtrasAlgorithm

_log = logging.getLogger("sb3_extras")

# Above this many parameters, targets included, a GPU is likely to beat one core.
_LARGEST_FOR_CPU = 2_000_000


class Backend:
    def __init__(self, model: "ExtrasAlgorithm") -> None:
        self._model = model
        self._announced: set[str] = set()
        self._seen: tuple[object, ...] = ()
        self._watch: Watch | None = None
        self._fuses = False
        # Set if the networks are fully understood, whichever backend runs: their ReLU layers.
        self.plain_relus: list[nn.ReLU] | None = None
        self.update: FusedUpdate | None = None
        self.pacer = ThreadPacer()

    def __getstate__(self) -> dict[str, object]:
        """A copy of the model must plan views of its own."""
        return vars(Backend(self._model))

    def _obstacle(self) -> str | None:
        try:
            self._model._fused_class.check(self._model)
        except Unsupported as reason:
            return str(reason)
        return None

    def suits_cpu(self) -> bool:
        size = sum(parameter.numel() for parameter in self._model.policy.parameters())
        return self._model.backend != "torch" and size < _LARGEST_FOR_CPU and not self._obstacle()

    def _look(self) -> tuple[object, ...]:
        model = self._model
        buffer = vars(model).get("replay_buffer")
        return model.backend, model.policy, buffer, model._generator, model._optimizers()

    def fuses(self) -> bool:
        if self._look() == self._seen and not (self._watch and self._watch.changed()):
            return self._fuses
        model = self._model
        check_choice("backend", model.backend, ("auto", "fused", "torch"))
        self.update, self._fuses, self._seen = None, False, ()
        obstacle = self._obstacle()
        relus = [module for module in model.policy.modules() if type(module) is nn.ReLU]
        self.plain_relus = None if obstacle else relus
        if model.backend != "torch":
            if obstacle is None and (device := model.policy.device).type != "cpu":
                obstacle = f"the device is {device}"
            if obstacle and model.backend == "fused":
                raise ValueError(f'backend="fused" is not possible, because {obstacle}')
            if obstacle and obstacle not in self._announced:
                self._announced.add(obstacle)
                _log.warning("%s uses the torch backend: %s.", type(model).__name__, obstacle)
            self._fuses = not obstacle
        self._remember()
        return self._fuses

    def _remember(self) -> None:
        self._seen = self._look()
        self._watch = Watch(self._model.policy, [*self._model._optimizers().values()])

    def current(self, batch_size: int) -> FusedUpdate | None:
        """The fused update with fresh views, or None if torch is to run."""
        if not self.fuses():
            return None
        if self.update is None or self.update.batch_size != batch_size or self.update.outdated():
            self.update = self._model._fused_class(self._model, batch_size)
            self._remember()  # Planning has allocated the buffer and Adam's state.
        return self.update
