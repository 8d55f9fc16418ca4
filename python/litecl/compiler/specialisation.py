"""Compiles one shape of a range so that it rounds exactly as the range's plan does."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from litecl.compiler.assembly import assemble
from litecl.compiler.lowering import Lowered, lower
from litecl.compiler.pipeline import allowed_merging, lower_model
from litecl.compiler.problems import match_fused_ops
from litecl.compiler.selection import Choices, candidates, select
from litecl.ir import elementwise as ew
from litecl.ir.compute import ComputeOp, Reduce, Softmax, neutral
from litecl.ir.decoding import Gemv
from litecl.ir.embedding import Unpaddable, ensure
from litecl.ir.tensor import Graph, Tensor, constant, topological
from litecl.kernels.variant import Problem, Variant, best
from litecl.options import Options
from litecl.passes.rewrite import DataFlow, rewritten
from litecl.plan import Plan
from litecl.target.features import Merging
from litecl.target.info import DeviceInfo

_log = logging.getLogger("litecl")
_FUSED_OTHERWISE = "its layers are fused in another way"


def specialise(
    graph: Graph,
    device: DeviceInfo,
    options: Options,
    choices: Choices,
    merging: Merging,
    padded: Graph,
    stacked: bool = True,
) -> Plan | None:
    """Returns a plan that adds in the same order as that of `padded`, which is `graph` at a larger shape.

    It returns None if the two are not fused alike, or if a layer has no such variant.
    """
    model = lower_model(padded, device, options, choices)
    if model.phases:  # a graph with loops
        return None
    twins = iter([problem for group, problem in model.problems.items() if group.anchor])

    def choose(problem: Problem) -> Variant:
        twin = next(twins, None)
        if not twin or (twin.tensor.op, *twin.kind[1:]) != (problem.tensor.op, *problem.kind[1:]):
            raise Unpaddable(_FUSED_OTHERWISE)
        if problem.tensor.dtype.kind != "f":  # which comes out the same in any order
            return select(problem, choices)
        chosen = select(twin, choices)
        sized = replace(
            problem, group_size_override=chosen.problem.group_size_override
        )  # as a megakernel needs
        variants = [x for x in candidates(sized) if x.order == chosen.order]
        variants += filter(None, [chosen.with_extents_of(problem)])
        ensure(variants, f"no variant for {problem.key} adds as {chosen.label} does")
        return best(variants)

    gemvs = any(isinstance(problem.tensor.op, Gemv) for problem in model.problems.values())
    try:
        *_, fused = match_fused_ops(_with_masks(graph, padded), device, model.target, gemvs).values()
        lowered = lower(fused, device, model.target, choose)
        ensure(_rounding_layers(lowered) == _rounding_layers(model), _FUSED_OTHERWISE)
        was_merged = model.target.megakernel
        ensure(not was_merged or lowered.suits_megakernel(lowered.bundles()), "it would be no megakernel")
        return assemble(lowered, allowed_merging(merging, device), timestamped=False, stacked=stacked)
    except Unpaddable as reason:
        _log.info("a shape gets no plan of its own: %s", reason)
        return None


def _with_masks(graph: Graph, padded: Graph) -> Graph:
    """Puts a mask that hides nothing where the range's plan has one before a sum.

    Otherwise a driver could fuse a term's last product with its addition, here and not there.
    """
    ours, theirs = (
        [x for x in DataFlow.of(each).order if isinstance(x.op, ComputeOp) and not x.is_constant]
        for each in (graph, padded)
    )
    ensure(len(ours) == len(theirs), _FUSED_OTHERWISE)
    shortened = (
        x
        for x, twin in zip(ours, theirs, strict=True)
        if isinstance(x.op, Reduce | Softmax)
        and x.dtype.kind == "f"
        and x.operands[0].shape[1] != twin.operands[0].shape[1]
    )
    return rewritten(graph, {x: partial(_masked, x) for x in shortened})


def _masked(result: Tensor, renewed: Callable[[Tensor], Tensor]) -> Tensor:
    terms = renewed(result.operands[0])
    everything = constant(np.ones((terms.shape[1], 1)[: terms.rank - 1], np.bool_))
    fill = neutral(result.op.combiner if isinstance(result.op, Reduce) else "max", terms.dtype)
    return replace(result, operands=(ew.select(everything, terms, fill),))


def _rounding_layers(lowered: Lowered) -> int:
    """Counts the stored tensors that are more than views and masks of others."""

    def rounds(result: Tensor) -> bool:
        def is_loaded(x: Tensor) -> bool:
            return x is not result and (x.is_constant or x in lowered.kernels or x in lowered.io)

        made = (x for x in topological([result], stop=is_loaded) if not is_loaded(x))
        return not all(x.op.is_view or getattr(x.op, "name", "") == "select" for x in made)

    return sum(rounds(group.destination) for group in lowered.problems)
