"""Computes scans, merges and segment reductions, with kernels whose threads do not cooperate."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from litecl.codegen.spec import KernelSpec, Read, Write
from litecl.codegen.values import Vector, literal
from litecl.ir.compute import identity
from litecl.ir.ordering import Merge, Scan, Segments
from litecl.kernels.cost import Work
from litecl.kernels.reduce.reduce import combining
from litecl.kernels.variant import Problem, Variant, ceil_div
from litecl.util.stored import stored_as

_FOLDER = Path(__file__).parent


@stored_as("sequence", "width")
@dataclass(frozen=True)
class SerialKernel(Variant):
    width: int

    def work(self) -> list[Work]:
        tensor, [spec] = self.problem.tensor, self.specs()
        loads = tensor.operands[0].size / (spec.tiles * self.problem.threads * self.width)
        return [
            Work(
                spec.tiles,
                loads,
                loads,
                cache_lines=loads,
                memory_waits=loads,
                traffic=tensor.nbytes / spec.tiles,
            )
        ]

    def specs(self) -> list[KernelSpec]:
        tensor, threads = self.problem.tensor, self.problem.threads
        op, x = tensor.op, tensor.operands[0]
        reads, write = {"input": Read(x, self.width)}, Write(tensor, tensor.shape, self.width)
        constants = {"THREADS": threads, "ROWS": tensor.shape[0]}
        if isinstance(op, Merge):
            constants |= {"RUNS": x.shape[1], "LENGTH": x.shape[2], "KEPT": op.kept}
            return [KernelSpec(_FOLDER / "merge.cl", ceil_div(x.size, threads), reads, write, constants)]

        vectors = ceil_div(x.shape[-1], self.width)
        constants |= {"EXTENT": x.shape[-2], "VECTORS": vectors, "WIDTH": self.width}
        tiles, types = ceil_div(tensor.shape[0] * vectors, threads), {"acc_t": Vector(x.dtype, self.width)}
        if isinstance(op, Scan):
            constants["EXCLUSIVE"] = op.exclusive
            return [KernelSpec(_FOLDER / "scan.cl", tiles, reads, write, constants, types)]

        assert isinstance(op, Segments)
        reads["target"] = Read(tensor.operands[1])
        start = np.array(identity(op.combiner, x.dtype), x.dtype)
        snippets = combining(op.combiner, x.dtype) | {"identity": literal(start)}
        return [KernelSpec(_FOLDER / "segments.cl", tiles, reads, write, constants, types, snippets)]


def applies(problem: Problem) -> bool:
    return isinstance(problem.tensor.op, Scan | Merge | Segments)


def candidates(problem: Problem) -> Iterator[SerialKernel]:
    yield SerialKernel(
        problem, 1 if isinstance(problem.tensor.op, Merge) else problem.vector_width(problem.tensor.shape[-1])
    )
