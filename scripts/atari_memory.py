"""Prints the bytes that a training PERDQN's buffer takes per transition on Atari Breakout.

It needs `pip install ale-py opencv-python-headless`, and exits with 1 above 8,000 bytes.
"""

import gc
import tracemalloc

import ale_py
import gymnasium as gym
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_extras import PERDQN

TRANSITIONS = 3000
MOST_BYTES = 8000


def bytes_per_transition(transitions: int) -> int:
    """What is freed with the buffer, after training under SB3's Atari wrappers."""
    gym.register_envs(ale_py)
    env = VecFrameStack(make_atari_env("BreakoutNoFrameskip-v4", seed=0), 4)
    PERDQN("CnnPolicy", env, buffer_size=100, batch_size=2).learn(110)  # Loads the kernels.
    tracemalloc.start()
    model = PERDQN("CnnPolicy", env, buffer_size=transitions, batch_size=32, train_freq=32, seed=0)
    buffer = model.learn(transitions + 500).replay_buffer
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    vars(buffer).clear()
    freed = held - tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return round(freed / transitions)


if __name__ == "__main__":
    each = bytes_per_transition(TRANSITIONS)
    print(f"{each:,} bytes per transition")
    raise SystemExit(0 if 0 < each <= MOST_BYTES else 1)
