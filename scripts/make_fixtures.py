"""Writes the small files with which tests/test_formats.py holds later releases to a format.

Run it once for each new format, into a new folder. Never rewrite an existing one.
"""

import json
import pickle
import sys
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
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


def write_run(folder: Path, cls: Any, env: str, options: dict[str, Any]) -> None:
    small = {"learning_starts": 10, "batch_size": 4, "buffer_size": 24}
    model = cls("MlpPolicy", env, seed=0, policy_kwargs={"net_arch": [4]}, **small, **options)
    model.set_logger(Logger(None, []))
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
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


def write_image_buffer(path: Path) -> None:
    space = gym.spaces.Dict(image=gym.spaces.Box(0, 255, (2, 12, 12), np.uint8))
    buffer, zero = PrioritizedReplayBuffer(4, space, gym.spaces.Discrete(2), "cpu"), np.zeros(1)
    frames = np.arange(4 * 144).astype(np.uint8).reshape(1, 4, 12, 12)
    for step in range(2):
        obs, next_obs = ({"image": frames[:, at : at + 2]} for at in (step, step + 1))
        buffer.add(obs, next_obs, zero, zero, zero, [{}])
    path.write_bytes(pickle.dumps(buffer, protocol=5))


if __name__ == "__main__":
    root = Path(sys.argv[1])
    root.mkdir(parents=True)
    for run in RUNS:
        write_run(root / run[0].__name__, *run)
    write_image_buffer(root / "images.pkl")
