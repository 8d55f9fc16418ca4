"""Checks that a specialised plan gives the same bits as the plan for its range of shapes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from litecl.ir.embedding import Padding
from litecl.ir.tensor import Tensor
from litecl.runtime.executable import Executable
from litecl.runtime.padded import PaddedTransfers

_DRAWS = 4


def same_bits(
    specialised: Executable, ranged: Executable, padding: Padding, inputs: Sequence[Tensor]
) -> bool:
    """Runs both on noise. They add in one order by design, but a driver may fuse other multiply-adds in each.

    Nothing else may be using either.
    """
    random = np.random.default_rng(0)

    def noise(x: Tensor) -> memoryview:
        most = 100 if x.dtype.kind in "iu" else 2
        values = random.standard_normal(x.size) if x.dtype.kind in "fc" else random.integers(0, most, x.size)
        return values.astype(x.dtype).view(np.uint8).data

    def results(executable: Executable, places: Padding, given: Sequence[memoryview]) -> list[bytearray]:
        outputs = [bytearray(x.nbytes) for x in padding.outputs]
        executable.run(given, map(memoryview, outputs), PaddedTransfers(ranged.transfers, places))
        return outputs

    draws = (list(map(noise, inputs)) for _ in range(_DRAWS))
    return all(results(ranged, padding, x) == results(specialised, padding.dense(), x) for x in draws)
