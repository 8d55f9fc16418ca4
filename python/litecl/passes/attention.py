"""Finds attention: a matrix product, any element-wise work, a softmax, and a product with the values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

from litecl.ir import elementwise as ew
from litecl.ir import views
from litecl.ir.compute import Conv, Softmax, Window
from litecl.ir.elementwise import Map
from litecl.ir.fused_ops import (
    MOST_FUSED_TENSORS,
    Attention,
    from_register_value,
    register_values,
    side_operands,
)
from litecl.ir.tensor import BOOL, FLOAT32, Graph, Shape, Tensor, rebuild
from litecl.passes.precision import fit_in_halves
from litecl.passes.rewrite import DataFlow, Rewrite, rewritten
from litecl.passes.strides import collapsed

MOST_DEPTH = 128  # a deeper head would not stay in registers
_LEAST_SCALE = 1 / 16
_SATURATIONS = (ew.saturate, ew.finite)
_MATRIX_PRODUCT = Window((1,), (1,), (1,))


def fuse_attention(graph: Graph, price: Callable[[Tensor], float]) -> Graph:
    """Replaces each attention pattern with an `Attention` op, where that is estimated to be faster.

    `price` estimates a compute op's time. Fusing does not pay for few queries and very many keys.
    """
    rewrites: dict[Tensor, Rewrite] = {}
    for found in _matches(graph, MOST_DEPTH):
        fused_op = views.without_reshapes(_as_fused_op(found, lambda x: x))
        if price(fused_op) < sum(map(price, (found.first, found.softmax, found.last))):
            rewrites[found.last] = partial(_as_fused_op, found)
    if not rewrites:
        return graph
    graph = _merge_projections(rewritten(graph, rewrites))
    attentions = (x for x in DataFlow.of(graph).order if type(x.op) is Attention)
    return rewritten(graph, {x: partial(_with_plain_views, x) for x in attentions})


def attention_patterns(graph: Graph, deepest: int) -> list[tuple[Tensor, Rewrite]]:
    """Returns the last product of each pattern with heads that deep, and its rewrite as an `Attention` op."""
    return [(found.last, partial(_as_fused_op, found)) for found in _matches(graph, deepest)]


def _matches(graph: Graph, deepest: int) -> Iterator[_Match]:
    flow, outputs = DataFlow.of(graph), set(graph.outputs)
    lasts: set[Tensor] = set()
    for tensor in flow.order:
        if _is_product(tensor) and tensor not in lasts and (found := _match(tensor, flow, outputs, deepest)):
            lasts.add(found.last)
            yield found


def _with_plain_views(fused_op: Tensor, renewed: Callable[[Tensor], Tensor]) -> Tensor:
    """Moves scales to the scores and collapses views, so that a kernel can copy its operands as they lie."""
    queries, keys, values, scores = map(renewed, fused_op.operands)
    (queries, first), (keys, second) = _unscaled(queries), _unscaled(keys)
    if first * second != 1:
        products = register_values(scores)[0]
        kept = {x: x for x in side_operands([scores])}
        scores = rebuild(scores, kept | {products: ew.multiply(products, first * second)})
    return replace(fused_op, operands=(*map(collapsed, (queries, keys, values)), scores))


class _Match(NamedTuple):
    """Holds the parts of an attention pattern. `first` and `last` are its two matrix products."""

    first: Tensor
    scores: list[Tensor]  # from the first product, as [heads, queries, keys], to what the softmax reads
    softmax: Tensor
    last: Tensor


def _is_product(tensor: Tensor) -> bool:
    op = tensor.op
    return isinstance(op, Conv) and op.window == _MATRIX_PRODUCT and tensor.dtype == FLOAT32


def _extents(product: Tensor) -> tuple[int, int, int, int]:
    """Returns a matrix product's groups, m, n and k, as `compute.matmul` lays them out."""
    x, filters = product.operands
    groups = x.shape[-1] // filters.shape[-1]
    return groups, x.size // x.shape[-1], filters.shape[0] // groups, filters.shape[-1]


def _matrices(product: Tensor) -> tuple[Tensor, Tensor]:
    """Returns a matrix product's two operands, as [groups, m, k] and [groups, n, k]."""
    groups, m, n, k = _extents(product)
    x, filters = product.operands
    return views.transpose(views.reshape(x, (m, groups, k)), (1, 0, 2)), views.reshape(
        filters, (groups, n, k)
    )


def _is_swap(run: Sequence[Tensor], shape: Shape) -> bool:
    """Returns whether the views in `run`, reshapes aside, swap the first two axes of a tensor of `shape`."""
    moves = [(x.op, x.operands[0].shape, x.shape) for x in run if not isinstance(x.op, views.Reshape)]
    swap = (views.Affine((0, 0, 0), ((1, 1), (0, 1), (2, 1))), shape, (shape[1], shape[0], shape[2]))
    return moves == ([] if 1 in shape[:2] else [swap])


def _match(first: Tensor, flow: DataFlow, outputs: Container[Tensor], deepest: int) -> _Match | None:
    heads, queries, keys, depth = _extents(first)
    run = [first]
    softmax = None
    for tensor, is_end in flow.after(first):
        is_inner = isinstance(tensor.op, Map | views.View)
        if run[-1] in outputs or len(run) > MOST_FUSED_TENSORS or not (is_inner or is_end):
            return None
        run.append(tensor)
        if isinstance(tensor.op, Softmax) and not softmax:
            softmax = tensor
        elif not is_inner:
            break
    last = run[-1]
    if (
        not softmax
        or not _is_product(last)
        or any(x.dtype != FLOAT32 for x in (*first.operands, *last.operands))
    ):
        return None
    assert isinstance(softmax.op, Softmax)
    middle = run.index(softmax)
    start = max((i for i in range(1, middle) if not isinstance(run[i].op, Map | views.Reshape)), default=0)
    groups, rows, value_depth, length = _extents(last)
    fits = (
        all(run[i].operands[0] is run[i - 1] for i in (*range(1, start + 1), *range(middle, len(run))))
        and all(len(flow.users[x]) == 1 for x in run[:start])
        and last.operands[1] not in run
        and _is_swap(run[1 : start + 1], (queries, heads, keys))
        and _is_swap(run[middle + 1 : -1], (heads, queries, keys))
        and (groups, rows, length, softmax.shape[1]) == (heads, queries, keys, keys)
        and max(depth, value_depth) <= deepest
        and softmax.op.beta > 0
    )
    return _Match(first, run[start:middle], softmax, last) if fits else None


def _as_fused_op(found: _Match, renewed: Callable[[Tensor], Tensor]) -> Tensor:
    assert isinstance(found.softmax.op, Softmax)
    queries, keys = _matrices(renewed(found.first))
    _, values = _matrices(replace(found.last, operands=tuple(map(renewed, found.last.operands))))
    values = views.transpose(values, (0, 2, 1))
    heads, rows, _ = queries.shape
    scores = from_register_value(found.scores, lambda x: _scalar_if_uniform(renewed(x)))
    scores = views.reshape(scores, (heads, rows, keys.shape[1]))
    shape = (rows, heads, values.shape[2])
    fused_op = Tensor(Attention(found.softmax.op.beta), (queries, keys, values, scores), shape, FLOAT32)
    return views.reshape(fused_op, found.last.shape)


def _unscaled(x: Tensor) -> tuple[Tensor, float]:
    """Returns a view of finite values without a factor such as 1/8 under it, and that factor.

    A factor that can go into a projection's epilogue stays, since what is stored then has more range.
    """
    product, moves = _under_moves(x)
    product = product.operands[0] if product.op in _SATURATIONS else product
    for value, factor in (product.operands, product.operands[::-1]) if product.op == ew.multiply else ():
        scale = float(factor.evaluate().flat[0]) if views.is_uniform(factor) else 0
        source, below = _under_moves(value)
        is_in_loader = any(isinstance(y.op, views.Affine) for y in below)
        if _LEAST_SCALE <= abs(scale) <= 1 and source.op in _SATURATIONS and is_in_loader:
            return reduce(lambda y, move: move.with_operands([y]), reversed(moves), value), scale
    return x, 1


def _under_moves(x: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Returns what `x` reshapes, transposes or slices, and those views from last to first."""
    moves = []
    while type(x.op) in (views.Reshape, views.Affine):
        moves.append(x)
        x = x.operands[0]
    return x, moves


def _scalar_if_uniform(x: Tensor) -> Tensor:
    """Replaces a constant of equal values with a broadcast scalar.

    Converters leave such constants behind, as masks that hide nothing.
    """
    if x.is_constant and x.dtype == FLOAT32 and not views.is_uniform(x):
        values = x.evaluate()
        if values.min() == values.max():
            return views.full(x.shape, float(values.flat[0]), FLOAT32)
    return x


class _Projection(NamedTuple):
    product: Tensor
    biased: Tensor | None  # the product plus a constant for each output
    saturated: Tensor | None  # that sum, or else the product, clamped to finite values


def _projections(attention: Tensor) -> Iterator[_Projection]:
    """Yields the products with constant weights that an attention op's queries, keys and values come from."""
    for tensor in attention.operands[:3]:
        above: list[Tensor] = []  # the maps and views after the product, last first, without reshapes
        while isinstance(tensor.op, Map | views.View) and len(_data_operands(tensor)) == 1:
            above += [] if isinstance(tensor.op, views.Reshape) else [tensor]
            [tensor] = _data_operands(tensor)
        if _is_product(tensor) and tensor.operands[1].is_constant and _extents(tensor)[0] == 1:
            biased = above.pop() if above and _adds_bias(above[-1], tensor.shape[-1]) else None
            saturates = above and above[-1].op == ew.saturate and above[-1].shape[-1] == tensor.shape[-1]
            yield _Projection(tensor, biased, above[-1] if saturates else None)


def _data_operands(tensor: Tensor) -> list[Tensor]:
    return [x for x in tensor.operands if not x.is_constant and x.dtype != BOOL]  # which would be a mask


def _adds_bias(tensor: Tensor, outputs: int) -> bool:
    if tensor.op != ew.add or tensor.shape[-1] != outputs or not (bias := tensor.operands[1]).is_constant:
        return False
    return tensor.size == outputs or (isinstance(bias.op, views.Affine) and not any(bias.op.steps[:-1]))


def _merge_projections(graph: Graph) -> Graph:
    """Merges the query, key and value projections that read the same tensor into one matrix product."""
    rewrites: dict[Tensor, Rewrite] = {}
    for attention in DataFlow.of(graph).order:
        siblings: dict[object, dict[_Projection, None]] = defaultdict(dict)
        for projection in _projections(attention) if type(attention.op) is Attention else ():
            source, filters = projection.product.operands
            shape = source.shape
            while isinstance(source.op, views.Reshape):
                source = source.operands[0]
            # Merged weights are checked as a whole, which would hide a part that does not fit in halves.
            narrow = filters.dtype == FLOAT32 and fit_in_halves(filters)
            siblings[source, shape, projection.product.op, filters.dtype, narrow][projection] = None
        for group in siblings.values():
            if len(group) > 1:
                rewrites |= _merged(list(group))
    return rewritten(graph, rewrites)


def _merged(group: Sequence[_Projection]) -> dict[Tensor, Rewrite]:
    """Returns rewrites that make each projection of `group` a slice of one wider product."""
    biased = [projection.biased for projection in group if projection.biased]
    saturates = all(projection.saturated for projection in group)
    first, made = group[0].product, list[Tensor]()

    def part(product: Tensor, old: Tensor, start: int, renewed: Callable[[Tensor], Tensor]) -> Tensor:
        if not made:
            filters = views.concat([projection.product.operands[1] for projection in group], 0)
            shape = (*first.shape[:-1], filters.shape[0])
            whole = Tensor(first.op, (renewed(product.operands[0]), filters), shape, FLOAT32)
            if len(biased) == len(group):
                rows = (
                    views.strided(x.operands[1], dict.fromkeys(range(x.rank - 1), range(1))) for x in biased
                )
                whole = ew.add(whole, views.concat([views.reshape(row, (row.size,)) for row in rows], 0))
            made.append(ew.saturate(whole) if saturates else whole)
        return views.reshape(views.part(made[0], 2, start, start + old.shape[-1]), old.shape)

    rewrites: dict[Tensor, Rewrite] = {}
    start = 0
    for product, with_bias, saturated in group:
        if with_bias and len(biased) < len(group):  # its bias is added later, and that sum is saturated anew
            old = product
        else:
            old = saturated if saturated and saturates else with_bias or product
        rewrites[old] = partial(part, product, old, start)
        start += old.shape[-1]
    return rewrites
