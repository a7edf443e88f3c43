from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sb3_extras import DelayedTD3
from sb3_extras._kernels import native
from sb3_extras._kernels.jit import kernel
from sb3_extras._kernels.lanes import padded
from sb3_extras._kernels.network import tanh
from sb3_extras._kernels.pacing import ThreadPacer
from sb3_extras._kernels.product import multiply, plan_product
from tests.support import assert_identical, each_class, small

sizes = st.sampled_from([1, 3, 8, 13, 64, 65, 130, 300])


@kernel
def run(product):
    multiply(product)


@kernel
def tanh_of_each(values):
    for i in range(len(values)):
        values[i] = tanh(values[i])


def filled(rng, rows, columns, density=1.0):
    matrix = padded(rows, columns)
    matrix[:] = np.nan  # The padding must never be read as data.
    matrix[:, :columns] = rng.normal(size=(rows, columns)) * (rng.random((rows, columns)) < density)
    return matrix[:, :columns]


@pytest.mark.parametrize("sparse", [True, False])
@given(sizes, sizes, sizes, st.booleans(), st.booleans(), st.sampled_from(["bias", "relu", "gate"]))
def test_product_equals_numpy(sparse, rows, depth, columns, turn_left, turn_right, finish):
    rng = np.random.default_rng(0)
    left = filled(rng, depth, rows, 0.4).T if turn_left else filled(rng, rows, depth, 0.4)
    right = filled(rng, columns, depth).T if turn_right else filled(rng, depth, columns)
    out, gate, bias = (
        filled(rng, rows, columns),
        filled(rng, rows, columns),
        rng.normal(size=columns),
    )
    options = {"bias": {"bias": bias.astype("f")}, "relu": {"relu": True}, "gate": {"gate": gate}}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(native, "sparse_kernel_suits_cpu", lambda: sparse)
        run(plan_product(native.Machine.detect(), left, right, out, **options[finish]))
    plain = left.astype(float) @ right
    expected = {"bias": plain + bias, "relu": plain.clip(0), "gate": plain * (gate > 0)}
    np.testing.assert_allclose(out, expected[finish], atol=1e-4)


def test_threads_do_not_change_a_bit():
    rng, machine, results = np.random.default_rng(0), native.Machine.detect(), []
    left, right = filled(rng, 300, 255, 0.5).T, filled(rng, 300, 200)
    for threads in (1, 2, 3):
        results.append(filled(rng, 255, 200))
        machine.use_threads(threads)
        run(plan_product(machine, left, right, results[-1]))
    assert all(np.array_equal(results[0], other) for other in results[1:])


def on_threads(count, model, steps):
    model._backend.pacer.parallel, model._backend.pacer.record = True, Mock()
    torch.set_num_threads(count)
    try:
        return model.learn(steps)
    finally:
        torch.set_num_threads(1)


@each_class
@pytest.mark.parametrize("threads", [2, 3])  # Two take a twin critic each, and three split rows.
def test_a_run_on_threads_equals_one_on_one(cls, threads):
    options = {"batch_size": 128, "policy_kwargs": {"net_arch": [250, 250]}}
    model = on_threads(threads, small(cls, **options), 25)
    assert model._backend.pacer.record.call_count == model._n_updates > 0
    assert_identical(small(cls, **options).learn(25), model)


def test_small_networks_wake_no_second_thread():
    options = {"batch_size": 128, "policy_kwargs": {"net_arch": [128, 128]}}
    model = on_threads(2, small(DelayedTD3, **options), 25)
    assert model._n_updates > 0
    model._backend.pacer.record.assert_not_called()


def test_the_pacer_follows_whichever_way_is_quicker():
    pacer = ThreadPacer()
    for parallel_seconds, wanted in ((0.002, True), (0.04, False), (0.002, True)):
        used = []
        for _ in range(5000):
            used.append(pacer.parallel)
            pacer.record(parallel_seconds if pacer.parallel else 0.004)
        assert used[1000:].count(wanted) > 0.97 * 4000


def test_the_pacer_soon_returns_after_a_passing_load():
    pacer, used = ThreadPacer(), []
    for update in range(4000):
        used.append(pacer.parallel)
        pacer.record(0.004 if not pacer.parallel else 0.2 if update == 3000 else 0.002)
    assert used[3000]
    assert used[3000:].count(False) < 150


def test_tanh_is_accurate_and_bounded():
    inputs = np.float32([*np.linspace(-12, 12, 200_001), 1e-20, np.inf, -np.inf, np.nan])
    outputs = inputs.copy()
    tanh_of_each(outputs)
    np.testing.assert_allclose(outputs, np.tanh(inputs.astype(float)), rtol=4e-7)
    assert np.nanmax(abs(outputs)) <= 1
