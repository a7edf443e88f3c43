"""Optuna search spaces for `--optimize`.

`--trial-id` rebuilds a trial's arguments from its stored parameters alone. So each space only
suggests parameters, and one converter turns them into arguments for both uses.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from stable_baselines3.common.noise import NormalActionNoise

if TYPE_CHECKING:
    from optuna import Trial

_NETWORKS = {"small": [64, 64], "medium": [128, 128], "large": [256, 256]}
_POLICY_PARAMETERS = ("dueling", "layer_norm")


def _suggest_acoff(trial: "Trial", n_actions: int) -> None:
    _suggest_actor_critic(trial)
    trial.suggest_categorical("baseline", ["value", "mean"])
    trial.suggest_categorical("n_action_samples", [4, 8, 16])
    if n_actions:  # The zoo passes 0 for every action space but a Box.
        trial.suggest_float("noise_correlation", 0.0, 0.95)


def _suggest_per_dqn(trial: "Trial", n_actions: int) -> None:
    trial.suggest_categorical("train_freq", [1, 2, 4, 8])
    trial.suggest_int("target_update_interval", 10, 5_000, log=True)
    trial.suggest_float("exploration_fraction", 0.02, 0.5)
    trial.suggest_float("exploration_final_eps", 0.005, 0.2, log=True)
    trial.suggest_categorical("ez_greedy", [False, True])
    trial.suggest_categorical("dueling", [False, True])


def _suggest_delayed_td3(trial: "Trial", n_actions: int) -> None:
    _suggest_actor_critic(trial)
    trial.suggest_int("policy_delay", 1, 4)
    trial.suggest_float("target_policy_noise", 0.05, 0.4)
    trial.suggest_float("noise_std", 0.05, 0.5)


def _suggest_ou_ddpg(trial: "Trial", n_actions: int) -> None:
    _suggest_actor_critic(trial)
    trial.suggest_float("noise_scale", 0.25, 2.5, log=True)
    trial.suggest_float("noise_decay", 1e-6, 1e-4, log=True)
    trial.suggest_float("noise_floor", 0.01, 0.25, log=True)


def _suggest_actor_critic(trial: "Trial") -> None:
    trial.suggest_float("qf_learning_rate", 1e-4, 3e-3, log=True)
    trial.suggest_float("tau", 0.002, 0.05, log=True)
    trial.suggest_categorical("layer_norm", [False, True])


def _sample(
    suggest_own: Callable[["Trial", int], None],
    trial: "Trial",
    n_actions: int,
    n_envs: int,
    additional_args: dict[str, Any],
) -> dict[str, Any]:
    trial.suggest_float("learning_rate", 5e-5, 3e-3, log=True)
    trial.suggest_float("one_minus_gamma", 0.001, 0.05, log=True)
    trial.suggest_categorical("batch_size", [32, 64, 128, 256])
    trial.suggest_categorical("net_arch", list(_NETWORKS))
    if not additional_args.get("using_her_replay_buffer"):  # HER has no windows or priorities.
        trial.suggest_int("n_steps", 1, 5)
        if trial.suggest_categorical("prioritized_replay", [False, True]):
            trial.suggest_float("priority_alpha", 0.2, 0.8)
            trial.suggest_float("priority_beta", 0.2, 0.8)
    suggest_own(trial, n_actions)
    arguments = _convert(trial.params)
    if arguments.pop("noise_type", None):  # The zoo reads these two keys before a study only.
        sigma = np.full(n_actions, arguments.pop("noise_std"))
        arguments["action_noise"] = NormalActionNoise(np.zeros(n_actions), sigma)
    return arguments


def _convert(parameters: dict[str, Any]) -> dict[str, Any]:
    arguments = dict(parameters)
    arguments["gamma"] = 1 - arguments.pop("one_minus_gamma")
    arguments["policy_kwargs"] = {
        "net_arch": list(_NETWORKS[arguments.pop("net_arch")]),
        **{name: arguments.pop(name) for name in _POLICY_PARAMETERS if name in arguments},
    }
    # A searched value must not be paired with what the YAML entry chose for another one.
    if arguments.get("prioritized_replay") is False:
        arguments |= dict.fromkeys(("priority_alpha", "priority_beta", "priority_eps"))
    if "train_freq" in arguments:
        arguments["gradient_steps"] = 1
    if "noise_std" in arguments:
        arguments["noise_type"] = "normal"
    return arguments


SAMPLERS: dict[str, Any] = {
    "acoff": functools.partial(_sample, _suggest_acoff),
    "per_dqn": functools.partial(_sample, _suggest_per_dqn),
    "delayed_td3": functools.partial(_sample, _suggest_delayed_td3),
    "ou_ddpg": functools.partial(_sample, _suggest_ou_ddpg),
}
CONVERTERS: dict[str, Any] = dict.fromkeys(SAMPLERS, _convert)
