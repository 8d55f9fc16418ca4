"""Packs bodies into few launches, since a launch costs more than a small layer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from litecl.codegen.body import Body
from litecl.codegen.tickets import LARGEST_GATHERED
from litecl.device.info import DeviceInfo
from litecl.graph.tensor import Tensor
from litecl.plan import Demands

# The estimated time of a mean level, beyond which the host keeps up with separate launches.
_LONGEST_LEVEL_NS = 25_000
_FEWEST_LEVELS = 4
_LONGEST_CHAIN = 16  # each body of one is compiled anew, however many are alike


@dataclass
class Bundle:
    """The bodies of one launch: chains that run side by side."""

    threads: int
    chains: list[list[Body]] = field(default_factory=list)
    demands: Demands = field(default_factory=Demands)

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for chain in self.chains for body in chain for tensor in body.tensors]

    def has_room(self, body: Body, device: DeviceInfo) -> bool:
        return body.threads == self.threads and not self.demands.plus(body.demands).excess(device)


def one_each(bodies: Sequence[Body]) -> list[Bundle]:
    return [Bundle(body.threads, [[body]], body.demands) for body in bodies]


def pack(bodies: Sequence[Body], device: DeviceInfo, small: int) -> list[Bundle]:
    """Launches for `bodies`, which come in an order in which they can run.

    A body of at most `small` tiles joins the first launch after those that it needs. A larger one
    gains nothing from company and would only keep its result alive for longer, so it stays in
    order. A body of one tile that needs another such body follows it in the same group, unless
    the tensor between them is an image, which no kernel may both write and read.
    """
    bundles: list[Bundle] = []
    writers: dict[Tensor, tuple[int, list[Body]]] = {}  # the launch and the chain
    for body in bodies:
        needs = {tensor: writers[tensor] for tensor in body.tensors if tensor in writers}
        latest = max((number for number, _ in needs.values()), default=-1)
        fresh = [tensor for tensor, (number, _) in needs.items() if number == latest]
        chain = needs[fresh[0]][1] if fresh else []
        continues = body.tiles == 1 and 0 < len(chain) < _LONGEST_CHAIN and chain[0].tiles == 1
        follows = continues and bundles[latest].has_room(body, device)
        if follows and all(needs[tensor][1] is chain and not body.tensors[tensor].image for tensor in fresh):
            number = latest
        else:
            later = range(latest + 1, len(bundles)) if body.tiles <= small else ()
            number = next((n for n in later if bundles[n].has_room(body, device)), len(bundles))
            if number == len(bundles):
                bundles.append(Bundle(body.threads))
            bundles[number].chains.append(chain := [])
        chain.append(body)
        bundles[number].demands = bundles[number].demands.plus(body.demands)
        writers[body.target] = (number, chain)
    return bundles


def suits_one_launch(bundles: Sequence[Bundle], device_ns: float, device: DeviceInfo) -> bool:
    """Whether all can be the levels of one launch, and the device would otherwise wait for the host."""
    if len(bundles) < _FEWEST_LEVELS or device_ns > _LONGEST_LEVEL_NS * len(bundles):
        return False
    bodies = [body for bundle in bundles for chain in bundle.chains for body in chain]
    weights = {x for body in bodies for x in body.tensors if x.known and x.nbytes > LARGEST_GATHERED}
    return (
        len({bundle.threads for bundle in bundles}) == 1
        and not any(body.features or body.demands.constant_arguments for body in bodies)
        and max(body.scratch for body in bodies) + 64 <= device.local_memory  # and the ticket
        and not Demands(arguments=len(weights) + 8).excess(device)  # and the arenas
    )
