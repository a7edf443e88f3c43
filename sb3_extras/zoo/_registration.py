"""Adds our algorithms to the zoo's tables, which is all the plugin interface that it has."""

import argparse
import sys
from pathlib import Path

from sb3_extras._algorithms import ALGORITHMS
from sb3_extras.zoo._search_spaces import CONVERTERS, SAMPLERS

_SETTINGS = Path(__file__).parent / "hyperparams"


def register() -> Path:
    """Make `acoff`, `per_dqn`, `delayed_td3` and `ou_ddpg` known to `rl_zoo3`.

    Call it before the zoo's `train()` or `enjoy()`. The zoo learns of a settings file from the
    command line only, so in a script named `train*.py` this also adds `--conf-file` to `sys.argv`,
    if one of our algorithms would otherwise have none.

    :return: the folder of our settings files, `acoff.yml` and so on.
    """
    add_to_tables()
    if Path(sys.argv[0]).name.startswith("train"):
        sys.argv[1:] = with_settings_file(sys.argv[1:])
    return _SETTINGS


def add_to_tables() -> None:
    try:
        from rl_zoo3 import hyperparams_opt, utils
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'{error}. For the RL Zoo, run in a clone of sb3-extras: pip install ".[zoo]"',
            name=error.name,
        ) from error
    utils.ALGOS.update({name: algorithm.cls for name, algorithm in ALGORITHMS.items()})
    hyperparams_opt.HYPERPARAMS_SAMPLER.update(SAMPLERS)
    hyperparams_opt.HYPERPARAMS_CONVERTER.update(CONVERTERS)


def with_settings_file(arguments: list[str]) -> list[str]:
    """The arguments of `train`, with our file unless they name one or the zoo has its own."""
    import rl_zoo3

    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--algo")
    parser.add_argument("-conf", "--conf-file")
    given, _ = parser.parse_known_args(arguments)
    if given.algo not in ALGORITHMS or given.conf_file:
        return arguments
    package, name = Path(rl_zoo3.__file__).parent, f"{given.algo}.yml"
    zoo_root = package if (package / "hyperparams").is_dir() else package.parent
    if (zoo_root / "hyperparams" / name).is_file():
        return arguments
    return [*arguments, "--conf-file", str(_SETTINGS / name)]
