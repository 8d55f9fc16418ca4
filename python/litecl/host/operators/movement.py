"""Operators that rearrange elements. All of them become views."""

from __future__ import annotations

import math

from litecl.errors import require
from litecl.graph import views
from litecl.graph.tensor import Tensor
from litecl.host.operators.declaration import Node, normal_axis, operator

_EIGHT_VALUES = " ".join(f"value{i}" for i in range(8)) + " count"


def _listed(node: Node) -> list[int]:
    """The values of options that are a short list."""
    *values, count = vars(node.options).values()
    return values[:count]


@operator("RESHAPE", _EIGHT_VALUES, notes="The shape must be constant")
def reshape(node: Node) -> Tensor:
    x = node.input(0)
    if node.is_integer_list(1):
        shape = node.integers(1, "shape")
    else:
        shape = _listed(node)
        shape = [] if shape == [0] else shape  # how old converters wrote a scalar
    require(
        shape.count(-1) <= 1 and all(extent > 0 or extent == -1 for extent in shape), "the shape is invalid"
    )
    return views.reshape(x, [x.size // -math.prod(shape) if extent == -1 else extent for extent in shape])


@operator("SQUEEZE", _EIGHT_VALUES)
def squeeze(node: Node) -> Tensor:
    x = node.input(0)
    named = {normal_axis(axis, x.rank) for axis in _listed(node)}
    require(all(x.shape[axis] == 1 for axis in named), "a squeezed axis is longer than 1")
    dropped = named or {axis for axis, extent in enumerate(x.shape) if extent == 1}
    return views.reshape(x, [extent for axis, extent in enumerate(x.shape) if axis not in dropped])


@operator("CONCATENATION", "axis activation")
def concatenation(node: Node) -> Tensor:
    parts = node.inputs()
    require(node.options.activation == 0, "it has a fused activation")  # which the CPU kernel refuses too
    return views.concat(parts, normal_axis(node.options.axis, parts[0].rank))


def _margins(node: Node, x: Tensor) -> views.Margins:
    values = node.integers(1, "paddings", 2 * x.rank)
    return tuple(zip(values[::2], values[1::2], strict=True))


@operator("PAD", notes="The paddings must be constant")
@operator("PADV2", notes="The paddings must be constant")
def pad(node: Node) -> Tensor:
    x = node.input(0)
    return views.pad(x, _margins(node, x), node.input(2) if node.has(2) else 0)


@operator("MIRROR_PAD", "mode", notes="The paddings must be constant")
def mirror_pad(node: Node) -> Tensor:
    x, symmetric = node.input(0), 2
    return views.mirror(x, _margins(node, x), repeat_edge=node.options.mode == symmetric)


@operator("DEPTH_TO_SPACE", "block")
def depth_to_space(node: Node) -> Tensor:
    require(node.options.block > 0, "the block size is not positive")
    return views.depth_to_space(node.input(0, rank=4), (node.options.block,) * 2)
