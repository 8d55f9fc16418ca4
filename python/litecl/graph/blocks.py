"""Operations that stand for several of a model's, with the element-wise work between those kept as it was.

That work is among their operands. It starts from `Given` tensors, whose values the kernel has in registers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from litecl.graph.heavy import Combiner, Heavy, Window
from litecl.graph.tensor import Op, Tensor, topological

MOST_INSIDE = 64  # tensors of a model that one run of work inside a block may stand for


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


@dataclass(frozen=True)
class Bottleneck(Heavy):
    """A depthwise convolution and a pointwise one, perhaps after another that widens the channels.

    The operands are the padded input, the depthwise filters, what is made of their sums `Given(0)`, and
    the pointwise filters as a matrix. With a first convolution, the input is its patches as channels, and
    its matrix and what is made of its sums follow. Zeros lie around that, from `corner` before it on.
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


def from_given(run: Sequence[Tensor], outside: Callable[[Tensor], Tensor]) -> Tensor:
    """The last of some maps and reshapes, with `Given(0)` for the first, and `outside` of all else."""
    inside = {run[0]: Tensor(Given(0), (), run[0].shape, run[0].dtype)}
    for tensor in run[1:]:
        inside[tensor] = replace(tensor, operands=tuple(inside.get(x) or outside(x) for x in tensor.operands))
    return inside[run[-1]]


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
    near, rim = {operand}, {operand}
    for _ in range(MOST_INSIDE + 1):  # and no further, since a run of residual sums goes back to the input
        rim = {y for x in rim if not (x.known or isinstance(x.op, Heavy)) for y in x.operands} - near
        near |= rim
    below = topological([operand], stop=lambda x: x not in near or x.known or isinstance(x.op, Heavy))
    return {x.op.number: x for x in below if isinstance(x.op, Given)}
