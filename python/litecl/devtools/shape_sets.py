"""Expands the `--shape` flags of `litecl compile`, which may list several shapes or ranges for an input."""

from __future__ import annotations

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Sequence

from litecl.devtools.inputs import split
from litecl.errors import LiteclError

MOST_SETS = 4096
_RANGE = re.compile(r"([0-9]{1,9})\.\.([0-9]{1,9})(?::([0-9]{1,9}))?")
_GROWTH = 1.2  # from one sampled extent to the next, which is less than from one capacity to the next


def has_range(shapes: Sequence[str]) -> bool:
    return any(_RANGE.search(value) for _, value in map(split, shapes))


def shape_sets(shapes: Sequence[str], inputs: int) -> list[list[str]]:
    """Returns the flags for each set of input shapes. `inputs` is how many the model has.

    The n-th shapes of all inputs go together, and so do equal ranges. The ends of the ranges come first.
    """
    listed: dict[object, list[tuple[str | None, str]]] = defaultdict(list)
    for number, (name, value) in enumerate(map(split, shapes)):
        listed[name or (number if inputs > 1 else 0)].append((name, value))
    if len(counts := {len(x) for x in listed.values()} - {1}) > 1:
        raise LiteclError(
            "--shape gives some inputs more shapes than others; give each one shape, or equally many"
        )
    sets = []
    for turn in range(max(counts, default=1)):
        flags = [each[turn % len(each)] for each in listed.values()]
        ranges = {x[0]: _samples(x) for _, value in flags for x in _RANGE.finditer(value)}
        if math.prod(map(len, ranges.values())) > MOST_SETS:
            raise LiteclError(
                f"--shape gives more than {MOST_SETS:,} sets of shapes; use fewer or shorter ranges"
            )
        ends = [tuple(x[end] for x in ranges.values()) for end in (0, -1)]
        for extents in dict.fromkeys([*ends, *itertools.product(*ranges.values())]):
            chosen = dict(zip(ranges, map(str, extents), strict=True))
            sets.append([_flag(name, value, chosen) for name, value in flags])
    return sets


def _flag(name: str | None, value: str, extents: dict[str, str]) -> str:
    shape = _RANGE.sub(lambda found: extents[found[0]], value)
    return f"{name}={shape}" if name else shape


def _samples(found: re.Match[str]) -> list[int]:
    """Returns enough of a range's extents to reach each of its plans."""
    least, most, step = int(found[1]), int(found[2]), int(found[3] or 1)
    if not (0 < least <= most and step):
        raise LiteclError(
            f"--shape cannot have {found[0]}: a range is LEAST..MOST or LEAST..MOST:STEP, from 1 up"
        )
    extents, last = [least], most - (most - least) % step
    while extents[-1] < last:
        extents.append(min(extents[-1] + step * max(1, int(extents[-1] * (_GROWTH - 1) / step)), last))
    return extents
