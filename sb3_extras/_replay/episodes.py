"""Where episodes end in a buffer of any class, and whether it has something to sample."""

from typing import Any

from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.her import HerReplayBuffer

from sb3_extras._replay.uniform import UniformReplayBuffer


def end_episodes(buffer: Any) -> None:
    """The envs were reset, so what is added next does not go on from the newest slot."""
    if isinstance(buffer, UniformReplayBuffer):
        buffer.end_episodes()
    elif isinstance(buffer, ReplayBuffer) and buffer.size():
        newest = buffer.pos - 1
        unfinished = (buffer.dones[newest] == 0).nonzero()[0]
        if isinstance(buffer, HerReplayBuffer | NStepReplayBuffer):
            buffer.dones[newest, unfinished] = buffer.timeouts[newest, unfinished] = 1
        elif buffer.optimize_memory_usage:  # The next `add` overwrites their next observations.
            buffer.dones[newest] = 1
        if isinstance(buffer, HerReplayBuffer):
            for env in (buffer._current_ep_start != buffer.pos).nonzero()[0].tolist():
                buffer._compute_episode_length(env)


def samples_episodes(buffer: Any) -> bool:
    return HerReplayBuffer in type(buffer).__mro__  # Quicker than `isinstance` on an ABC.


def awaits_episode(buffer: Any) -> bool:
    """HER samples whole episodes only. It has none at first, and may overwrite its only one."""
    if not samples_episodes(buffer):
        return False
    lengths, before_newest = buffer.ep_length, buffer.ep_start[buffer.pos - 1, 0] - 1
    return not (lengths[before_newest, 0] or lengths[: buffer.size()].any())


def can_be_sampled(buffer: ReplayBuffer) -> bool:
    return buffer.size() > 0 and not awaits_episode(buffer)
