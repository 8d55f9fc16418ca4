"""Packs bodies into few launches, since a launch costs more than a small layer."""

from __future__ import annotations

from collections.abc import Sequence

from litecl.codegen.body import Body
from litecl.graph.tensor import Tensor

_MOST_ARGUMENTS = 120  # OpenCL guarantees 1024 bytes of them

Chains = list[list[Body]]


def one_each(bodies: Sequence[Body]) -> list[Chains]:
    return [[[body]] for body in bodies]


def pack(bodies: Sequence[Body], small: int) -> list[Chains]:
    """Launches for `bodies`, which come in an order in which they can run.

    A body of at most `small` tiles joins the first launch after those that it needs. A larger one
    gains nothing from company and would only keep its result alive for longer, so it stays in
    order. A body of one tile that needs another such body follows it in the same group.
    """
    launches: list[Chains] = []
    arguments: list[int] = []
    writers: dict[Tensor, tuple[int, list[Body]]] = {}  # the launch and the chain
    for body in bodies:
        needs = [writers[tensor] for tensor in body.tensors[1:] if tensor in writers]
        latest = max((number for number, _ in needs), default=-1)
        chains = {id(chain): chain for number, chain in needs if number == latest}
        room = _MOST_ARGUMENTS - len(body.tensors)
        chain = next(iter(chains.values()), [])
        if body.tiles == 1 and len(chains) == 1 and chain[0].tiles == 1 and arguments[latest] <= room:
            number = latest
        else:
            later = range(latest + 1, len(launches)) if body.tiles <= small else ()
            number = next((n for n in later if arguments[n] <= room), len(launches))
            if number == len(launches):
                launches.append([])
                arguments.append(0)
            launches[number].append(chain := [])
        chain.append(body)
        arguments[number] += len(body.tensors)
        writers[body.tensors[0]] = (number, chain)
    return launches
