"""A run, and the result file that it leaves. Later releases must still open these files."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sb3_extras._input.errors import InputError
from sb3_extras._saving.files import replacing

FORMAT = 1
FIRST_EPISODE_SEED = 1_000_000  # of evaluation; far from any training seed
_LARGEST_FIGURE = 1e100  # sums of such figures stay finite


@dataclass(frozen=True)
class Run:
    """Everything that decides a result, as plain data."""

    name: str  # the algorithm's zoo name, or the name of a variant
    algorithm: str
    env: str
    steps: int
    seed: int
    evaluations: int | list[int]  # how many, or at which steps
    episodes: int
    final_episodes: int
    settings: dict[str, Any]
    defaults: dict[str, Any]  # of the class and its policy, so that a change there is noticed
    first_episode_seed: int = FIRST_EPISODE_SEED

    def __str__(self) -> str:
        return f"{self.name} on {self.env}, seed {self.seed}"

    def as_data(self) -> dict[str, Any]:
        """A field that the first files lack is left out at its default, so their names hold."""
        fields = asdict(self)
        if self.first_episode_seed == FIRST_EPISODE_SEED:
            del fields["first_episode_seed"]
        return fields

    @property
    def file(self) -> str:
        """The path of a new result in the directory. Any change to the run changes it."""
        digest = hashlib.sha256(json.dumps(self.as_data(), sort_keys=True).encode()).hexdigest()
        return f"{file_prefix(self.name, self.env, self.seed)}{digest[:10]}.json"

    def is_answered_by(self, stored: "Run") -> bool:
        """Whether it is this run, but for arguments that the class has gained since."""
        same_otherwise = dataclasses.replace(stored, defaults=self.defaults) == self
        return same_otherwise and _holds_all(self.defaults, stored.defaults)


@dataclass(frozen=True)
class Result:
    run: Run
    machine: dict[str, Any]
    backend: str | None
    random_return: float  # of uniform actions, on the final episodes
    final_returns: list[float]  # one per episode
    # The learning curve: one entry per evaluation.
    steps: list[int]
    seconds: list[float]
    returns: list[float]
    training_return: float | None = None  # of the last training episodes; early files lack it
    # The trained model's files, by the ends of their names. They are stored beside the result's.
    kept: dict[str, bytes] = dataclasses.field(default_factory=dict, compare=False, repr=False)

    @property
    def score(self) -> float:
        return float(np.mean(self.final_returns))


def file_prefix(name: str, env: str, seed: int) -> str:
    return f"{_slug(env)}/{_slug(name)}-seed{seed}-"


def _slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", text)[:60]


def _holds_all(current: dict[str, Any], recorded: dict[str, Any]) -> bool:
    """An argument that is gone counts as None, which is off."""
    return all(
        _holds_all(current.get(name, {}), value) if name == "policy" else current.get(name) == value
        for name, value in recorded.items()
    )


def find_result(directory: Path, run: Run) -> Result | None:
    """The stored result that makes training this run needless."""
    own = directory / run.file
    if own.exists():
        return read_result(own)
    damage = None
    for path in sorted(directory.glob(f"{file_prefix(run.name, run.env, run.seed)}*.json")):
        try:
            result = read_result(path)
        except InputError as error:
            damage = error  # it may have been this run's
            continue
        if run.is_answered_by(result.run):
            return result
    if damage:
        raise damage
    return None


def kept_file(directory: Path, run: Run, ending: str = ".zip") -> Path:
    return (directory / run.file).with_suffix(ending)


def write_result(directory: Path, result: Result) -> None:
    fields = {"format": FORMAT, **asdict(result), "run": result.run.as_data()}
    for ending, content in fields.pop("kept").items():
        write_file(kept_file(directory, result.run, ending), content)
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in fields.items())
    write_file(directory / result.run.file, ("{\n" + ",\n".join(lines) + "\n}\n").encode())


def read_result(path: Path) -> Result:
    fields = read_versioned(path)
    try:
        result = Result(**{**fields, "run": Run(**fields["run"])})
        flaw = next(_flaws(result, path), None)
    except KeyError as error:
        flaw = f"{error} is missing"
    except (TypeError, RecursionError) as error:
        flaw = str(error)
    if flaw:
        raise damaged(path, flaw)
    return result


def _flaws(result: Result, path: Path) -> Iterator[str]:
    run = result.run
    if path.name != Path(run.file).name:
        yield f"it holds another run than its name says: {run}"
    for name in ("steps", "seconds", "returns", "final_returns"):
        values = getattr(result, name)
        if not (isinstance(values, list) and values and all(map(is_figure, values))):
            yield f"`{name}` is not a list of finite numbers"
    if not is_figure(result.random_return):
        yield "`random_return` is not a finite number"
    if not (result.training_return is None or is_figure(result.training_return)):
        yield "`training_return` is not a finite number"
    if not len(result.steps) == len(result.seconds) == len(result.returns):
        yield "`steps`, `seconds` and `returns` differ in length"
    if result.steps != sorted(set(result.steps)) or result.steps[-1] != run.steps:
        yield f"`steps` does not rise to {run.steps}"
    if min(result.steps) <= 0 or min(result.seconds) < 0:
        yield "`steps` or `seconds` is not positive"
    if len(result.final_returns) != run.final_episodes:
        yield f"`final_returns` does not have {run.final_episodes} episodes"
    kinds = {"cpu": str, "cores": int | None, "system": str, "versions": dict}
    if not all(isinstance(result.machine[name], kind) for name, kind in kinds.items()):
        yield "`machine` does not describe one"
    if not isinstance(result.backend, str | None):
        yield "`backend` is not a name"


def is_figure(value: object) -> bool:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return False
    return abs(value) <= _LARGEST_FIGURE


def damaged(path: Path, cause: object) -> InputError:
    return InputError(f"{path} is damaged ({cause}); delete it and run the suite")


def read_versioned(path: Path) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise damaged(path, error) from None
    version = fields.pop("format", None) if isinstance(fields, dict) else None
    if not isinstance(version, int):
        raise damaged(path, "it has no format number")
    if version != FORMAT:
        raise InputError(f"{path} has format {version}; this release reads format {FORMAT}")
    return fields


def write_file(path: Path, content: bytes) -> None:
    with replacing(path, path.suffix.removeprefix(".")) as file:
        file.write(content)
