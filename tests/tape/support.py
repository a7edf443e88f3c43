"""A recording against torch, and the ops to compare them on."""

import torch
from torch import nn
from torch.nn import functional as F

from sb3_extras._kernels import processor
from sb3_extras._tape.recorder import record
from sb3_extras._tape.tape import Tape


def compare(function, *inputs, left_to_torch=(), fill=None, **tolerances):
    """Records on some values, and replays on others. Returns the tape."""
    generator = torch.Generator().manual_seed(0)
    fill = fill or (lambda x: x.normal_(0, 2, generator=generator))

    def run():
        results = function(*inputs)
        return [*results] if isinstance(results, tuple | list) else [results]

    for each in inputs:
        fill(each.detach())
    tape = Tape(record(run))
    for _ in range(2):
        before = [fill(each.detach()).clone() for each in inputs]
        expected = [each.detach().clone() for each in (*run(), *inputs)]
        for each, values in zip(inputs, before, strict=True):
            each.detach().copy_(values)
        tape.replay()
        actual = [*map(torch.from_numpy, tape.outputs), *(each.detach() for each in inputs)]
        torch.testing.assert_close(
            actual, expected, equal_nan=True, **{"rtol": 2e-5, "atol": 2e-5} | tolerances
        )
    if processor.HAS_VECTOR_FMA:
        assert sorted(set(tape.left_to_torch)) == [*left_to_torch]
    return tape


def with_gradients(function):
    def run(*inputs):
        out = function(*inputs)
        if not out.requires_grad:
            return out
        weights = torch.linspace(-1, 2, out.numel()).view(out.shape)
        gradients = torch.autograd.grad((out * weights).sum(), inputs, allow_unused=True)
        return [out, *(each for each in gradients if each is not None)]

    return run


ACTIVATIONS = [
    *(nn.ReLU(), nn.ReLU6(), nn.LeakyReLU(0.2), nn.PReLU(), nn.ELU(0.7), nn.SELU(), nn.CELU(2)),
    *(nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Mish(), nn.Tanh(), nn.Sigmoid(), nn.Softsign()),
    *(nn.Softplus(2, 5), nn.LogSigmoid(), nn.Hardtanh(), nn.Hardswish(), nn.Hardsigmoid()),
    *(nn.Hardshrink(), nn.Softshrink(), nn.Tanhshrink(), nn.Threshold(0.3, -1)),
]
OPS = {str(layer): lambda x, y, layer=layer: layer(x) for layer in ACTIVATIONS} | {
    "in-place activations": lambda x, y: F.elu_(x * 1) + F.relu_(y * 1) + F.leaky_relu_(x + y),
    "arithmetic": lambda x, y: (2 - x) * y + torch.sub(x, y, alpha=3) / (y.abs() + 1),
    "addcmul": lambda x, y: torch.addcmul(x, x, y, value=0.5).neg(),
    "powers": lambda x, y: x**2 + x**3 / 50 + (y.abs() + 1) ** -2 + (y.abs() + 1) ** 0.5,
    "roots": lambda x, y: (x.abs() + 1).rsqrt() + (y.abs() + 1).reciprocal() + y.exp().sqrt(),
    "logs": lambda x, y: (x.abs() + 0.1).log() + y.abs().log1p() + (x / 3).expm1(),
    "xlogy": lambda x, y: torch.xlogy(x.relu(), y.abs() + 1).detach(),
    "rounding": lambda x, y: (x.floor() + y.ceil() + x.sign()).detach(),
    "clamps": lambda x, y: x.clamp(-1, 2) + x.clamp_min(0.5) + y.clamp_max(1) + x.clamp(max=y),
    "extremes": lambda x, y: torch.maximum(x, y) - 2 * torch.minimum(x, y),
    "choices": lambda x, y: torch.where((x > 0) & ~(y >= 1) | (x == y), x, y).masked_fill(y < 0, 3),
    "truths": lambda x, y: (x <= y).logical_and(x != 0).logical_or(y.isnan()).logical_not(),
    "lerp": lambda x, y: x.lerp(y, 0.2) + x.lerp(y, 0.9),
    "sums": lambda x, y: x.sum(0) + y.sum((0, -1), keepdim=True)[0] / 50 + x.mean() + y.mean(0),
    "count": lambda x, y: (x > y).sum(-1),
    "amax": lambda x, y: x.amax(-1, keepdim=True).detach() + y.amin(0).detach() + x.max().detach(),
    "max": lambda x, y: torch.cat([x, y]).max(0).values + torch.stack([x, y], 1).min(1).values[0],
    "positions": lambda x, y: torch.stack([x.argmax(0), y.argmin(0)]),
    "flat position": lambda x, y: x.argmax(),
    "cumsum": lambda x, y: (x.cumsum(0) + y.cumsum(-1)).detach(),
    "spread": lambda x, y: x.var(-1, correction=0, keepdim=True) + torch.cat([x, y]).std(),
    "norm": lambda x, y: F.normalize(x, dim=-1),
    "softmax": lambda x, y: x.softmax(-1) + y.log_softmax(0),
    "losses": lambda x, y: F.mse_loss(x, y) + F.smooth_l1_loss(x, y, beta=0.5, reduction="none"),
    "huber": lambda x, y: F.huber_loss(x, y, delta=2) + F.huber_loss(y, x, reduction="none"),
    "layer norm": lambda x, y: F.layer_norm(x, x.shape[1:], y[0], y[-1], eps=0.1),
    "norm and relu": lambda x, y: F.layer_norm(x, x.shape[1:], y[0], y[-1], eps=0.1).relu(),
    "addcmul and relu": lambda x, y: torch.addcmul(y[0], x, y[-1]).relu(),
    "bare layer norm": lambda x, y: F.layer_norm(x, x.shape[-1:], eps=0.1),
    "pieces": lambda x, y: F.pad(x[..., ::2], (1, 2), value=3).square().sum(-1) + y[..., -1],
    "gather": lambda x, y: x.gather(0, y.argmax(0, keepdim=True)),
    "scatter": lambda x, y: x.scatter_add(-1, y.argmin(-1, keepdim=True), y[..., :1]),
    "one_hot": lambda x, y: F.one_hot(y.argmax(-1), y.shape[-1]).float() * x,
    "doubles": lambda x, y: ((x.double() - y) / (y.double() * y + 1).sqrt()).float(),
    "types": lambda x, y: x.long().float() + y.bool().to(torch.uint8) * 0.5,
    "vectors": lambda x, y: x @ y[(0,) * (y.ndim - 1)] / 9 + x.flatten() @ y.flatten() / 999,
}
