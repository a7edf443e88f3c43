"""Lets a model compile and record all that a run needs, and leave no other trace.

A robot cannot wait for that in the middle of an episode.
"""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import torch
from stable_baselines3.common.logger import Logger
from torch import nn

from sb3_extras._acting.exploration import CorrelatedNoise
from sb3_extras._generators import global_generators_untouched
from sb3_extras._learning.backend import Backend
from sb3_extras._networks.layers import lock_of


@contextlib.contextmanager
def leaving_no_trace(attributes: dict[str, Any], backends: list[Backend]) -> Iterator[None]:
    """:param attributes: the model's, which are put back afterwards."""
    policy, tables = attributes["policy"], [attributes]
    if has_users_code := bool(backends[0].users_code):
        modules: list[nn.Module] = [*policy.modules()]
        tables += [t for m in modules for t in (vars(m), m._modules, m._parameters, m._buffers)]
    copies, stream = [*map(dict, tables)], attributes["_generator"].bit_generator.state
    noises = {name: each for name, each in attributes.items() if isinstance(each, CorrelatedNoise)}
    attributes.update(copy.deepcopy(noises), _logger=Logger(None, []))
    # The user's code may need what only the run will give it. If not, it fails again then.
    errors = contextlib.suppress(*[Exception] * has_users_code)
    try:
        with lock_of(policy), torch.inference_mode(False), global_generators_untouched(), errors:
            yield
    finally:
        for table, before in zip(tables, copies, strict=True):
            table.update(before)
            for name in table.keys() - before.keys():
                del table[name]
        attributes["_generator"].bit_generator.state = stream
    for each in backends:
        if each.users_code:  # It may set itself up from its first input, which must be a real one.
            each.forget_tapes()
