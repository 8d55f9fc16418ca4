"""Imports composite operators, each of which carries an equivalent subgraph of simpler ones."""

from __future__ import annotations

from litecl.frontend.operators.declaration import Node, movement_operator
from litecl.ir.tensor import Tensor

COMPOSITE = "STABLEHLO_COMPOSITE"


@movement_operator(
    COMPOSITE, "name:P subgraph", notes="Replaced by its decomposition, if all of that is supported"
)
def composite(node: Node) -> list[Tensor]:
    return node.decompose()
