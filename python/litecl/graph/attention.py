"""Finds attention: a matrix product, any element-wise work, a softmax, and a product with that."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from litecl.graph import elementwise as ew
from litecl.graph import views
from litecl.graph.blocks import MOST_INSIDE, Attention, from_given
from litecl.graph.elementwise import Map
from litecl.graph.flow import Flow, Rewrite, rewritten
from litecl.graph.heavy import Conv, Heavy, Softmax, Window
from litecl.graph.precision import fit_in_halves
from litecl.graph.strides import collapsed
from litecl.graph.tensor import FLOAT32, Graph, Shape, Tensor, topological

_DEEPEST = 128  # of a head: a deeper one would not stay in registers
_MATRIX_PRODUCT = Window((1,), (1,), (1,))


def fuse_attention(graph: Graph, price: Callable[[Tensor], float]) -> Graph:
    """`price` estimates a heavy tensor's time. A block does not pay for few queries of very many keys."""
    flow, outputs = Flow.of(graph), set(graph.outputs)
    rewrites: dict[Tensor, Rewrite] = {}
    for tensor in flow.order:
        if _is_product(tensor) and tensor not in rewrites and (found := _match(tensor, flow, outputs)):
            [block] = [x for x in topological([_as_block(found, lambda x: x)], _is_heavy) if _is_heavy(x)]
            if price(block) < sum(map(price, (found.first, found.softmax, found.last))):
                rewrites[found.last] = partial(_as_block, found)
    if not rewrites:
        return graph
    graph = _merge_projections(rewritten(graph, rewrites))
    blocks = (x for x in Flow.of(graph).order if isinstance(x.op, Attention))
    return rewritten(graph, {x: partial(_with_plain_views, x) for x in blocks})


def _with_plain_views(block: Tensor, renewed: Callable[[Tensor], Tensor]) -> Tensor:
    *sides, scores = map(renewed, block.operands)
    return replace(block, operands=(*map(collapsed, sides), scores))


class _Match(NamedTuple):
    first: Tensor
    scores: list[Tensor]  # from the first product, as [heads, queries, keys], to what the softmax reads
    softmax: Tensor
    last: Tensor


def _is_heavy(tensor: Tensor) -> bool:
    return isinstance(tensor.op, Heavy)


def _is_product(tensor: Tensor) -> bool:
    op = tensor.op
    return isinstance(op, Conv) and op.window == _MATRIX_PRODUCT and tensor.dtype == FLOAT32


def _extents(product: Tensor) -> tuple[int, int, int, int]:
    """Groups, m, n and k, as `heavy.matmul` lays them out."""
    x, filters = product.operands
    groups = x.shape[-1] // filters.shape[-1]
    return groups, x.size // x.shape[-1], filters.shape[0] // groups, filters.shape[-1]


def _sides(product: Tensor) -> tuple[Tensor, Tensor]:
    """[groups, m, k] and [groups, n, k]"""
    groups, m, n, k = _extents(product)
    x, filters = product.operands
    return views.transpose(views.reshape(x, (m, groups, k)), (1, 0, 2)), views.reshape(
        filters, (groups, n, k)
    )


def _is_swap(run: Sequence[Tensor], shape: Shape) -> bool:
    """Whether some views, but for reshapes, exchange the first two axes of a tensor of `shape`."""
    moves = [(x.op, x.operands[0].shape, x.shape) for x in run if not isinstance(x.op, views.Reshape)]
    swap = (views.Affine((0, 0, 0), ((1, 1), (0, 1), (2, 1))), shape, (shape[1], shape[0], shape[2]))
    return moves == ([] if 1 in shape[:2] else [swap])


def _match(first: Tensor, flow: Flow, outputs: Container[Tensor]) -> _Match | None:
    heads, queries, keys, depth = _extents(first)
    run = [first]
    softmax = None
    for tensor, is_end in flow.after(first):
        is_inner = isinstance(tensor.op, Map | views.View)
        if run[-1] in outputs or len(run) > MOST_INSIDE or not (is_inner or is_end):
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
        and max(depth, value_depth) <= _DEEPEST
        and softmax.op.beta > 0
    )
    return _Match(first, run[start:middle], softmax, last) if fits else None


def _as_block(found: _Match, renewed: Callable[[Tensor], Tensor]) -> Tensor:
    assert isinstance(found.softmax.op, Softmax)
    queries, keys = _sides(renewed(found.first))
    _, values = _sides(replace(found.last, operands=tuple(map(renewed, found.last.operands))))
    values = views.transpose(values, (0, 2, 1))
    heads, rows, _ = queries.shape
    scores = from_given(found.scores, lambda x: _plainest(renewed(x)))
    scores = views.reshape(scores, (heads, rows, keys.shape[1]))
    shape = (rows, heads, values.shape[2])
    block = Tensor(Attention(found.softmax.op.beta), (queries, keys, values, scores), shape, FLOAT32)
    return views.reshape(block, found.last.shape)


def _plainest(x: Tensor) -> Tensor:
    """A scalar in place of a known mask that hides nothing, as converters leave behind."""
    if x.known and x.dtype == FLOAT32 and not views.is_uniform(x):
        values = x.evaluate()
        if values.min() == values.max():
            return views.full(x.shape, float(values.flat[0]), FLOAT32)
    return x


class _Projection(NamedTuple):
    product: Tensor
    biased: Tensor | None  # the product plus a known value for each output


def _projections(attention: Tensor) -> Iterator[_Projection]:
    """The products with known weights that its queries, keys and values come from."""
    for tensor in attention.operands[:3]:
        above: Tensor | None = None  # the nearest that is no reshape
        while isinstance(tensor.op, Map | views.View) and sum(not x.known for x in tensor.operands) == 1:
            above = above if isinstance(tensor.op, views.Reshape) else tensor
            tensor = next(x for x in tensor.operands if not x.known)
        if _is_product(tensor) and tensor.operands[1].known and _extents(tensor)[0] == 1:
            yield _Projection(tensor, above if above and _adds_bias(above, tensor.shape[-1]) else None)


def _adds_bias(tensor: Tensor, outputs: int) -> bool:
    if tensor.op != ew.add or tensor.shape[-1] != outputs or not (bias := tensor.operands[1]).known:
        return False
    return tensor.size == outputs or (isinstance(bias.op, views.Affine) and not any(bias.op.steps[:-1]))


def _merge_projections(graph: Graph) -> Graph:
    """One product for the queries, keys and values that are made from the same tensor."""
    rewrites: dict[Tensor, Rewrite] = {}
    for attention in Flow.of(graph).order:
        siblings: dict[object, dict[_Projection, None]] = defaultdict(dict)
        for projection in _projections(attention) if isinstance(attention.op, Attention) else ():
            source, filters = projection.product.operands
            shape = source.shape
            while isinstance(source.op, views.Reshape):
                source = source.operands[0]
            narrow = filters.dtype == FLOAT32 and fit_in_halves(filters)  # which the whole would hide
            siblings[source, shape, projection.product.op, filters.dtype, narrow][projection] = None
        for group in siblings.values():
            if len(group) > 1:
                rewrites |= _merged(list(group))
    return rewritten(graph, rewrites)


def _merged(group: Sequence[_Projection]) -> dict[Tensor, Rewrite]:
    biased = [projection.biased for projection in group if projection.biased]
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
            made.append(whole)
        return views.reshape(views.part(made[0], 2, start, start + old.shape[-1]), old.shape)

    rewrites: dict[Tensor, Rewrite] = {}
    start = 0
    for product, with_bias in group:
        old = with_bias if with_bias and len(biased) == len(group) else product
        rewrites[old] = partial(part, product, old, start)
        start += old.shape[-1]
    return rewrites
