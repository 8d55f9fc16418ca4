"""Puts ranked rows, such as detections, in the oracle's order where their scores are too close to call."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from litecl.ir.tensor import Array

OPERATORS = {"TOPK_V2", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", "TFLite_Detection_PostProcess"}
_MOST_ROWS = 4096
_MOST_REPLACED = 1 / 4  # of the rows


def aligned(outputs: Sequence[Array], expected: Sequence[Array], bound: float) -> list[Array]:
    """Returns the outputs with rows of nearly equal score reordered to match the oracle's.

    A row that nearly ties with the last may have lost its place to another. It gets the oracle's values.
    """
    result = list(outputs)
    if any(x.shape != y.shape for x, y in zip(outputs, expected, strict=True)):
        return result
    for leading in dict.fromkeys(x.shape[:rank] for rank in (2, 1) for x in expected if x.ndim >= rank):
        if not 1 < leading[-1] <= _MOST_ROWS:
            continue
        members = [
            number
            for number, x in enumerate(expected)
            if x.shape[: len(leading)] == leading and x.ndim <= len(leading) + 1 and x.size
            if x.dtype.kind in "iuf" and result[number] is outputs[number]
        ]
        for item in np.ndindex(leading[:-1]) if members else ():
            ours, theirs = (
                np.column_stack([side[number][item] for number in members]).astype(float)
                for side in (outputs, expected)
            )
            if (order := _order(ours, theirs, bound)) is None:
                continue
            for number in members:
                result[number] = result[number].copy()
                result[number][item] = np.concatenate([outputs[number][item], expected[number][item]])[order]
    return result


def _order(ours: Array, theirs: Array, bound: float) -> Array | None:
    """Returns the index of our row that matches each of the oracle's, or None if the rows are not ranked.

    An index past the end stands for the oracle's own row.
    """
    if not (np.isfinite(ours).all() and np.isfinite(theirs).all()):
        return None
    falling = np.all(np.diff(theirs, axis=0) <= 0, axis=0) & np.all(np.diff(ours, axis=0) <= 0, axis=0)
    # Scores that are the oracle's to the last bit give no reason for another order.
    columns = np.flatnonzero(falling & np.any(ours != theirs, axis=0) & np.any(theirs % 1 != 0, axis=0))
    if not columns.size:
        return None
    rows, scores = len(theirs), theirs[:, columns[0]]
    slack = 2 * bound * np.maximum(np.abs(scores), np.sqrt(np.mean(scores**2)))
    sizes = np.sqrt(np.mean(theirs**2, axis=0))
    distances = np.zeros((rows, rows))
    for mine, wanted, size in zip(ours.T, theirs.T, sizes, strict=True):
        distances += ((wanted[:, None] - mine) / (size or 1)) ** 2
    distances[np.abs(scores[:, None] - ours[:, columns[0]]) > slack[:, None]] = np.inf

    order, taken = np.full(rows, -1), np.zeros(rows, bool)
    near = np.argwhere(distances <= bound**2 * theirs.shape[1])
    for row, match in near[np.argsort(distances[tuple(near.T)], kind="stable")]:
        if order[row] < 0 and not taken[match]:
            order[row], taken[match] = match, True
    missing = np.flatnonzero(order < 0)
    order[missing] = np.flatnonzero(~taken)
    replaced = missing[scores[missing] - scores[scores != 0][-1] <= slack[missing]]
    if len(replaced) <= max(1, _MOST_REPLACED * rows):
        order[replaced] = rows + replaced
    return order
