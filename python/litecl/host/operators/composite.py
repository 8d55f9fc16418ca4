"""Composite operators, which carry a subgraph of simpler ones that does the same."""

from __future__ import annotations

from litecl.graph.tensor import Tensor
from litecl.host.operators.declaration import Node, mover

COMPOSITE = "STABLEHLO_COMPOSITE"


@mover(COMPOSITE, "name:P subgraph", notes="Replaced by its decomposition, if all of that is supported")
def composite(node: Node) -> list[Tensor]:
    return node.decompose()
