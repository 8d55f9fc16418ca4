"""Imports the operators that decode a detector's boxes and suppress those that overlap."""

from __future__ import annotations

import functools
import math

from litecl.errors import require, require_shapes
from litecl.frontend.operators.declaration import Node, operator, require_known_shape
from litecl.frontend.operators.quantised.forms import quantised
from litecl.frontend.operators.quantised.schemes import input_scheme
from litecl.ir import compute, ordering, suppression, views, widening
from litecl.ir import elementwise as ew
from litecl.ir.suppression import MOST_PICKS, SuppressByHeap, picked
from litecl.ir.tensor import BOOL, FLOAT32, INT32, UINT8, Tensor, constant

_MOST_CLASSES = 256  # for each detection, which a thread sorts in its own memory
_MOST_PAIRS = 1 << 26  # of a box and a pick, which one thread may have to compare
_LARGEST_AREA = 1e38  # so that the sum of two is finite


def _real(node: Node, index: int, rank: int) -> Tensor:
    x = node.typed(index, (FLOAT32, UINT8), rank)
    if x.dtype == FLOAT32:
        return x
    scheme = input_scheme(node, index)
    return widening.dequantise(x, scheme.scale.reshape(1), scheme.zeros[:1], 0)


def _decoded(node: Node) -> Tensor:
    """Returns [1, anchors, 4]: each anchor's box, moved and stretched as its encoding says."""
    encodings, anchors = _real(node, 0, 3), _real(node, 2, 2)
    require(node.stored(0).dtype == node.stored(2).dtype, "its boxes and its anchors differ in type")
    batch, count, width = encodings.shape
    fits = batch == 1 and count and width >= 4 and anchors.shape == (count, 4)
    require_shapes(fits, "it needs a batch of 1, and a box for each anchor")
    scales = [node.attributes.number(f"{name}_scale") for name in "yxhw"]
    require(all(0 < abs(scale) < math.inf for scale in scales), "a scale is zero or not finite")
    shifts, growths = (
        ew.divide(views.part(encodings, 2, first, first + 2), constant(scales[first : first + 2], FLOAT32))
        for first in (0, 2)
    )
    centres, sizes = views.part(anchors, 1, 0, 2), views.part(anchors, 1, 2, 4)
    node.fail_where(ew.less(sizes, 0), "an anchor's size is negative")
    return suppression.corners(
        ew.add(ew.multiply(shifts, sizes), centres), ew.multiply(ew.exp(growths), sizes)
    )


def _best(node: Node, boxes: Tensor, scores: Tensor, count: int) -> Tensor:
    """Returns the picks for each row of `scores`."""
    limit = node.attributes.number("nms_iou_threshold")
    require(0 < limit <= 1, "its threshold for overlaps is not between 0 and 1")
    require(min(count, scores.shape[1]) <= MOST_PICKS, f"it keeps more than {MOST_PICKS:,} boxes")
    groups = suppression.one_group(ew.greater_equal(scores, node.attributes.number("nms_score_threshold")))
    return suppression.suppress(boxes, suppression.by_score(scores), groups, constant(limit, FLOAT32), count)


def _fast(node: Node, boxes: Tensor, scores: Tensor, count: int, each: int) -> list[Tensor]:
    """Suppresses by each anchor's best score. Returns the picks, and `each` results for every one."""
    best, classes = ordering.maxima(scores, 2)
    picks = _best(node, boxes, best, count)
    if (known := min(each, scores.shape[2])) == 1:
        results = [picked(x, picks) for x in (boxes, classes, best)]
    else:
        require(known <= _MOST_CLASSES, f"it gives more than {_MOST_CLASSES} classes for each detection")
        rows = views.reshape(picked(scores, picks), (count, scores.shape[2]))
        classes = ordering.partial_sort(rows, known)
        found = ew.greater_equal(views.reshape(picks, (count, 1)), 0)
        results = [
            views.repeat(picked(boxes, picks), 1, known),
            ew.select(found, classes, 0),
            ordering.gather(rows, classes, 1, 1),
        ]
    lists = (views.reshape(x, (count, known, x.size // (count * known))) for x in results)
    return [picks, *(views.pad(x, ((0, 0), (0, each - known), (0, 0))) for x in lists)]


def _regular(node: Node, boxes: Tensor, scores: Tensor, count: int, each: int) -> list[Tensor]:
    """Suppresses within each class, and keeps the best of all. Returns what `_fast` does."""
    _, anchors, classes = scores.shape
    of_class = min(node.attributes.integer("detections_per_class", 1, default=100), count, anchors)
    rows = views.transpose(views.reshape(scores, (anchors, classes)), (1, 0))
    picks = _best(node, boxes, rows, of_class)
    values, picks = (views.reshape(x, (1, picks.size)) for x in (picked(rows, picks, math.nan), picks))
    ranked = ordering.top_positions(values, min(count, picks.size))
    picks = ordering.gather(picks, ranked, 1, 1)
    places = ew.select(ew.less(picks, 0), picks, ranked)
    results = picked(boxes, picks), ew.quotient(ew.at_least(places, 0), of_class), picked(values, places)
    lists = (views.reshape(x, (picks.size, x.size // picks.size)) for x in results)
    return [picks, *(views.pad(x, ((0, count * each - picks.size), (0, 0))) for x in lists)]


@quantised("TFLite_Detection_PostProcess", types=(UINT8,))
@operator("TFLite_Detection_PostProcess", notes="Fast and regular. Unused places hold zeros")
def detection_postprocess(node: Node) -> list[Tensor]:
    options, boxes, scores = node.attributes, _decoded(node), _real(node, 1, 3)
    names = ("max_detections", "max_classes_per_detection", "num_classes")
    count, each, classes = (options.integer(name, 1) for name in names)
    background = scores.shape[2] - classes
    require_shapes(scores.shape[:2] == boxes.shape[:2] and background in (0, 1), "its scores do not fit")
    select = _regular if options.integer("use_regular_nms", default=0) else _fast
    picks, *results = select(node, boxes, views.part(scores, 2, background, scores.shape[2]), count, each)
    shapes = (1, count * each, 4), (1, count * each), (1, count * each)
    return [ew.cast(x, FLOAT32) for x in (*map(views.reshape, results, shapes), suppression.count_of(picks))]


def _guess(boxes: Tensor, scores: Tensor, settings: list[Tensor], count: int) -> tuple[Tensor, Tensor]:
    """Returns the picks of a parallel suppression, and whether the CPU's might be others.

    They may where scores tie. And the CPU picks a box again and again, unless it suppresses itself.
    """
    limit, least, sigma = settings
    boxes, scores = (views.reshape(x, (1, *x.shape)) for x in (boxes, scores))
    order, groups = suppression.by_score(scores), suppression.one_group(ew.greater(scores, least))
    picks = suppression.suppress(boxes, order, groups, limit, count, inclusive=True)
    ranked, lowest = ordering.gather(scores, order, 1, 1), picked(scores, picks, math.inf)
    following = views.pad(views.part(ranked, 1, 1, ranked.size), ((0, 0), (0, 1)), math.nan)
    ties = ew.bitwise_and(
        ew.equal(ranked, following), ew.greater_equal(ranked, compute.reduce(lowest, [0, 1], "min"))
    )
    sizes = ew.subtract(views.part(boxes, 2, 2, 4), views.part(boxes, 2, 0, 2))
    areas = picked(ew.multiply(*views.unstack(sizes, 2)), picks, 1)
    ordinary = [
        ew.bitwise_xor(compute.reduce(ties, [0, 1], "max"), True),
        compute.reduce(ew.bitwise_and(ew.greater(areas, 0), ew.less(areas, _LARGEST_AREA)), [0, 1], "min"),
        ew.less_equal(limit, 1),
        ew.equal(sigma, 0),
    ]
    return views.reshape(picks, (count,)), ew.bitwise_xor(functools.reduce(ew.bitwise_and, ordinary), True)


@operator("NON_MAX_SUPPRESSION_V4")
@operator("NON_MAX_SUPPRESSION_V5", notes="Soft suppression too")
def non_max_suppression(node: Node) -> list[Tensor]:
    require_known_shape(node.declared_input(2).constant)
    boxes, scores, [count] = node.input(0, rank=2), node.input(1, rank=1), node.extents(2, "count", 1)
    require_shapes(boxes.shape == (scores.size, 4), "its boxes do not match its scores")
    has_scores, zero = node.name.endswith("5"), constant(0, FLOAT32)
    settings = [node.input(3, rank=0), node.input(4, rank=0), node.input(5, rank=0) if has_scores else zero]
    node.fail_where(ew.less(settings[2], 0), "its sigma is negative")

    most = min(count, scores.size)
    require_shapes(most * scores.size <= _MOST_PAIRS, f"it may compare over {_MOST_PAIRS:,} pairs of boxes")
    picks, values = views.full((1, most), -1, INT32), views.full((1, most), 0, INT32)
    if most:
        ends = views.part(boxes, 1, 0, 2), views.part(boxes, 1, 2, 4)
        boxes = views.concat([ew.at_most(*ends), ew.at_least(*ends)], 1)
        guess, doubt = views.full((most,), -1, INT32), constant(True, BOOL)
        if most <= MOST_PICKS and not (settings[2].is_constant and settings[2].evaluate()):
            guess, doubt = _guess(boxes, scores, settings, most)
        listed = views.concat([views.reshape(x, (1,)) for x in settings], 0)
        operands = (boxes, scores, listed, guess, views.reshape(doubt, (1,)))
        both = Tensor(SuppressByHeap(), operands, (2, most), INT32)
        picks, values = views.part(both, 0, 0, 1), views.part(both, 0, 1, 2)
    lists = [ew.at_least(picks, 0), *[ew.bitcast(values, FLOAT32)] * has_scores]
    padded = (views.pad(views.reshape(x, (most,)), ((0, count - most),)) for x in lists)
    return [*padded, views.reshape(suppression.count_of(picks), ())]
