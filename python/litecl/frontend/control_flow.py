"""Imports WHILE and IF, as a loop of the IR or as the plain nodes of their subgraphs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple, Protocol

import numpy as np

from litecl.errors import Declined, ShapeMismatch, require
from litecl.frontend.appending import growing, update_along, with_updates
from litecl.frontend.operators.declaration import UnknownValues, normal_axis
from litecl.frontend.resources import FIRST_RESOURCE
from litecl.frontend.subgraph import Subgraph
from litecl.frontend.turns import Doubts, Fault, count_turns
from litecl.ir import elementwise as ew
from litecl.ir import views
from litecl.ir.loops import loop, work_of
from litecl.ir.tensor import BOOL, INT32, Tensor, constant, placeholder

MOST_UNROLLED = 256  # nodes, each of which may need a kernel of its own
_CHEAP_BRANCHES = 4_000_000  # operations, which take about as long as the launches that would skip them
_IN_DOUBT = "what holds in its first turn may not hold in all"


class Called(NamedTuple):
    results: list[Tensor]
    faults: list[Fault]


class Call(Protocol):
    def __call__(self, callee: Subgraph, arguments: Sequence[Tensor], doubts: Doubts | None = None) -> Called:
        """Imports a subgraph on these arguments."""


def import_if(call: Call, branches: Sequence[Subgraph], given: Sequence[Tensor]) -> Called:
    """Computes cheap branches both, and makes each of two others a loop of at most one turn."""
    require(given, "its condition is missing")
    condition, arguments = _flag(given[0]), given[1:]
    if condition.is_constant:
        return call(branches[not condition.evaluate()], arguments)
    guards = (condition, _negated(condition))
    then, otherwise = both = [call(branch, arguments) for branch in branches]
    pairs = list(zip(then.results, otherwise.results, strict=True))
    require(all(_are_alike(*pair) for pair in pairs), "its branches give different shapes or types")
    differing = [n for n, (x, y) in enumerate(pairs) if x is not y and not (x.key and x.key == y.key)]
    results, faults = list(then.results), []
    flags = [flag for called in both for flag, _ in called.faults]
    if work_of([*flags, *(x for n in differing for x in pairs[n])], arguments) <= _CHEAP_BRANCHES:
        for n in differing:
            results[n] = ew.select(condition, *pairs[n])
        for guard, called in zip(guards, both, strict=True):
            faults += [(ew.bitwise_and(flag, guard), message) for flag, message in called.faults]
        return Called(results, faults)
    for n in differing:
        results[n] = views.full(results[n].shape, 0, results[n].dtype)
    for guard, branch in zip(guards, branches, strict=True):
        turn = _Turn()
        flag = turn.carry(guard, constant(False))
        called = call(branch, [x if x.is_constant else turn.take(x) for x in arguments])
        made = {n: turn.carry(results[n], called.results[n]) for n in differing}
        lasts, found = turn.repeat(1, flag, called.faults)
        results, faults = [lasts[made[n]] if n in made else x for n, x in enumerate(results)], faults + found
    return Called(results, faults)


def import_while(
    call: Call, condition: Subgraph, body: Subgraph, given: Sequence[Tensor], is_fixed: bool
) -> Called:
    """Makes a loop of the IR. If a turn's shapes depend on its number, it unrolls the loop or assumes them.

    Both are only for a loop that `is_fixed`, since a free axis could give it other turns.
    """
    require(len(body.outputs) == len(given), "it has not as many outputs as inputs")
    try:
        return _rolled(call, condition, body, given)
    except Declined as refusal:
        if is_fixed and not (body.callees or condition.callees):
            with contextlib.suppress(Declined):
                return _unrolled(call, condition, body, given)
        if is_fixed and isinstance(refusal, UnknownValues):
            with contextlib.suppress(Declined):
                return _rolled(call, condition, body, given, may_assume=True)
        raise


class _Turn:
    """Collects the placeholders from which one turn of a loop is computed, and what becomes of them."""

    def __init__(self) -> None:
        self.firsts: dict[Tensor, Tensor] = {}
        self.nexts: dict[Tensor, Tensor] = {}

    def take(self, first: Tensor) -> Tensor:
        self.firsts[x := placeholder(first.shape, first.dtype)] = first
        return x

    def carry(self, first: Tensor, following: Tensor | Callable[[Tensor], Tensor]) -> Tensor:
        x = self.take(first)
        self.nexts[x] = following if isinstance(following, Tensor) else following(x)
        return x

    def repeat(
        self, turns: int | None, guard: Tensor | None, faults: Sequence[Fault]
    ) -> tuple[dict[Tensor, Tensor], list[Fault]]:
        """Returns each placeholder's last value, and the faults of all turns. A fault ends a guarded loop."""
        kept = [(self.take(constant(False)), flag, message) for flag, message in faults]
        self.nexts |= {x: ew.bitwise_or(x, flag) for x, flag, _ in kept}
        if guard:
            goes_on = reduce(ew.bitwise_and, (_negated(flag) for flag, _ in faults), self.nexts.pop(guard))
            self.nexts = {guard: goes_on} | self.nexts
        lasts = self.firsts | (loop(self.firsts, self.nexts, turns, bool(guard)) if self.nexts else {})
        return lasts, [(lasts[x], message) for x, _, message in kept]


def _rolled(
    call: Call, condition: Subgraph, body: Subgraph, given: Sequence[Tensor], may_assume: bool = False
) -> Called:
    turn, arguments = _Turn(), []
    axes = {n: normal_axis(axis, given[n].rank) for n, axis in growing(condition, body).items()}
    for n, x in enumerate(given):
        if n in axes:  # so that the body's result is only the new rows
            arguments.append(constant(np.empty(views.replace_axis(x.shape, axes[n], 0), x.dtype)))
        else:
            stays = x.is_constant and body.inputs[n] == body.outputs[n] < FIRST_RESOURCE
            arguments.append(x if stays or not x.size else turn.take(x))
    starts, first_faults = _condition(call, condition, given)
    is_skipped = starts.is_constant and not starts.evaluate()
    doubts = Doubts(turn.firsts)
    try:  # even if it is skipped, to decline what no shapes would suit
        nexts, faults = call(with_updates(body), arguments, doubts if may_assume else None)
    except ShapeMismatch:
        if is_skipped:
            return Called(list(given), first_faults)
        raise
    for n, (x, following) in enumerate(zip(arguments, nexts, strict=True)):
        require(n in axes or _are_alike(x, following), "a tensor changes its shape from turn to turn")
        if x in turn.firsts and views.without_reshapes(following) is not x:
            turn.nexts[x] = following
    goes_on, later_faults = _condition(call, condition, nexts)
    if is_skipped:
        return Called(list(given), first_faults)
    faults = [*faults, *later_faults, *((x, _IN_DOUBT) for x in doubts.flags)]

    counted = count_turns(turn.firsts, turn.nexts, goes_on, faults) if starts.is_constant else None
    require(all(message != _IN_DOUBT for _, message in (counted.faults if counted else faults)), _IN_DOUBT)
    if not counted:
        require(not axes, "a tensor grows for a number of turns that is not known")
        lasts, faults = turn.repeat(None, turn.carry(starts, goes_on), faults)
        return Called([lasts.get(x, x) for x in arguments], first_faults + faults)

    stacks = {n: _stack(turn, nexts[n], axis, counted.turns) for n, axis in axes.items() if nexts[n].size}
    lasts, faults = turn.repeat(counted.turns, None, counted.faults)
    results = [counted.lasts.get(x) or lasts.get(x, x) for x in arguments]
    for n, axis in axes.items():
        results[n] = views.concat([given[n], lasts[stacks[n]]], axis) if n in stacks else given[n]
    return Called(results, first_faults + faults)


def _stack(turn: _Turn, rows: Tensor, axis: int, turns: int) -> Tensor:
    """Returns the placeholder of a tensor that ends with the `rows` of all turns in it."""
    count = rows.shape[axis]
    place = turn.carry(constant(0, INT32), lambda x: ew.add(x, count))
    empty = views.full(views.replace_axis(rows.shape, axis, turns * count), 0, rows.dtype)
    return turn.carry(empty, lambda x: update_along(x, rows, axis, place))


def _unrolled(call: Call, condition: Subgraph, body: Subgraph, given: Sequence[Tensor]) -> Called:
    values, faults = list(given), list[Fault]()
    for _ in range(MOST_UNROLLED // max(len(body.nodes), 1) + 1):
        goes_on, found = _condition(call, condition, values)
        require(goes_on.is_constant, "its condition depends on data")
        if not goes_on.evaluate():
            return Called(values, faults + found)
        values, more = call(body, values)
        faults += found + more
    raise Declined("it is too long to unroll")


def _condition(call: Call, condition: Subgraph, values: Sequence[Tensor]) -> tuple[Tensor, list[Fault]]:
    (flag, *variables), faults = call(condition, values)
    require(variables == list(values[len(values) - len(variables) :]), "its condition assigns to a variable")
    return _flag(flag), faults


def _flag(x: Tensor) -> Tensor:
    require(x.dtype == BOOL and x.size == 1, "its condition is not one bool")
    return views.reshape(x, ())


def _negated(flag: Tensor) -> Tensor:
    return ew.bitwise_xor(flag, True)


def _are_alike(x: Tensor, y: Tensor) -> bool:
    return (x.shape, x.dtype) == (y.shape, y.dtype)
