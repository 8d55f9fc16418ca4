"""Imports operators that read or make shapes. What follows from shapes alone is computed at compile time."""

from __future__ import annotations

import math

import numpy as np

from litecl.errors import require, require_shapes
from litecl.frontend.operators.declaration import (
    INTEGERS,
    Node,
    movement_operator,
    operator,
    require_known_shape,
)
from litecl.ir import views
from litecl.ir.tensor import BOOL, FLOAT32, INT32, INT64, Tensor, constant

_LONGEST_RANGE = 1 << 26  # elements, since the result is stored as a constant


@movement_operator("SHAPE")
def shape(node: Node) -> Tensor:
    return constant(node.stored(0).shape, node.output_type(INTEGERS))


@movement_operator("RANK")
def rank(node: Node) -> Tensor:
    return constant(node.stored(0).rank, INT32)


@movement_operator("ZEROS_LIKE")
def zeros_like(node: Node) -> Tensor:
    x = node.input(0)
    return views.full(x.shape, 0, x.dtype)


@movement_operator("FILL")
def fill(node: Node) -> Tensor:
    return views.broadcast(node.input(1, rank=0), node.extents(0, "shape"))


@operator("BROADCAST_ARGS", types=INTEGERS)
def broadcast_args(node: Node) -> Tensor:
    return constant(views.common_shape(*(node.extents(i, "shapes") for i in (0, 1))), node.input(0).dtype)


@operator("RANGE", types=(FLOAT32, *INTEGERS))
def arange(node: Node) -> Tensor:
    dtype = node.inputs()[0].dtype
    start, limit, step = (node.constant_values(index, "bounds and step", 1)[0] for index in range(3))
    require_shapes(
        step != 0 and (limit >= start if step > 0 else limit <= start), "it never reaches its limit"
    )
    count = np.ceil((limit - start) / step) if dtype == FLOAT32 else -((int(start) - int(limit)) // int(step))
    require(count <= _LONGEST_RANGE, "it is too long")
    steps = np.full(math.ceil(count), step, dtype)
    steps[:1] = start
    return constant(np.cumsum(steps, dtype=dtype))  # step by step, as the CPU kernel rounds


_KNOWN_ONLY = "Only of values that follow from constants and shapes"


@operator("WHERE", types=(BOOL, FLOAT32, *INTEGERS), notes=_KNOWN_ONLY)
def where(node: Node) -> Tensor:
    condition = node.input(0)
    require_known_shape(condition.is_constant)
    require_shapes(condition.rank, "its condition is a scalar")
    return constant(np.argwhere(condition.evaluate()), INT64)


@operator("UNIQUE", types=INTEGERS, notes=_KNOWN_ONLY)
def unique(node: Node) -> list[Tensor]:
    x = node.input(0, rank=1)
    require_known_shape(x.is_constant)
    values = x.evaluate().tolist()
    places = {value: place for place, value in enumerate(dict.fromkeys(values))}
    return [
        constant(list(places), x.dtype),
        constant([places[y] for y in values], node.output_type(INTEGERS, 1)),
    ]
