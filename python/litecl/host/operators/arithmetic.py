"""Element-wise operators and activations."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from litecl.errors import require
from litecl.graph import elementwise as ew
from litecl.graph.elementwise import Map
from litecl.graph.tensor import Tensor
from litecl.host.operators.declaration import Node, operator

# By TfLiteFusedActivation. The CPU kernels treat the later ones, such as tanh, each in its own way.
_ACTIVATIONS: tuple[Callable[[Tensor], Tensor], ...] = (
    lambda x: x,
    lambda x: ew.at_least(x, 0),
    lambda x: ew.clamp(x, -1, 1),
    lambda x: ew.clamp(x, 0, 6),
)


def activate(node: Node, x: Tensor) -> Tensor:
    """`x` after the node's fused activation."""
    code: int = node.options.activation
    require(0 <= code < len(_ACTIVATIONS), "its fused activation is none of RELU, RELU_N1_TO_1 and RELU6")
    return _ACTIVATIONS[code](x)


def unary(name: str, function: Callable[[Tensor], Tensor]) -> None:
    operator(name)(lambda node: function(node.input(0)))


def binary(name: str, function: Map, *, activation: bool = False) -> None:
    @operator(name, "activation" if activation else "")
    def build(node: Node) -> Tensor:
        result = function(node.input(0), node.input(1))
        return activate(node, result) if activation else result


binary("ADD", ew.add, activation=True)
binary("SUB", ew.subtract, activation=True)
binary("MUL", ew.multiply, activation=True)
binary(
    "SQUARED_DIFFERENCE", Map("squared_difference", "({0} - {1}) * ({0} - {1})", lambda a, b: (a - b) ** 2)
)
binary(
    "PRELU", Map("prelu", "{0} >= 0.0f ? {0} : {0} * {1}", lambda x, slope: np.where(x >= 0, x, x * slope))
)

unary("RELU", _ACTIVATIONS[1])
unary("RELU_N1_TO_1", _ACTIVATIONS[2])
unary("RELU6", _ACTIVATIONS[3])
unary("HARD_SWISH", lambda x: ew.multiply(ew.multiply(x, ew.clamp(ew.add(x, 3), 0, 6)), 1 / 6))
unary("LOGISTIC", Map("logistic", "1.0f / (1.0f + exp(-{0}))", lambda x: 1 / (1 + np.exp(-x))))
unary("TANH", ew.tanh)
unary("RSQRT", Map("rsqrt", "rsqrt({0})", lambda x: 1 / np.sqrt(x)))
