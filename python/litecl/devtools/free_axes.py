"""Chooses extents for the free axes of a signature's inputs.

Converters declare 1 for such an axis. That is too small for most filters, and tests next to nothing.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from litecl.devtools import models
from litecl.devtools.signatures import Call, Input, Signature, run_calls
from litecl.devtools.text import FORESEEN, cause, shape_text
from litecl.errors import LiteclError
from litecl.ir.tensor import Array, Shape

_EXTENTS = (64, 96, 128, 224, 256, 480, 512, 1024, 4096, 16000, 48000, 32, 16, 8, 4, 3, 2, 1)
_BATCHES = (1, 2, 4, 8, 16, 64)
_MOST_ELEMENTS = 1 << 22  # of an input whose extents are guessed
_LONGEST_SIDE = 1024  # of a picture, since the reference kernels are slow


def choose_shapes(
    model: Path,
    signature: Signature,
    shapes: Mapping[Input, Shape],
    pictures: Mapping[Input, tuple[int, int]],
    arrays: Mapping[Input, Array],
) -> list[Shape]:
    """Returns a shape for each input with which the CPU runs the model.

    `shapes` and `arrays` have what the user gave, and `pictures` the height and width of each picture.
    """
    shapes = {x: shapes[x] for x in signature.inputs if x in shapes}
    pictures = {x: pictures[x] for x in signature.inputs if x in pictures}
    candidates = list(dict.fromkeys(_candidates(signature, shapes, pictures)))
    open_inputs = [x for x in signature.inputs if x.free and x not in shapes]
    if not open_inputs:
        return list(candidates[0])
    failures, with_empty_output = [], None
    for candidate in candidates:
        random = np.random.default_rng(0)
        values = [
            arrays[x] if x in arrays else models.sample(shape, x.dtype, random)
            for x, shape in zip(signature.inputs, candidate, strict=True)
        ]
        call = Call(signature, values, [None] * len(values))
        try:
            with models.muted():
                [outputs] = run_calls(models.on_cpu(model), [call])
        except FORESEEN as error:
            if models.lacks_operator(error):  # no other shape would help
                return list(candidate)
            failures.append(cause(error))
            continue
        if all(output.size for output in outputs):
            return list(candidate)
        with_empty_output = with_empty_output or candidate
    if with_empty_output:
        return list(with_empty_output)
    patterns = ", ".join(f"{x.name}={_pattern(x)}" for x in open_inputs)
    raise LiteclError(
        f"--shape or --input is needed: the model has free axes ({patterns}), and does not run on the CPU "
        f"with any extents that were tried. With {', '.join(map(shape_text, candidates[0]))}: {failures[0]}"
    )


def _candidates(
    signature: Signature, shapes: Mapping[Input, Shape], pictures: Mapping[Input, tuple[int, int]]
) -> Iterator[tuple[Shape, ...]]:
    """Yields input shapes, the likeliest first. Free axes share one extent, since inputs often must agree."""
    sides = {x: _within_longest_side(*size) for x, size in pictures.items() if len(x.shape) == 4}
    known = {**{x: (x.shape[0], *size, x.shape[3]) for x, size in sides.items()}, **shapes}

    def hinted(x: Input, axis: int) -> int | None:
        """Returns the extent that the picture, the same axis of another input or the file suggests."""
        peers = (y for y in (x, *known) if y in known and axis in y.free and axis < len(known[y]))
        declared = x.shape[axis] if x.shape[axis] > 1 else None
        return next((known[y][axis] for y in peers if not axis or len(y.shape) == len(x.shape)), declared)

    def shape(x: Input, batch: int, extent: int, hints: bool) -> Shape:
        extents = list(x.shape)
        for axis in x.free:
            if axis == 3 and x in sides:
                extents[axis] = 3
            else:
                guess = batch if axis == 0 and len(extents) > 1 else extent
                extents[axis] = (hints and hinted(x, axis)) or guess
        return tuple(extents)

    given = [extent for x, extents in shapes.items() for axis, extent in enumerate(extents) if axis in x.free]
    guesses = itertools.product(_BATCHES, (True, False), (_EXTENTS[0], *given, *_EXTENTS[1:]))
    for number, (batch, hints, extent) in enumerate(guesses):
        found = {x: shape(x, batch, extent, hints) for x in signature.inputs if x not in shapes}
        if not number or all(math.prod(found[x]) <= max(_MOST_ELEMENTS, math.prod(x.shape)) for x in found):
            yield tuple({**found, **shapes}[x] for x in signature.inputs)


def _within_longest_side(height: int, width: int) -> tuple[int, int]:
    scale = min(1, _LONGEST_SIDE / max(height, width))
    return max(1, round(height * scale)), max(1, round(width * scale))


def _pattern(x: Input) -> str:
    return "x".join("?" if axis in x.free else str(extent) for axis, extent in enumerate(x.shape))
