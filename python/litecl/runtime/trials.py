"""Times variants of one layer against each other, and checks what they compute."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from litecl.compiler import Layer, compile_trials
from litecl.graph.tensor import Array
from litecl.kernels.variant import Variant
from litecl.runtime.device import Device
from litecl.runtime.executable import Executable

_TOLERANCE = {"fp32": 1e-4, "mixed": 1e-2, "fp16": 3e-2}


class Trial:
    """Builds all the variants as one program. The first is trusted, and the others must agree with it."""

    def __init__(self, layer: Layer, variants: Sequence[Variant], device: Device) -> None:
        self._graph = layer.graph
        self._labels = [variant.label for variant in variants]
        self._tolerance = _TOLERANCE[layer.job.traits.precision]
        self._executable = Executable(compile_trials(layer, variants), device, cache_dir=None)

    def seconds(self, repeats: int) -> list[float]:
        """Each variant's time on the device; infinity for one that disagrees."""
        random = np.random.default_rng(0)
        inputs = [(random.random(x.size, np.float32) + 0.5).astype(x.dtype) for x in self._graph.inputs]
        [result] = self._graph.outputs
        outputs = [np.empty(result.size, result.dtype) for _ in self._labels]
        self._executable.run(
            [x.view(np.uint8).data for x in inputs], [x.view(np.uint8).data for x in outputs]
        )

        totals: dict[str, float] = defaultdict(float)
        launches = self._executable.plan.launches
        for launch, time in zip(launches, self._executable.time_launches(repeats), strict=True):
            totals[launch.steps[0].kernel] += time
        return [
            totals[label] if self._agrees(output, outputs[0]) else math.inf
            for label, output in zip(self._labels, outputs, strict=True)
        ]

    def _agrees(self, output: Array, trusted: Array) -> bool:
        finite = np.isfinite(trusted)
        distance = np.linalg.norm(output[finite] - trusted[finite])
        return bool(distance <= self._tolerance * np.linalg.norm(trusted[finite]))
