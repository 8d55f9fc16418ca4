"""Times variants of one layer against each other, and checks what they compute."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from litecl.compiler.layers import Layer, compile_candidates
from litecl.ir.tensor import Array
from litecl.kernels.variant import Variant
from litecl.opencl.device import Device
from litecl.opencl.programs import Built
from litecl.runtime.executable import Executable
from litecl.target.features import merging_of

_TOLERANCE = {"fp32": 1e-4, "mixed": 1e-2, "fp16": 3e-2}


class CandidateRun:
    """Builds all the variants as one plan. The first is trusted, and the others must agree with it."""

    def __init__(
        self,
        layer: Layer,
        variants: Sequence[Variant],
        device: Device,
        cache_dir: Path | None = None,
        most_workers: int | None = 0,
    ) -> None:
        """Any running workers start to compile at once."""
        self._graph = layer.graph
        self._labels = [variant.label for variant in variants]
        self._tolerance = _TOLERANCE[layer.problem.target.precision]
        merging = merging_of(device.info)  # MEGAKERNEL only where the device can record timestamps
        self._plan, self._device = compile_candidates(layer, variants, merging), device
        self._finish = device.start_build(self._plan.code, cache_dir, most_workers)
        self._programs: Built | None = None

    def build(self) -> CandidateRun:
        """Waits for the kernels, which take no device memory until `seconds`."""
        self._programs = self._programs or self._finish()
        return self

    def seconds(self, repeats: int) -> list[float]:
        """Returns each variant's time on the device, or infinity if it disagrees with the first."""
        executable = Executable(self._plan, self._device, None, programs=self.build()._programs)
        random = np.random.default_rng(0)
        inputs = [(random.random(x.size, np.float32) + 0.5).astype(x.dtype) for x in self._graph.inputs]
        [result] = self._graph.outputs
        outputs = [np.empty(result.size, result.dtype) for _ in self._labels]
        sent, received = ([x.view(np.uint8).data for x in arrays] for arrays in (inputs, outputs))
        executable.run(sent, received)

        totals: dict[str, float] = defaultdict(float)
        steps = [step for launch in self._plan.launches for step in launch.steps]
        for step, time in zip(steps, self._times(executable, sent, received, repeats), strict=True):
            totals[step.kernel] += time
        return [
            totals[label] if self._agrees(output, outputs[0]) else math.inf
            for label, output in zip(self._labels, outputs, strict=True)
        ]

    def _times(
        self, executable: Executable, inputs: list[memoryview], outputs: list[memoryview], repeats: int
    ) -> list[float]:
        """Returns each step's seconds, from its launch or, in a megakernel, from its tasks' timestamps."""
        if not (counters := executable.plan.counters):
            return executable.time_launches(repeats)
        runs = []
        for _ in range(repeats):
            executable.run(inputs, outputs)
            timestamps = executable.timestamps()
            runs.append(
                np.diff(
                    np.maximum.reduceat(timestamps[:, 3], counters.first_tasks),
                    prepend=timestamps[:, 1].min(),
                )
            )
        return [float(time) * 1e-9 for time in np.median(runs, axis=0)]

    def _agrees(self, output: Array, trusted: Array) -> bool:
        finite = np.isfinite(trusted)
        ours, theirs = (x[finite].astype(np.float64) for x in (output, trusted))
        return bool(np.linalg.norm(ours - theirs) <= self._tolerance * np.linalg.norm(theirs))
