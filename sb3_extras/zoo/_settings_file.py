"""Finds an env's entry in one of the zoo's settings files."""

import difflib
import importlib
import re
import runpy
from collections.abc import Collection
from pathlib import Path
from typing import Any

import gymnasium as gym
import yaml

from sb3_extras._input.errors import InputError
from sb3_extras._input.names import mapping, spelling
from sb3_extras._input.settings import whole_if_possible
from sb3_extras._input.yaml_file import Loader, read_yaml

_EXPONENT = "!exponent"


class _ZooLoader(Loader):
    """Reads an unquoted `1e5` as a number wherever it stands, in `env_kwargs` too."""

    def construct_exponent(self, node: yaml.ScalarNode) -> float:
        return whole_if_possible(float(node.value))


_ZooLoader.add_implicit_resolver(
    _EXPONENT, re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)[eE][-+]?\d+$"), None
)
_ZooLoader.add_constructor(_EXPONENT, _ZooLoader.construct_exponent)


def read_entries(source: str) -> dict[str, Any]:
    """As in the zoo, the source is a YAML file, a Python file or the name of a module."""
    suffix = Path(source).suffix.lower()
    if suffix == ".py":
        entries = runpy.run_path(source).get("hyperparams")
    elif suffix in (".yml", ".yaml") or Path(source).is_file():
        entries = read_yaml(Path(source), _ZooLoader)
    else:
        entries = importlib.import_module(source).hyperparams
    if not entries:
        raise InputError("it has no entries; start one with `default:` or an env's id")
    return mapping(entries)


def entry_name(entries: Collection[str], env: str, is_atari: bool) -> str:
    """The env's own entry, or else the general one."""
    general = "atari" if is_atari else "default"
    for wanted in (env, general):
        names = [name for name in entries if spelling(name) == spelling(wanted)]
        names = [name for name in names if name == wanted or name not in gym.registry]
        if len(names) > 1:
            raise InputError(f"{names[0]!r} and {names[1]!r} are both entries for {wanted}")
        if names:
            return names[0]
    raise InputError(f"it has no entry {env!r} or {general!r}, only: {', '.join(entries):.200}")


def check_nothing_is_missed(
    entries: dict[str, Any], chosen: str, env: str, settings: Collection[str]
) -> None:
    """Refuses lines that were surely meant for this run, and would be passed over."""
    used = {key for entry in entries.values() if isinstance(entry, dict) for key in entry}
    for name in entries:
        if name in settings and name not in used:  # otherwise it holds an anchor
            raise InputError(f"{name} stands outside any entry; indent it")
    if spelling(chosen) == spelling(env):
        return
    for name in entries:
        if name != chosen and name not in gym.registry and _resembles(name, env):
            raise InputError(
                f"{name!r} is no registered env, and {chosen!r} would be used in its place; "
                f"name an entry {env!r}"
            )


def _resembles(name: str, env: str) -> bool:
    unversioned = spelling(gym.spec(env).name)
    similarity = difflib.SequenceMatcher(None, spelling(name), spelling(env)).ratio()
    return re.sub(r"v\d+$", "", spelling(name)) == unversioned or similarity >= 0.85
