"""Expands TFLite's compressed sparse constants."""

from __future__ import annotations

import numpy as np

from litecl.errors import Declined
from litecl.ir.tensor import Array, Shape

# The order in which axes are stored, the axes that are cut into blocks, and for each stored level
# either its extent or its segments and indices.
Sparsity = tuple[list[int], list[int], list[int | tuple[bytes, bytes]]]


def densify(values: Array, shape: Shape, sparsity: Sparsity) -> Array:
    try:
        dense = np.zeros(shape, values.dtype)
        coordinates = _coordinates(len(shape), sparsity)
        dense.flat[np.ravel_multi_index(coordinates, shape)] = values[: len(coordinates[0])].reshape(-1)
    except (IndexError, KeyError, ValueError, TypeError):
        raise Declined("a sparse constant is malformed") from None
    return dense


def _coordinates(rank: int, sparsity: Sparsity) -> tuple[Array, ...]:
    """Returns the coordinates of the stored values in the dense tensor, as an array for each axis."""
    order, blocked, levels = sparsity
    columns: list[Array] = []  # for each level so far, a coordinate for each entry
    added: Array
    children: Array
    count = 1
    for level in levels:
        if isinstance(level, int):
            children, added = np.full(count, level), np.tile(np.arange(level), count)
        else:
            segments, indices = (np.frombuffer(part, np.int32) for part in level)
            children, added = np.diff(segments), indices[segments[0] : segments[-1]]
        columns = [*(column.repeat(children) for column in columns), added]
        count = len(added)

    by_axis = dict(zip(order, columns, strict=True))
    for block, axis in enumerate(blocked, rank):
        by_axis[axis] = by_axis[axis] * np.asarray(levels[order.index(block)], int) + by_axis[block]
    return tuple(by_axis[axis] for axis in range(rank))
