"""The one reader behind `read_log` and `load_demonstrations`."""

import sys
from collections.abc import Mapping
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_extras._replay import demonstrations, logged_sources
from sb3_extras._replay.log import Log
from sb3_extras._replay.logged_cells import Table
from sb3_extras._replay.logged_names import FIELDS, nested
from sb3_extras._replay.logged_sources import Source
from sb3_extras._replay.logged_spaces import space_of
from sb3_extras._replay.logged_tables import Contents, Names, Reward, named_fields, read_columns
from sb3_extras._saving.logged_formats import as_table, opened
from sb3_extras._spaces import check_spaces, env_space_of, flat_space

_SPACES = ("observation_space", "action_space")


def read_log(
    source: Any,
    *,
    observations: Names | None = None,
    actions: Names | None = None,
    reward: Reward | None = None,
    episode: str | None = None,
    terminated: str | None = None,
    action_space: spaces.Space | None = None,
) -> Log:
    """Read and check logged steps, for a model to take in place of its env.

    A table has a row for each step, in time order: what was observed, the action that followed, and
    that action's reward. A column in which no cell looks like a number holds labels. A `ValueError`
    says where anything is wrong.

    :param source: a CSV or Parquet file or a data frame, or all that `load_demonstrations` takes.
    :param observations: a table's columns that the policy sees.
    :param actions: the columns that it sets.
    :param reward: a column, or a function from the data frame to a number for each row.
    :param episode: a column whose value changes where a new episode begins. None is one episode.
    :param terminated: a column that is true where the row's step ended its episode for good. Any
        other end is a time limit.
    :param action_space: by default it follows from the data. Numbers, integers too, are then
        amounts within the range that was logged.
    """
    if action_space is not None:
        if not isinstance(action_space, spaces.Space):
            raise ValueError(f"action_space must be a Gymnasium space, not {action_space!r:.80}")
        check_spaces("read_log", (spaces.Space,), spaces.Discrete(1), action_space)
    needed: dict[str, Any] = {"observations": observations, "actions": actions, "reward": reward}
    if all(each is None for each in (*needed.values(), episode, terminated)):
        if isinstance(source, Log) and action_space is None:
            return source
        contents, own = _as_named(source, action_space)
    else:
        table, own = as_table(opened(source)), False
        if missing := [name for name, value in needed.items() if value is None]:
            raise ValueError(
                f"Name the columns of {' and '.join(missing)} too, among {[*table.frame.columns]}"
            )
        contents = read_columns(
            table, **needed, episode=episode, terminated=terminated, action_space=action_space
        )
    content, seen, taken, columns = contents
    found = open_source(content, taken)
    stored = demonstrations.extended(None, found, flat_space(seen), taken, None, False)
    inferred = () if own else _SPACES if action_space is None else _SPACES[:1]
    return Log(seen, taken, columns, inferred, bool(stored.illegal.size), found.size, content)


def _as_named(source: Any, action_space: spaces.Space | None) -> tuple[Contents, bool]:
    """Also tells whether the source names its own spaces."""
    if isinstance(source, Log):
        raise ValueError("A Log keeps its action_space. Give the other one with the log's source.")
    content = _content(source)
    if isinstance(content, dict | list):
        episodes = logged_sources.complete(content)
        taken = space_of("actions", episodes) if action_space is None else action_space
        return Contents(content, space_of("observations", episodes), taken, None), False
    taken = content.action_space if action_space is None else action_space
    return Contents(content, env_space_of(content.observation_space), taken, None), True


def _content(source: Any) -> Any:
    """A buffer, a Minari dataset, a dict of fields under our names, or a list of such dicts."""
    content = opened(source)
    if isinstance(content, Table):
        content = named_fields(content)
    if isinstance(content, Mapping):
        return nested(content)
    minari_s = getattr(sys.modules.get("minari"), "MinariDataset", ReplayBuffer)
    if isinstance(content, ReplayBuffer | minari_s):
        return content
    if isinstance(content, list | tuple) and all(map(_is_episode, content)):
        return [*map(_content, content)]
    raise TypeError(
        "Demonstrations are a Log, a Minari dataset or its id, a replay buffer or its file, a "
        f"mapping, table or file of {', '.join(FIELDS)}, or a list with such a mapping for each "
        f"episode; not a {type(content).__name__}"
    )


def _is_episode(item: object) -> bool:
    return isinstance(item, Mapping | getattr(sys.modules.get("pandas"), "DataFrame", Mapping))


def open_source(source: Any, action_space: spaces.Space) -> Source:
    """The transitions, not yet checked, for a model with these actions."""
    if isinstance(source, Log):
        return _of_log(source, open_source(source.content, action_space))
    content = _content(source)
    if isinstance(content, ReplayBuffer):
        return logged_sources.from_buffer(content, action_space)
    if not isinstance(content, dict | list):
        return logged_sources.from_minari(content)
    for fields in logged_sources.complete(content):
        fields["actions"] = _with_tuples(fields["actions"], action_space)
    return logged_sources.from_mappings(content)


def _of_log(log: Log, found: Source) -> Source:
    """An inferred range says nothing of the units, but labels must be as many as the choices."""
    actions: Any = log.action_space
    if "action_space" in log.inferred and (log.columns is None or isinstance(actions, spaces.Box)):
        actions = None
    elif "action_space" in log.inferred and isinstance(actions, spaces.Dict):
        actions = spaces.Dict({k: x for k, x in actions.items() if not isinstance(x, spaces.Box)})
    seen = log.observation_space if log.columns else found.observation_space
    return found._replace(observation_space=seen, action_space=actions)


def _with_tuples(actions: Any, space: Any) -> Any:
    """In a file, the parts of a Tuple are named by their positions."""
    if not (isinstance(actions, dict) and isinstance(space, spaces.Dict | spaces.Tuple)):
        return actions
    if isinstance(space, spaces.Dict):
        return {key: _with_tuples(part, space.spaces.get(key)) for key, part in actions.items()}
    if actions.keys() != {*map(str, range(len(space)))}:
        return actions
    return tuple(_with_tuples(actions[str(index)], part) for index, part in enumerate(space))
