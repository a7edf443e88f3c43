"""The program that trains one contestant, and times its rounds on request.

It is run as a file and imports neither torch nor this package at the top: it may have to load
another checkout of the package, and RLtools refuses to load MKL beside torch.
"""

import contextlib
import importlib
import inspect
import io
import os
import pickle
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from threadpoolctl import threadpool_limits

if TYPE_CHECKING:
    from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
    from stable_baselines3.common.vec_env import VecEnv

_WHOLE_CYCLE = 6  # Of updates, for an actor that takes every second or every third.


def pin_to(cores: list[int]) -> None:
    """Every thread of this process, since JAX's and BLAS's pools ignore torch's setting."""
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(len(cores))
    for thread in Path("/proc/self/task").glob("*"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)


def make_env(name: str) -> "gym.Env | VecEnv":
    """An Atari game gets SB3's wrappers, and stacks of four frames."""
    if name.startswith("MinAtar/") and name not in gym.registry:
        importlib.import_module("minatar.gym").register_envs()
    if "NoFrameskip" not in name:
        return gym.make(name)
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    importlib.import_module("ale_py")  # Registers the games.
    return VecFrameStack(make_atari_env(name, seed=0), 4)


def _updates(model: "OffPolicyAlgorithm") -> int:
    return int(model.logger.name_to_value["train/n_updates"])


def microseconds_per_step(model: "OffPolicyAlgorithm", steps: int, callback: Any = None) -> float:
    """For a model that has begun to update. Raises unless it makes every update that is due."""
    steps_before, updates_before = model.num_timesteps, _updates(model)
    start = time.perf_counter()
    model.learn(steps, callback, reset_num_timesteps=False)
    if type(model).__module__.startswith("sbx"):  # JAX returns before its work is done.
        importlib.import_module("jax").block_until_ready(model.policy.qf_state)
    seconds, taken = time.perf_counter() - start, model.num_timesteps - steps_before
    due = taken * model.gradient_steps / model.train_freq.frequency  # type: ignore[union-attr]
    if (updates := _updates(model) - updates_before) != due:
        raise RuntimeError(f"{type(model).__name__} made {updates} updates in {taken} steps")
    return seconds / taken * 1e6


class Trainer:
    """A library with SB3's interface. Another checkout is one, so this uses only what is public."""

    def __init__(self, module: str, name: str, env: str, settings: dict[str, Any]) -> None:
        algorithm = getattr(importlib.import_module(module), name)
        known = inspect.signature(algorithm).parameters  # An older one lacks parts that are off.
        settings = {
            key: each for key, each in settings.items() if key in known or each is not False
        }
        self._model = algorithm(env=make_env(env), **settings)

    def train(self, steps: int, cores: list[int]) -> None:
        pin_to(cores)
        self._model.learn(steps, reset_num_timesteps=False)

    def use_backend(self, backend: str) -> None:
        self._model.backend = backend

    def time(self, steps: int) -> float:
        return microseconds_per_step(self._model, steps)

    def time_with_callback(self, steps: int) -> float:
        from stable_baselines3.common.callbacks import CheckpointCallback

        never_saving = CheckpointCallback(save_freq=steps + 1, save_path=os.curdir)
        return microseconds_per_step(self._model, steps, never_saving)

    def dense_floor(self, core: int) -> float:
        """Microseconds for one update's matrix products alone, at BLAS's rate on large ones."""
        from torch.utils.flop_counter import FlopCounterMode

        pin_to([core])
        self.use_backend("torch")
        with FlopCounterMode(display=False) as counter:
            self._model.train(_WHOLE_CYCLE)
        left, right, out = np.ones((3, 512, 512), np.float32)
        seconds = []
        with threadpool_limits(1):
            for _ in range(20):
                start = time.perf_counter()
                np.dot(left, right, out=out)
                seconds.append(time.perf_counter() - start)
        return (
            counter.get_total_flops()
            / _WHOLE_CYCLE
            / (2 * 512**3)
            * float(np.median(seconds))
            * 1e6
        )


def _with_unit_actions(name: str) -> gym.Env:
    """RLtools takes actions in [-1, 1] only. An env that has them is spared the wrapper."""
    env = gym.make(name)
    space = env.action_space
    if isinstance(space, gym.spaces.Box) and ((space.low != -1) | (space.high != 1)).any():
        env = gym.wrappers.RescaleAction(env, np.float32(-1), np.float32(1))
    env.reset(seed=0)
    return env


class RLtoolsTrainer:
    """RLtools compiles a training loop for its settings, and keeps it for later runs."""

    def __init__(self, name: str, env: str, settings: dict[str, Any]) -> None:
        algorithm = getattr(importlib.import_module("rltools"), name)
        with contextlib.redirect_stdout(io.StringIO()) as said:
            try:
                loop = algorithm(lambda: _with_unit_actions(env), **settings)
            except Exception as error:  # It raises the base class, and prints the cause.
                raise RuntimeError(
                    f"{said.getvalue()[-2000:]}\nRLtools could not be built with BLAS. It needs a "
                    "C++ compiler, and either `pip install rltools[mkl]` or OpenBLAS's headers."
                ) from error
        self._state = loop.State(0)
        shape = _with_unit_actions(env).observation_space.shape or ()
        self._probes = np.random.default_rng(0).normal(0, 0.3, (16, *shape)).astype(np.float32)

    def _actions(self) -> list[list[float]]:
        return [self._state.action(observation).tolist() for observation in self._probes]

    def train(self, steps: int, cores: list[int]) -> None:
        pin_to(cores)
        for _ in range(steps):
            self._state.step()

    def time(self, steps: int) -> float:
        step, before = self._state.step, self._actions()
        start = time.perf_counter()
        for _ in range(steps):
            step()
        seconds = time.perf_counter() - start
        if self._actions() == before:  # It does not tell how many updates it made.
            raise RuntimeError(f"RLtools did not update its policy in {steps} steps")
        return seconds / steps * 1e6


def _serve() -> None:
    """The first request makes a trainer, and each later one calls a method of it."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # What a library prints must not join the replies.
    kind, arguments = pickle.load(sys.stdin.buffer)
    trainer = {"sb3": Trainer, "rltools": RLtoolsTrainer}[kind](*arguments)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        method, arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(getattr(trainer, method)(*arguments), replies)
        replies.flush()


if __name__ == "__main__":
    sys.path[0] = sys.argv[1]  # The folder whose sb3_extras is meant.
    _serve()
