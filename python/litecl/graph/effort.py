"""The least that any kernel must do to compute a group, which a profile holds its time against."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container
from typing import NamedTuple

from litecl.graph.heavy import Conv, Heavy
from litecl.graph.tensor import FLOAT32, Input, Tensor, topological
from litecl.graph.views import Pack, is_weight


class Effort(NamedTuple):
    operations: int = 0  # multiply-adds or comparisons, without the element-wise work that is fused to them
    bytes: int = 0  # if each element that is needed is read once, and each of the result is written once
    integers: bool = False  # whether the operations are on integers


def effort(target: Tensor, stored: Container[Tensor], halves: bool) -> Effort:
    """`halves` counts every float but an input as two bytes."""

    def in_memory(x: Tensor) -> bool:
        return x is not target and (x in stored or isinstance(x.op, Input) or is_weight(x))

    operations, traffic, integers = 0, 0, False
    needed = Counter({target: target.size})
    for x in reversed(topological([target], stop=in_memory)):
        count = min(needed[x], x.size)  # a look-up or a slice needs only a part of its operand
        if in_memory(x) or x is target:
            narrow = halves and x.dtype == FLOAT32 and not isinstance(x.op, Input)
            traffic += count * (2 if narrow else x.dtype.itemsize)
        if in_memory(x):
            continue
        if isinstance(x.op, Heavy):
            operations += x.op.operations(x) * (4 if isinstance(x.op, Conv) and x.op.packed else 1)
            integers = x.dtype.kind != "f"
        for operand in x.operands:
            needed[operand] += operand.size if isinstance(x.op, Heavy | Pack) else count
    return Effort(operations or target.size, traffic, integers)
