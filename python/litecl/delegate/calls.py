"""Finds which subgraph of the model a host context stands for, and how other nodes call it."""

from __future__ import annotations

import contextlib
import ctypes
import struct
from collections.abc import Iterator
from enum import IntEnum

from litecl._shim import Context
from litecl.frontend import codes


class Role(IntEnum):
    """Says how a subgraph is used. Where it has several uses, the highest counts."""

    ENTRY = 0  # no node calls it: it is the main subgraph or a signature
    CALLED = 1  # runs at most once in an invoke: a branch or a decomposition
    LOOP = 2  # runs once in each iteration of a loop
    INSPECTED = 3  # a CPU kernel looks at its nodes to learn what to compute


# For each operator that calls subgraphs: their role, and the `struct` format that reads their numbers from
# the operator's options.
_CALLERS = {
    "IF": (Role.CALLED, "2i"),
    "STABLEHLO_COMPOSITE": (Role.CALLED, "8x i"),
    "WHILE": (Role.LOOP, "2i"),
    "STABLEHLO_WHILE": (Role.LOOP, "2i"),
    "STABLEHLO_SCATTER": (Role.INSPECTED, "236x i"),
}


class CallGraph:
    """Records the number and role of each subgraph of one interpreter, reading them as they are needed."""

    def __init__(self) -> None:
        self._numbers: dict[int, int] = {}  # by address
        self._roles: dict[int, Role] = {}  # by number

    def place(self, context: Context) -> tuple[int, Role]:
        """Returns the number and the role of the subgraph that is being claimed."""
        if not context.opens_subgraphs:
            return 0, Role.CALLED
        while context.address not in self._numbers:
            number = len(self._numbers)
            self._numbers[address_of(context, number)] = number
            self._walk(context, number)
        number = self._numbers[context.address]
        return number, self._roles[number]

    def _walk(self, context: Context, root: int) -> None:
        waiting = [(root, Role.ENTRY)]
        while waiting:
            number, role = waiting.pop()
            if role > self._roles.get(number, -1):
                self._roles[number] = role
                waiting += [(callee, max(role, own)) for callee, own in _callees(context, number)]


def address_of(context: Context, number: int) -> int:
    with _opened(context, number) as subgraph:
        return subgraph.address


def _callees(context: Context, number: int) -> list[tuple[int, Role]]:
    found = []
    # A file may name a subgraph that it lacks. The host says so when it prepares that node.
    with contextlib.suppress(RuntimeError), _opened(context, number) as subgraph:
        for facts in map(subgraph.node, subgraph.execution_plan()):
            if (caller := _CALLERS.get(codes.name_of(codes.BUILTINS, facts["code"]))) and facts[
                "builtin_data"
            ]:
                role, layout = caller
                options = ctypes.string_at(facts["builtin_data"], struct.calcsize(layout))
                found += [(callee, role) for callee in struct.unpack(layout, options)]
    return found


@contextlib.contextmanager
def _opened(context: Context, number: int) -> Iterator[Context]:
    subgraph = context.acquire_subgraph(number)
    try:
        yield subgraph
    finally:
        context.release_subgraph(number)
