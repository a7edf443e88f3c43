"""Reads mappings, Minari datasets and replay buffers as runs of transitions, not yet checked."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from torch.utils._pytree import tree_map

from sb3_extras._replay.logged_fields import NUMBER, Field
from sb3_extras._replay.logged_names import FIELDS, MASKS, flags_of
from sb3_extras._spaces import by_key, paths_of, stored_space, without_key

_VALUES_IN_A_RUN = 2**24  # Images are unpacked a few at a time.


class Run(NamedTuple):
    """Transitions that follow each other, under the names of `FIELDS` and perhaps `MASKS`."""

    fields: Mapping[str, Any]
    origin: str = ""  # Follows a field's name in messages.
    as_stored: bool = False  # Whether the actions are in a buffer's form, and not the env's.
    # If it has no next observations: the rows that are transitions, the row of each one's next
    # state, and how many rows the fields of states have.
    kept: np.ndarray | None = None
    following: np.ndarray | None = None
    n_states: int | None = None


class Source(NamedTuple):
    size: int
    runs: Iterable[Run]
    observation_space: spaces.Space | None = None  # Those that it was recorded in, if it says.
    action_space: spaces.Space | None = None


def complete(content: Any) -> list[dict[Any, Any]]:
    """One dict of fields, or each of a list of episodes, has what cannot be done without."""
    episodes = content if isinstance(content, list) else [content]
    for index, fields in enumerate(episodes):
        if not fields.keys() >= {*FIELDS[:3]}:
            missing = [name for name in FIELDS if name not in fields]
            where = f" in episode {index}" if episodes is content else ""
            raise ValueError(
                f"The demonstrations lack {', '.join(missing)}{where}. They have {[*fields]}"
            )
        fields["rewards"] = Field(
            "rewards" + _origin(content, index), NUMBER, fields["rewards"], None
        ).values
    return episodes


def _origin(content: Any, index: int) -> str:
    return f" of episode {index}" if isinstance(content, list) else ""


def from_mappings(content: Any) -> Source:
    runs = [_run(each, _origin(content, index)) for index, each in enumerate(complete(content))]
    sizes = (len(x.fields["rewards"]) if x.kept is None else len(x.kept) for x in runs)
    return Source(sum(sizes), runs)


def _run(fields: dict[Any, Any], origin: str) -> Run:
    """Without next observations, a row leads to the next one, so a cut episode loses its last."""
    count = len(fields["rewards"])
    terminated, truncated = flags_of(fields, count, origin)
    if origin:
        truncated[-1:] = True
    fields = fields | {"terminations": terminated, "truncations": truncated}
    if "next_observations" in fields or not count:
        return Run(fields, origin)
    has_last = _n_rows(fields["observations"], count) == count + 1
    is_known = terminated | ~truncated
    is_known[-1] = terminated[-1] or has_last
    truncated[:-1] |= ~is_known[1:]
    truncated[-1] = True
    kept = np.flatnonzero(is_known)
    # No value is taken from a terminal state, so the row's own stands for one that is not logged.
    is_own = terminated[kept] & ~(has_last & (kept == count - 1))
    return Run(fields, origin, kept=kept, following=kept + ~is_own, n_states=count + has_last)


def _n_rows(values: Any, count: int) -> int:
    if isinstance(values, Mapping) and values:
        return _n_rows(next(iter(values.values())), count)
    if isinstance(values, tuple) and values and len(values) not in (count, count + 1):
        return _n_rows(values[0], count)
    return len(values) if isinstance(values, list | tuple) or np.ndim(values) else 0


def from_minari(dataset: Any) -> Source:
    runs = map(_episode, dataset.iterate_episodes())
    return Source(int(dataset.total_steps), runs, dataset.observation_space, dataset.action_space)


def _episode(episode: Any) -> Run:
    fields = {name: getattr(episode, name) for name in FIELDS if name != "next_observations"}
    of_states = {"observations": episode.observations}
    # A mask for each state is the first one's too. One for each step is only the next states'.
    if len(masks := (episode.infos or {}).get("action_mask", ())) == len(episode) + 1:
        of_states["action_masks"] = masks
    for name, values in of_states.items():
        fields[name] = _sliced(values, slice(-1))
        fields[f"next_{name}"] = _sliced(values, slice(1, None))
    return Run(fields, f" of episode {episode.id}")


def _sliced(columns: Any, rows: slice) -> Any:
    return tree_map(lambda part: part[rows], columns, is_leaf=lambda x: isinstance(x, list))


def from_buffer(buffer: Any, action_space: spaces.Space) -> Source:
    """Each env's history in turn, oldest first."""
    own = buffer.action_space
    is_same = own == action_space and paths_of(own) == paths_of(action_space)
    if not (is_same or own == stored_space(action_space)):  # SB3's hold mixed actions as a Box.
        raise ValueError(
            f"The buffer's action_space is {buffer.action_space}, but the model's is {action_space}"
        )
    slots = np.roll(np.arange(buffer.size()), -buffer.pos)
    if _overlaps(buffer) and buffer.full:  # The oldest observation has been overwritten.
        slots = slots[1:]
    unusable = getattr(buffer, "unusable", np.zeros(buffer.rewards.shape, bool))
    histories = [slots[~unusable[slots, env]] for env in range(buffer.n_envs)]
    runs = _buffer_runs(buffer, histories)
    return Source(sum(map(len, histories)), runs, buffer.observation_space)


def _overlaps(buffer: ReplayBuffer) -> bool:
    """With optimize_memory_usage, SB3 keeps a next observation in the following slot."""
    return not hasattr(buffer, "next_observations")


def _buffer_runs(buffer: Any, histories: list[np.ndarray]) -> Iterator[Run]:
    length = max(_VALUES_IN_A_RUN // _values_in(buffer.observations), 1)
    for env, slots in enumerate(histories):
        for start in range(0, len(slots), length):
            yield _buffer_run(buffer, slots[start : start + length], env)


def _values_in(observations: Any) -> int:
    return sum(int(np.prod(part.shape[2:])) for part in by_key(observations).values())


def _buffer_run(buffer: Any, slots: np.ndarray, env: int) -> Run:
    def rows(columns: Any, at: np.ndarray = slots) -> Any:
        return without_key({key: part[at, env] for key, part in by_key(columns).items()})

    ended, timed_out = rows(buffer.dones) != 0, rows(buffer.timeouts) != 0
    is_cut = slots == (buffer.pos - 1) % buffer.buffer_size
    fields = {
        "observations": rows(buffer.observations),
        "actions": rows(buffer.actions),
        "rewards": rows(buffer.rewards),
        "next_observations": rows(buffer.observations, (slots + 1) % buffer.buffer_size)
        if _overlaps(buffer)
        else rows(buffer.next_observations),
        "terminations": ended & ~timed_out,
        "truncations": timed_out | is_cut | (hasattr(buffer, "cuts") and rows(buffer.cuts)),
    }
    if np.size(getattr(buffer, "illegal", ())):
        fields |= zip(MASKS, ~rows(buffer.illegal).swapaxes(0, 1), strict=True)
    since = f" from slot {slots[0]} on" if slots[0] else ""
    return Run(fields, f" of env {env}{since}", as_stored=True)
