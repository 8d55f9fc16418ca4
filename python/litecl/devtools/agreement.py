"""Measures an output's error against the oracle's, as a whole and in sets of columns of similar magnitude.

Large values, such as a detector's coordinates, would otherwise hide errors in small ones, such as its scores.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from litecl.devtools.accuracy import allowed_error, relative_error
from litecl.ir.tensor import Array

_BAND = 4  # columns whose magnitudes are within this factor are judged together
_FEWEST_VALUES = 4  # a column with fewer non-zero values is too thin to show its magnitude
_WIDEST_ROW = 8  # with more columns than this, the thin ones are pooled
_FAR_BELOW = 32  # thin columns that are this many times below the whole output get a pool of their own
_ROOM_IN_MAPS = 4  # widens a feature map's bound: its small channels have the rounding errors of the large
_NEGLIGIBLE = 1e-2  # the least magnitude, as a share of 1, or of the whole output's if that is less


@dataclass(frozen=True)
class Measure:
    error: float
    bound: float
    part: str | None = None  # in NumPy's notation, or None for the whole output

    @property
    def ok(self) -> bool:
        return self.error <= self.bound

    @property
    def severity(self) -> float:
        return self.error / self.bound if self.bound else math.inf if self.error else 0.0


def measure_whole(output: Array, expected: Array, peer: Array | None, bound: float) -> Measure:
    """Returns the whole output's error. `peer` is XNNPACK's output, if its error may widen the bound."""
    error = relative_error(output, expected)
    if expected.dtype.kind not in "fc":
        return Measure(error, 0.0)
    return Measure(error, bound if peer is None else allowed_error(bound, relative_error(peer, expected)))


def measure(output: Array, expected: Array, peer: Array | None, bound: float) -> Measure:
    """Returns the error that is largest for its bound: the whole output's, or that of a set of columns."""
    worst = measure_whole(output, expected, peer, bound)
    if not worst.ok or not worst.error or expected.dtype.kind != "f":
        return worst
    if expected.ndim >= 4 and min(expected.shape[1:3]) > 1:
        bound *= _ROOM_IN_MAPS
    finite = np.isfinite(expected)
    trusted = peer if peer is not None and math.isfinite(relative_error(peer, expected)) else expected
    wanted, ours, theirs = (np.where(finite, x, 0).astype(float) for x in (expected, output, trusted))
    for axis in _column_axes(expected.shape):
        values, *distances = (
            np.moveaxis(x, axis, 0).reshape(expected.shape[axis], -1)
            for x in (wanted, ours - wanted, theirs - wanted)
        )
        for columns, length in _bands(values):
            if len(columns) == len(values):
                continue
            error, peer_error = (float(np.linalg.norm(x[columns])) / length for x in distances)
            part = Measure(error, allowed_error(bound, peer_error), _notation(axis, columns))
            worst = max(worst, part, key=lambda x: x.severity)
    return worst


def _column_axes(shape: tuple[int, ...]) -> list[int]:
    """Returns the axes along which a detector may lay out its fields: the last and the shortest."""
    axes = [axis for axis, extent in enumerate(shape) if extent > 1]
    return sorted({axes[-1], min(axes, key=shape.__getitem__)}) if axes else []


def _bands(values: Array) -> Iterator[tuple[Array, float]]:
    """Yields sets of columns, each with the norm that its error is relative to. `values[i]` is a column.

    A column may be small only because its sums cancel, so each is given a minimum magnitude.
    """
    whole = np.all(values == np.rint(values), axis=1)  # class numbers, counts and padding
    if whole.all():
        whole[:] = False
    sizes = np.sqrt(np.mean(values**2, axis=1))
    overall = float(np.sqrt(np.mean(sizes[~whole] ** 2)))
    if not overall:
        return
    unit = min(1.0, overall)
    thin = np.count_nonzero(values, axis=1) < _FEWEST_VALUES
    if len(values) > _WIDEST_ROW:  # thin columns are pooled, and so judged together
        small = thin & ~whole & (sizes * _FAR_BELOW < overall)
        small &= np.count_nonzero(small) >= max(_FEWEST_VALUES, len(values) / _WIDEST_ROW)  # or it is chance
        for pool, minimum in ((small, unit), (thin & ~whole & ~small, overall), (thin & whole, overall)):
            if pool.any():
                sizes[pool] = max(minimum, np.sqrt(np.mean(sizes[pool] ** 2)))
    sizes = np.maximum(sizes, np.where(thin, unit, unit * _NEGLIGIBLE))
    for left in (~whole, whole):
        while left.any():
            band = left & (sizes * _BAND >= sizes[left].max())
            left = left & ~band
            yield np.flatnonzero(band), float(np.linalg.norm(sizes[band])) * math.sqrt(values.shape[1])


def _notation(axis: int, columns: Array) -> str:
    first, last = int(columns[0]), int(columns[-1])
    if first == last:
        chosen = str(first)
    elif last - first + 1 == len(columns):
        chosen = f"{first}:{last + 1}"
    else:
        chosen = f"[{', '.join(map(str, columns[:4]))}{', ...' * (len(columns) > 4)}]"
    return f"[{':, ' * axis}{chosen}]"
