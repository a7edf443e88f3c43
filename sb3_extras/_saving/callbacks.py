"""What SB3's own callbacks know of a run, so that new ones can go on with it."""

import contextlib
import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common import callbacks as sb3
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from sb3_extras._saving import model_file

State = dict[str, Any]

# In a model that was saved during a run: its last evaluations, by the best model's folder.
SCORES = "_evaluation_scores"
_BEST_MODEL = "best_model.zip"
_COLUMNS = {  # Of `evaluations.npz`.
    "evaluations_timesteps": "timesteps",
    "evaluations_results": "results",
    "evaluations_length": "ep_lengths",
    "evaluations_successes": "successes",
}
_PROGRESS: dict[type, tuple[str, ...]] = {
    EvalCallback: ("best_mean_reward", "last_mean_reward", *_COLUMNS),
    sb3.CheckpointCallback: (),
    sb3.EveryNTimesteps: ("last_time_trigger",),
    sb3.StopTrainingOnMaxEpisodes: ("n_episodes",),
    sb3.StopTrainingOnNoModelImprovement: ("last_best_mean_reward", "no_improvement_evals"),
}
_FOLDERS = ("log_path", "best_model_save_path", "save_path")


def all_in(callback: Any) -> Iterator[BaseCallback]:
    """With those that lists and events hold."""
    if isinstance(callback, list):
        for each in callback:
            yield from all_in(each)
    elif isinstance(callback, BaseCallback):
        yield callback
        if isinstance(callback, sb3.CallbackList):
            yield from all_in(callback.callbacks)
        if isinstance(callback, sb3.EventCallback):
            yield from all_in([getattr(callback, "callback_on_new_best", None), callback.callback])


def uncount_steps(callback: BaseCallback, count: int) -> None:
    """A progress bar counts every env in every step, also those that were only reset."""
    for each in all_in(callback) if count else ():
        if isinstance(each, sb3.ProgressBarCallback):
            each.pbar.n -= count


def _with_progress(callback: Any) -> list[tuple[type, Any]]:
    return [
        (kind, each) for each in all_in(callback) for kind in _PROGRESS if isinstance(each, kind)
    ]


def _folders_of(callback: BaseCallback) -> list[str]:
    return [str(getattr(callback, name, None)) for name in _FOLDERS]


def capture(callback: Any) -> list[State]:
    return [
        {
            "kind": kind.__name__,
            "folders": _folders_of(each),
            "values": {name: getattr(each, name) for name in ("n_calls", *_PROGRESS[kind])},
            "env": _chance_of(each.eval_env) if kind is EvalCallback else None,
        }
        for kind, each in _with_progress(callback)
    ]


def evaluators_in(callback: Any) -> list[EvalCallback]:
    return [each for each in all_in(callback) if isinstance(each, EvalCallback)]


def last_scores(callback: Any) -> dict[str, float]:
    """By the folder that each evaluator keeps its best model in."""
    return {
        str(each.best_model_save_path): float(each.last_mean_reward)
        for each in evaluators_in(callback)
        if each.best_model_save_path is not None
    }


def restore(callback: Any, states: list[State], step: int, n_envs: int) -> None:
    """Each takes the state of one of its kind: with its folders if there is one, else in order."""
    waiting, left = _with_progress(callback), [*states]
    for by_folders in (True, False):
        for kind, each in [*waiting]:
            for index, state in enumerate(left):
                fits = not by_folders or state["folders"] == _folders_of(each)
                if fits and state["kind"] == kind.__name__:
                    _take_on(each, left.pop(index))
                    waiting.remove((kind, each))
                    break
    for kind, each in waiting:
        if kind is EvalCallback and not each.n_calls:
            _go_on_from_log(each, step, n_envs)


def _take_on(callback: Any, state: State) -> None:
    vars(callback).update(copy.deepcopy(state["values"]))
    if state["env"] is None or not _is_plain(env := callback.eval_env):
        return
    seeds, generators = state["env"]
    if len(generators) == env.num_envs:
        env.unwrapped._seeds = seeds
        for index, generator in enumerate(generators):
            if generator is not None:
                env.set_attr("np_random", generator, index)


def _is_plain(env: Any) -> bool:
    return isinstance(env.unwrapped, DummyVecEnv | SubprocVecEnv)


def _chance_of(env: Any) -> tuple[list[Any], list[Any]] | None:
    """Every evaluation starts with a reset, so its envs need no replay."""
    if not _is_plain(env):
        return None
    generators = env.get_attr("np_random")
    kept = [each if type(each) is np.random.Generator else None for each in generators]
    return [*env.unwrapped._seeds], kept


def _go_on_from_log(evaluator: EvalCallback, step: int, n_envs: int) -> None:
    """For a checkpoint that does not know this callback."""
    if evaluator.log_path is None or not (path := Path(f"{evaluator.log_path}.npz")).is_file():
        return
    with np.load(path) as log:
        scores, count = log["results"].mean(axis=1), np.count_nonzero(log["timesteps"] <= step)
        rows = {name: log[key][:count].tolist() for name, key in _COLUMNS.items() if key in log}
    vars(evaluator).update(rows, n_calls=step // n_envs)
    evaluator.best_mean_reward = float(scores.max(initial=-np.inf))


class BestModelGuard(BaseCallback):
    """Keeps a best model that was found after the checkpoint, until it is matched.

    The evaluator itself goes on from the checkpoint, since rules for stopping follow it.
    """

    def __init__(self, evaluator: EvalCallback, run_id: str | None) -> None:
        super().__init__()
        self._evaluator, self._folder = evaluator, evaluator.best_model_save_path
        self._score = -np.inf
        if self._folder is None:
            return
        with contextlib.suppress(OSError, ValueError):
            header = model_file.read_header(file := Path(self._folder, _BEST_MODEL), file)
            if header.get("_run_id") == run_id:
                scores = header.get(SCORES, {})  # The folder may have been moved since.
                self._score = scores.get(str(self._folder), min(scores.values(), default=-np.inf))

    def _on_rollout_start(self) -> None:
        if self._score > self._evaluator.best_mean_reward:
            self._evaluator.best_model_save_path = None

    def _on_step(self) -> bool:
        is_withheld = self._evaluator.best_model_save_path != self._folder
        if is_withheld and self._folder and self._evaluator.best_mean_reward >= self._score:
            self.release()
            self.model.save(Path(self._folder, _BEST_MODEL))
        return True

    def _on_rollout_end(self) -> None:
        self.release()  # Checkpoints are written between rollouts, and record the folder.

    def release(self) -> None:
        self._evaluator.best_model_save_path = self._folder
