"""Compiles and records all that a run needs before its first env step, and leaves no other trace.

A robot cannot wait for that in the middle of an episode.
"""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
from stable_baselines3.common.logger import Logger
from torch import nn

from sb3_extras._acting.exploration import CorrelatedNoise
from sb3_extras._kernels.finite import compile_unfit_row
from sb3_extras._networks.normalizer import RunningMoments
from sb3_extras._replay import return_range
from sb3_extras._replay import setup as replay_setup
from sb3_extras._replay.prioritized import PrioritizedReplayBuffer
from sb3_extras._saving.model_file import global_generators_untouched

_UPDATES_LOOKED_AHEAD = 1024  # For the phases that delays give.
_SCRATCH_STEPS = 4


def rehearse(model: Any, last_step: int) -> None:
    """Whatever has already run is left out, and so is what this run ends too soon for."""
    compile_unfit_row()
    backend, acting = model._backend, model._inference.backend
    will_act = last_step > min(model.learning_starts, model._warm_up(model.learning_starts))
    will_update = model.gradient_steps and last_step > model.learning_starts
    is_fused = model._fuses()
    needs_batch = will_update and not (backend.tapes if is_fused else hasattr(model._feed, "batch"))
    needs_acting = will_act and model.backend != "torch" and not acting.tapes
    if not (needs_batch or needs_acting):
        return
    with _leaving_no_trace(model):
        if needs_acting:
            with acting.rehearsal():
                model._act(model._last_obs, model._collector.masks)
        if needs_batch:
            _draw_scratch_batch(model)
            _compile_fitting(model)
        if needs_batch and is_fused:
            _record_updates(model)
    for each in (backend, acting):
        if each.users_code:  # It may set itself up from its first input, which must be a real one.
            each.forget_tapes()


@contextlib.contextmanager
def _leaving_no_trace(model: Any) -> Iterator[None]:
    tables = [vars(model)]
    if model._backend.users_code:
        modules: list[nn.Module] = [*model.policy.modules()]
        tables += [t for m in modules for t in (vars(m), m._modules, m._parameters, m._buffers)]
    copies, stream = [*map(dict, tables)], model._generator.bit_generator.state
    for name, value in copies[0].items():
        if isinstance(value, CorrelatedNoise):
            setattr(model, name, copy.deepcopy(value))
    model._logger = Logger(None, [])
    # The user's code may need what only the run will give it. If not, it fails again then.
    errors = [Exception] if model._backend.users_code else []
    try:
        with global_generators_untouched(), contextlib.suppress(*errors):
            yield
    finally:
        for table, before in zip(tables, copies, strict=True):
            table.update(before)
            for name in table.keys() - before.keys():
                del table[name]
        model._generator.bit_generator.state = stream


def _draw_scratch_batch(model: Any) -> None:
    """From a tiny buffer of ours, which takes the place of the model's, as its feed does."""
    n_envs, masks = model.n_envs, model._collector.masks
    is_prioritized = isinstance(model.replay_buffer, PrioritizedReplayBuffer)
    settings = model._replay_settings()._replace(
        replay_buffer_class=None,
        replay_buffer_kwargs={},
        prioritized_replay=is_prioritized,
        replay_recency=0.0,
    )
    buffer = model.replay_buffer = replay_setup.new_buffer(settings, _SCRATCH_STEPS * n_envs)
    actions, zeros = model._actions, np.zeros(n_envs, np.float32)
    chosen = actions.uniform(model._generator, n_envs, masks)
    chosen = actions.to_env(chosen) if actions.discrete else chosen
    for _ in range(_SCRATCH_STEPS - 1):
        buffer.add(model._last_obs, model._last_obs, chosen, zeros, zeros, [{}] * n_envs)
        if masks is not None:
            buffer._mask_latest(masks, masks, np.ones(n_envs, bool))
    if masks is not None or model._collector.idling is not None:
        buffer._discard_latest(np.arange(n_envs))
    feed = model._feed = copy.copy(model._feed)
    wrapper, size = model._vec_normalize_env, model.batch_size
    feed.draw(model._prepare_buffer(), size, wrapper, model.gamma, model._generator)
    feed.add_noise(*model._draw_noise(size))
    feed.report_errors(buffer, np.zeros(size, np.float32))


def _compile_fitting(model: Any) -> None:
    RunningMoments(1).update(np.zeros((2, 1), np.float32))
    buffer = model.replay_buffer
    rewards = buffer.rewards[: buffer.size()]
    return_range.sizes(rewards)
    return_range.of_buffer(buffer, rewards, model.gamma)


def _record_updates(model: Any) -> None:
    phases = {}
    for _ in range(_UPDATES_LOOKED_AHEAD):
        model._n_updates += 1
        phases[model._skipped()] = None
    for skipped in phases:
        with model._backend.rehearsal():
            model._run_update(model._feed.batch, skipped)
    with model._backend.rehearsal():
        model._update_target()
