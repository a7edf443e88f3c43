"""What tells a healthy run from a failing one. docs/troubleshooting.md reads these figures."""

import contextlib
from collections.abc import Iterator

from torch import Tensor, nn

from sb3_extras._tape.support import ACTIVATIONS

_SATURATED = 0.99


def of_actions(greedy: Tensor, n_amounts: int) -> dict[str, float]:
    """`greedy` has the policy's flat, deterministic action for each row."""
    figures, amounts, choices = {}, greedy[:, :n_amounts], greedy[:, n_amounts:].long()
    if n_amounts:
        figures["saturated_share"] = (amounts.abs() > _SATURATED).float().mean().item()
    if choices.shape[1]:
        most = sum(column.bincount().max().item() for column in choices.T)
        figures["greedy_action_share"] = most / choices.numel()
    return figures


class DeadUnits:
    """A unit, or a convolution's channel, is dead if its activation gives 0 for every row."""

    def __init__(self) -> None:
        self._alive: dict[tuple[nn.Module, int], Tensor] = {}

    @contextlib.contextmanager
    def watching(self, networks: list[nn.Module]) -> Iterator[None]:
        layers = {x: None for each in networks for x in each.modules() if type(x) in ACTIVATIONS}
        with contextlib.ExitStack() as hooks:
            for layer in layers:
                hooks.enter_context(layer.register_forward_hook(self._note))
            yield

    def _note(self, layer: nn.Module, _: object, outputs: Tensor) -> None:
        if outputs.ndim in (2, 4):
            alive = outputs.abs().amax(dim=(0, *range(2, outputs.ndim))) > 0
            key = layer, len(alive)
            self._alive[key] = alive | self._alive[key] if key in self._alive else alive

    @property
    def share(self) -> float:
        total = sum(map(len, self._alive.values()))
        return (total - sum(int(each.sum()) for each in self._alive.values())) / max(total, 1)
