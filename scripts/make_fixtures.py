"""Writes the small files with which tests/test_formats.py holds later releases to a format.

Run it with a release, on that release's folder. It adds what is missing and rewrites nothing.
"""

import json
import pickle
import sys
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.logger import Logger

from sb3_extras import (
    OUDDPG,
    PERDQN,
    ACOff,
    DelayedTD3,
    PrioritizedReplayBuffer,
    ResumableCheckpoint,
)

RUNS: list[tuple[Any, str, dict[str, Any]]] = [
    (ACOff, "Pendulum-v1", {"noise_correlation": 0.5, "qf_learning_rate": "lin_1e-3"}),
    (PERDQN, "CartPole-v1", {"action_repeat": 3}),
    (DelayedTD3, "Pendulum-v1", {"prioritized_replay": "lap", "normalize_observations": True}),
    (OUDDPG, "Pendulum-v1", {}),
]
RAINBOW = {"dueling": True, "noisy": True, "n_atoms": 5}
POLICIES: dict[str, tuple[Any, str, dict[str, Any]]] = {
    f"{cls.__name__}-{name}": (cls, env, {"normalize_observations": normalize})
    for cls, env, _ in RUNS
    for name, normalize in {"raw": False, "normalized": True}.items()
}
# These have networks that no run has, so their models are kept too.
MODELS: dict[str, tuple[Any, str, dict[str, Any]]] = {
    "PERDQN-rainbow": (PERDQN, "CartPole-v1", {"policy_kwargs": RAINBOW}),
    "ACOff-discrete": (ACOff, "CartPole-v1", {}),
    "ACOff-dict": (ACOff, "Pendulum-v1", {"policy": "MultiInputPolicy"}),
}


def new_model(cls: Any, env: Any, options: dict[str, Any]) -> Any:
    small = {"policy": "MlpPolicy", "learning_starts": 10, "batch_size": 4, "buffer_size": 24}
    networks = {"policy_kwargs": {"net_arch": [4]} | options.get("policy_kwargs", {})}
    if options.get("policy") == "MultiInputPolicy":
        env = gym.wrappers.TimeAwareObservation(gym.make(env), flatten=False)
    model = cls(env=env, device="cpu", **{"seed": 0} | small | options | networks)
    model.set_logger(Logger(None, []))
    return model


def write_run(folder: Path, cls: Any, env: str, options: dict[str, Any]) -> None:
    model = new_model(cls, env, options)
    if with_demonstrations := hasattr(model, "load_demonstrations"):  # Since format 2.
        model.bc_coef = 0.5
        model.load_demonstrations(new_model(cls, env, {"seed": 1}).learn(8).replay_buffer)
        model.pretrain(2)
    stop = ConvertCallback(lambda *_: model.num_timesteps < 30)
    model.learn(40, [ResumableCheckpoint(folder), stop])
    model.save(folder / "model")
    model.save_replay_buffer(folder / "buffer")
    observations = model.replay_buffer.observations[:, 0]
    expected = {
        "env": env,
        "observations": observations.tolist(),
        "actions": model.predict(observations, deterministic=True)[0].tolist(),
        "rewards": model.replay_buffer.rewards.tolist(),
        "priorities": np.array(getattr(model.replay_buffer, "priorities", [])).tolist(),
        "updates": model._n_updates,
    }
    if with_demonstrations:
        expected["bc_coef"] = model.bc_coef
        expected["demonstrations"] = model.stored_demonstrations().observations.tolist()
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


def write_policy(folder: Path, cls: Any, env: str, options: dict[str, Any]) -> None:
    model = new_model(cls, env, options).learn(24)
    observations = model.replay_buffer.observations
    if isinstance(observations, dict):
        observations = {key: values[:, 0] for key, values in observations.items()}
    else:
        observations = observations[:, 0]
    # A barely trained network gives much the same action for every observation.
    while len(np.unique(actions := model.predict(observations, deterministic=True)[0])) < 2:
        for parameter in model.policy.parameters():
            torch.nn.init.normal_(parameter)
    folder.mkdir(parents=True)
    torch.save(model.policy, folder / "pickled.pt")
    model.policy.save(folder / "saved.pt")
    if folder.name in MODELS:
        model.save(folder / "model")
    expected = {"observations": observations, "actions": actions}
    (folder / "expected.json").write_text(json.dumps(expected, default=np.ndarray.tolist) + "\n")


def write_image_buffer(path: Path) -> None:
    space = gym.spaces.Dict(image=gym.spaces.Box(0, 255, (2, 12, 12), np.uint8))
    buffer, zero = PrioritizedReplayBuffer(4, space, gym.spaces.Discrete(2), "cpu"), np.zeros(1)
    frames = np.arange(4 * 144).astype(np.uint8).reshape(1, 4, 12, 12)
    for step in range(2):
        obs, next_obs = ({"image": frames[:, at : at + 2]} for at in (step, step + 1))
        buffer.add(obs, next_obs, zero, zero, zero, [{}])
    path.write_bytes(pickle.dumps(buffer, protocol=5))


def write_missing(root: Path) -> None:
    for run in RUNS:
        if not (folder := root / run[0].__name__).exists():
            write_run(folder, *run)
    for name, recipe in (POLICIES | MODELS).items():
        if not (folder := root / "policies" / name).exists():
            write_policy(folder, *recipe)
    if not (file := root / "images.pkl").exists():
        write_image_buffer(file)


if __name__ == "__main__":
    write_missing(Path(sys.argv[1]))
