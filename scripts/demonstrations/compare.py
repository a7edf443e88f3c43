"""The runs of one task and seed: each learner offline, and then online with and without data."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gymnasium as gym
import minari
from gymnasium import spaces
from stable_baselines3.common.logger import Logger

from scripts.demonstrations import peers
from scripts.demonstrations.tasks import NET_ARCH, QUALITIES, Task, policy_of, score

Result = dict[str, Any]
_STEPS_WITH_DATA = 1 / 3  # Of the budget without it.


def runs(task: Task, seed: int) -> Iterator[tuple[str, Callable[[], Result]]]:
    """By name, as LEARNER-DATA."""
    is_box = isinstance(gym.make(task.env).action_space, spaces.Box)
    for quality in QUALITIES:
        for cls in task.learners:
            yield f"{cls.__name__}-{quality}", partial(_ours, task, seed, quality, cls)
        yield f"cloning-{quality}", partial(_peer, task, seed, quality, peers.cloning)
        if is_box:
            yield f"d3rlpy-{quality}", partial(_peer, task, seed, quality, peers.iql)
    for cls in task.online_learners:
        yield f"{cls.__name__}-none", partial(_from_scratch, task, seed, cls)


def _model(task: Task, seed: int, cls: Any) -> Any:
    env, networks = gym.make(task.env), {"net_arch": NET_ARCH}
    model = cls("MlpPolicy", env, seed=seed, policy_kwargs=networks)
    model.set_logger(Logger(None, []))
    return model


def _curve(task: Task, model: Any, steps: int) -> dict[int, float]:
    curve = {}

    def evaluate(*_: object) -> bool:
        if model.num_timesteps % task.evaluate_every == 0:
            curve[model.num_timesteps] = score(task.env, policy_of(model), 4 * task.episodes)
        return True

    model.learn(steps, evaluate)
    return curve


def _ours(task: Task, seed: int, quality: str, cls: Any) -> Result:
    model = _model(task, seed, cls).load_demonstrations(task.dataset_id(quality))
    start = time.process_time()
    model.pretrain(task.updates)
    result: Result = {"seconds": time.process_time() - start}
    result["score"] = score(task.env, policy_of(model), 4 * task.episodes)
    if cls in task.online_learners:
        result["curve"] = _curve(task, model, round(_STEPS_WITH_DATA * task.online_steps))
    return result


def _peer(task: Task, seed: int, quality: str, train: Callable[..., peers.Trained]) -> Result:
    dataset = minari.load_dataset(task.dataset_id(quality))
    policy, seconds = train([*map(vars, dataset)], dataset.action_space, task.updates, seed)
    return {"seconds": seconds, "score": score(task.env, policy, 4 * task.episodes)}


def _from_scratch(task: Task, seed: int, cls: Any) -> Result:
    return {"curve": _curve(task, _model(task, seed, cls), task.online_steps)}
