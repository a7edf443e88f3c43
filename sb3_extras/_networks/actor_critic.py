"""The options that the actor-critics' policies have in common."""

from typing import ClassVar

from torch import nn

from sb3_extras._checks import check_choice, whole_number
from sb3_extras._networks.norms import BatchNorm, add_norms
from sb3_extras._networks.policy import ExtrasPolicy

# With the network that each goes into.
NORM_OPTIONS = {"layer_norm": "qf", "batch_norm": "qf", "actor_layer_norm": "pi"}
_SMALL_START = 0.1


class ActorCriticPolicy(ExtrasPolicy):
    _architecture_names: ClassVar[tuple[str, ...]] = (
        *("n_critics", "layer_norm", "batch_norm", "actor_layer_norm"),
        *("unit_weights", "n_atoms", "averaged"),
    )
    _acting = "actor"

    batch_norm: bool
    actor_layer_norm: bool

    def _take_options(self, n_critics: int, n_atoms: int, **switches: bool) -> None:
        self.n_critics = whole_number("n_critics", n_critics, 1)
        self.n_atoms = whole_number("n_atoms", n_atoms, 1)
        for name, value in switches.items():
            check_choice(name, value, (True, False))
            setattr(self, name, value)
        if switches["layer_norm"] and self.batch_norm:
            raise ValueError("A critic has one kind of norm: choose layer_norm or batch_norm")

    def _critic_norm(self) -> type[nn.Module] | None:
        return BatchNorm if self.batch_norm else nn.LayerNorm if self.layer_norm else None

    def _as_actor(self, layers: nn.Sequential) -> nn.Sequential:
        """Normalised units are large, and without a small last layer so are the first actions."""
        if self.actor_layer_norm:
            last = [each for each in add_norms(layers, nn.LayerNorm) if type(each) is nn.Linear][-1]
            last.weight.data *= _SMALL_START
            last.bias.data.zero_()
        return layers
