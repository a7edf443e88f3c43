import copy
import os
import subprocess
import sys
import tracemalloc

import pytest
import torch
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.torch_layers import FlattenExtractor
from threadpoolctl import threadpool_info
from torch import nn

from sb3_extras import PERDQN, DelayedTD3
from sb3_extras._kernels import jit, native
from tests.support import At, assert_identical, each_class, small


class OwnExtractor(FlattenExtractor):
    pass


class OwnReLU(nn.ReLU):
    pass


@each_class
def test_default_policies_are_fused(cls):
    assert small(cls).active_backend == "fused"


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"policy_kwargs": {"activation_fn": OwnReLU}}, "OwnReLU"),
        ({"policy_kwargs": {"features_extractor_class": OwnExtractor}}, "OwnExtractor"),
        ({"policy_kwargs": {"optimizer_class": torch.optim.AdamW}}, "AdamW"),
        ({"policy_kwargs": {"optimizer_kwargs": {"weight_decay": 0.1}}}, "weight decay"),
        ({"replay_buffer_class": ReplayBuffer}, "ReplayBuffer"),
    ],
)
def test_falls_back_or_raises_with_the_reason(options, reason, caplog):
    assert small(DelayedTD3, **options).learn(15).active_backend == "torch"
    assert sum(reason in message for message in caplog.messages) == 1
    with pytest.raises(ValueError, match=reason):
        small(DelayedTD3, backend="fused", **options)


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m.actor.mu[0].weight.requires_grad_(False),
        lambda m: m.actor.mu[0].weight.register_hook(lambda gradient: gradient),
        lambda m: m.actor.mu[0].register_forward_hook(lambda *_: None),
        lambda m: m.actor.mu.__setitem__(1, nn.ELU()),
        lambda m: setattr(m.actor.mu[0], "weight", nn.Parameter(m.actor.mu[0].weight + 1)),
        lambda m: m.actor.optimizer.param_groups[0].update(weight_decay=0.1),
        lambda m: setattr(m.actor, "optimizer", torch.optim.SGD(m.actor.parameters())),
        lambda m: setattr(m, "backend", "torch"),
    ],
)
def test_a_change_in_mid_run_is_noticed(change):
    model = small(DelayedTD3).learn(20, At(15, change))
    assert model._backend.update is None
    assert model.active_backend == "torch"


def test_only_a_hook_of_its_own_stops_a_model_from_being_fused():
    model = small(DelayedTD3).learn(15)
    planned = model._backend.update
    nn.ReLU().register_forward_hook(lambda *_: None)
    assert model._backend.current(model.batch_size) is planned
    with model.actor.register_forward_hook(lambda *_: None):
        assert model.active_backend == "torch"
    assert model.active_backend == "fused"


@each_class
@pytest.mark.parametrize(
    "move",
    [
        lambda m: m.policy.double().float() if not m._normalizes() else m.policy.share_memory(),
        lambda m: m.policy.load_from_vector(m.policy.parameters_to_vector()),
        lambda m: m.set_parameters(m.get_parameters()),
        lambda m: setattr(m, "replay_buffer", copy.deepcopy(m.replay_buffer)),
    ],
)
def test_views_follow_moved_tensors(cls, move):
    moved = small(cls).learn(20)
    move(moved)
    moved.learn(15, reset_num_timesteps=False)
    assert moved.active_backend == "fused"
    assert_identical(moved, small(cls).learn(20).learn(15, reset_num_timesteps=False))


def test_a_small_mlp_stays_off_the_gpu(monkeypatch, caplog):
    monkeypatch.setattr(
        "stable_baselines3.common.base_class.get_device", lambda _: torch.device("cuda")
    )
    model = small(PERDQN, device="auto", seed=None)
    assert (model.device.type, model.active_backend) == ("cpu", "fused")
    assert "on the CPU" in caplog.text


@each_class
def test_updates_allocate_no_arrays(cls):
    model = small(cls, batch_size=4096, prioritized_replay=True).learn(12)
    tracemalloc.start()
    model.train(5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4096 * 2


@pytest.mark.parametrize("sparse", [True, False])
def test_blas_settings_and_denormals_are_left_alone(sparse, monkeypatch):
    monkeypatch.setattr(native, "sparse_kernel_suits_cpu", lambda: sparse)
    model = small(DelayedTD3)
    before = threadpool_info()
    model.learn(15)
    assert threadpool_info() == before
    assert sys.float_info.min / 4 > 0


def test_kernels_work_with_no_writable_cache(monkeypatch):
    def refuse(function):
        raise RuntimeError("no locator available")

    monkeypatch.setattr(jit, "_DiskCache", refuse)
    assert jit.kernel(lambda x: x + 1)(2) == 3


def test_processes_share_a_cold_cache(tmp_path):
    program = (
        "import numpy, sys; from sb3_extras._acting.collector import _unfit_env as f;"
        "assert f(numpy.array([0, 1, numpy.nan], sys.argv[1])) == 2"
    )

    def run_together():
        env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        commands = [[sys.executable, "-c", program, dtype] for dtype in ("f4", "f8")]
        running = [
            subprocess.Popen(each, env=env, stderr=subprocess.PIPE, text=True) for each in commands
        ]
        return [(each.communicate()[1].count("compiling"), each.returncode) for each in running]

    assert run_together() == [(1, 0), (1, 0)]
    assert run_together() == [(0, 0), (0, 0)]
