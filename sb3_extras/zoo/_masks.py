"""The zoo calls `predict` without action masks. These stand in for its parts, and pass them."""

import functools
from collections import ChainMap
from types import SimpleNamespace
from typing import Any

from rl_zoo3 import callbacks, utils
from sb3_contrib.common.maskable.utils import get_action_masks
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_extras._acting.collector import has_masks
from sb3_extras._algorithms import ALGORITHMS
from sb3_extras._base.algorithm import ExtrasAlgorithm


class _Player:
    """The model, with the present masks of `env` in every `predict`."""

    def __init__(self, model: ExtrasAlgorithm, env: VecEnv) -> None:
        self._model, self._env = model, env

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        kwargs["action_masks"] = get_action_masks(self._env)
        return self._model.predict(*args, **kwargs)


def _playing_in(env: VecEnv, model: Any) -> Any:
    takes_masks = isinstance(model, ExtrasAlgorithm) and model._actions.n_choices
    return _Player(model, env) if takes_masks and has_masks(env) else model


class MaskedEvalCallback(EvalCallback):
    def on_step(self) -> bool:
        model = self.model
        if self.eval_freq > 0 and (self.n_calls + 1) % self.eval_freq == 0:
            self.model = _playing_in(self.eval_env, model)
        try:
            return super().on_step()
        finally:
            self.model = model


class MaskedTrialEvalCallback(MaskedEvalCallback, callbacks.TrialEvalCallback):
    pass


def _evaluator(stock: type, masked: type, env: VecEnv, *args: Any, **kwargs: Any) -> BaseCallback:
    return (masked if has_masks(env) else stock)(env, *args, **kwargs)


def names_for_training() -> dict[str, Any]:
    """To lay over those of the experiment manager's module."""
    pairs = (
        (EvalCallback, MaskedEvalCallback),
        (callbacks.TrialEvalCallback, MaskedTrialEvalCallback),
    )
    return {stock.__name__: functools.partial(_evaluator, stock, masked) for stock, masked in pairs}


def names_for_playback() -> dict[str, Any]:
    """To lay over those of a script that makes a test env, and then loads a model to play in it."""
    make_env, algorithms, envs = utils.create_test_env, utils.ALGOS, list[VecEnv]()

    def create_test_env(*args: Any, **kwargs: Any) -> VecEnv:
        envs[:] = [make_env(*args, **kwargs)]
        return envs[0]

    def load(name: str, *args: Any, **kwargs: Any) -> Any:
        return _playing_in(envs.pop(), algorithms[name].load(*args, **kwargs))

    loaders = {name: SimpleNamespace(load=functools.partial(load, name)) for name in ALGORITHMS}
    return {"create_test_env": create_test_env, "ALGOS": ChainMap[str, Any](loaders, algorithms)}
