"""Counts the least work that any kernel must do to compute a fusion group, for its roofline time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container
from typing import NamedTuple

from litecl.ir.compute import ComputeOp, Conv
from litecl.ir.tensor import FLOAT32, Input, Tensor, topological
from litecl.ir.views import Pack, is_weight


class OpCounts(NamedTuple):
    operations: int = 0  # multiply-adds or comparisons, without the element-wise work that is fused to them
    bytes: int = 0  # if each element that is needed is read once, and each of the result is written once
    integers: bool = False  # whether the operations are on integers


def op_counts(destination: Tensor, stored: Container[Tensor], halves: bool) -> OpCounts:
    """Counts the work that computes `destination` from stored tensors, inputs and weights.

    With `halves`, every float but an input counts as two bytes.
    """

    def in_memory(x: Tensor) -> bool:
        return x is not destination and (x in stored or isinstance(x.op, Input) or is_weight(x))

    operations, traffic, integers = 0, 0, False
    needed = Counter({destination: destination.size})
    for x in reversed(topological([destination], stop=in_memory)):
        count = min(needed[x], x.size)  # a look-up or a slice needs only a part of its operand
        if in_memory(x) or x is destination:
            narrow = halves and x.dtype == FLOAT32 and not isinstance(x.op, Input)
            traffic += count * (2 if narrow else x.dtype.itemsize)
        if in_memory(x):
            continue
        if isinstance(x.op, ComputeOp):
            operations += x.op.operations(x) * (4 if isinstance(x.op, Conv) and x.op.packed else 1)
            integers = x.dtype.kind != "f"
        for operand in x.operands:
            needed[operand] += operand.size if isinstance(x.op, ComputeOp | Pack) else count
    return OpCounts(operations or destination.size, traffic, integers)
