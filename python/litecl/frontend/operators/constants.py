"""Imports the operators that only unpack weights."""

from __future__ import annotations

from litecl.errors import require
from litecl.frontend.operators.declaration import Node, operator
from litecl.ir.tensor import FLOAT16, FLOAT32, Tensor


@operator("DEQUANTIZE", types=(FLOAT16,))
def dequantize(node: Node) -> Tensor:
    return node.input(0)


@operator("DENSIFY", types=(FLOAT32, FLOAT16), raw=True)
def densify(node: Node) -> Tensor:
    x = node.input(0)  # sparse constants are expanded as they are read
    require(x.is_constant, "the input must be constant")
    return x
