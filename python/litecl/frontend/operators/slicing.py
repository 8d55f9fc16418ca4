"""Imports operators that take parts of a tensor."""

from __future__ import annotations

import itertools

from litecl.errors import require, require_shapes
from litecl.frontend.operators.declaration import (
    INTEGERS,
    Node,
    UnknownValues,
    movement_operator,
    normal_axis,
)
from litecl.ir import elementwise as ew
from litecl.ir import ordering, views
from litecl.ir.tensor import INT32, Tensor, constant


def _entries(x: Tensor) -> list[Tensor]:
    """Returns the elements of a list. Those that were packed into it as constants are constants."""
    x = views.without_reshapes(x)
    if isinstance(x.op, views.Concat) and x.rank == 1:
        return [entry for part in x.operands for entry in _entries(part)]
    return views.unstack(views.reshape(x, (x.size,)), 0)


def _bounds(node: Node, index: int, what: str, count: int, unread: int) -> list[int]:
    """Returns the beginnings or the ends, with 0 for each that has a bit in `unread` and is not known."""
    if node.stored(index).is_constant:
        return node.integers(index, what, count)
    require_shapes(node.typed(index, INTEGERS).size == count, f"the {what} must have {count} values")
    entries = _entries(node.stored(index))
    if unknown := [x for n, x in enumerate(entries) if not (x.is_constant or unread >> n & 1)]:
        raise UnknownValues.of(what, *unknown)
    return [int(x.evaluate()) if x.is_constant else 0 for x in entries]


def _at_index(node: Node, x: Tensor, axis: int, index: Tensor) -> Tensor:
    """Narrows an axis to one position, which counts from the end if it is negative."""
    node.fail_where(ew.greater_equal(index, x.shape[axis]), "an index is out of range")
    place = ew.clamp(ew.select(ew.less(index, 0), ew.add(index, x.shape[axis]), index), 0, x.shape[axis])
    return ordering.gather(x, views.reshape(place, (1,)), axis)


def _part_from(x: Tensor, axis: int, begin: Tensor, length: int) -> Tensor:
    """Narrows an axis to a range whose beginning is computed at run time."""
    return ordering.gather(x, ew.add(views.positions((length,), 0), begin), axis)


def _windows(node: Node, count: int) -> dict[int, tuple[Tensor, Tensor, int]]:
    """Returns the beginning, end and first length of each range that a loop computes, by its mask bit."""
    o, lists = node.options, [node.stored(1), node.stored(2)]
    if (
        node.doubts is None
        or o.offset
        or any(x.is_constant or (x.size, x.dtype) != (count, INT32) for x in lists)
    ):
        return {}
    masked = o.ellipsis_mask | o.new_axis_mask | o.shrink_mask | o.begin_mask | o.end_mask
    return {
        1 << entry: (begin, end, length)
        for entry, (begin, end) in enumerate(zip(*map(_entries, lists), strict=True))
        if not (masked >> entry & 1 or begin.is_constant or end.is_constant)
        and (length := node.doubts.first_value(ew.subtract(end, begin)) or 0) > 0
    }


def _in_window(node: Node, x: Tensor, axis: int, begin: Tensor, end: Tensor, length: int) -> Tensor:
    """Narrows an axis to a moving range. The CPU would cut one short at the axis's end, which is no fault."""
    assert node.doubts is not None
    require(length <= x.shape[axis], "a slice is longer than its axis")
    node.doubts.flags += [
        ew.not_equal(ew.subtract(end, begin), length),
        ew.outside(begin, x.shape[axis] - length + 1),
    ]
    return _part_from(x, axis, begin, length)


@movement_operator(
    "STRIDED_SLICE",
    "begin_mask end_mask ellipsis_mask new_axis_mask shrink_mask offset:?",
    notes="Every mask. The index of an axis that it drops, or a loop's window, may be computed at run time",
)
def strided_slice(node: Node) -> Tensor:
    x, o, strides = node.input(0), node.options, node.integers(3, "strides")
    windows = _windows(node, len(strides))
    unread = o.ellipsis_mask | o.new_axis_mask | o.shrink_mask | sum(windows)
    begins = _bounds(node, 1, "beginnings", len(strides), unread | o.begin_mask)
    ends = _bounds(node, 2, "ends", len(strides), unread | o.end_mask)
    computed = [] if node.stored(1).is_constant else _entries(node.stored(1))
    indices = {1 << entry: index for entry, index in enumerate(computed) if not index.is_constant}
    bits = [1 << entry for entry in range(len(begins))]
    unnamed = x.rank - sum(not bit & (o.ellipsis_mask | o.new_axis_mask) for bit in bits)
    require(unnamed >= 0, "it slices more axes than there are")
    require(sum(bool(bit & o.ellipsis_mask) for bit in bits) <= 1, "it has several ellipses")

    picks: dict[int, range] = {}
    shape: list[int] = []
    axis = 0
    for bit, begin, end, stride in zip(bits, begins, ends, strides, strict=True):
        if bit & o.ellipsis_mask:
            shape += x.shape[axis : axis + unnamed]
            axis += unnamed
        elif bit & o.new_axis_mask:
            shape.append(1)
        else:
            require(stride, "a stride is zero")
            whole, first = range(x.shape[axis]), None if bit & o.begin_mask else begin
            if bit & o.shrink_mask:
                require(stride > 0, "an axis that it drops has a negative stride")
                picks[axis] = whole[first:][:1]
                require_shapes(picks[axis], "an index is out of range")
                if first is not None and bit in indices:
                    x = _at_index(node, x, axis, indices[bit])
            elif bit in windows:
                require(stride > 0, "a moving slice has a negative stride")
                x = _in_window(node, x, axis, *windows[bit])
                picks[axis] = range(0, x.shape[axis], stride)
                shape.append(len(picks[axis]))
            else:
                require(not o.offset or (stride == 1 and not bit & o.end_mask), "it has offsets and strides")
                last = whole[first:].start + end if o.offset else end
                picks[axis] = whole[first : None if bit & o.end_mask else last : stride]
                require_shapes(not o.offset or len(picks[axis]) == end, "an offset is out of range")
                shape.append(len(picks[axis]))
            axis += 1
    return views.reshape(views.strided(x, picks), (*shape, *x.shape[axis:]))


@movement_operator("SLICE", notes="The beginning may be computed at run time")
def slice_(node: Node) -> Tensor:
    x = node.input(0)
    sizes = node.integers(2, "sizes", x.rank)
    if node.stored(1).is_constant or -1 in sizes:
        for axis, (begin, size) in enumerate(zip(node.extents(1, "beginnings", x.rank), sizes, strict=True)):
            end = x.shape[axis] if size == -1 else begin + size
            require_shapes(begin <= end <= x.shape[axis], "the slice is out of range")
            x = views.part(x, axis, begin, end)
        return x
    starts = views.reshape(node.indices(1), (x.rank,))
    room = [extent - size for extent, size in zip(x.shape, sizes, strict=True)]
    require_shapes(min([*room, *sizes], default=0) >= 0, "the slice is out of range")
    node.fail_where(ew.outside(starts, ew.add(constant(room, INT32), 1)), "the slice is out of range")
    for axis, start in enumerate(views.unstack(starts, 0)):
        if room[axis]:
            x = _part_from(x, axis, start, sizes[axis])
    return x


def _pieces(x: Tensor, axis: int, sizes: list[int]) -> list[Tensor]:
    require_shapes(min(sizes) >= 0 and sum(sizes) == x.shape[axis], "the pieces do not add up to the axis")
    return [views.part(x, axis, *ends) for ends in itertools.pairwise([0, *itertools.accumulate(sizes)])]


@movement_operator("SPLIT")
def split(node: Node) -> list[Tensor]:
    x = node.input(1)
    axis = node.axis(0, x.rank)
    return _pieces(x, axis, [x.shape[axis] // node.output_count] * node.output_count)


@movement_operator("SPLIT_V")
def split_unevenly(node: Node) -> list[Tensor]:
    x, sizes = node.input(0), node.integers(1, "sizes", node.output_count)
    axis = node.axis(2, x.rank)
    if -1 in sizes:
        sizes[sizes.index(-1)] = x.shape[axis] - sum(sizes) - 1
    return _pieces(x, axis, sizes)


@movement_operator("UNPACK", "count axis")
def unpack(node: Node) -> list[Tensor]:
    x = node.input(0)
    axis = normal_axis(node.options.axis, x.rank)
    require_shapes(x.shape[axis] == node.output_count, "the axis is not as long as the number of outputs")
    return views.unstack(x, axis)


@movement_operator("REVERSE_V2", notes="The axes may be computed at run time")
def reverse(node: Node) -> Tensor:
    x = node.input(0)
    if node.stored(1).is_constant:
        return views.reverse(x, [normal_axis(axis, x.rank) for axis in node.integers(1, "axes")])
    for axis, is_named in enumerate(node.named_axes(1, x.rank)):
        places = views.positions((x.shape[axis],), 0)
        x = ordering.gather(x, ew.select(is_named, views.reverse(places, [0]), places), axis)
    return x


@movement_operator("REVERSE_SEQUENCE", "sequence_axis batch_axis")
def reverse_sequence(node: Node) -> Tensor:
    x, lengths = node.input(0), node.indices(1, rank=1)
    axes = [normal_axis(axis, x.rank) for axis in (node.options.batch_axis, node.options.sequence_axis)]
    batch, steps = (x.shape[axis] for axis in axes)
    require_shapes(axes[0] != axes[1] and lengths.size == batch, "the lengths do not match the batch")
    node.fail_where(ew.greater(lengths, steps), "a length is out of range")
    lengths, step = views.reshape(lengths, (batch, 1)), views.positions((steps,), 0)
    sources = ew.select(ew.less(step, lengths), ew.subtract(ew.subtract(lengths, 1), step), step)
    order = [*axes, *(axis for axis in range(x.rank) if axis not in axes)]
    result = ordering.gather(views.transpose(x, order), sources, 1, 1)
    return views.transpose(result, [order.index(axis) for axis in range(x.rank)])
