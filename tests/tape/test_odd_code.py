"""Odd but valid code is replayed as torch runs it, or refused with its line."""

import itertools

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from sb3_extras._tape import support
from sb3_extras._tape.recorder import Unrecordable, record
from sb3_extras._tape.tape import Tape

pytestmark = pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
_calls = itertools.count()


@torch.library.custom_op("mine::softplus", mutates_args=())
def own_softplus(x: torch.Tensor) -> torch.Tensor:
    return x.sin()


@torch.library.custom_op("mine::zeros_like", mutates_args=())
def own_zeros_like(x: torch.Tensor) -> torch.Tensor:
    return x + 1


@torch.library.custom_op("mine::add_", mutates_args=("x",))
def own_add_(x: torch.Tensor, y: torch.Tensor) -> None:
    x.mul_(y)


@torch.library.custom_op("mine::count", mutates_args=())
def own_count(x: torch.Tensor) -> torch.Tensor:
    return x + next(_calls)


@torch.library.custom_op("mine::total", mutates_args=())
def own_total(x: torch.Tensor) -> float:
    return x.sum().item()


def kept(make):
    """A function of `x` that writes to a tensor which was there before the recording."""
    return lambda function: lambda x, room=make(): function(x, room)  # noqa: B008


def with_gradient(function):
    def run(x):
        leaf = x.detach().requires_grad_()
        return torch.autograd.grad(function(leaf).square().sum(), leaf)[0]

    return run


def places():
    return torch.empty(0), torch.empty(0, dtype=torch.int64)


EQUAL = {
    "a custom op with ATen's name": own_softplus,
    "one that seems to read only shapes": own_zeros_like,
    "one in place": lambda x: own_add_(y := x + 1, x) or y,
    "gather with a 0-d index": lambda x: x[0].gather(0, x[1].argmax()),
    "its gradient": with_gradient(lambda x: x[0].gather(0, x[1].argmax())),
    "gather from a 0-d table": lambda x: x[0, 0].gather(0, torch.tensor([0, 0])),
    "scatter with a 0-d index": lambda x: x[0].scatter(0, x[1].argmax(), x[2, 0]),
    "scatter_add with one": lambda x: x[0].scatter_add(0, x[1].argmax(), x[2, 0]),
    "an empty out": lambda x: torch.add(x, 1, out=torch.empty(0)) * 2,
    "an out that grows": lambda x: torch.mm(x, x.T, out=x[0] * 2) + 1,
    "an out that shrinks": lambda x: torch.sum(x, 0, out=x * 2) + 1,
    "an out whose old values are used": lambda x: (y := x[0] * 2).sum() + torch.exp(x, out=y),
    "two outs": lambda x: torch.max(x, 1, out=places()).values + 1,
    "a sorted pair of outs": lambda x: torch.sort(x, out=places()).indices * 2,
    "a kept out": kept(lambda: torch.zeros(3, 4))(lambda x, y: torch.add(x, 1, out=y) * 2),
    "a kept, empty out": kept(lambda: torch.empty(0))(lambda x, y: torch.add(x, 1, out=y) * 2),
    "a kept out that grows": kept(lambda: torch.ones(2))(lambda x, y: torch.exp(x, out=y) * 2),
    "resize_": lambda x: (x[0] * 2).resize_(3, 4)[0] + 1,
    "resize_ and a write": lambda x: x.new_empty(0).resize_(3, 4).copy_(x) + 1,
    "resize_ and a part": lambda x: (y := (x[0] * 2).resize_(2, 4))[1].copy_(x[1]) + y,
    "resize_ of a constant": lambda x: (y := torch.ones(4).resize_(2, 4))[1].copy_(x[1]) + y,
    "a gradient that is known to be 0": with_gradient(lambda x: x.sgn() + x),
    "a view of another type": lambda x: (x * 2).view(torch.int32).bitwise_and(1 << 30),
}


def replayed(function, x):
    tape = Tape(record(lambda: [function(x)]))
    x.copy_(torch.linspace(2, -1, 12).view(3, 4).sin())
    tape.replay()
    return torch.from_numpy(tape.outputs[0])


@pytest.mark.parametrize("name", EQUAL)
def test_it_equals_torch(name):
    x = torch.arange(12.0).view(3, 4)
    torch.testing.assert_close(replayed(EQUAL[name], x), EQUAL[name](x))


def test_a_custom_op_on_constants_runs_in_each_replay():
    tape, results = Tape(record(lambda: [own_count(torch.zeros(()))])), []
    for _ in range(2):
        tape.replay()
        results.append(tape.outputs[0].item())
    assert results[1] == results[0] + 1


def encoder(**options):
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    return nn.TransformerEncoder(layer, 1, **options).eval().requires_grad_(False)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * own_total(x),
        lambda x: encoder()(x[None], src_key_padding_mask=x[None, :, 0] < 0),
    ],
)
def test_it_is_refused_with_its_line(function):
    with pytest.raises(
        Unrecordable, match=rf"odd_code.py, line {function.__code__.co_firstlineno}"
    ):
        record(lambda: [function(torch.ones(3, 4))])


def test_the_refusal_s_advice_for_a_padding_mask_works():
    assert "enable_nested_tensor=False" in support.obstacle([encoder(mask_check=False)])
    plain, x = encoder(enable_nested_tensor=False), torch.ones(3, 4)

    def encode(x):
        return plain(x[None], src_key_padding_mask=F.pad(x[None, 1:, 0] < 0.5, (1, 0)))

    torch.testing.assert_close(replayed(encode, x), encode(x))
