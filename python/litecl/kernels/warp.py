"""What the kernels for NVIDIA's tensor cores share."""

from __future__ import annotations

from dataclasses import replace
from enum import StrEnum

from litecl.codegen.stage import Stage
from litecl.graph.tensor import FLOAT32
from litecl.kernels.variant import Job

THREADS = 256
WARPS = THREADS // 32
TURN = 16  # words along k that a warp multiplies at a time
_EXCHANGE_BYTES = THREADS * 24


class Mode(StrEnum):
    """What is multiplied. Sums are always floats, or 32-bit integers."""

    F16 = "f16"
    TF32 = "tf32"  # a half's digits with a float's range
    SPLIT = "split"  # floats, each as a coarse and a fine part
    S8 = "s8"

    @property
    def products(self) -> int:
        """Instructions for 16 rows by 8 columns in a turn."""
        return 4 if self is Mode.SPLIT else 2

    @property
    def chunk_width(self) -> int:
        """Elements of an operand in 16 bytes. Four bytes count as one, as they come packed."""
        return 8 if self is Mode.F16 else 4


def usable(job: Job) -> bool:
    return job.device.tensor_cores and job.threads == THREADS


def with_exchange(stage: Stage) -> Stage:
    """With room behind its scratch, where a driver that emulates a warp lets the lanes meet."""
    return replace(
        stage, constants=stage.constants | {"SCRATCH": stage.scratch}, scratch=stage.scratch + _EXCHANGE_BYTES
    )


def scratch_room(job: Job) -> int:
    return job.device.local_memory - _EXCHANGE_BYTES - 64  # the wrapper needs a little


def expected_mode(job: Job) -> Mode:
    """For operands that come straight from memory."""
    if job.tensor.dtype != FLOAT32:
        return Mode.S8
    return Mode.F16 if job.reads_halves else float_mode(job)


def float_mode(job: Job) -> Mode:
    """For operands that are floats in registers."""
    return Mode.TF32 if job.traits.stores_halves else Mode.SPLIT
