"""Settings in the RL Zoo's format, read as data: nothing in them is ever evaluated."""

import ast
import functools
import math
import re
from typing import Any

import yaml

from sb3_extras._benchmark.algorithms import zoo_file
from sb3_extras._input.errors import InputError

Settings = dict[str, Any]

# YAML 1.1 reads `1e5` and `1.0e5` as text.
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_WORDS = {"none": None, "null": None, "true": True, "false": False}


def zoo_settings(algorithm: str, env: str) -> Settings:
    """The zoo's entry for the env, or else its `default` entry, without the step budget."""
    entries = _zoo_entries(algorithm)
    settings = plain(entries.get(env, entries.get("default", {})))
    settings.pop("n_timesteps", None)
    return settings


@functools.cache
def _zoo_entries(algorithm: str) -> dict[str, Settings]:
    return yaml.safe_load(zoo_file(algorithm).read_bytes())


def merge(base: Settings, changes: Settings) -> Settings:
    """Nested mappings merge too, so changing one of the `policy_kwargs` keeps the others."""
    merged = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if nested else value
    return merged


def plain(value: Any) -> Any:
    """A JSON-ready copy with one spelling per value: `1e5`, `100000.0` and `100000` are equal."""
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, str):
        text = value.strip()
        if text.startswith("dict("):
            return plain(_parse_dict_call(text))
        if _NUMBER.fullmatch(text):
            return plain(float(text))
        return _WORDS.get(text.lower(), text)
    if isinstance(value, float) and math.isfinite(value):
        return int(value) if value.is_integer() else value
    if value is None or isinstance(value, int):
        return value
    raise InputError(f"{value} is not a finite number, text, a list or a mapping")


def _parse_dict_call(text: str) -> Any:
    try:
        return _literal(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError, TypeError):
        raise InputError(
            f"cannot read {text!r}: dict(...) may hold literals, dict(...) and nn.NAME only"
        ) from None


def _literal(node: ast.expr) -> Any:
    match node:
        case ast.Call(ast.Name("dict"), [], keywords) if all(item.arg for item in keywords):
            return {item.arg: _literal(item.value) for item in keywords}
        case ast.Attribute(ast.Name("nn"), name):
            return f"nn.{name}"
        case _:
            return ast.literal_eval(node)
