"""A whole RNN or LSTM sequence in one body."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from litecl.codegen.stage import Read, Stage, Write
from litecl.codegen.values import Vector, literal
from litecl.graph.recurrence import Recurrence, scratch_bytes
from litecl.graph.tensor import FLOAT32, Tensor
from litecl.kernels.cost import Work
from litecl.kernels.variant import Job, Variant, ceil_div

_ACTIVATIONS = {
    "none": "{0}",
    "relu": "fmax({0}, 0.0f)",
    "relu_n1_to_1": "clamp({0}, -1.0f, 1.0f)",
    "relu6": "clamp({0}, 0.0f, 6.0f)",
    "tanh": "tanh({0})",
    "logistic": "(1.0f / (1.0f + exp(-{0})))",
}


def _operands(job: Job) -> dict[str, Tensor]:
    assert isinstance(job.tensor.op, Recurrence)
    return dict(zip(job.tensor.op.roles, job.tensor.operands, strict=True))


@dataclass(frozen=True)
class Resident(Variant):
    width: int

    def work(self) -> list[Work]:
        operands = _operands(self.job)
        (batch, steps, gates), feedback = operands["drive"].shape, operands["feedback"]
        loads = steps * feedback.shape[0] * ceil_div(gates, self.width * self.job.threads)
        return [Work(batch, loads * self.width, loads, lines=loads, trips=steps, traffic=feedback.nbytes)]

    def stages(self) -> list[Stage]:
        tensor, operands = self.job.tensor, _operands(self.job)
        op = tensor.op
        assert isinstance(op, Recurrence)
        batch, steps, columns = operands["drive"].shape
        gates = 4 if "first_cell" in operands else 1
        clips = {"cell_clip": op.cell_clip, "projection_clip": op.projection_clip}
        widths = {"drive": self.width, "feedback": self.width}
        return [
            Stage(
                Path(__file__).with_suffix(".cl"),
                tiles=batch,
                reads={role: Read(x, widths.get(role, 1)) for role, x in operands.items()},
                write=Write(tensor, tensor.shape),
                constants={
                    "THREADS": self.job.threads,
                    "STEPS": steps,
                    "GATES": gates,
                    "CELLS": columns // gates,
                    "OUTPUTS": operands["first_output"].shape[1],
                    "WIDTH": self.width,
                },
                types={"acc_t": Vector(FLOAT32, self.width)},
                snippets={
                    "roles": op.roles,
                    "activations": _ACTIVATIONS,
                    "activation": _ACTIVATIONS[op.activation],
                    **{name: limit > 0 and literal(np.array(limit)) for name, limit in clips.items()},
                },
                scratch=scratch_bytes(operands),
            )
        ]


def applies(job: Job) -> bool:
    return isinstance(job.tensor.op, Recurrence)


def candidates(job: Job) -> Iterator[Resident]:
    columns = _operands(job)["drive"].shape[2]
    wide = columns >= job.threads * job.traits.vector_width  # or else threads would be idle
    yield Resident(job, math.gcd(columns, job.traits.vector_width) if wide else 1)
