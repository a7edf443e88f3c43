"""The one table of our algorithms, for the commands."""

from pathlib import Path
from typing import NamedTuple

from stable_baselines3 import DDPG, DQN, TD3
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_extras._base.algorithm import ExtrasAlgorithm
from sb3_extras.acoff import ACOff
from sb3_extras.delayed_td3 import DelayedTD3
from sb3_extras.ou_ddpg import OUDDPG
from sb3_extras.per_dqn import PERDQN


class Algorithm(NamedTuple):
    cls: type[ExtrasAlgorithm]
    stock: type[OffPolicyAlgorithm] | None  # the stock class whose files it loads


# By the name that the zoo and the suites use.
ALGORITHMS = {
    "acoff": Algorithm(ACOff, None),
    "per_dqn": Algorithm(PERDQN, DQN),
    "delayed_td3": Algorithm(DelayedTD3, TD3),
    "ou_ddpg": Algorithm(OUDDPG, DDPG),
}
SETTINGS_FOLDER = Path(__file__).parent / "zoo" / "hyperparams"  # holds NAME.yml for each

# The class that loads a file, by the name of the class that saved it.
LOADERS = {
    saver.__name__: algorithm.cls
    for algorithm in ALGORITHMS.values()
    for saver in (algorithm.cls, algorithm.stock)
    if saver is not None
}
