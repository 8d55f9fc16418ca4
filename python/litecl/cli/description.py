"""A partition's plan in the model's terms: what each kernel computes, and where each tensor lies."""

from __future__ import annotations

import contextlib
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from litecl.cli import model_file
from litecl.cli.output import counted
from litecl.host.partition import Partition
from litecl.memory.lifetimes import lower_bound


@dataclass(frozen=True)
class Node:
    node: int
    operator: str


@dataclass(frozen=True)
class Kernel:
    launch: int
    kernel: str
    tiles: int
    shape: tuple[int, ...]
    tensor: str
    nodes: list[Node]
    continued: bool  # a later kernel has the same `tensor`, and lists the nodes that they compute together


@dataclass(frozen=True)
class Place:
    tensor: str
    buffer: int | None
    offset: int
    bytes: int
    first: int  # launches, or the levels of a plan that is one launch
    last: int


@dataclass(frozen=True)
class Description:
    nodes: int
    launches: int
    kernels: list[Kernel]
    arena_bytes: int
    lower_bound_bytes: int
    buffers: list[int]
    time_unit: str
    tensors: list[Place]

    @property
    def work(self) -> str:
        kernels, launches = counted(len(self.kernels), "kernel"), counted(self.launches, "launch", "launches")
        return f"{counted(self.nodes, 'node')} as {kernels} in {launches}"

    @property
    def memory(self) -> str:
        return (
            f"{self.arena_bytes:,} bytes for {counted(len(self.tensors), 'intermediate')} that add up to "
            f"{sum(x.bytes for x in self.tensors):,}; at most {self.lower_bound_bytes:,} are live at once"
        )


def describe(partition: Partition) -> Description | None:
    """None if it has no plan."""
    if not partition.prepared:
        return None
    plan = partition.prepared.executable.plan
    steps = [(number, step) for number, launch in enumerate(plan.launches, 1) for step in launch.steps]
    last = {step.tensor: position for position, (_, step) in enumerate(steps)}
    known = {name for tensor, name in partition.prepared.graph.names.items() if tensor.known}
    nodes = _nodes_by_kernel(partition, last, known)
    return Description(
        nodes=len(partition.listing()),
        launches=len(plan.launches),
        kernels=[
            Kernel(
                launch, x.kernel, x.tiles, x.shape, x.tensor, nodes[n], bool(x.tensor) and last[x.tensor] > n
            )
            for n, (launch, x) in enumerate(steps)
        ],
        arena_bytes=plan.arena_bytes,
        lower_bound_bytes=lower_bound(plan.lifetimes),
        buffers=list(plan.buffers[1:]),
        time_unit="level" if plan.counters else "launch",
        tensors=[
            Place(name, buffer, offset, life.size, life.first + 1, life.last + 1)
            for life, buffer, offset, name in plan.slots
        ],
    )


def _nodes_by_kernel(partition: Partition, writers: dict[str, int], known: set[str]) -> dict[int, list[Node]]:
    """A node whose result no kernel writes is fused into those of its readers."""
    needed_by: dict[int, set[int]] = defaultdict(set)  # by the host's tensor index
    found: dict[int, list[Node]] = defaultdict(list)
    for node, names in reversed(partition.listing()):
        kernels = set[int]()
        for index, name in zip(node.outputs, names, strict=True):
            if name not in known:
                kernels |= {writers[name]} if name in writers else needed_by[index]
        for index in node.inputs:
            needed_by[index] |= kernels
        for kernel in kernels:
            found[kernel].insert(0, Node(node.index, node.name))
    return found


@contextlib.contextmanager
def distinctly_named(path: Path) -> Iterator[Path]:
    """The model, or a copy in which a tensor's index is added to a name that is empty or repeated."""
    model, changed = model_file.unpack(path.read_bytes()), False
    for graph in model.subgraphs:
        counts = Counter(tensor.name for tensor in graph.tensors or [])
        for index in (i for node in graph.operators or [] for i in model_file.indices(node.outputs)):
            tensor = graph.tensors[index]
            if not tensor.name or counts[tensor.name] > 1:
                tensor.name, changed = b"%s#%d" % (tensor.name or b"", index), True
    if not changed:
        del model
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        (copy := Path(folder) / path.name).write_bytes(model_file.pack(model))
        yield copy


def operators(kernel: Kernel) -> str:
    """In order, with a count in place of a repeat."""
    if kernel.continued:
        return "(part of a row below)"
    counts = Counter(node.operator for node in kernel.nodes)
    return ", ".join(name + f" x{count}" * (count > 1) for name, count in counts.items())
