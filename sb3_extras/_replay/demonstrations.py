"""Keeps logged transitions in a full buffer of one env, to which nothing is ever added."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize

from sb3_extras._replay.logged_actions import within_space
from sb3_extras._replay.logged_fields import FLAG, NUMBER, Field, parts_of
from sb3_extras._replay.logged_names import FLAGS, MASKS
from sb3_extras._replay.logged_sources import Run, Source, from_buffer
from sb3_extras._replay.logged_units import check_units
from sb3_extras._replay.observations import SharedFrames
from sb3_extras._replay.uniform import UniformReplayBuffer
from sb3_extras._spaces import ActionFormat, by_key, stored_space


def store(
    sources: list[Source],
    observation_space: spaces.Space,
    action_space: spaces.Space,
    uses_masks: bool = True,
) -> UniformReplayBuffer:
    """All the sources' transitions, or a `ValueError` that names a field and a row.

    Without `uses_masks`, masks are kept for a later env that has some, but only if they are sound.
    """
    size = sum(source.size for source in sources)
    buffer = UniformReplayBuffer(size, observation_space, action_space, "cpu")
    writer = _Writer(buffer, uses_masks)
    for run in chain.from_iterable(source.runs for source in sources):
        writer.write(run)
    if writer.written != size:
        raise ValueError(f"The demonstrations claim {size:,} steps, but hold {writer.written:,}")
    buffer.full = True
    buffer.cuts |= buffer._window_ends() & (buffer.dones == 0)
    return buffer


class _Writer:
    def __init__(self, buffer: UniformReplayBuffer, uses_masks: bool) -> None:
        self._buffer, self._actions = buffer, ActionFormat(buffer.action_space)
        self._uses_masks = uses_masks
        self.written = 0

    def write(self, run: Run) -> None:
        rewards = Field("rewards" + run.origin, NUMBER, run.fields["rewards"], None).values
        if not (count := len(rewards)):
            return
        kept = slice(None) if run.kept is None else run.kept
        rewards, start = rewards[kept], self.written
        buffer, rows = self._buffer, slice(start, start + len(rewards))
        terminated, truncated = (_flags(run, name, FLAG, count)[kept] for name in FLAGS)
        buffer.rewards[rows], buffer.dones[rows] = rewards, terminated | truncated
        buffer.timeouts[rows] = truncated & ~terminated
        now = self._states(run, "observations", run.n_states or count)
        if run.kept is None:
            then = self._states(run, "next_observations", count)
        else:
            now, then = ([part[at] for part in now] for at in (run.kept, run.following))
        self._write_observations(rows, now, then)
        taken = self._flat_actions(run, count)[kept]
        buffer.actions[rows, 0] = taken + self._actions.start
        try:
            self._write_masks(rows, run, taken)
        except ValueError:
            if self._uses_masks:
                raise
            buffer.illegal = np.zeros((*buffer.illegal.shape[:3], 0), bool)
        self.written = rows.stop

    def _states(self, run: Run, name: str, count: int) -> list[np.ndarray]:
        parts = parts_of(name + run.origin, self._buffer.observation_space, run.fields[name])
        return [Field(*part, count).observable() for part in parts]

    def _write_observations(
        self, rows: slice, now: list[np.ndarray], then: list[np.ndarray]
    ) -> None:
        buffer, start = self._buffer, rows.start
        for (column, next_column), *sides in zip(buffer.columns.values(), now, then, strict=True):
            first, second = (side.reshape(len(side), *column.shape[1:]) for side in sides)
            if isinstance(column, SharedFrames):  # Frames are shared only with the latest ones.
                for row in range(len(first)):
                    column[start + row], next_column[start + row] = first[row], second[row]
            else:
                column[rows], next_column[rows] = first, second

    def _flat_actions(self, run: Run, count: int) -> np.ndarray:
        name, values = "actions" + run.origin, run.fields["actions"]
        if run.as_stored and self._actions.continuous:
            scaled = spaces.Box(-1, 1, (self._actions.size,))
            return Field(name, scaled, values, count).within_bounds()
        if run.as_stored and self._actions.mixed:
            return Field(
                name, stored_space(self._buffer.action_space), values, count
            ).within_bounds()
        values = within_space(name, self._buffer.action_space, values)
        if len(flat := self._actions.from_env(values, name)) != count:
            raise ValueError(f"{name} has {len(flat):,} rows, but rewards has {count:,}")
        return flat

    def _write_masks(self, rows: slice, run: Run, taken: np.ndarray) -> None:
        buffer, actions = self._buffer, self._actions
        given = [name for name in MASKS if name in run.fields]
        if len(given) == 1 and (run.kept is None or given != [MASKS[0]]):
            raise ValueError(f"The demonstrations need both {' and '.join(MASKS)}, or neither")
        if rows.start and bool(given) != bool(buffer.illegal.size):
            raise ValueError("Some of the demonstrations have action_masks, and others do not")
        if not given:
            return
        if not actions.n_choices:
            raise ValueError("action_masks apply to discrete actions only")
        if not rows.start:
            buffer.illegal = np.zeros((*buffer.illegal.shape[:3], actions.n_choices), bool)
        flags = spaces.MultiBinary(actions.n_choices)
        count = len(run.fields["rewards"])
        if len(given) == 1:
            of_states = _flags(run, MASKS[0], flags, run.n_states or count)
            masks, next_masks = of_states[run.kept], of_states[run.following]
        else:
            kept = slice(None) if run.kept is None else run.kept
            masks, next_masks = (_flags(run, name, flags, count)[kept] for name in MASKS)
        if not (is_legal := actions.allows(masks, taken)).all():
            row = is_legal.argmin() if run.kept is None else run.kept[is_legal.argmin()]
            raise ValueError(f"actions{run.origin}, row {row}: action_masks forbids this action")
        # Where a state allows no action, the mask before it is the best guess, as in collecting.
        stuck = ~actions.playable(next_masks)
        is_terminal = buffer.dones[rows, 0] > buffer.timeouts[rows, 0]
        next_masks[stuck], next_masks[stuck & is_terminal] = masks[stuck], True
        buffer.illegal[rows, 0, 0], buffer.illegal[rows, 0, 1] = ~masks, ~next_masks


def _flags(run: Run, name: str, space: spaces.MultiBinary, count: int) -> np.ndarray:
    return Field(name + run.origin, space, run.fields[name], count).flags()


def fit_wrapper(wrapper: VecNormalize, buffer: UniformReplayBuffer, start: int) -> None:
    """Shows it the transitions from `start` on, as if they had come from its env."""
    if wrapper.norm_obs:
        for key, moments in by_key(wrapper.obs_rms).items():
            for first in range(start, buffer.size(), 1024):
                rows = buffer.columns[key][0][first : first + 1024, 0]
                moments.update(rows.astype(np.float64))
    wrapper.ret_rms.update(np.fromiter(_running_returns(buffer, start, wrapper.gamma), float))


def _running_returns(buffer: UniformReplayBuffer, start: int, gamma: float) -> Iterator[float]:
    ends, total = (buffer.dones[start:, 0] != 0) | buffer.cuts[start:, 0], 0.0
    for reward, is_end in zip(buffer.rewards[start:, 0].tolist(), ends.tolist(), strict=True):
        yield (total := gamma * total + reward)
        if is_end:
            total = 0.0


def extended(
    old: UniformReplayBuffer | None,
    new: Source,
    observation_space: spaces.Space,
    action_space: spaces.Space,
    env_has_masks: bool | None,
    is_scaled: bool,
) -> UniformReplayBuffer:
    """:param is_scaled: by a `VecNormalize`, which gives images other bounds than a log has."""
    if not new.size:
        raise ValueError("The demonstrations hold no transition")
    check_units("action_space", new.action_space, action_space)
    check_units("observation_space", new.observation_space, observation_space, is_scaled)
    sources = [new] if old is None else [from_buffer(old, old.action_space), new]
    stored = store(sources, observation_space, action_space, env_has_masks is not False)
    require_masks(stored if env_has_masks else None)
    return stored


def require_masks(stored: UniformReplayBuffer | None) -> None:
    """For an env that has them."""
    if stored is not None and not stored.illegal.size:
        raise ValueError(
            "The env has action masks, so the demonstrations need action_masks and "
            'next_action_masks, or in Minari info["action_mask"]. Otherwise their targets would '
            "count on illegal actions."
        )
