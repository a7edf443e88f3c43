"""Convolutions and pooling against torch, over their settings, layouts and odd sizes."""

import math

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from sb3_extras._kernels import processor
from sb3_extras._tape import norms, rules
from sb3_extras._tape.recorder import record
from sb3_extras._tape.tape import Tape
from tests.tape.support import OPS, compare, with_gradients

orders = st.sampled_from(["first", "last", "cropped"])


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def images(count, channels, size, order):
    """A function that makes a view of that layout, and the tensor of which it is one."""
    height, width = size
    full, view = {
        "first": ((count, channels, height, width), lambda x: x),
        "last": ((count, height, width, channels), lambda x: x.permute(0, 3, 1, 2)),
        "cropped": ((count, channels, height, width + 3), lambda x: x[..., 2:-1]),
    }[order]
    return view, torch.zeros(full, requires_grad=True)


def parameter(*shape):
    return torch.zeros(shape, requires_grad=True)


def fits(size, kernel, padding, dilation):
    settings = zip(size, kernel, padding, dilation, strict=True)
    return all(n + 2 * p > d * (k - 1) for n, k, p, d in settings)


@settings(max_examples=80)
@given(
    st.sampled_from([1, 3]),
    st.sampled_from([1, 3, 17, 32]),
    st.sampled_from([4, 16, 23, 32, 64, 120]),
    st.sampled_from([1, 1, 2, 3]),
    st.tuples(pairs(1, 13), pairs(1, 4), pairs(0, 2), pairs(1, 2)).filter(lambda x: fits(*x)),
    pairs(1, 3),
    orders,
    st.booleans(),
)
def test_a_convolution_and_its_gradients(
    count, channels, filters, groups, geometry, stride, order, has_bias
):
    size, kernel, padding, dilation = geometry
    view, x = images(count, channels * groups, size, order)

    def function(x, weight, bias=None):
        return F.conv2d(view(x), weight, bias, stride, padding, dilation, groups)

    bias = [parameter(filters * groups)] * has_bias
    weight = parameter(filters * groups, channels, *kernel)
    compare(with_gradients(function), x, weight, *bias, atol=2e-3)


@settings(max_examples=30)
@given(
    st.sampled_from([1, 4, 7]),
    st.sampled_from([16, 48]),
    st.tuples(pairs(1, 13), pairs(1, 4), pairs(0, 2), pairs(1, 2)).filter(lambda x: fits(*x)),
    pairs(1, 3),
    st.sampled_from(["first", "last"]),
    st.booleans(),
)
def test_a_convolution_of_booleans(channels, filters, geometry, stride, order, has_bias):
    size, kernel, padding, dilation = geometry
    view, x = images(4, channels, size, order)

    def function(x, *parameters):
        def layer(weight, bias=None):
            out = F.conv2d(view(x[1:].float()), weight, bias, stride, padding, dilation)
            return out.relu() if has_bias else out

        return with_gradients(layer)(*parameters)

    parameters = parameter(filters, channels, *kernel), *[parameter(filters)] * has_bias
    tape = compare(function, x.bool(), *parameters, fill=booleans_or_normal(), atol=2e-4)
    labels = {step.label.removesuffix(" + relu") for step in tape.steps}
    assert {
        "sparse convolution",
        "sparse filter gradient",
    } <= labels or not processor.HAS_VECTOR_FMA


def booleans_or_normal():
    generator = torch.Generator().manual_seed(0)
    return lambda x: (
        x.normal_(generator=generator)
        if x.is_floating_point()
        else x.bernoulli_(0.3, generator=generator)
    )


def test_booleans_that_change_after_their_conversion_are_not_read():
    def function(x, weight):
        frames = x.float()
        x.logical_not_()
        return F.conv2d(frames, weight)

    frames = torch.zeros(2, 3, 5, 5, dtype=torch.bool)
    compare(function, frames, torch.zeros(16, 3, 2, 2), fill=booleans_or_normal())


POOLS = {
    "max": lambda x, k, s, p, d, ceil: F.max_pool2d(x, k, s, p, d, ceil),
    "max without stride": lambda x, k, s, p, d, ceil: F.max_pool2d(x, k[0]),
    "positions": lambda x, k, s, p, d, ceil: F.max_pool2d(x.relu(), k, s, p, d, ceil, True)[1],
    "mean": lambda x, k, s, p, d, ceil: F.avg_pool2d(x, k, s, p, ceil),
    "mean of the inside": lambda x, k, s, p, d, ceil: F.avg_pool2d(x, k, s, p, ceil, False),
    "divided sum": lambda x, k, s, p, d, ceil: F.avg_pool2d(x, k, s, p, ceil, True, 5),
    "adaptive max": lambda x, k, *_: F.adaptive_max_pool2d(x, k),
    "adaptive mean": lambda x, k, *_: F.adaptive_avg_pool2d(x, k),
}


@pytest.mark.parametrize("name", POOLS)
@settings(max_examples=15)
@given(
    *(st.sampled_from([1, 5, 33]), pairs(7, 12), orders),
    *(pairs(1, 4), pairs(1, 3), pairs(0, 2), pairs(1, 2), st.booleans()),
)
def test_pooling_and_its_gradient(
    name, channels, size, order, kernel, stride, padding, dilation, ceil
):
    padding = [min(p, k // 2) for p, k in zip(padding, kernel, strict=True)]
    assume(fits(size, kernel, padding, dilation))
    view, x = images(2, channels, size, order)
    pool = with_gradients(lambda x: POOLS[name](view(x), kernel, stride, padding, dilation, ceil))
    compare(pool, x)


def test_those_cover_every_rule():
    x, settings = parameter(1, 1, 4, 4), ([2, 2], 1, 0, 1, False)
    functions = [lambda x, pool=pool: pool(x, *settings) for pool in POOLS.values()]
    seen = {
        node.op.overloadpacket.__name__
        for function in (*functions, lambda x: F.conv2d(x, x))
        for node in record(lambda f=function: with_gradients(f)(x) is None or []).nodes
    }
    assert rules.LAYERS.keys() - norms.RULES.keys() <= seen


def test_nan_and_infinity_win_a_window_as_in_torch():
    generator, odd = torch.Generator().manual_seed(0), torch.tensor([math.nan, *[-math.inf] * 6, 1])
    compare(
        lambda x: F.max_pool2d(x, 2, return_indices=True),
        torch.zeros(2, 3, 6, 6),
        fill=lambda x: x.copy_(odd[torch.randint(len(odd), x.shape, generator=generator)]),
    )


def test_bytes_are_scaled_exactly_and_in_one_pass():
    frames = torch.zeros(3, 7, 91, dtype=torch.uint8)
    exactly = {"rtol": 0, "atol": 0, "fill": lambda x: x.random_(256)}
    tape = compare(lambda x: x[1:].float()[1] / 255.0, frames, **exactly)
    assert [step.label for step in tape.steps] == ["scale bytes"]


class Residual(nn.Sequential):
    def forward(self, x):
        out = super().forward(x)
        out += x
        out[:, 0] = 1
        return out


NETWORKS = {
    "strided": lambda: [nn.Conv2d(3, 32, 4, 2), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU()],
    "pooled": lambda: [
        *(nn.Conv2d(3, 8, 3, padding="same"), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)),
        *(Residual(nn.ELU(), nn.Conv2d(8, 8, 3, padding=1)), nn.AvgPool2d(2), nn.PReLU(8)),
    ],
    "global": lambda: [nn.Conv2d(3, 5, 1), nn.Tanh(), nn.AdaptiveAvgPool2d(1)],
    "sequence": lambda: [nn.Flatten(2), nn.Conv1d(3, 6, 5, 2, 1), nn.ReLU(), nn.MaxPool1d(2)],
}


@pytest.mark.parametrize("order", ["first", "last"])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_on_bytes(name, order):
    torch.manual_seed(0)
    network = nn.Sequential(*NETWORKS[name](), nn.Flatten())
    view, x = images(4, 3, (13, 11), order)

    def function(frames):
        out = network(view(frames.float() / 255))
        return [out, *torch.autograd.grad(out.square().mean(), [*network.parameters()])]

    tape = compare(function, x.detach().byte(), fill=lambda x: x.random_(256))
    if name == "strided" and processor.HAS_VECTOR_FMA:
        assert [step.label for step in tape.steps].count("convolution + relu") == 2


@pytest.mark.parametrize(
    "function",
    [lambda x, w: F.conv_transpose2d(x, w), lambda x, w: F.conv2d(x, w, groups=4)],
    ids=["transposed", "depthwise"],
)
def test_torch_runs_the_other_convolutions(function):
    left = ["aten.convolution.default", "aten.convolution_backward.default"]
    inputs = parameter(2, 4, 5, 5), parameter(4, 1, 3, 3)
    compare(with_gradients(function), *inputs, left_to_torch=left, atol=2e-4)


@pytest.mark.parametrize("order", ["first", "last"])
def test_torch_gets_images_in_the_layout_that_it_had(order):
    """Group norm's backward takes the layout of its input to be that of its gradient too."""
    view, x = images(2, 3, (6, 7), order)
    function = with_gradients(lambda x, w: F.group_norm(F.conv2d(view(x), w), 2))
    left = ["aten.native_group_norm.default", "aten.native_group_norm_backward.default"]
    compare(function, x, parameter(8, 3, 3, 3), left_to_torch=left, atol=2e-4)


@pytest.mark.parametrize("name", OPS)
def test_every_other_op_takes_a_convolution_s_results(name):
    def function(x, first, second):
        return OPS[name](F.conv2d(x, first), F.conv2d(x, second))

    generator, weights = torch.Generator().manual_seed(0), (parameter(5, 2, 1, 1) for _ in "xy")
    compare(
        with_gradients(function),
        *(parameter(3, 2, 4, 6), *weights),
        fill=lambda x: x.normal_(generator=generator),
        rtol=1e-3,
        atol=2e-3,
    )


def test_threads_do_not_change_a_bit():
    x, weight = torch.randn(8, 32, 15, 15).requires_grad_(), torch.randn(32, 32, 3, 3)
    function = with_gradients(lambda x, w: F.avg_pool2d(F.max_pool2d(F.conv2d(x, w), 2, 1), 2))
    tape, results = Tape(record(lambda: function(x, weight.requires_grad_()))), []
    for threads in (1, 2, 3):
        tape.replay(threads)
        results.append(np.concatenate([each.ravel() for each in tape.outputs]))
    assert tape.useful_threads >= 3 or not processor.HAS_VECTOR_FMA
    assert all(np.array_equal(results[0], other) for other in results[1:])
