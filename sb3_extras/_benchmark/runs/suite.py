"""Reads a suite file into the list of its runs."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import yaml

from sb3_extras._benchmark.algorithms import (
    CLASSES,
    constructor_defaults,
    current_defaults,
    is_stock,
)
from sb3_extras._benchmark.results import Run
from sb3_extras._benchmark.runs.model import ZOO_KEYS
from sb3_extras._benchmark.runs.settings import Settings, merge, plain, zoo_settings
from sb3_extras._input.errors import InputError, choose, spelling

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).with_name("suites").glob("*.yml"))}

# These stand at the top of the file or under one env.
_SHARED_DEFAULTS = {"seeds": 5, "evaluations": 30, "episodes": 10, "final_episodes": 30}
_SHARED_KEYS = (*_SHARED_DEFAULTS, "steps", "algorithms")
_COUNTS = ("steps", "evaluations", "episodes", "final_episodes")

_REFUSED = {
    "n_timesteps": "all algorithms get the env's `steps`",
    "seed": "use `seeds`",
    "device": "runs are timed on one CPU thread",
    "tensorboard_log": "a run leaves only its result file",
    "verbose": "a run leaves only its result file",
    "env_kwargs": "all algorithms get the same env, so register yours with its arguments",
    "frame_stack": "register an env that stacks frames",
    **dict.fromkeys(
        ("env_wrapper", "vec_env_wrapper", "callback", "replay_buffer_class"),
        "it names code, and a suite is data",
    ),
}


@dataclass(frozen=True)
class _Variant:
    algorithm: str
    zoo: bool
    settings: Settings


def load_suite(suite: str) -> list[Run]:
    """The runs of a built-in suite or a YAML file, env by env and seed by seed."""
    path = Path(suite) if Path(suite).is_file() else BUILT_IN.get(suite.lower())
    if path is None:
        raise InputError(f"{suite!r} is not a file or a built-in suite ({', '.join(BUILT_IN)})")
    with _inside(suite):
        top = _mapping(_read_yaml(path), (*_SHARED_KEYS, "variants", "envs"), "key")
        variants = _variants(top.pop("variants", None))
        envs = _mapping(top.pop("envs", None), gym.registry, "env")
        if not envs:
            raise InputError("`envs` is missing or empty")
        runs = []
        for env, entry in envs.items():
            with _inside(env):
                own = _mapping(entry, (*_SHARED_KEYS, "settings"), "key")
                runs += _env_runs(env, {**_SHARED_DEFAULTS, **top, **own}, variants)
        return runs


def _variants(section: Any) -> dict[str, _Variant]:
    """Every name that `algorithms` may list. A plain algorithm is a variant with no changes."""
    variants = {name: _Variant(name, True, {}) for name in CLASSES}
    with _inside("variants"):
        for name, entry in _mapping(section).items():
            with _inside(name):
                if spelling(name) in map(spelling, variants) or not name.isprintable():
                    raise InputError("a variant needs a one-line name of its own")
                fields = _mapping(entry, ("algorithm", "zoo", "settings"), "key")
                if "algorithm" not in fields:
                    raise InputError("`algorithm` is missing")
                algorithm = choose(fields["algorithm"], CLASSES, "algorithm")
                zoo = plain(fields.get("zoo", True))
                if not isinstance(zoo, bool):
                    raise InputError(f"zoo must be true or false, not {zoo!r}")
                settings = _settings(fields.get("settings"), algorithm)
                variants[name] = _Variant(algorithm, zoo, settings)
    return variants


def _env_runs(env: str, entry: dict[str, Any], variants: dict[str, _Variant]) -> list[Run]:
    for key in ("steps", "algorithms"):
        if not entry.get(key):
            raise InputError(f"`{key}` is missing, empty or 0")
    counts: dict[str, Any] = {key: _whole_number(key, entry[key], minimum=1) for key in _COUNTS}
    listed = entry["algorithms"]
    listed = listed if isinstance(listed, list) else str(listed).split(",")
    names = _unique([choose(name, variants, "algorithm") for name in listed], "algorithms")

    changes = {}
    with_zoo = [variants[name].algorithm for name in names if variants[name].zoo]
    for name, typed in _mapping(entry.get("settings"), variants, "algorithm").items():
        if name not in names + with_zoo:
            raise InputError(f"there are settings for {name!r}, which is not in `algorithms`")
        with _inside(name):
            changes[name] = _settings(typed, variants[name].algorithm)

    fields = []
    for name in names:
        with _inside(name):
            fields.append(_configure(name, variants[name], env, changes))
    seeds = _seeds(entry["seeds"])
    return [Run(env=env, seed=seed, **counts, **own) for seed in seeds for own in fields]


def _configure(
    name: str, variant: _Variant, env: str, changes: dict[str, Settings]
) -> dict[str, Any]:
    algorithm = variant.algorithm
    settings: Settings = {}
    if variant.zoo:
        with _inside("the zoo's entry (`zoo: false` in a variant leaves it out)"):
            settings = _settings(zoo_settings(algorithm, env), algorithm)
        settings = merge(settings, changes.get(algorithm, {}))
    settings = merge(merge(settings, variant.settings), changes.get(name, {}))

    cls = CLASSES[algorithm]
    policy = settings.get("policy", next(iter(cls.policy_aliases)))
    settings["policy"] = choose(policy, cls.policy_aliases, "policy")
    defaults = current_defaults(algorithm, settings["policy"])
    if settings.get("policy_kwargs") is not None:
        typed = settings["policy_kwargs"]
        settings["policy_kwargs"] = _mapping(typed, defaults["policy"], "key of policy_kwargs")
    if is_stock(algorithm):
        _check_switches(settings, defaults)
        _check_switches(settings.get("policy_kwargs") or {}, defaults["policy"])
    return {"name": name, "algorithm": algorithm, "settings": settings, "defaults": defaults}


def _settings(typed: Any, algorithm: str) -> Settings:
    arguments = [key for key in constructor_defaults(CLASSES[algorithm]) if key[0] != "_"]
    settings = _mapping(plain(typed), {*arguments, *ZOO_KEYS, *_REFUSED}, "setting")
    for key in settings:
        if key in _REFUSED:
            raise InputError(f"{key} cannot be set: {_REFUSED[key]}")
    return settings


def _check_switches(settings: Settings, defaults: Settings) -> None:
    """Stock constructors would take a misspelt `false` for true; ours check for themselves."""
    for key, value in settings.items():
        if isinstance(defaults.get(key), bool) and isinstance(value, str):
            raise InputError(f"{key} must be true or false, not {value!r}")


def _seeds(typed: Any) -> list[int]:
    if not isinstance(typed, list):
        return list(range(_whole_number("seeds", typed, minimum=1)))
    if not typed:
        raise InputError("`seeds` is empty")
    seeds = [_whole_number("a seed", seed, minimum=0) for seed in typed]
    if max(seeds) >= 2**32:
        raise InputError(f"the seed {max(seeds)} is too large: NumPy takes 32 bits")
    return _unique(seeds, "seeds")


def _whole_number(name: str, typed: Any, minimum: int) -> int:
    value = plain(typed)
    if type(value) is not int or value < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {typed!r}")
    return value


def _mapping(typed: Any, known: Iterable[str] | None = None, kind: str = "") -> dict[str, Any]:
    """The mapping with each key in its proper spelling."""
    if typed is None:
        return {}
    if not isinstance(typed, dict):
        raise InputError(f"expected `name: value` lines, found {typed!r}")
    keys = [str(key) if known is None else choose(key, known, kind) for key in typed]
    return dict(zip(_unique(keys, "one mapping"), typed.values(), strict=True))


def _unique(items: list[Any], where: str) -> list[Any]:
    for index, item in enumerate(items):
        if item in items[:index]:
            raise InputError(f"{item!r} appears twice in {where}")
    return items


class _Loader(yaml.SafeLoader):
    """Names two mistakes that PyYAML would pass on: no-break spaces, and a repeated key."""

    def check_printable(self, data: str) -> None:
        if "\N{NO-BREAK SPACE}" in data:
            raise InputError("it has no-break spaces, as copied web text does; use plain spaces")
        super().check_printable(data)

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        keys = [key.value for key, _ in node.value]
        _unique(keys, f"the mapping that starts on line {node.start_mark.line + 1}")
        return node


def _read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:  # given bytes, PyYAML handles a BOM and UTF-16
            return yaml.load(file, _Loader)
    except yaml.YAMLError as error:
        raise InputError(f"not valid YAML: {error}") from None


@contextlib.contextmanager
def _inside(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
