"""Reads a suite file into the list of its runs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym

from sb3_extras._benchmark.algorithms import (
    CLASSES,
    constructor_defaults,
    current_defaults,
    is_stock,
)
from sb3_extras._benchmark.results import Run
from sb3_extras._benchmark.runs.model import ZOO_KEYS
from sb3_extras._benchmark.runs.settings import merge, plain, zoo_settings
from sb3_extras._input.errors import InputError, inside
from sb3_extras._input.names import choose, mapping, spelling, unique
from sb3_extras._input.settings import Settings, check_sizes, check_switches, count
from sb3_extras._input.yaml_file import read_yaml

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).with_name("suites").glob("*.yml"))}

# These stand at the top of the file or under one env.
_SHARED_DEFAULTS = {"seeds": 5, "evaluations": 30, "episodes": 10, "final_episodes": 30}
_SHARED_KEYS = (*_SHARED_DEFAULTS, "steps", "algorithms")
_MAX_COUNTS = {"steps": 10**10, "evaluations": 10_000, "episodes": 10_000, "final_episodes": 10_000}
_MAX_SEEDS = 1_000
_MAX_RUNS = 100_000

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
    with inside(suite):
        top = mapping(read_yaml(path), (*_SHARED_KEYS, "variants", "envs"), "key")
        variants = _variants(top.pop("variants", None))
        envs = mapping(top.pop("envs", None), gym.registry, "env")
        if not envs:
            raise InputError("`envs` is missing or empty")
        runs = []
        for env, entry in envs.items():
            with inside(env):
                own = mapping(entry, (*_SHARED_KEYS, "settings"), "key")
                runs += _env_runs(env, {**_SHARED_DEFAULTS, **top, **own}, variants)
            _check_total(len(runs))
        return runs


def _variants(section: Any) -> dict[str, _Variant]:
    """Every name that `algorithms` may list. A plain algorithm is a variant with no changes."""
    variants = {name: _Variant(name, True, {}) for name in CLASSES}
    with inside("variants"):
        taken = set(map(spelling, variants))
        for name, entry in mapping(section).items():
            with inside(name):
                if spelling(name) in taken or not name.isprintable():
                    raise InputError("a variant needs a one-line name of its own")
                taken.add(spelling(name))
                fields = mapping(entry, ("algorithm", "zoo", "settings"), "key")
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
    counts: dict[str, Any] = {
        key: count(key, plain(entry[key]), 1, high) for key, high in _MAX_COUNTS.items()
    }
    listed = entry["algorithms"]
    listed = listed if isinstance(listed, list) else str(listed).split(",")
    names = unique([choose(name, variants, "algorithm") for name in listed], "algorithms")

    changes = {}
    with_zoo = [variants[name].algorithm for name in names if variants[name].zoo]
    for name, typed in mapping(entry.get("settings"), variants, "algorithm").items():
        if name not in names + with_zoo:
            raise InputError(f"there are settings for {name!r}, which is not in `algorithms`")
        with inside(name):
            changes[name] = _settings(typed, variants[name].algorithm)

    seeds = _seeds(entry["seeds"])
    _check_total(len(seeds) * len(names))
    fields = []
    for name in names:
        with inside(name):
            fields.append(_configure(name, variants[name], env, changes))
    return [Run(env=env, seed=seed, **counts, **own) for seed in seeds for own in fields]


def _configure(
    name: str, variant: _Variant, env: str, changes: dict[str, Settings]
) -> dict[str, Any]:
    algorithm = variant.algorithm
    settings: Settings = {}
    if variant.zoo:
        with inside("the zoo's entry (`zoo: false` in a variant leaves it out)"):
            settings = _settings(zoo_settings(algorithm, env), algorithm)
        settings = merge(settings, changes.get(algorithm, {}))
    settings = merge(merge(settings, variant.settings), changes.get(name, {}))

    cls = CLASSES[algorithm]
    policy = settings.get("policy", next(iter(cls.policy_aliases)))
    settings["policy"] = choose(policy, cls.policy_aliases, "policy")
    defaults = current_defaults(algorithm, settings["policy"])
    if settings.get("policy_kwargs") is not None:
        typed = settings["policy_kwargs"]
        settings["policy_kwargs"] = mapping(typed, defaults["policy"], "key of policy_kwargs")
    if is_stock(algorithm):
        check_switches(settings, defaults)
        check_switches(settings.get("policy_kwargs") or {}, defaults["policy"])
    return {"name": name, "algorithm": algorithm, "settings": settings, "defaults": defaults}


def _settings(typed: Any, algorithm: str) -> Settings:
    arguments = [key for key in constructor_defaults(CLASSES[algorithm]) if key[0] != "_"]
    settings = mapping(plain(typed), {*arguments, *ZOO_KEYS, *_REFUSED}, "setting")
    for key in settings:
        if key in _REFUSED:
            raise InputError(f"{key} cannot be set: {_REFUSED[key]}")
    if isinstance(settings.get("policy_kwargs"), dict):  # now, so that two spellings merge
        policies = CLASSES[algorithm].policy_aliases.values()
        keys = {key for policy in policies for key in constructor_defaults(policy)}
        settings["policy_kwargs"] = mapping(settings["policy_kwargs"], keys, "key of policy_kwargs")
    check_sizes(settings)
    return settings


def _check_total(runs: int) -> None:
    if runs > _MAX_RUNS:
        raise InputError(f"the limit is {_MAX_RUNS:,} runs in one suite")


def _seeds(typed: Any) -> list[int]:
    if not isinstance(typed, list):
        try:
            return list(range(count("seeds", plain(typed), 1, _MAX_SEEDS)))
        except InputError as error:
            raise InputError(f"{error}. It is a count; write one seed as a list, [7]") from None
    count("the number of seeds", len(typed), 1, _MAX_SEEDS)
    return unique([count("a seed", plain(seed), 0, 2**32 - 1) for seed in typed], "seeds")
