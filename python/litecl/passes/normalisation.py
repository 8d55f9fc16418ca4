"""Finds normalisations: layer, instance, RMS, L2, log-softmax, in whatever form a converter spells them.

The pattern is reductions over the same axes whose results are only broadcast back over those axes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from functools import partial

from litecl.ir import views
from litecl.ir.compute import Reduce
from litecl.ir.elementwise import Map
from litecl.ir.fused_ops import MOST_FUSED_TENSORS, Normalise, RegisterValue
from litecl.ir.tensor import FLOAT32, Graph, Shape, Tensor
from litecl.passes.rewrite import DataFlow, Rewrite, rewritten

_MOST_REDUCTIONS = 2  # each costs a pass over the input


def fuse_normalisations(graph: Graph) -> Graph:
    flow, outputs = DataFlow.of(graph), set(graph.outputs)
    rewrites: dict[Tensor, Rewrite] = {}
    taken: set[Tensor] = set()
    for tensor in flow.order:
        if isinstance(tensor.op, Reduce) and not tensor.is_constant and tensor not in taken:
            members = _members(tensor, flow, outputs)
            if members and taken.isdisjoint(members):
                taken.update(members)
                rewrites[members[-1]] = partial(_as_fused_op, members)
    return rewritten(graph, rewrites)


def _members(first: Tensor, flow: DataFlow, outputs: Container[Tensor]) -> list[Tensor]:
    """Returns the tensors of the normalisation that starts at the reduction `first`, or an empty list.

    They end at the first map through which every use of the last reduction passes.
    """
    shape = first.operands[0].shape
    members, length, pending, reductions = [first], 0, True, 1
    for tensor, is_end in itertools.islice(flow.after(first), MOST_FUSED_TENSORS * (first.dtype == FLOAT32)):
        op = tensor.op
        if members[-1] in outputs:
            break
        if isinstance(op, Reduce):
            pending, reductions = True, reductions + 1
            if (tensor.operands[0].shape, tensor.dtype) != (shape, FLOAT32) or reductions > _MOST_REDUCTIONS:
                break
        elif not (isinstance(op, Map | views.Reshape) or _spreads(tensor, shape)):
            break
        members.append(tensor)
        if (
            pending
            and is_end
            and isinstance(op, Map)
            and tensor.size > first.size
            and tensor.dtype == FLOAT32
        ):
            length, pending = len(members), False
    return members[:length]


def _spreads(tensor: Tensor, shape: Shape) -> bool:
    """Returns whether this broadcasts [outer, inner] to [outer, extent, inner], however axes are split."""
    outer, extent, inner = shape
    if not isinstance(tensor.op, views.Affine) or tensor.operands[0].size != outer * inner:
        return False
    axes = [(step, size) for step, size in zip(tensor.op.steps, tensor.shape, strict=True) if size > 1]
    kept = [((axis, 1), size) for axis, size in enumerate(tensor.operands[0].shape) if size > 1]
    before = list(itertools.takewhile(lambda axis: axis[0], axes))
    after = list(itertools.dropwhile(lambda axis: not axis[0], axes[len(before) :]))
    return (
        before + after == kept
        and math.prod(size for _, size in before) == outer
        and tensor.size == outer * extent * inner
    )


def _as_fused_op(members: Sequence[Tensor], renewed: Callable[[Tensor], Tensor]) -> Tensor:
    """Builds a `Normalise` op from the tensors of a normalisation.

    Work on the statistics becomes work on each element. OpenCL compilers hoist it out of their loops.
    """
    outer, _, inner = shape = members[0].operands[0].shape
    lifted: dict[Tensor, Tensor] = {}

    def lift(x: Tensor) -> Tensor:
        if x in lifted:
            return lifted[x]
        if x.size == math.prod(shape):
            return views.reshape(renewed(x), shape)
        return views.broadcast(views.reshape(renewed(x), (outer, 1, inner)), shape)

    combiners = []
    operands: list[Tensor] = []
    for tensor in members:
        if isinstance(tensor.op, Reduce):
            lifted[tensor] = Tensor(RegisterValue(len(operands)), (), shape, FLOAT32)
            combiners.append(tensor.op.combiner)
            operands.append(lift(tensor.operands[0]))
        elif isinstance(tensor.op, Map):
            lifted[tensor] = replace(tensor, operands=tuple(map(lift, tensor.operands)), shape=shape)
        else:
            lifted[tensor] = lifted[tensor.operands[0]]
    fused_op = Tensor(Normalise(tuple(combiners)), (*operands, lifted[members[-1]]), shape, FLOAT32)
    return views.reshape(fused_op, members[-1].shape)
