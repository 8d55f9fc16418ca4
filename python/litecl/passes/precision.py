"""Decides by data flow which tensors may be stored as halves, and which products may round their operands.

A tensor may be a half only if it is an activation, nothing after it needs its last digits, and it is not
expected to pass a half's range. Each of the three questions is one pass over the graph.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

from litecl.ir.compute import ComputeOp, Conv, Depthwise, Reduce
from litecl.ir.decoding import CachedAttention
from litecl.ir.elementwise import Map
from litecl.ir.fused_ops import Attention, Bottleneck
from litecl.ir.ordering import Scan, Segments
from litecl.ir.tensor import FLOAT32, Tensor, topological
from litecl.ir.views import View
from litecl.passes.origins import Origin, Origins
from litecl.passes.sensitivity import Sensitivity, sensitivity_of

_HALF_RANGE = (2.0**-10, 65504.0)  # of the largest weight: any lower, and the others become subnormal


@dataclass(frozen=True)
class Precisions:
    halves: frozenset[Tensor] = frozenset()  # the tensors that may be stored as halves
    in_floats: frozenset[Tensor] = frozenset()  # the products that are computed as under fp32
    integral: frozenset[Tensor] = frozenset()  # those of them that need all 24 bits, since they hold integers


def precisions_of(outputs: Sequence[Tensor]) -> Precisions:
    order = topological(outputs, stop=lambda tensor: tensor.is_constant)
    origins = Origins(order, outputs)
    exact, products = _needed_exactly(order, origins)
    activations = {
        x for x, origin in origins.of.items() if origin is Origin.ACTIVATION and x.dtype == FLOAT32
    }
    return Precisions(
        halves=frozenset(activations.difference(exact, _out_of_range(order), outputs)),
        in_floats=frozenset(products | origins.arithmetic),
        integral=frozenset(origins.integral),
    )


def _needed_exactly(order: Sequence[Tensor], origins: Origins) -> tuple[set[Tensor], set[Tensor]]:
    """Finds the floats that become angles, integers, bools or exponents, and the products on their way.

    The search stops at the result of a hidden layer, so a final ARG_MAX does not widen a whole network.
    For an angle it goes on: a sine turns a small relative error into a large one, whatever made it.
    """
    exact: set[Tensor] = set()
    angles: set[Tensor] = set()
    products: set[Tensor] = set()
    for tensor in reversed(order):
        if tensor.is_constant:
            continue
        periodic = isinstance(tensor.op, Map) and sensitivity_of(tensor) is Sensitivity.PERIODIC
        if periodic or tensor in angles:
            angles.update(x for x in tensor.operands if x.dtype.kind == "f")
        if tensor in exact:
            demands = tensor in angles or not origins.is_hidden_layer(tensor)
            if demands and isinstance(tensor.op, Conv | Depthwise):
                products.add(tensor)
        else:
            demands = isinstance(tensor.op, Map) and _reads_last_digits(tensor)
        if demands:
            exact.update(x for x in tensor.operands if x.dtype.kind == "f")
    return exact, products


def _reads_last_digits(tensor: Tensor) -> bool:
    converts = tensor.dtype.kind == "f" and tensor.operands[0].dtype.kind != "f"
    return not converts and sensitivity_of(tensor).needs_floats


def _out_of_range(order: Sequence[Tensor]) -> set[Tensor]:
    """Finds tensors whose values may well pass 65504 in a model whose activations do not.

    Those are what a reduction or a softmax reads, such as squares and masked scores, back to what a
    convolution reads or writes; and sums, for as long as they stay statistics and are not broadcast again.
    """
    wide: set[Tensor] = set()
    activations: set[Tensor] = set()
    for tensor in reversed(order):
        op = tensor.op
        if tensor in activations:
            wide.discard(tensor)
        if isinstance(op, Conv | Depthwise | Bottleneck) or (tensor in activations and isinstance(op, View)):
            activations.add(tensor.operands[0])
        elif isinstance(op, Attention):
            wide.add(tensor.operands[3])
        elif (tensor in wide or isinstance(op, ComputeOp)) and not _is_small_max_pool(tensor):
            wide.update(tensor.operands)
    statistics: set[Tensor] = set()
    for tensor in order:
        derived = not isinstance(tensor.op, ComputeOp) and any(
            operand in statistics and operand.size >= tensor.size for operand in tensor.operands
        )
        is_split = isinstance(tensor.op, CachedAttention) and tensor.op.splits > 1  # and so holds scores
        if (
            derived
            or is_split
            or (isinstance(tensor.op, Reduce | Scan | Segments) and not _is_small_max_pool(tensor))
        ):
            statistics.add(tensor)
    return wide | statistics


def fit_in_halves(weights: Tensor) -> bool:
    values = weights.evaluate()
    return bool(_HALF_RANGE[0] <= max(values.max(), -values.min()) <= _HALF_RANGE[1])


def multiplies_as_halves(
    product: Tensor, is_stored: Callable[[Tensor], bool], halves: Container[Tensor]
) -> bool:
    """Returns whether a product reads only tensors stored as halves, and weights that fit in halves."""
    if isinstance(product.op, Bottleneck):
        return product.op.halves
    matrices = product.operands
    if type(product.op) is Attention:
        matrices = matrices[:3]
    elif not isinstance(product.op, Conv):
        return False
    for x in topological(
        matrices, stop=lambda x: x.is_constant or is_stored(x) or not isinstance(x.op, View)
    ):
        if is_stored(x) and not x.is_constant:
            if x not in halves:
                return False
        elif x.is_constant:
            if x.dtype == FLOAT32 and (x.size > 1 or x.evaluate()) and not fit_in_halves(x):
                return False
        elif not isinstance(x.op, View):
            return False
    return True


def _is_small_max_pool(tensor: Tensor) -> bool:
    """Returns whether this is a max pool of up to 9 elements, which makes nothing larger than it reads."""
    return isinstance(tensor.op, Reduce) and tensor.op.combiner == "max" and tensor.operands[0].shape[1] <= 9
