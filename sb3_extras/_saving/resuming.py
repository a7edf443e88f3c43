"""Goes on with a run from its checkpoint: the counterpart of `ResumableCheckpoint`."""

import os
import warnings
from typing import Any

from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_extras._acting import env_state
from sb3_extras._generators import set_global_generators
from sb3_extras._saving import callbacks, checkpoint, checkpoint_file


def resume(
    cls: Any,
    path: str | os.PathLike[str],
    env: GymEnv | str,
    callback: MaybeCallback,
    progress_bar: bool,
    keywords: dict[str, Any],
) -> Any:
    if keywords.get("weights_only"):
        raise ValueError(
            "resume unpickles the run's envs and buffer, so it has no weights_only. Open a "
            "checkpoint that you do not trust with load(..., weights_only=True)."
        )
    file = checkpoint_file.find(path)
    header, run = checkpoint_file.read_header(file), checkpoint_file.read_run(file)
    if isinstance(env, str):
        env = env_state.rebuild(env, header["n_envs"], run["env"])
    model, run_id = cls.load(file, env, force_reset=False, **keywords), header.get("_run_id")
    buffers = checkpoint_file.read_buffer(file), checkpoint_file.read_demonstrations(file)
    holds = run["holds"] if _restore_envs(model.get_env(), run["env"]) else None
    model._restore_run(run_id, *buffers, holds)
    if (logger := checkpoint.reopened_logs(run, model.num_timesteps, model.verbose)) is not None:
        model.set_logger(logger)
    set_global_generators(run["global_generators"])
    callbacks.restore(callback, run["callbacks"], model.num_timesteps, model.n_envs)
    guards = [callbacks.BestModelGuard(each, run_id) for each in callbacks.evaluators_in(callback)]
    for guard in guards:
        model.when_learn_ends(guard.release)
    steps_left = header["_total_timesteps"] - model.num_timesteps
    return model.learn(
        steps_left,
        [*checkpoint.with_checkpoints(callback, file.parent, run["save_freq"]), *guards],
        log_interval=run["log_interval"],
        reset_num_timesteps=False,
        progress_bar=progress_bar and steps_left > 0,
    )


def _restore_envs(env: VecEnv, state: Any) -> bool:
    """Tells whether their episodes go on."""
    obstacle, doubt = env_state.restore(env, state)
    if doubt:
        warnings.warn(
            f"The env cannot be restored for certain, because {doubt}. Its episode goes on, but "
            "training may differ from an unbroken run.",
            stacklevel=4,
        )
    if obstacle:
        warnings.warn(
            f"The env cannot be restored, because {obstacle}. Training goes on from a new episode, "
            "so it will differ from an unbroken run.",
            stacklevel=4,
        )
    return not obstacle
