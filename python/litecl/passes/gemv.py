"""Finds the products that read large weights as their file has them. A GEMV takes its normalisation in."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

from litecl.ir import packing, views
from litecl.ir.compute import Conv, ZeroPoints
from litecl.ir.decoding import Gemv, PackedProduct
from litecl.ir.elementwise import Map
from litecl.ir.fused_ops import Normalise
from litecl.ir.tensor import FLOAT32, INT8, Graph, Tensor
from litecl.passes.precision import fit_in_halves, precisions_of
from litecl.passes.rewrite import DataFlow, Rewrite, rewritten

MOST_ROWS = 4
_FEWEST_WEIGHTS = 1 << 15  # a smaller layer is better off in a chain, within one work group
_LONGEST_RUN = 12  # of maps and reshapes after a normalisation


def fuse_gemvs(graph: Graph, is_possible: Callable[[Tensor], bool], floats: bool, halves: bool) -> Graph:
    """Replaces products with `Gemv` ops that the device has a kernel for.

    `floats` admits float weights, and `halves` lets it store those as halves.
    """
    flow = DataFlow.of(graph)
    peers: dict[Tensor, list[Tensor]] = defaultdict(list)  # by the rows that they multiply
    for tensor in flow.order:
        weights = _weights(tensor)
        if (
            weights
            and (floats or _format(weights)[0] < 32)
            and is_possible(_gemv(tensor, 0, [], False, lambda x: x))
        ):
            peers[views.without_reshapes(tensor.operands[0])].append(tensor)
    exact = precisions_of(graph.outputs).in_floats if halves and floats and peers else ()
    rewrites: dict[Tensor, Rewrite] = {}
    for rows, products in peers.items():
        run = _normalised(rows, products, flow, set(graph.outputs))
        outputs = sum(x.shape[-1] for x in products)
        rewrites |= {x: partial(_reshaped_gemv, x, outputs, run, halves and x not in exact) for x in products}
    return rewritten(graph, rewrites)


def keep_weights_packed(graph: Graph, all_integers: bool) -> Graph:
    """Replaces products with blockwise weights, or with any integer ones, by `PackedProduct` ops."""
    rewrites: dict[Tensor, Rewrite] = {}
    for tensor in DataFlow.of(graph).order:
        if weights := _weights(tensor, tensor.size):
            bits, block = _format(weights)
            if block or (all_integers and bits < 32):
                rewrites[tensor] = partial(_packed_product, tensor, weights)
    return rewritten(graph, rewrites)


def _packed_product(product: Tensor, weights: Tensor, renewed: Callable[[Tensor], Tensor]) -> Tensor:
    outputs, depth = weights.shape
    rows = views.reshape(renewed(product.operands[0]), (product.size // outputs, depth))
    weights = packing.as_widened(weights) or weights
    op = PackedProduct(*_format(weights))
    return views.reshape(Tensor(op, (weights, rows), (rows.shape[0], outputs), FLOAT32), product.shape)


def _weights(product: Tensor, most_rows: int = MOST_ROWS) -> Tensor | None:
    """Returns the weights as a matrix, if this is a product of few enough rows with enough of them."""
    op = product.op
    if not (isinstance(op, Conv) and product.dtype == FLOAT32 and op.zeros == ZeroPoints()):
        return None
    x, filters = product.operands
    outputs, depth = filters.shape[0], filters.shape[-1]
    is_matrix = filters.size == outputs * depth >= _FEWEST_WEIGHTS and x.dtype == FLOAT32
    if not (is_matrix and x.shape[-1] == depth and product.size // outputs == x.size // depth <= most_rows):
        return None
    matrix = views.reshape(filters, (outputs, depth))
    is_plain = views.is_weight(matrix) and matrix.dtype in (INT8, FLOAT32) and not packing.widened(matrix)
    return matrix if is_plain else packing.as_widened(matrix)


def _format(weights: Tensor) -> tuple[int, int]:
    op = weights.op
    return (op.bits, op.block) if isinstance(op, packing.Widen) else (8 * weights.dtype.itemsize, 0)


def _normalised(
    rows: Tensor, products: Sequence[Tensor], flow: DataFlow, outputs: Container[Tensor]
) -> list[Tensor]:
    """Returns the tensors from a normalisation of each row to `rows`, if only the products need them."""

    def only_for_products(x: Tensor) -> bool:
        return x not in outputs and all(
            user in products or (isinstance(user.op, views.Reshape) and only_for_products(user))
            for user in flow.users[x]
        )

    run = [rows]
    while isinstance(run[0].op, Map | views.Reshape) and len(run) <= _LONGEST_RUN:
        computed = {x for x in run[0].operands if not x.is_constant}
        if len(computed) != 1 or (source := computed.pop()) in outputs or len(flow.users[source]) > 1:
            return []
        run.insert(0, source)
    depths = {x.operands[0].shape[-1] for x in products}
    sums = isinstance(run[0].op, Normalise) and set(run[0].op.combiners) == {"sum"}
    fits = sums and run[0].shape[2] == 1 and depths == {run[0].shape[1]}
    return run if fits and only_for_products(rows) else []


def _gemv(
    product: Tensor, peers: int, run: Sequence[Tensor], halves: bool, renewed: Callable[[Tensor], Tensor]
) -> Tensor:
    weights = _weights(product)
    assert weights
    outputs, depth = weights.shape
    op, operands = Gemv(*_format(weights), peers or outputs), [renewed(product.operands[0])]
    if halves and op.bits == 32 and depth % 4 == 0 and fit_in_halves(weights):
        op = replace(op, bits=16)
    if run:
        assert isinstance(run[0].op, Normalise)
        op, operands = replace(op, combiners=run[0].op.combiners), list(map(renewed, run[0].operands))
        for before, tensor in pairwise(run):
            inner = tuple(operands[-1] if x is before else x for x in tensor.operands)
            operands[-1] = replace(tensor, operands=inner)
    rows = product.size // outputs
    matrices = (views.reshape(x, (rows, depth)) for x in operands)
    return Tensor(op, (weights, *matrices), (rows, outputs), FLOAT32)


def _reshaped_gemv(
    product: Tensor, peers: int, run: Sequence[Tensor], halves: bool, renewed: Callable[[Tensor], Tensor]
) -> Tensor:
    return views.reshape(_gemv(product, peers, run, halves, renewed), product.shape)
