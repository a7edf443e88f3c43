"""A log that has been read and checked, with its spaces."""

from dataclasses import dataclass
from typing import Any

from gymnasium import spaces

# For "observations" and "actions", each column's name with its labels, or with None for amounts.
Columns = dict[str, dict[str, list[str] | None]]


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """What `read_log` gives. `len` counts its transitions.

    A model takes it in place of the env, and so does `load_demonstrations`.

    :param observation_space: the source's own, or the one that follows from the data.
    :param action_space: likewise, unless one was given.
    :param columns: of a table: for "observations" and "actions", each column's name with its
        labels in the order of their numbers, or with None if it holds amounts.
    :param inferred: the names of the spaces that follow from the data.
    :param has_masks: whether it holds action masks.
    :param size: how many transitions it holds.
    :param content: the data, in a form that `load_demonstrations` takes.
    """

    observation_space: spaces.Space
    action_space: spaces.Space
    columns: Columns | None
    inferred: tuple[str, ...]
    has_masks: bool
    size: int
    content: Any

    def __len__(self) -> int:
        return self.size

    def __repr__(self) -> str:
        return (
            f"Log({self.size:,} transitions, observations in {self.observation_space}, "
            f"actions in {self.action_space})"
        )


def columns_after(own: Columns | None, source: object) -> Columns | None:
    """A model's, once it has loaded `source`, in whose table a number must mean the same."""
    new = source.columns if isinstance(source, Log) else None
    if own is None or new is None:
        return own or new
    for role, columns in new.items():
        if [*columns.items()] != [*own[role].items()]:
            raise ValueError(
                f"The log's {role} have the columns and labels {columns}, but the model's have "
                f"{own[role]}. Name the same columns in the same order. To fix a column's labels, "
                "give a data frame in which it is an ordered pandas.Categorical."
            )
    return own
