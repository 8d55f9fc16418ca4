"""Defines fused ops, each of which stands for several of a model's operators.

The element-wise work between those operators is kept as it was, among the fused op's operands. It starts from
`RegisterValue` tensors, which the kernel has in registers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from litecl.ir.compute import Combiner, ComputeOp, Window
from litecl.ir.tensor import Op, Tensor, topological
from litecl.ir.views import is_uniform
from litecl.util.stored import stored_as

MOST_FUSED_TENSORS = 64  # tensors in one chain of element-wise work inside a fused op
# The register values under each tensor that has been asked about. A chain of residual sums is walked once.
_BELOW: WeakKeyDictionary[Tensor, dict[int, Tensor]] = WeakKeyDictionary()


@stored_as("Given", "number")
@dataclass(frozen=True)
class RegisterValue(Op):
    """Stands for an intermediate result that a fused op's kernel has in registers.

    Only maps and reshapes lie between it and the fused op's operands.
    """

    number: int


@stored_as("Normalise", "combiners")
@dataclass(frozen=True)
class Normalise(ComputeOp):
    """Reduces [outer, extent, inner] over `extent`, and then computes a value for each element.

    There is an operand to reduce for each combiner, and a last one that is the result. In each,
    `RegisterValue(n)` is the result of the earlier reduction n.
    """

    combiners: tuple[Combiner, ...]


@stored_as("Attention", "beta")
@dataclass(frozen=True)
class Attention(ComputeOp):
    """Computes attention, from queries, keys and values of [heads, positions, depth].

    The last operand is the scores, [heads, queries, keys], in which `RegisterValue(0)` is the products of
    queries and keys. The result, [queries, heads, depth of the values], is the values' mean, weighted by the
    softmax of the scores.
    """

    beta: float

    def reads(self, result: Tensor, operand: int) -> int:
        x = result.operands[operand]
        return x.size * (-(-result.shape[0] // 16) if operand in (1, 2) else 1)

    def operations(self, result: Tensor) -> int:
        queries, _, values, scores = result.operands
        return scores.size * (queries.shape[2] + values.shape[2])


@stored_as("Bottleneck", "window corner halves")
@dataclass(frozen=True)
class Bottleneck(ComputeOp):
    """Computes a depthwise convolution and a pointwise one, perhaps after one that expands the channels.

    The operands are the padded input, the depthwise filters, the element-wise work on their sums (which are
    `RegisterValue(0)`), and the pointwise filters as a matrix.

    With an expansion, the input is that convolution's patches as channels, and two more operands follow: its
    matrix, and the element-wise work on its sums. Its result is padded with zeros, of which `corner` gives
    the rows above and the columns to the left.
    """

    window: Window
    corner: tuple[int, int] = (0, 0)
    halves: bool = False  # whether its products may be of halves

    def reads(self, result: Tensor, operand: int) -> int:
        return 2 * result.operands[operand].size  # neighbouring tiles overlap

    def operations(self, result: Tensor) -> int:
        source, _, filtered, _, *expansion = result.operands
        first = expansion[1].size * source.shape[-1] if expansion else 0
        return first + filtered.size * (math.prod(self.window.size) + result.shape[-1])


def from_register_value(run: Sequence[Tensor], outside: Callable[[Tensor], Tensor]) -> Tensor:
    """Rebuilds a chain of maps and reshapes on `RegisterValue(0)`, and returns its last tensor.

    The register value replaces `run[0]`. Each operand from outside the chain is replaced by `outside` of it.
    """
    inside = {run[0]: Tensor(RegisterValue(0), (), run[0].shape, run[0].dtype)}
    for tensor in run[1:]:
        inside[tensor] = replace(tensor, operands=tuple(inside.get(x) or outside(x) for x in tensor.operands))
    return inside[run[-1]]


def unstorable_tensors(order: Iterable[Tensor]) -> set[Tensor]:
    """Returns the tensors that are computed from a `RegisterValue` in a fused op, and so cannot be stored.

    `order` lists operands first.
    """
    found: set[Tensor] = set()
    for tensor in order:
        if isinstance(tensor.op, RegisterValue) or not (
            isinstance(tensor.op, ComputeOp) or found.isdisjoint(tensor.operands)
        ):
            found.add(tensor)
    return found


def side_operands(operands: Sequence[Tensor]) -> list[Tensor]:
    """Returns what a fused op's operands need from memory, which a kernel can load before its own values."""
    found: dict[Tensor, None] = {}
    seen, waiting = set(), list(operands)
    while waiting:
        if (x := waiting.pop()) not in seen and not is_uniform(x):
            seen.add(x)
            if register_values(x):
                waiting += x.operands
            else:
                found[x] = None
    return list(found)


def register_values(operand: Tensor) -> dict[int, Tensor]:
    """Returns the `RegisterValue` tensors that a fused op's operand is computed from, by number."""
    if operand not in _BELOW:
        for x in topological([operand], stop=lambda x: x in _BELOW or _is_stored(x)):
            if x not in _BELOW:
                parts = () if _is_stored(x) else x.operands
                _BELOW[x] = {n: value for y in parts for n, value in _at_or_below(y).items()}
    return _at_or_below(operand)


def _is_stored(x: Tensor) -> bool:
    return x.is_constant or isinstance(x.op, ComputeOp)


def _at_or_below(x: Tensor) -> dict[int, Tensor]:
    return {x.op.number: x} if isinstance(x.op, RegisterValue) else _BELOW[x]
