"""Checks that a specialised plan gives the same bits as the plan for its range of shapes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from litecl.ir.embedding import Padding
from litecl.ir.tensor import Array, Tensor
from litecl.runtime.executable import Executable
from litecl.runtime.padded import PaddedTransfers


def same_bits(
    specialised: Executable, ranged: Executable, padding: Padding, inputs: Sequence[Tensor]
) -> bool:
    """Runs both on noise. They add in one order by design, but a driver may fuse other multiply-adds in each.

    Nothing else may be using either.
    """
    random = np.random.default_rng(0)

    def noise(x: Tensor) -> Array:
        values = random.random(x.size, np.float32) if x.dtype.kind in "fc" else random.integers(0, 2, x.size)
        return (values * 127 if x.dtype.kind in "iu" and x.dtype.itemsize == 1 else values).astype(x.dtype)

    given, results = [noise(x).view(np.uint8).data for x in inputs], []
    for executable, places in ((ranged, padding), (specialised, padding.dense())):
        results.append(outputs := [bytearray(x.nbytes) for x in padding.outputs])
        executable.run(given, map(memoryview, outputs), PaddedTransfers(ranged.transfers, places))
    return results[0] == results[1]
