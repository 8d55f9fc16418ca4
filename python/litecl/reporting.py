"""Defines the records that `litecl.report` returns."""

from __future__ import annotations

from dataclasses import dataclass


def node_place(node: int, subgraph: int) -> str:
    """Names a node in a message."""
    return f"node {node} of subgraph {subgraph}" if subgraph else f"node {node}"


@dataclass(frozen=True)
class Refusal:
    """Names a node that stays on the CPU, and says why."""

    node: int
    operator: str
    reason: str
    subgraph: int = 0  # the subgraph's number in the model file


@dataclass(frozen=True)
class Report:
    """Says how much of one subgraph was delegated, and to which device."""

    device: str
    device_index: int  # the number by which the `device` option selects it
    nodes: int
    delegated_nodes: int
    partitions: int
    declined: tuple[Refusal, ...]
