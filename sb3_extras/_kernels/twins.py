"""Passes of several networks of one shape, such as twin critics."""

import numpy as np

from sb3_extras._kernels.jit import kernel_part
from sb3_extras._kernels.native import Machine, Team, own_share, run
from sb3_extras._kernels.network import Network, backward, forward
from sb3_extras._kernels.struct import Flags, Struct


class Twins(Struct):
    each: list[Network]
    backwards: Flags  # Which way the running pass goes.
    team: Team


def plan_twins(machine: Machine, networks: list[Network]) -> Twins:
    team = Team.of(machine, _pass_share, Twins, len(networks))
    return Twins(each=networks, backwards=np.zeros(1, np.bool_), team=team)


@kernel_part
def pass_each(twins: Twins, backwards: bool) -> None:
    """Threads take whole networks if that keeps them all busy, since then they share no data."""
    twins.backwards[0] = backwards
    if len(twins.each) % twins.team.machine.max_threads == 0:
        run(twins.team, twins)
    else:
        for k in range(len(twins.each)):
            _pass(twins.each[k], backwards)


def _pass_share(twins: Twins) -> None:
    start, stop = own_share(twins.team, len(twins.each))
    for k in range(start, stop):
        _pass(twins.each[k], twins.backwards[0])


@kernel_part
def _pass(network: Network, backwards: bool) -> None:
    if backwards:
        backward(network)
    else:
        forward(network)
