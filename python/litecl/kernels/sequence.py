"""Scans, merges and scatters, in each of which a thread works alone."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from litecl.codegen.stage import Read, Stage, Write
from litecl.codegen.values import Vector
from litecl.graph.ordering import Merge, Scan, Segments
from litecl.kernels.cost import Work
from litecl.kernels.reduce import combining
from litecl.kernels.variant import Job, Variant, ceil_div

_FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class Alone(Variant):
    width: int

    def work(self) -> list[Work]:
        tensor, [stage] = self.job.tensor, self.stages()
        loads = tensor.operands[0].size / (stage.tiles * self.job.threads * self.width)
        return [
            Work(stage.tiles, loads, loads, lines=loads, trips=loads, traffic=tensor.nbytes / stage.tiles)
        ]

    def stages(self) -> list[Stage]:
        tensor, threads = self.job.tensor, self.job.threads
        op, x = tensor.op, tensor.operands[0]
        reads, write = {"input": Read(x, self.width)}, Write(tensor, tensor.shape, self.width)
        constants = {"THREADS": threads, "ROWS": tensor.shape[0]}
        if isinstance(op, Merge):
            constants |= {"RUNS": x.shape[1], "LENGTH": x.shape[2], "KEPT": op.kept}
            return [Stage(_FOLDER / "merge.cl", ceil_div(x.size, threads), reads, write, constants)]

        vectors = ceil_div(x.shape[-1], self.width)
        constants |= {"EXTENT": x.shape[-2], "VECTORS": vectors, "WIDTH": self.width}
        tiles, types = ceil_div(tensor.shape[0] * vectors, threads), {"acc_t": Vector(x.dtype, self.width)}
        if isinstance(op, Scan):
            constants["EXCLUSIVE"] = op.exclusive
            return [Stage(_FOLDER / "scan.cl", tiles, reads, write, constants, types)]

        assert isinstance(op, Segments)
        reads["target"] = Read(tensor.operands[1])
        snippets = combining(op.combiner, x.dtype)
        return [Stage(_FOLDER / "segments.cl", tiles, reads, write, constants, types, snippets)]


def applies(job: Job) -> bool:
    return isinstance(job.tensor.op, Scan | Merge | Segments)


def candidates(job: Job) -> Iterator[Alone]:
    yield Alone(job, 1 if isinstance(job.tensor.op, Merge) else job.vector_width(job.tensor.shape[-1]))
