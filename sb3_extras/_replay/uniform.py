"""The replay buffer of all four algorithms. Saved buffers name this module, so it must stay."""

import contextlib
import functools
import math
from collections.abc import Iterator
from operator import attrgetter, is_
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import BaseBuffer, ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize

from sb3_extras._checks import is_library_code
from sb3_extras._kernels.jit import bind
from sb3_extras._replay.memory import check_memory
from sb3_extras._replay.observations import (
    Column,
    SharedFrames,
    fitted,
    fitted_columns,
    new_columns,
    seam_of,
    take_rows,
)
from sb3_extras._replay.rows import RowsOfAll, copy_all, plan_rows
from sb3_extras._replay.samples import Samples
from sb3_extras._replay.windows import (
    Ring,
    Windows,
    discard,
    draw,
    find_ends,
    n_step_returns,
    open_slot,
)
from sb3_extras._spaces import by_key, stored_space, without_key

BUFFER_FORMAT = 1
_CPU = torch.device("cpu")

# The arrays that are indexed by [slot, env], besides the observations: SB3's, and then ours.
_PUBLIC_ARRAYS = ("actions", "rewards", "dones", "timeouts")
ARRAYS = (*_PUBLIC_ARRAYS, "cuts", "unusable", "illegal")
_arrays_of = attrgetter(*ARRAYS, "observations", "next_observations")

_ForDraws = tuple[int, float, float]
_ForReturns = tuple[int, int, float, float, float]


def has_own_reward_scaling(env: VecNormalize | None) -> bool:
    """Whether `n_step_returns`, which scales rewards as SB3 does, cannot stand in for `env`."""
    return env is not None and not is_library_code(env.normalize_reward)


class UniformReplayBuffer(ReplayBuffer):
    """SB3's buffer with n-step returns for every space, action masks and shared image frames."""

    observations: Any
    next_observations: Any
    beta = 0.0
    _recency = 0.0  # The model's `replay_recency`.
    _tapers = False  # Whether older transitions get shorter returns.
    _known_size = 0  # The slots of which the ring knows.
    _generator: np.random.Generator | None = None

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        device: torch.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        n_steps: int = 1,
        gamma: float | None = None,
    ) -> None:
        if buffer_size < 1 or n_steps < 1:
            raise ValueError(f"buffer_size and n_steps must be >= 1, not {buffer_size}, {n_steps}")
        if n_steps > 1 and gamma is None:
            raise ValueError(f"n_steps={n_steps} needs gamma, to discount the rewards")
        # SB3 cannot measure discrete actions of several axes, so it is shown a flat space.
        flat = spaces.MultiBinary(math.prod(stored_space(action_space).shape or ()))
        slots = max(int(buffer_size) // n_envs, 1)
        BaseBuffer.__init__(self, slots, observation_space, flat, device, n_envs)
        self.action_space = action_space
        self.optimize_memory_usage = optimize_memory_usage
        self.handle_timeout_termination = handle_timeout_termination
        self.n_steps, self.gamma = n_steps, gamma
        check_memory(slots * n_envs, observation_space, self.action_dim, optimize_memory_usage)
        self._allocate()

    def _allocate(self) -> None:
        shape = (self.buffer_size, self.n_envs)
        self.columns: dict[Any, tuple[Column, Column]] = {
            key: new_columns(space, *shape, self.optimize_memory_usage)
            for key, space in by_key(self.observation_space).items()
        }
        self._show_columns()
        scaled = isinstance(stored_space(self.action_space), spaces.Box)
        action_type = np.float32 if scaled else self.action_space.dtype
        self.actions = np.zeros((*shape, self.action_dim), action_type)
        self.rewards, self.dones, self.timeouts = (np.zeros(shape, np.float32) for _ in range(3))
        self.cuts = np.zeros(shape, bool)  # The next slot does not continue this episode.
        self.unusable = np.zeros(shape, bool)  # Is not drawn, and is in no other's window.
        self.illegal = np.zeros((*shape, 2, 0), bool)  # Inverted masks of both observations.
        self._build_ring()

    def _show_columns(self) -> None:
        self.observations, self.next_observations = (
            without_key({key: pair[side] for key, pair in self.columns.items()}) for side in (0, 1)
        )

    def _build_ring(self) -> None:
        flat = {name: getattr(self, name).reshape(-1) for name in ARRAYS[1:-1]}
        seams = [seam_of(*pair) for pair in self.columns.values()]
        self.ring = Ring(n_envs=self.n_envs, seams=seams, **flat, **self._priority_arrays())
        self._windows: Windows | None = None
        self._open_slot: Any = None
        self._gathering: Any = None
        self._viewed = self._look()
        places = [(pair[side], side, key) for key, pair in self.columns.items() for side in (0, 1)]
        self._places = [(*each, each[0].shape[1:]) for each in (*places, (self.actions, 2, None))]

    def _priority_arrays(self) -> dict[str, np.ndarray]:
        return {"tree": np.zeros(0)}

    def _look(self) -> tuple[Any, ...]:
        arrays = _arrays_of(self)
        if type(arrays[-1]) is not dict:
            return arrays
        return *arrays, *arrays[-2].values(), *arrays[-1].values()

    def current_ring(self) -> Ring:
        """Scripts replace SB3's arrays, as in `buffer.rewards = -buffer.rewards`."""
        if not all(map(is_, self._look(), self._viewed)):
            self._adopt_arrays()
        if self._known_size != (self.buffer_size if self.full else self.pos):
            self._follow_size()
        return self.ring

    def _follow_size(self) -> None:
        """Scripts also fill the arrays themselves, and then set `pos` or `full`."""
        self._known_size = self.size()

    def _adopt_arrays(self) -> None:
        before = dict(zip(ARRAYS, self._viewed, strict=False))
        rows = self.buffer_size, self.n_envs
        arrays = {n: fitted(n, getattr(self, n), before[n], rows) for n in _PUBLIC_ARRAYS}
        now, then = by_key(self.observations), by_key(self.next_observations)
        self.columns = {
            key: fitted_columns((now[key], then[key]), old, rows)
            for key, old in self.columns.items()
        }
        self._show_columns()
        for name in ARRAYS[len(_PUBLIC_ARRAYS) :]:  # Ours follow a new `buffer_size`.
            if len(own := getattr(self, name)) != self.buffer_size:
                arrays[name] = np.zeros((self.buffer_size, *own.shape[1:]), own.dtype)
        vars(self).update(arrays)
        self._build_ring()

    def add(
        self,
        obs: Any,
        next_obs: Any,
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        slot, ring = self.pos, self.current_ring()
        self._open_slot = self._open_slot or bind(open_slot, ring)
        given = obs, next_obs, action
        for column, side, key, shape in self._places:
            values = given[side] if key is None else given[side][key]
            fits = getattr(values, "shape", None) == shape
            column[slot] = values if fits else np.asarray(values).reshape(shape)
        self.rewards[slot], self.dones[slot] = reward, done
        if self._open_slot(slot) and self.handle_timeout_termination:
            for env in self.dones[slot].nonzero()[0].tolist():
                if infos[env].get("TimeLimit.truncated"):
                    self.timeouts[slot, env] = 1
        if self.illegal.size:
            self.illegal[slot] = False
        self.pos = (slot + 1) % self.buffer_size
        self.full = self.full or self.pos == 0
        self._known_size = self.buffer_size if self.full else self.pos

    def _mask_latest(self, masks: np.ndarray, next_masks: np.ndarray, known: np.ndarray) -> None:
        """Add masks to the newest slot. A transition whose next mask is not `known` is not used."""
        if not self.illegal.size:
            self.illegal = np.zeros((*self.illegal.shape[:3], masks.shape[1]), bool)
        slot = self.pos - 1
        self.illegal[slot, :, 0], self.illegal[slot, :, 1] = ~masks, ~next_masks
        if not known.all():
            self._discard_latest(np.flatnonzero(~known))

    def _discard_latest(self, envs: np.ndarray) -> None:
        """What these envs have in the newest slot is not to be learned from."""
        discard(self.ring, (self.pos - 1) % self.buffer_size, envs)

    def end_episodes(self) -> None:
        """Say that the envs were reset by hand, so that no n-step window runs across."""
        if self.size():
            self.cuts[self.pos - 1] = True

    def _window_ends(self) -> np.ndarray:
        """For each filled [slot, env]: is there no stored transition that follows from it?"""
        ring = self.current_ring()
        is_end = np.zeros(self.dones[: self.size()].shape, bool)
        find_ends(ring, self.pos, is_end.reshape(-1))
        return is_end

    def sampling_arguments(self, env: VecNormalize | None) -> tuple[_ForDraws, _ForReturns]:
        """Those for `draw` before the write position, and for `n_step_returns` after it."""
        if not (filled := (size := self.size()) * self.n_envs):
            raise ValueError("Cannot sample from an empty replay buffer")
        if filled > self.rewards.size:
            raise ValueError("The buffer's pos or buffer_size lies beyond the end of its arrays")
        scale, clip = 1.0, math.inf
        if env is not None and env.norm_reward:
            scale, clip = 1 / math.sqrt(env.ret_rms.var + env.epsilon), float(env.clip_reward)
        gamma = 1.0 if self.gamma is None else float(self.gamma)
        for_draws = filled, float(self.beta), float(self._recency)
        return for_draws, (self.n_steps, size * self._tapers, gamma, scale, clip)

    def observations_at(self, indices: np.ndarray, side: int, env: VecNormalize | None) -> Any:
        raw = without_key(
            {key: take_rows(pair[side], indices) for key, pair in self.columns.items()}
        )
        return self._normalize_obs(raw, env)

    def masks_at(self, indices: np.ndarray, side: int) -> np.ndarray:
        return ~self.illegal[(*np.divmod(indices, self.n_envs), side)]

    @contextlib.contextmanager
    def drawing_from(self, generator: np.random.Generator) -> Iterator[None]:
        self._generator = generator
        try:
            yield
        finally:
            del self._generator

    def sample(  # type: ignore[override]
        self,
        batch_size: int,
        env: VecNormalize | None = None,
        *,
        generator: np.random.Generator | None = None,
    ) -> Samples:
        """SB3's fields, with `weights`, `indices` and any masks. `discounts` needs `gamma`.

        :param batch_size: how many transitions.
        :param env: its statistics scale the observations and rewards.
        :param generator: what to draw with. None is NumPy's global one.
        """
        ring, (for_draws, _) = self.current_ring(), self.sampling_arguments(env)
        if self._windows is None or len(self._windows.draws) != batch_size:
            self._windows, self._gathering = Windows.of_size(batch_size), None
        self._windows.draws[:] = (generator or self._generator or np.random).random(batch_size)
        draw(ring, self._windows, *for_draws, self.pos)
        self._drawn_slots = self._windows.indices // self.n_envs
        return self._get_samples(self._drawn_slots, env)

    def _gathered(self, windows: Windows) -> list[np.ndarray] | None:
        """Observations, actions and next observations in one call, if all are plain arrays."""
        if windows is not self._windows or {*map(type, self._viewed)} != {np.ndarray}:
            return None
        if self._gathering is None:
            sources = self.observations, self.actions, self.next_observations
            plans = map(plan_rows, sources, (windows.indices, windows.indices, windows.last))
            rows, rooms = zip(*plans, strict=True)
            self._gathering = bind(copy_all, RowsOfAll(each=rows)), rooms
        gather, rooms = self._gathering
        gather()
        return [room.copy() for room in rooms]

    def _get_samples(self, batch_inds: np.ndarray, env: VecNormalize | None = None) -> Samples:  # type: ignore[override]
        """As in SB3, `batch_inds` are slots. Unless `sample` drew them, their envs are random."""
        ring, windows = self.current_ring(), self._windows
        if windows is None or batch_inds is not vars(self).get("_drawn_slots"):
            windows = Windows.of_size(len(batch_inds))
            envs = np.random.randint(self.n_envs, size=len(batch_inds))
            slots = np.arange(self.buffer_size, dtype=np.int64)[batch_inds]
            for row in np.flatnonzero(self.unusable[slots, envs]):
                if len(others := np.flatnonzero(~self.unusable[slots[row]])):
                    envs[row] = np.random.choice(others)
            windows.indices[:] = slots * self.n_envs + envs
            windows.weights[:] = ~self.unusable.reshape(-1)[windows.indices]
        scales_itself = has_own_reward_scaling(env) or not is_library_code(self._normalize_reward)
        _, for_returns = self.sampling_arguments(None if scales_itself else env)
        n_step_returns(ring, windows, self.pos, *for_returns)
        rewards = self._scaled_returns(windows, env) if scales_itself else windows.rewards

        is_plain = is_library_code(self.to_torch) and self.device == _CPU
        tensor: Any = torch.from_numpy if is_plain else functools.partial(self.to_torch, copy=False)
        if gathered := self._gathered(windows):
            now, then = (tensor(self._normalize_obs(each, env)) for each in gathered[::2])
        else:
            now, then = (
                without_key(
                    {k: tensor(v) for k, v in by_key(self.observations_at(*at, env)).items()}
                )
                for at in ((windows.indices, 0), (windows.last, 1))
            )
        columns = np.array([windows.terminals, rewards, windows.discounts, windows.weights])
        dones, returns, discounts, weights = map(tensor, columns[:, :, None])

        def masks(indices: np.ndarray, side: int) -> torch.Tensor | None:
            return tensor(self.masks_at(indices, side)) if self.illegal.size else None

        return Samples(
            observations=now,
            actions=tensor(gathered[1] if gathered else take_rows(self.actions, windows.indices)),
            next_observations=then,
            dones=dones,
            rewards=returns,
            discounts=None if self.gamma is None else discounts,
            weights=weights,
            indices=windows.indices.copy(),
            action_masks=masks(windows.indices, 0),
            next_action_masks=masks(windows.last, 1),
        )

    def _scaled_returns(self, windows: Windows, env: VecNormalize | None) -> np.ndarray:
        """The user's scaling need not be linear, so it is applied to each reward of a window."""
        returns, rewards = np.zeros_like(windows.rewards), self.rewards.reshape(-1, 1)
        for step in range(int(windows.lengths.max(initial=0))):
            rows = windows.lengths > step
            taken = rewards[(windows.indices[rows] + step * self.n_envs) % len(rewards)]
            discount = (1.0 if self.gamma is None else self.gamma) ** step
            returns[rows] += discount * np.ravel(self._normalize_reward(taken, env))
        return returns

    def latest_lengths(self, batch_size: int) -> np.ndarray | int:
        """How many steps each window of the latest sample has, as far as is known."""
        windows = self._windows
        return windows.lengths if windows and len(windows.lengths) == batch_size else self.n_steps

    def _stored_arrays(self) -> dict[Any, np.ndarray]:
        self.current_ring()
        arrays: dict[Any, np.ndarray] = {name: getattr(self, name) for name in ARRAYS}
        for key, pair in self.columns.items():
            for side, column in enumerate(pair):
                arrays[key, side] = column.frames if isinstance(column, SharedFrames) else column
        return arrays

    def __getstate__(self) -> dict[str, Any]:
        """Views of the filled part only, which pickle writes without copying."""
        derived = {*ARRAYS, "observations", "next_observations", "columns"}
        derived |= {
            "ring",
            "_windows",
            "_open_slot",
            "_places",
            "_gathering",
            "_viewed",
            "_drawn_slots",
            "_known_size",
            "_recency",
            "_tapers",
        }
        return {
            "format": BUFFER_FORMAT,
            "attributes": {name: v for name, v in vars(self).items() if name not in derived},
            "arrays": {name: array[: self.size()] for name, array in self._stored_arrays().items()},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > BUFFER_FORMAT:
            raise ValueError(
                f"This replay buffer has format {state['format']}, newer than the "
                f"{BUFFER_FORMAT} that this release reads. Upgrade sb3_extras."
            )
        vars(self).update(state["attributes"])
        self._allocate()
        saved = state["arrays"]
        self.illegal = np.zeros((*self.illegal.shape[:3], saved["illegal"].shape[3]), bool)
        for name, array in self._stored_arrays().items():
            values = saved.pop(name)
            if array.dtype == object and values.dtype != object:  # A script had replaced frames.
                self.columns[name[0]][name[1]][: self.size()] = values
            else:
                array[: self.size()] = values
        for column, _ in self.columns.values():
            if isinstance(column, SharedFrames):
                column.store.find_gaps(np.arange(self.size()))
