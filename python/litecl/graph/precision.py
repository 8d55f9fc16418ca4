"""Finds the tensors that half precision would spoil."""

from __future__ import annotations

from collections.abc import Iterable

from litecl.graph.heavy import Conv, Depthwise, Heavy, Reduce
from litecl.graph.ordering import Scan, Segments
from litecl.graph.tensor import Tensor, topological


def must_stay_wide(outputs: Iterable[Tensor]) -> set[Tensor]:
    """Tensors whose values may well pass 65504 in a model whose activations do not.

    Those are what a reduction or a softmax reads, such as squares and masked scores, back to the
    last convolution; and sums, for as long as they stay statistics and are not broadcast again.
    """
    order = topological(outputs, stop=lambda tensor: tensor.known)
    wide: set[Tensor] = set()
    for tensor in reversed(order):
        passes_back = tensor in wide or isinstance(tensor.op, Heavy)
        if passes_back and not isinstance(tensor.op, Conv | Depthwise) and not _is_maximum(tensor):
            wide.update(tensor.operands)
    statistics: set[Tensor] = set()
    for tensor in order:
        derived = not isinstance(tensor.op, Heavy) and any(
            operand in statistics and operand.size >= tensor.size for operand in tensor.operands
        )
        if derived or (isinstance(tensor.op, Reduce | Scan | Segments) and not _is_maximum(tensor)):
            statistics.add(tensor)
    return wide | statistics


def _is_maximum(tensor: Tensor) -> bool:
    """A pool, which makes nothing larger than what it reads."""
    return isinstance(tensor.op, Reduce) and tensor.op.combiner == "max" and tensor.operands[0].shape[1] <= 9
