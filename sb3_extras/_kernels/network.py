"""Forward and backward passes of an MLP, on views of its torch parameters."""

import numpy as np
from torch import nn

from sb3_extras._kernels.jit import NO, YES, kernel_part
from sb3_extras._kernels.lanes import WIDTH, padded
from sb3_extras._kernels.native import Machine, call
from sb3_extras._kernels.optimizer import Gradients, flat_view
from sb3_extras._kernels.product import Product, copy_matrix, multiply, plan_product
from sb3_extras._kernels.struct import Matrix, StridedMatrix, Struct, Vector, row
from sb3_extras._kernels.support import Block, blocks_of

_ONE = np.float32(1)


class Norm(Struct):
    gain: Vector
    shift: Vector
    epsilon: float
    standardized: Matrix
    inverse_std: Vector
    gain_gradient: Vector
    shift_gradient: Vector


class Layer(Struct):
    """Linear, then maybe LayerNorm, then maybe ReLU or tanh."""

    width: int
    tanh: bool
    relu: bool
    norm: Norm
    outputs: Matrix
    deltas: Matrix  # The loss's gradient at `outputs`; `backward` takes it to the linear map.
    forward: Product
    passes_down: bool
    input_product: Product
    weight_product: Product
    staged_gradient: StridedMatrix  # Where `weight_product` writes, if not to `weight_gradient`.
    weight_gradient: StridedMatrix
    bias_gradient: Vector


class Network(Struct):
    layers: list[Layer]
    outputs: Matrix
    deltas: Matrix
    # The passes are called by address, or every caller would compile a copy of its own.
    forward: int
    backward: int
    backward_to_inputs: int


def plan_network(
    machine: Machine, modules: nn.Module, inputs: np.ndarray, gradients: Gradients | None = None
) -> Network:
    """Plan passes over the rows of the padded `inputs`; backward ones too, given `gradients`."""
    layers: list[Layer] = []
    for block in blocks_of(modules):
        weight = block.linear.weight.detach().numpy()
        below = layers[-1] if layers else None
        layer_inputs = (below.outputs if below else inputs)[:, : weight.shape[1]]
        layer = _plan_forward(machine, block, layer_inputs, weight)
        if gradients is not None:
            _plan_backward(machine, block, layer, layer_inputs, gradients)
            if below:
                gate = {"gate": layer_inputs} if below.relu else {}
                _pass_down(machine, layer, weight, below.deltas, **gate)
        layers.append(layer)
    network = Network(layers=layers, outputs=layers[-1].outputs, deltas=layers[-1].deltas)
    network.forward = Network.address_of(_forward)
    if gradients is not None:
        network.backward = Network.address_of(_backward_to_weights)
    return network


def connect(machine: Machine, modules: nn.Module, upper: Network, lower: Network) -> None:
    """Have `backward_to_inputs(upper)` write the gradient at its last inputs to `lower.deltas`."""
    weight = blocks_of(modules)[0].linear.weight.detach().numpy()
    _pass_down(machine, upper.layers[0], weight[:, -lower.layers[-1].width :], lower.deltas)
    upper.backward_to_inputs = Network.address_of(_backward_to_inputs)


def _plan_forward(machine: Machine, block: Block, inputs: np.ndarray, weight: np.ndarray) -> Layer:
    rows, width = len(inputs), len(weight)
    layer = Layer(width=width, outputs=padded(rows, width), deltas=padded(rows, width), norm=Norm())
    layer.relu, layer.tanh = block.activation is nn.ReLU, block.activation is nn.Tanh
    layer.forward = plan_product(
        machine,
        inputs,
        weight.T,
        layer.outputs[:, :width],
        bias=flat_view(block.linear.bias),
        relu=layer.relu and block.norm is None,
    )
    if block.norm is not None:
        layer.norm = Norm(
            gain=flat_view(block.norm.weight),
            shift=flat_view(block.norm.bias),
            epsilon=block.norm.eps,
            standardized=padded(rows, width),
            inverse_std=np.zeros(rows, np.float32),
        )
    return layer


def _plan_backward(
    machine: Machine, block: Block, layer: Layer, inputs: np.ndarray, gradients: Gradients
) -> None:
    deltas, depth = layer.deltas[:, : layer.width], inputs.shape[1]
    result = layer.weight_gradient = gradients[block.linear.weight].reshape(layer.width, depth)
    layer.bias_gradient = gradients[block.linear.bias]
    if depth < min(layer.width, WIDTH // 2):  # Few inputs would leave most lanes idle.
        staged = padded(depth, layer.width)[:, : layer.width]
        layer.weight_product = plan_product(machine, inputs.T, deltas, staged)
        layer.staged_gradient = staged.T
    else:
        if depth % WIDTH:
            result = layer.staged_gradient = padded(layer.width, depth)[:, :depth]
        layer.weight_product = plan_product(machine, deltas.T, inputs, result)
    if block.norm is not None:
        layer.norm.gain_gradient = gradients[block.norm.weight]
        layer.norm.shift_gradient = gradients[block.norm.bias]


def _pass_down(
    machine: Machine, layer: Layer, weight: np.ndarray, out: np.ndarray, **finish: object
) -> None:
    deltas = layer.deltas[:, : layer.width]
    layer.input_product = plan_product(machine, deltas, weight, out[:, : weight.shape[1]], **finish)
    layer.passes_down = True


@kernel_part
def tanh(x: np.float32) -> np.float32:
    """Within 4e-7 of the library's, and unlike it this vectorises.

    A continued fraction gives tanh(x / 4) as a ratio, and the angle is then doubled twice.
    """
    limit = np.float32(9.1)  # Beyond it the result rounds to 1.
    y = (limit if x > limit else -limit if x < -limit else x) * np.float32(0.25)
    z = y * y
    top = y * (
        _ONE + z * (np.float32(5 / 39) + z * (np.float32(2 / 715) + z * np.float32(1 / 135135)))
    )
    bottom = _ONE + z * (
        np.float32(6 / 13) + z * (np.float32(10 / 429) + z * np.float32(4 / 19305))
    )
    top, bottom = (top + top) * bottom, top * top + bottom * bottom
    result = (top + top) * bottom / (top * top + bottom * bottom)
    return _ONE if result > _ONE else -_ONE if result < -_ONE else result


@kernel_part
def forward(network: Network) -> None:
    call(network.forward, (network,))


@kernel_part
def backward(network: Network) -> None:
    """From `network.deltas`, which this may overwrite, to the parameters' gradients."""
    call(network.backward, (network,))


@kernel_part
def backward_to_inputs(network: Network) -> None:
    """From `network.deltas` to those of the network that `connect` has put below it."""
    call(network.backward_to_inputs, (network,))


def _forward(network: Network) -> None:
    for index in range(len(network.layers)):
        layer = network.layers[index]
        multiply(layer.forward)
        if len(layer.norm.gain):
            _normalize(layer)
        if layer.tanh:
            for i in range(len(layer.outputs)):
                outputs = row(layer.outputs, i)
                for j in range(layer.width):
                    outputs[j] = tanh(outputs[j])


def _backward_to_weights(network: Network) -> None:
    _backward(network, YES)


def _backward_to_inputs(network: Network) -> None:
    _backward(network, NO)


@kernel_part
def _backward(network: Network, for_weights: bool) -> None:
    for index in range(len(network.layers) - 1, -1, -1):
        layer = network.layers[index]
        if layer.tanh:  # A ReLU's slope is applied by the product of the layer above.
            for i in range(len(layer.deltas)):
                deltas, outputs = row(layer.deltas, i), row(layer.outputs, i)
                for j in range(layer.width):
                    deltas[j] *= _ONE - outputs[j] * outputs[j]
        if len(layer.norm.gain):
            _normalize_backward(layer)
        if for_weights:
            multiply(layer.weight_product)
            if layer.staged_gradient.size:
                copy_matrix(layer.weight_gradient, layer.staged_gradient)
            gradient = layer.bias_gradient
            for j in range(layer.width):
                gradient[j] = 0
            for i in range(len(layer.deltas)):
                deltas = row(layer.deltas, i)
                for j in range(layer.width):
                    gradient[j] += deltas[j]
        if layer.passes_down and (index > 0 or not for_weights):
            multiply(layer.input_product)


@kernel_part
def _normalize(layer: Layer) -> None:
    norm, share, zero = layer.norm, np.float32(1 / layer.width), np.float32(0)
    for i in range(len(layer.outputs)):
        values, standardized = row(layer.outputs, i), row(norm.standardized, i)
        mean = variance = zero
        for j in range(layer.width):
            mean += values[j] * share
        for j in range(layer.width):
            variance += (values[j] - mean) * (values[j] - mean) * share
        scale = norm.inverse_std[i] = _ONE / np.sqrt(variance + np.float32(norm.epsilon))
        for j in range(layer.width):
            standardized[j] = (values[j] - mean) * scale
            value = standardized[j] * norm.gain[j] + norm.shift[j]
            values[j] = zero if layer.relu and value <= 0 else value


@kernel_part
def _normalize_backward(layer: Layer) -> None:
    norm, share = layer.norm, np.float32(1 / layer.width)
    for j in range(layer.width):
        norm.gain_gradient[j] = norm.shift_gradient[j] = 0
    for i in range(len(layer.deltas)):
        deltas, standardized = row(layer.deltas, i), row(norm.standardized, i)
        for j in range(layer.width):
            norm.gain_gradient[j] += deltas[j] * standardized[j]
            norm.shift_gradient[j] += deltas[j]
        mean = slope = np.float32(0)
        for j in range(layer.width):
            mean += deltas[j] * norm.gain[j] * share
            slope += deltas[j] * norm.gain[j] * standardized[j] * share
        scale = norm.inverse_std[i]
        for j in range(layer.width):
            deltas[j] = (deltas[j] * norm.gain[j] - mean - standardized[j] * slope) * scale
