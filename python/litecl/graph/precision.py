"""Finds the tensors that half precision would spoil."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable

from litecl.graph.blocks import Attention, Bottleneck
from litecl.graph.heavy import Conv, Depthwise, Heavy, Reduce
from litecl.graph.ordering import Scan, Segments
from litecl.graph.tensor import FLOAT32, Tensor, topological
from litecl.graph.views import View

_HALF_RANGE = (2.0**-10, 65504.0)  # for the largest weight: any lower, and the others become subnormal


def must_stay_wide(outputs: Iterable[Tensor]) -> set[Tensor]:
    """Tensors whose values may well pass 65504 in a model whose activations do not.

    Those are what a reduction or a softmax reads, such as squares and masked scores, back to what a
    convolution reads or writes; and sums, for as long as they stay statistics and are not broadcast again.
    """
    order = topological(outputs, stop=lambda tensor: tensor.known)
    wide: set[Tensor] = set()
    activations: set[Tensor] = set()
    for tensor in reversed(order):
        op = tensor.op
        if tensor in activations:
            wide.discard(tensor)
        if isinstance(op, Conv | Depthwise | Bottleneck) or (tensor in activations and isinstance(op, View)):
            activations.add(tensor.operands[0])
        elif isinstance(op, Attention):
            wide.add(tensor.operands[-1])
        elif (tensor in wide or isinstance(op, Heavy)) and not _is_maximum(tensor):
            wide.update(tensor.operands)
    statistics: set[Tensor] = set()
    for tensor in order:
        derived = not isinstance(tensor.op, Heavy) and any(
            operand in statistics and operand.size >= tensor.size for operand in tensor.operands
        )
        if derived or (isinstance(tensor.op, Reduce | Scan | Segments) and not _is_maximum(tensor)):
            statistics.add(tensor)
    return wide | statistics


def fit_in_halves(weights: Tensor) -> bool:
    values = weights.evaluate()
    return bool(_HALF_RANGE[0] <= max(values.max(), -values.min()) <= _HALF_RANGE[1])


def multiplies_as_halves(
    product: Tensor, is_stored: Callable[[Tensor], bool], wide: Container[Tensor]
) -> bool:
    """Whether this is a product of what is stored as halves, and of weights that halves can hold."""
    if isinstance(product.op, Bottleneck):
        return product.op.halves
    if not isinstance(product.op, Conv):
        return False
    for x in topological(
        product.operands, stop=lambda x: x.known or is_stored(x) or not isinstance(x.op, View)
    ):
        if is_stored(x) and not x.known:
            if x.dtype != FLOAT32 or x in wide:
                return False
        elif x.known:
            if x.dtype == FLOAT32 and (x.size > 1 or x.evaluate()) and not fit_in_halves(x):
                return False
        elif not isinstance(x.op, View):
            return False
    return True


def _is_maximum(tensor: Tensor) -> bool:
    """A pool, which makes nothing larger than what it reads."""
    return isinstance(tensor.op, Reduce) and tensor.op.combiner == "max" and tensor.operands[0].shape[1] <= 9
