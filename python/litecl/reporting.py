"""What a program can learn about the delegate's work."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Refusal:
    """A node that stays on the CPU."""

    node: int
    operator: str
    reason: str


@dataclass(frozen=True)
class Report:
    """What became of one subgraph of a model."""

    device: str
    device_index: int  # as the `device` option counts
    nodes: int
    delegated_nodes: int
    partitions: int
    declined: tuple[Refusal, ...]
