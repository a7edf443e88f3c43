"""Adds our algorithms to the zoo's tables, and gives its `train` another experiment manager."""

import argparse
import contextlib
import importlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sb3_extras._algorithms import ALGORITHMS, SETTINGS_FOLDER
from sb3_extras._input.errors import InputError
from sb3_extras._input.games import add_games_named_in
from sb3_extras.zoo._search_spaces import CONVERTERS, SAMPLERS

if TYPE_CHECKING:
    from rl_zoo3.exp_manager import ExperimentManager

NewManager = Callable[..., "ExperimentManager"]


def register() -> Path:
    """Make `acoff`, `per_dqn`, `delayed_td3` and `ou_ddpg` known to `rl_zoo3`.

    Call it before the zoo's `train()` or `enjoy()`. For these four, `train()` then takes our
    settings file, unless `--conf-file` names one or the zoo has its own.

    :return: the folder of our settings files, `acoff.yml` and so on.
    """
    add_to_tables()
    script = vars(importlib.import_module("rl_zoo3.train"))
    if not isinstance(script["ExperimentManager"], _WithOurSettings):
        script["ExperimentManager"] = _WithOurSettings(script["ExperimentManager"])
    return SETTINGS_FOLDER


@dataclass(frozen=True)
class _WithOurSettings:
    manager: NewManager  # the zoo's, or one that the user's script put there

    def __call__(
        self, args: argparse.Namespace, algo: str, *rest: Any, config: str | None, **options: Any
    ) -> "ExperimentManager":
        return self.manager(
            args, algo, *rest, config=config or default_settings_file(algo), **options
        )


def add_to_tables() -> None:
    try:
        from rl_zoo3 import exp_manager, hyperparams_opt, utils

        from sb3_extras.zoo import _masks
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'{error}. For the RL Zoo, run in a clone of sb3-extras: pip install ".[zoo]"',
            name=error.name,
        ) from error
    utils.ALGOS.update({name: algorithm.cls for name, algorithm in ALGORITHMS.items()})
    hyperparams_opt.HYPERPARAMS_SAMPLER.update(SAMPLERS)
    hyperparams_opt.HYPERPARAMS_CONVERTER.update(CONVERTERS)
    vars(exp_manager).update(_masks.names_for_training())
    vars(importlib.import_module("rl_zoo3.enjoy")).update(_masks.names_for_playback())


def add_named_games(arguments: list[str]) -> None:
    try:
        add_games_named_in(" ".join(arguments))
    except InputError as error:
        argparse.ArgumentParser("sb3-extras", usage=argparse.SUPPRESS).error(str(error))


@contextlib.contextmanager
def replaced_in(module: str, **names: Any) -> Iterator[None]:
    """The zoo's scripts take no arguments: they use what their modules name."""
    namespace = vars(importlib.import_module(module))
    previous = {name: namespace[name] for name in names}
    namespace.update(names)
    try:
        yield
    finally:
        namespace.update(previous)


def default_settings_file(algorithm: str) -> str | None:
    """Our file for one of our algorithms, unless the zoo has its own."""
    import rl_zoo3

    package, name = Path(rl_zoo3.__file__).parent, f"{algorithm}.yml"
    zoo_root = package if (package / "hyperparams").is_dir() else package.parent
    if algorithm not in ALGORITHMS or (zoo_root / "hyperparams" / name).is_file():
        return None
    return str(SETTINGS_FOLDER / name)
