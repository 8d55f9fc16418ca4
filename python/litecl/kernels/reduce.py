"""Reductions and pools, shared among the threads of a group and, for few results, among groups."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from litecl.codegen.stage import Read, Stage, Write
from litecl.codegen.values import Vector, literal
from litecl.graph import views
from litecl.graph.heavy import Combiner, Reduce, identity
from litecl.graph.tensor import DType, Shape, Tensor, placeholder
from litecl.kernels.cost import WAVE, Work, lines_touched
from litecl.kernels.variant import Job, Variant, ceil_div, next_power_of_two, powers_of_two

_UNROLL = 16
_LONGEST_RUN = 4096  # values that one thread adds up before rounding errors begin to show


def combining(combiner: Combiner, dtype: DType) -> dict[str, object]:
    """Snippets: the `identity`, and the code that will `combine` two values."""
    family = "f" * (dtype.kind == "f")
    code = {"sum": "{0} + {1}", "product": "{0} * {1}"}.get(combiner, family + combiner + "({0}, {1})")
    return {"identity": literal(np.array(identity(combiner, dtype), dtype)), "combine": code}


@dataclass(frozen=True)
class _Shape:
    """A job as [outer, extent, vectors of `width`]."""

    outer: int
    extent: int
    vectors: int
    width: int
    along: bool

    @staticmethod
    def of(job: Job) -> _Shape:
        outer, extent, inner = job.tensor.operands[0].shape
        widest = job.traits.vector_width * 4 // max(job.tensor.dtype.itemsize, 4)
        if inner == 1:
            width = math.gcd(extent, widest)
            return _Shape(outer, extent // width, 1, width, along=True)
        width = min(job.vector_width(inner), widest)
        return _Shape(outer, extent, ceil_div(inner, width), width, along=False)


@dataclass(frozen=True)
class Cooperative(Variant):
    shape: _Shape
    lanes: int
    splits: int

    @property
    def _columns(self) -> int:
        return self.job.threads // self.lanes

    @property
    def _tiles(self) -> int:
        return ceil_div(self.shape.outer * self.shape.vectors, self._columns)

    @property
    def _run(self) -> int:
        return ceil_div(self.shape.extent, self.splits * self.lanes)

    def work(self) -> list[Work]:
        shape, run = self.shape, self._run
        size = shape.width * 4
        if shape.along:
            lanes = min(self.lanes, WAVE)
            lines = lines_touched(WAVE / lanes, lanes * size, shape.extent * size)
        else:
            columns = min(self._columns, shape.vectors, WAVE)
            lines = lines_touched(WAVE / columns, columns * size, shape.vectors * size)
        levels = math.log2(self.lanes)
        work = Work(
            tiles=self._tiles * self.splits,
            arithmetic=run * 4,
            loads=run,
            lines=run * lines,
            trips=ceil_div(run, _UNROLL // 2),
            traffic=run * self.lanes * min(self._columns, shape.outer * shape.vectors) * size,
            local=levels,
        )
        return [work, *finishing_work(self.job, self.splits)]

    def stages(self) -> list[Stage]:
        shape, tensor = self.shape, self.job.tensor
        assert isinstance(tensor.op, Reduce)
        x = tensor.operands[0]
        result = Vector(tensor.dtype, 1 if shape.along else shape.width)
        stage = Stage(
            Path(__file__).with_suffix(".cl"),
            tiles=self._tiles * self.splits,
            reads={
                "input": Read(
                    views.reshape(x, (shape.outer, shape.extent, x.size // shape.outer // shape.extent)),
                    shape.width,
                )
            },
            write=Write(tensor, (shape.outer, x.shape[2]), result.width),
            constants={
                "OUTER": shape.outer,
                "EXTENT": shape.extent,
                "VECTORS": shape.vectors,
                "WIDTH": shape.width,
                "ALONG": shape.along,
                "LANES": self.lanes,
                "COLUMNS": self._columns,
                "TILES": self._tiles,
                "SPLITS": self.splits,
                "CHUNK": self._run * self.lanes,
            },
            types={"acc_t": Vector(tensor.dtype, shape.width), "result_t": result},
            snippets={**combining(tensor.op.combiner, tensor.dtype), "unroll": min(self._run, _UNROLL)},
            scratch=self.job.threads * result.nbytes if self.lanes > 1 else 0,
        )
        return split_stages(self.job, stage, self.splits, tensor.op.combiner)


def applies(job: Job) -> bool:
    return isinstance(job.tensor.op, Reduce)


def candidates(job: Job) -> Iterator[Cooperative]:
    shape = _Shape.of(job)
    most_lanes = min(job.threads, next_power_of_two(shape.extent))
    for lanes in powers_of_two(most_lanes):
        run = ceil_div(shape.extent, lanes)
        for splits in powers_of_two(max(1, run // 4), step=4):
            if run <= splits * _LONGEST_RUN and (splits <= 256 or run > splits // 4 * _LONGEST_RUN):
                yield Cooperative(job, shape, lanes, splits)


def _finisher(job: Job, parts: Tensor, combiner: Combiner) -> Cooperative:
    job = replace(job, tensor=Tensor(Reduce(combiner), (parts,), (1, parts.shape[2]), parts.dtype))
    shape = _Shape.of(job)
    choices = powers_of_two(min(job.threads, next_power_of_two(shape.extent)))
    return min((Cooperative(job, shape, lanes, 1) for lanes in choices), key=lambda variant: variant.cost)


def _parts(job: Job, splits: int) -> Tensor:
    return placeholder((1, splits, job.tensor.size), job.tensor.dtype)


@lru_cache(maxsize=16)
def finishing_work(job: Job, splits: int) -> list[Work]:
    """The cost of what `split_stages` adds."""
    return _finisher(job, _parts(job, splits), "sum").work() if splits > 1 else []


def split_stages(job: Job, stage: Stage, splits: int, combiner: Combiner = "sum") -> list[Stage]:
    """`stage` writing `splits` partial results, and a stage that combines them in order."""
    if splits == 1:
        return [stage]
    parts = _parts(job, splits)
    shape: Shape = (splits * stage.write.shape[0], *stage.write.shape[1:])
    [last] = _finisher(job, parts, combiner).stages()
    return [
        replace(stage, write=replace(stage.write, tensor=parts, shape=shape)),
        replace(last, write=replace(last.write, tensor=job.tensor)),
    ]
