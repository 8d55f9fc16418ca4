"""What it means for an output to be right."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from litecl.cli import models
from litecl.cli.real_weights import with_real_weights
from litecl.graph.tensor import Array

FP32_BOUND = 1e-4
HALF_BOUND = 5e-2
_ROOM_OVER_XNNPACK = 4  # some models magnify any change in the order of additions


def relative_error(output: Array, expected: Array) -> float:
    """|output - expected| / |expected| in the L2 norm. NaNs and infinities must match exactly."""
    if output.shape != expected.shape or output.dtype != expected.dtype:
        return math.inf
    if expected.dtype.kind not in "biufc":
        return 0.0 if np.array_equal(output, expected) else math.inf
    finite = np.isfinite(expected)
    if not np.array_equal(output[~finite], expected[~finite], equal_nan=True):
        return math.inf
    wide = np.result_type(expected.dtype, np.float64)
    got, wanted = output[finite].astype(wide), expected[finite].astype(wide)
    distance, length = float(np.linalg.norm(got - wanted)), float(np.linalg.norm(wanted))
    if distance == 0:
        return 0.0
    return distance / length if length and math.isfinite(distance) else math.inf


@dataclass(frozen=True)
class Oracle:
    """A model's right outputs for some inputs."""

    name: str
    outputs: list[Array]
    xnnpack_errors: list[float]

    @staticmethod
    def ask(model: Path, inputs: Sequence[Array]) -> Oracle:
        fast = models.runner(models.xnnpack(model), inputs)(inputs)
        interpreter = models.reference(model)
        quantised = models.is_quantised(interpreter)
        twin = with_real_weights(model.read_bytes()) if quantised else None
        try:
            exact = models.runner(models.reference(twin) if twin else interpreter, inputs)(inputs)
        except RuntimeError as error:
            if "custom op" not in str(error):
                raise
            return Oracle("XNNPACK", fast, [0.0] * len(fast))
        # On a quantised model XNNPACK rounds in its own way, so its error excuses nothing.
        errors = [0.0] * len(fast) if quantised else list(map(relative_error, fast, exact))
        return Oracle("reference kernels" + ", with real weights" * bool(twin), exact, errors)

    def errors(self, outputs: Sequence[Array]) -> list[float]:
        return [relative_error(*pair) for pair in zip(outputs, self.outputs, strict=True)]

    def bounds(self, precision: str) -> list[float]:
        """The largest error allowed in each output."""
        floor = FP32_BOUND if precision == "fp32" else HALF_BOUND
        return [
            max(floor, _ROOM_OVER_XNNPACK * error if math.isfinite(error) else 0)
            if output.dtype.kind in "fc"
            else 0.0
            for output, error in zip(self.outputs, self.xnnpack_errors, strict=True)
        ]
