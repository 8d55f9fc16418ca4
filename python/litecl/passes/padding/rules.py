"""Says for each kind of op where padding in its operands goes, and keeps it out of the results in use.

A rule returns the layout of each axis of the result. Padding may hold anything, NaNs too. So it is replaced,
never multiplied, wherever an op would combine it with elements in use.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import singledispatch

import numpy as np

from litecl.ir import views
from litecl.ir.compute import Conv, Depthwise, Reduce, Softmax, Window, neutral
from litecl.ir.elementwise import Map
from litecl.ir.embedding import Factor, Factors, agree, ensure, merged, varies
from litecl.ir.ordering import Merge, Scan
from litecl.ir.tensor import Op, Tensor
from litecl.passes.padding.node import Arguments, Key, Node, Operand, table

_CHANGED = "an operation changes with the shape"


@singledispatch
def layout_of(op: Op, node: Node) -> list[Factors]:
    same = op == node.true.op and node.large.shape == node.true.shape
    ensure(same and all(x.is_fixed() for x in node.operands), f"a {type(op).__name__} takes no padding")
    return [merged([Factor(node.large.size, node.large.size)])]


def _unknown(axes: Sequence[Factors]) -> list[Factors]:
    """Returns the same layout, with nothing known about what its padding holds."""
    return [tuple(x._replace(zeros=False) if x.zeros else x for x in factors) for factors in axes]


def _common(sides: Sequence[tuple[Operand, int]]) -> Factors:
    """Gives an axis of each of some operands one layout, and returns that."""
    (first, axis), *others = sides
    if not all(agree(first.axes[axis], x.axes[n]) for x, n in others):
        for operand, n in sides:
            operand.compact(n)
        ensure(all(agree(first.axes[axis], x.axes[n]) for x, n in others), "two operands are padded unlike")
    return _unknown([first.axes[axis]])[0]


@layout_of.register
def _(op: Map, node: Node) -> list[Factors]:
    ensure(op == node.true.op, _CHANGED)
    first, *others = node.operands
    if all(agree(first.whole, x.whole) for x in others):
        return _unknown([first.whole])
    return [_common([(x, axis) for x in node.operands]) for axis in range(node.large.rank)]


@layout_of.register
def _(op: views.Copy, node: Node) -> list[Factors]:
    return [node.operands[0].whole]


@layout_of.register
def _(op: views.Affine, node: Node) -> list[Factors]:
    twin, [x] = node.true.op, node.operands
    ensure(isinstance(twin, views.Affine) and len(twin.steps) == len(op.steps), _CHANGED)
    assert isinstance(twin, views.Affine)
    moves = [(step, twin.steps[n]) for n, step in enumerate(op.steps) if node.true.shape[n] > 1]
    ensure(all(ours == theirs for ours, theirs in moves), _CHANGED)
    result: dict[int, Factors] = {}
    for axis in range(len(x.axes)):
        along = [n for n, step in enumerate(op.steps) if step and step[0] == axis and node.large.shape[n] > 1]
        whole = [(op.steps[n], node.true.shape[n], node.large.shape[n]) for n in along] == [
            ((axis, 1), x.extents[axis], x.capacities[axis])
        ]
        if not node.ever(("cut", axis), not whole):
            result[along[0]] = x.axes[axis]
            continue
        x.compact(axis)
        shift = twin.start[axis] - op.start[axis]  # as when the last element is taken
        if node.ever(("shifted", axis), shift):
            x.gather(axis, np.clip(np.arange(x.capacities[axis]) + shift, 0, x.extents[axis] - 1))
    return [result[n] if n in result else node.result_corner(n) for n in range(node.large.rank)]


@layout_of.register(views.Pad)
@layout_of.register(views.Mirror)
def _(op: views.Pad | views.Mirror, node: Node) -> list[Factors]:
    """Pads as the large graph does where that has the same effect, and otherwise by a table."""
    twin, x = node.true.op, node.operands[0]
    assert isinstance(twin, views.Pad | views.Mirror)
    mirror = isinstance(op, views.Mirror)
    ensure(getattr(op, "repeat_edge", None) == getattr(twin, "repeat_edge", None), _CHANGED)
    fill = node.large.operands[-1]
    ensure(mirror or (fill.is_constant and fill.key == node.true.operands[1].key), "a border's value changes")
    result, margins = list(x.axes), list(op.margins)
    tables: dict[int, Key] = {}
    cleared = set()  # the axes whose padding is zeros
    for axis, (ours, theirs) in enumerate(zip(op.margins, twin.margins, strict=True)):
        if not node.ever(("border", axis), any(ours) or any(theirs)):
            continue
        x.compact(axis)
        result[axis] = node.result_corner(axis)
        if not node.ever(("follows", axis), varies(x.axes[axis]) or ours != theirs):
            continue
        # A border after the elements lies in the padding, and then in the large graph's own border.
        if node.ever(("table", axis), mirror or ours[0] != theirs[0] or theirs[1] > ours[1]):
            indices = np.arange(x.extents[axis])
            if isinstance(op, views.Mirror):
                indices = views.Mirror((theirs,), op.repeat_edge).fold(node.true, indices)
            else:  # the border is one more element, after the padding
                indices = np.pad(indices, theirs, constant_values=x.capacities[axis])
            tables[axis] = node.argument(("table", axis), table(indices, node.large.shape[axis]))
            margins[axis] = (0, int(not mirror))
        elif ours[1]:
            x.mask(axis, value := fill.evaluate().item())
            cleared |= {axis} if value == 0 else set()

    def by_tables(source: Tensor, given: Arguments) -> Tensor:
        if isinstance(op, views.Mirror):
            source = views.mirror(source, tuple(margins), op.repeat_edge)
        else:
            source = views.pad(source, tuple(margins), fill)
        for axis, key in tables.items():
            source = views.take(source, axis, given[key])
        return source

    if tables or node.large.shape == x.capacities:  # a border of nothing goes
        node.replacement = by_tables
    return [
        tuple(y._replace(zeros=y.varies and axis in cleared) for y in factors)
        for axis, factors in enumerate(result)
    ]


@layout_of.register
def _(op: views.Take, node: Node) -> list[Factors]:
    ensure(op == node.true.op, _CHANGED)
    x, indices = node.operands
    x.compact(op.axis)
    return _unknown([*x.axes[: op.axis], indices.axes[0], *x.axes[op.axis + 1 :]])


@layout_of.register
def _(op: views.Concat, node: Node) -> list[Factors]:
    ensure(op == node.true.op, _CHANGED)
    parts, axis = node.operands, op.axis
    for part in parts:
        part.compact(axis)
    if any(varies(part.axes[axis]) for part in parts[:-1]):
        starts = np.cumsum([0, *(part.capacities[axis] for part in parts[:-1])])
        used = [start + np.arange(part.extents[axis]) for start, part in zip(starts, parts, strict=True)]
        key = node.argument("table", table(np.concatenate(used), node.large.shape[axis]))
        node.afterwards = lambda joined, given: views.take(joined, axis, given[key])
    return [
        node.result_corner(n) if n == axis else _common([(part, n) for part in parts])
        for n in range(node.large.rank)
    ]


@layout_of.register
def _(op: views.Pack, node: Node) -> list[Factors]:
    *leading, last = node.operands[0].axes
    ensure(not varies(last), "packed bytes take no padding")
    return _unknown([*leading, node.result_corner(node.large.rank - 1)])


@layout_of.register
def _(op: Reduce, node: Node) -> list[Factors]:
    ensure(op == node.true.op, _CHANGED)
    [x] = node.operands
    x.mask(1, neutral(op.combiner, node.large.dtype))
    node.adds_over(x.axes[1])
    return _unknown([x.axes[0], x.axes[2]])


@layout_of.register
def _(op: Softmax, node: Node) -> list[Factors]:
    [x] = node.operands
    ensure(op == node.true.op and (op.beta > 0 or not varies(x.axes[1])), _CHANGED)
    x.mask(1, -math.inf)
    node.adds_over(x.axes[1])
    return [*_unknown(x.axes[:1]), tuple(factor._replace(zeros=factor.varies) for factor in x.axes[1])]


@layout_of.register
def _(op: Scan, node: Node) -> list[Factors]:
    ensure(op == node.true.op, _CHANGED)
    [x] = node.operands
    if len(x.axes[1]) > 1:  # padding that comes last reaches no running sum
        x.mask(1, 0)
    return _unknown(x.axes)


@layout_of.register
def _(op: Merge, node: Node) -> list[Factors]:
    rows, *others = node.operands[0].axes
    ensure(op == node.true.op and not any(map(varies, others)), "a sort takes no padding")
    return _unknown([rows, node.result_corner(1)])


def _positions(window: Window, node: Node) -> list[Factors]:
    """Returns the layout of a convolution's batch and space."""
    x = node.operands[0]
    result = x.axes[:1]
    for axis, (size, stride) in enumerate(zip(window.size, window.stride, strict=True), 1):
        if size > 1 or stride > 1:
            x.compact(axis)
        result.append(node.result_corner(axis) if size > 1 or stride > 1 else x.axes[axis])
    return result


@layout_of.register
def _(op: Depthwise, node: Node) -> list[Factors]:
    ensure(op == node.true.op, _CHANGED)
    x, filters = node.operands
    return _unknown([*_positions(op.window, node), _common([(x, 3), (filters, 2)])])


@layout_of.register
def _(op: Conv, node: Node) -> list[Factors]:
    ensure(op == node.true.op, _CHANGED)
    x, filters = node.operands
    last = node.large.rank - 1
    if filters.is_fixed() and not varies(x.axes[last]):
        positions = _positions(op.window, node)
        # Some kernels read past a window, and let those elements cancel or multiply them by zero.
        for axis in (1, 2) if last == 3 and node.large.dtype.kind == "f" else ():
            if op.window.size[axis - 1] > 1:
                x.mask(axis, 0)
        return _unknown([*positions, node.result_corner(last)])
    groups = x.extents[-1] // filters.extents[-1], x.capacities[-1] // filters.capacities[-1]
    x.split(last, *groups)
    filters.split(0, *groups)
    shared = _common([(x, last), (filters, 0)])
    _common([(x, last + 1), (filters, last + 1)])
    node.adds_over(merged(y for axis in filters.axes[2:] for y in axis))
    x.mask(last + 1, op.zeros.input)
    filters.mask(last + 1, op.zeros.filters)
    return _unknown([*_positions(op.window, node), shared, filters.axes[1]])
