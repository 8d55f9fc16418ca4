"""Writes constants in TFLite's compressed sparse format."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema


def sparse_constant(graph, shape, dtype="float32", *, block=None, compressed=(-1,), order=None):
    """Adds a sparse constant of noise, with about half of its cells zero.

    `block` maps axes to the extents of a cell, `order` is the order in which the axes are stored,
    and `compressed` lists the places in that order that leave out zeros.
    """
    block, rank = block or {}, len(shape)
    order = list(order or range(rank))
    grid = [shape[axis] // block.get(axis, 1) for axis in order]
    kept = graph.random.random(grid) < 0.5
    kept.flat[0] = True
    cells = graph.noise((*grid, *block.values()), dtype)
    cells[~kept] = 0

    levels = []
    for level, extent in enumerate(cells.shape):
        cells = cells.reshape(-1, *cells.shape[bool(level) :])  # [entries so far, this level, ...]
        if level in [place % rank for place in compressed]:
            used = cells.reshape(len(cells), extent, -1).any(axis=2)
            levels.append(_compressed_level([0, *used.sum(axis=1).cumsum()], used.nonzero()[1]))
        else:
            used = np.ones(cells.shape[:2], bool)
            levels.append(schema.DimensionMetadataT(format=schema.DimensionType.DENSE, denseSize=extent))
        cells = cells[used]
    sparsity = schema.SparsityParametersT(
        traversalOrder=[*order, *range(rank, rank + len(block))], blockMap=list(block), dimMetadata=levels
    )
    name = f"sparse {dtype}{list(shape)} block={block} compressed={list(compressed)} order={order}"
    return graph.constant(cells, shape=shape, sparsity=sparsity, name=name)


def _compressed_level(segments, indices):
    return schema.DimensionMetadataT(
        format=schema.DimensionType.SPARSE_CSR,
        arraySegmentsType=schema.SparseIndexVector.Int32Vector,
        arraySegments=schema.Int32VectorT(values=list(map(int, segments))),
        arrayIndicesType=schema.SparseIndexVector.Uint16Vector,
        arrayIndices=schema.Uint16VectorT(values=list(map(int, indices))),
    )
