"""Settings in the RL Zoo's format, read as data: nothing in them is ever evaluated."""

import ast
import functools
import math
from typing import Any

from sb3_extras._benchmark.algorithms import zoo_file
from sb3_extras._input.errors import InputError, inside
from sb3_extras._input.settings import Settings, value_of, whole_if_possible
from sb3_extras._input.yaml_file import MAX_DEPTH, read_yaml


def zoo_settings(algorithm: str, env: str) -> Settings:
    """The zoo's entry for the env, or else its `default` entry, without the step budget."""
    entries = _zoo_entries(algorithm)
    settings = plain(entries.get(env, entries.get("default", {})))
    settings.pop("n_timesteps", None)
    return settings


@functools.cache
def _zoo_entries(algorithm: str) -> dict[str, Settings]:
    with inside(zoo_file(algorithm)):
        return read_yaml(zoo_file(algorithm))


def merge(base: Settings, changes: Settings) -> Settings:
    """Nested mappings merge too, so changing one of the `policy_kwargs` keeps the others."""
    merged = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if nested else value
    return merged


def plain(value: Any, depth: int = 1) -> Any:
    """A JSON-ready copy with one spelling per value: `1e5`, `100000.0` and `100000` are equal."""
    if depth > MAX_DEPTH:
        raise InputError(f"the limit is {MAX_DEPTH} levels of nesting, inside dict(...) too")
    if isinstance(value, str) and value.strip().startswith("dict("):
        value = _parse_dict_call(value.strip())
    if isinstance(value, dict):
        return {str(key): plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value]
    if isinstance(value, str):
        value = value_of(value)
    if isinstance(value, float) and math.isfinite(value):
        return whole_if_possible(value)
    if value is None or isinstance(value, int | str):
        return value
    raise InputError(f"{value} is not a finite number, text, a list or a mapping")


def _parse_dict_call(text: str) -> Any:
    try:
        return _literal(ast.parse(text, mode="eval").body)
    except (
        SyntaxError,
        ValueError,
        TypeError,
        RecursionError,
        MemoryError,
    ):
        raise InputError(
            f"cannot read {text!r:.200}: dict(...) may hold literals, dict(...) and nn.NAME only"
        ) from None


def _literal(node: ast.expr) -> Any:
    match node:
        case ast.Call(ast.Name("dict"), [], keywords) if all(item.arg for item in keywords):
            return {item.arg: _literal(item.value) for item in keywords}
        case ast.Attribute(ast.Name("nn"), name):
            return f"nn.{name}"
        case _:
            return ast.literal_eval(node)
