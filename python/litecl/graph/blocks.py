"""Operations that stand for several of a model's, with the element-wise work between those kept as it was.

That work is among their operands. It starts from `Given` tensors, whose values the kernel has in registers.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from litecl.graph.heavy import Combiner, Heavy
from litecl.graph.tensor import Op, Tensor, topological


@dataclass(frozen=True)
class Given(Op):
    """Only maps and reshapes lead from it to its block's operands."""

    number: int


@dataclass(frozen=True)
class Normalise(Heavy):
    """Reductions of [outer, extent, inner] over `extent`, and then a value for each element.

    There is an operand to reduce for each combiner, and a last one that is the result. In each,
    `Given(n)` is what the earlier reduction n came to.
    """

    combiners: tuple[Combiner, ...]


@dataclass(frozen=True)
class Attention(Heavy):
    """Queries, keys and values of [heads, positions, depth] to [queries, heads, depth of the values].

    The last operand is the scores, [heads, queries, keys], in which `Given(0)` is the products of queries
    and keys. The result is the values' mean, weighted by the softmax of the scores.
    """

    beta: float

    def reads(self, result: Tensor, operand: int) -> int:
        x = result.operands[operand]
        return x.size * (-(-result.shape[0] // 16) if operand in (1, 2) else 1)

    def operations(self, result: Tensor) -> int:
        queries, _, values, scores = result.operands
        return scores.size * (queries.shape[2] + values.shape[2])


def inside_kernels(order: Iterable[Tensor]) -> set[Tensor]:
    """Those of some tensors, operands first, that depend on a `Given` one and so cannot be stored."""
    found: set[Tensor] = set()
    for tensor in order:
        if isinstance(tensor.op, Given) or not (
            isinstance(tensor.op, Heavy) or found.isdisjoint(tensor.operands)
        ):
            found.add(tensor)
    return found


def givens(operand: Tensor) -> dict[int, Tensor]:
    """The `Given` tensors under a block's operand, by number."""
    below = topological([operand], stop=lambda x: x.known or isinstance(x.op, Heavy))
    return {x.op.number: x for x in below if isinstance(x.op, Given)}
