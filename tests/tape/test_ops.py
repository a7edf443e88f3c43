"""Each lowered op and pattern against torch, over odd shapes, strides and aliasing."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from sb3_extras._kernels import processor
from sb3_extras._tape import norms, rules
from sb3_extras._tape.recorder import record
from sb3_extras._tape.tape import Tape
from tests.tape.support import OPS, compare, with_gradients

LAYOUTS = ["contiguous", "transposed", "sliced", "stepped", "broadcast"]
layouts = st.sampled_from(LAYOUTS)
lengths = st.sampled_from([1, 2, 7, 16, 33, 70])
shapes = st.lists(lengths, min_size=2, max_size=3).filter(lambda shape: math.prod(shape) < 20_000)
few = settings(max_examples=6)


def laid_out(shape, layout):
    """A function that makes a view of that layout, and the tensor of which it is one."""
    *outer, last = shape
    full, view = {
        "contiguous": (shape, lambda x: x),
        "transposed": (shape[::-1], lambda x: x.permute(*reversed(range(x.ndim)))),
        "sliced": ([*outer, last + 3], lambda x: x[..., 2:-1]),
        "stepped": ([*outer, 2 * last], lambda x: x[..., ::2]),
        "broadcast": ([*outer, 1], lambda x: x.expand(shape)),
    }[layout]
    return view, torch.zeros(full)


@pytest.mark.parametrize("name", OPS)
@few
@given(shapes, layouts, layouts)
def test_an_op_and_its_gradients(name, shape, first, second):
    (x_view, x), (y_view, y) = laid_out(shape, first), laid_out(shape, second)
    function = with_gradients(lambda x, y: OPS[name](x_view(x), y_view(y)))
    compare(function, x.requires_grad_(), y.requires_grad_(), atol=2e-4)


@pytest.mark.parametrize("has_parts", [True, False])
@few
@given(st.sampled_from([3, 16, 70]), lengths, st.sampled_from(LAYOUTS[:-1]))
def test_batch_norm_with_its_gradients_and_running_statistics(has_parts, rows, width, layout):
    (view, x), (gain, shift, mean, variance) = laid_out([rows, width], layout), torch.ones(4, width)
    parts = [each.clone().requires_grad_() for each in (gain, shift)] if has_parts else []

    def run(mean, variance, *inputs):
        def normed(x, *parts):
            return F.batch_norm(view(x), mean, variance, *parts, training=True, eps=0.1).relu()

        return with_gradients(normed)(*inputs)

    tape = compare(run, mean.clone(), variance.clone(), x.requires_grad_(), *parts, atol=2e-4)
    assert "batch_norm + relu" in [step.label for step in tape.steps]


def test_those_cover_every_rule():
    x, y = torch.ones(2, 3, 4, requires_grad=True), torch.ones(2, 3, 4, requires_grad=True)
    functions = [*map(with_gradients, OPS.values()), *WRITES.values()]
    functions.append(with_gradients(lambda x, y: F.linear(x[0], y[0], y[1, :, 0])))
    functions.append(with_gradients(lambda x, y: F.batch_norm(x[0], None, None, training=True)))
    seen = {
        node.op.overloadpacket.__name__.removesuffix("_")
        for function in functions
        for node in record(lambda f=function: f(x * 1, y * 1) is None or []).nodes
        if hasattr(node.op, "overloadpacket")
    }
    assert {*rules.ARITHMETIC, *rules.MOVES, *norms.RULES} - seen == set()


def shift(x, y):
    both = torch.cat([x, y])
    both[1:] = both[:-1].clone()
    return both


def write_through_a_view(x, y):
    total = x + y
    before, same = total.clone(), x + y
    total[0].mul_(2)
    total[..., -1].zero_()
    return before, total, same


def write_into_constants(x, y):
    room = torch.zeros_like(x)
    room[0].fill_(2)
    room += torch.tensor([1.5]).add_(y.sum())
    return room


WRITES = {
    "in place": lambda x, y: x.mul_(x).add_(y).lerp_(y, 0.3),
    "copied before a write": lambda x, y: (x.clone(), x * 2, x.add_(1) * 2),
    "swap": lambda x, y: (kept := x.clone(), x.copy_(y), kept + x),
    "from its own row": lambda x, y: x.copy_(x + x[0]),
    "from its own mirror": lambda x, y: x.copy_(x.softmax(0) * y),
    "late write": lambda x, y: (new := x + y, x * 3, x.copy_(new)),
    "shift": shift,
    "through a view": write_through_a_view,
    "into constants": write_into_constants,
}


@pytest.mark.parametrize("name", WRITES)
@few
@given(shapes, st.sampled_from(LAYOUTS[:-1]), layouts)
def test_writes_and_aliases(name, shape, first, second):
    (x_view, x), (y_view, y) = laid_out(shape, first), laid_out(shape, second)
    compare(lambda x, y: WRITES[name](x_view(x), y_view(y)), x, y, atol=2e-4)


sizes = st.sampled_from([1, 3, 8, 13, 64, 65, 130, 300])


@settings(max_examples=120)
@given(
    sizes, sizes, sizes, layouts, layouts, st.booleans(), st.sampled_from(["bias", "relu", "gate"])
)
def test_a_product_and_what_follows_it(rows, depth, columns, first, second, sparse, finish):
    (left_view, left), (right_view, right) = (
        laid_out([rows, depth], first),
        laid_out([depth, columns], second),
    )

    def function(left, right, bias, gate):
        factor = left_view(left.relu() if sparse else left)
        if finish == "gate":
            return torch.ops.aten.threshold_backward(factor @ right_view(right), gate, 0)
        out = torch.addmm(bias, factor, right_view(right))
        return out.relu() if finish == "relu" else out

    tape = compare(
        function, left, right, torch.zeros(columns), torch.zeros(rows, columns), atol=3e-4
    )
    if first == "contiguous" and finish != "bias" and processor.HAS_VECTOR_FMA:
        assert tape.steps[-1].label.endswith(f" + {finish}")


def test_a_network_s_passes_use_every_product_and_copy_no_gradient():
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Linear(5, 130), nn.ReLU(), nn.Linear(130, 130), nn.ReLU(), nn.Linear(130, 2)
    )
    parameters = [*network.parameters()]
    tape = compare(
        lambda x: torch.autograd.grad(network(x).square().mean(), parameters), torch.zeros(40, 5)
    )
    labels = {step.label for step in tape.steps}
    if processor.HAS_VECTOR_FMA:
        assert {
            "tiles + relu",
            "wide tiles + relu",
            "dots",
            "tiles + gate",
            "wide tiles + gate",
        } <= labels
    assert not {"relu", "threshold_backward"} & labels or not processor.HAS_VECTOR_FMA


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh", "sigmoid"])
def test_functions_are_accurate_over_all_floats(name):
    sizes = torch.cat([torch.logspace(-37, 38, 20_000), torch.linspace(0, 90, 50_000)])
    x = torch.cat([sizes, -sizes, torch.tensor([math.inf, -math.inf, math.nan, 1e-41, -1])])
    tape = Tape(record(lambda: [getattr(x, name)()]))
    tape.replay()
    expected = getattr(x.double(), name)().float()
    np.testing.assert_allclose(tape.outputs[0], expected, rtol=4e-7, atol=5e-38)


@pytest.mark.parametrize("name", ["ReLU()", "extremes", "clamps", "amax", "positions", "softmax"])
def test_nan_and_infinity_spread_as_in_torch(name):
    generator, odd = (
        torch.Generator().manual_seed(0),
        torch.tensor([math.nan, -math.inf, *range(20)]),
    )

    def fill(x):
        return x.copy_(odd[torch.randint(len(odd), x.shape, generator=generator)])

    for width in (5, 37):
        compare(OPS[name], torch.zeros(9, width), torch.zeros(9, width), fill=fill)


@pytest.mark.parametrize("width", [32, 51, 64, 101])
def test_softmax_of_long_rows(width):
    def fill(x):
        x.copy_(torch.randn(x.shape, generator=generator) * 30 - 200)
        x[0, 3], x[1, -1], x[2, ::2], x[3] = math.nan, math.inf, -math.inf, -math.inf
        return x

    generator = torch.Generator().manual_seed(0)
    tape = compare(lambda x: (x.softmax(1), x.log_softmax(-1)), torch.zeros(70, width), fill=fill)
    assert [step.label for step in tape.steps] == ["softmax", "log_softmax"]


def test_a_large_layer_with_a_small_batch():
    """Its products fetch their operands ahead."""
    x, weight = torch.zeros(33, 900, requires_grad=True), torch.zeros(130, 900, requires_grad=True)
    compare(with_gradients(lambda x, w: F.linear(x.relu(), w)), x, weight, atol=1e-3)


@pytest.mark.parametrize("rows", [slice(13), slice(5, 20), slice(20, None), slice(0, 30, 2)])
def test_a_gradient_that_a_slice_left_zero_is_skipped(rows):
    x, weight = torch.zeros(40, 33, requires_grad=True), torch.zeros(17, 33, requires_grad=True)
    tape = compare(
        with_gradients(lambda x, w: F.linear(x, w / 9)[rows].tanh()), x, weight, atol=1e-4
    )
    depths = [step.inputs[0].shape[1] for step in tape.steps if step.kind == "product"]
    assert (rows.stop in depths) == (rows.stop in (13, 20) and processor.HAS_VECTOR_FMA)


def test_torch_runs_what_has_no_kernel_on_the_same_memory():
    def function(x, y):
        values, order = (x + 1).sort(0)
        values.cos_()
        torch.sin(y, out=x)
        return values * 2, order * 2**40 + 1, torch.tan(y / 9, out=torch.empty(0)), x.double().exp()

    left = [
        "add.Tensor",
        "cos_.default",
        "exp.default",
        "mul.Tensor",
        "sin.out",
        "sort.default",
        "tan.out",
    ]
    compare(
        function,
        torch.zeros(5, 3),
        torch.zeros(5, 3),
        left_to_torch=[f"aten.{each}" for each in left],
    )


@pytest.mark.parametrize("wrong", [3, -1])
def test_an_index_out_of_range_is_refused(wrong):
    index = torch.tensor([1, 2])
    tape = Tape(record(lambda: [F.one_hot(index, 3)]))
    index[1] = wrong
    with pytest.raises(ValueError, match=f"index {wrong} is outside 0 to 2"):
        tape.replay()


def test_threads_do_not_change_a_bit():
    x, weight = torch.randn(300, 255), torch.randn(255, 200)
    tape = Tape(record(lambda: [F.layer_norm(x.relu() @ weight, [200]).tanh() + x @ weight]))
    results = []
    for threads in (1, 2, 3):
        tape.outputs[0][:] = 0
        tape.replay(threads)
        results.append(tape.outputs[0].copy())
    assert tape.useful_threads >= 3
    assert all(np.array_equal(results[0], other) for other in results[1:])
