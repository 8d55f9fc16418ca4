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
from litecl.device.info import DeviceInfo
from litecl.device.traits import Traits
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
class Columns(Variant):
    """How the threads of a kernel that uses columns.cl share the work."""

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
    def run(self) -> int:
        return ceil_div(self.shape.extent, self.splits * self.lanes)

    @property
    def result(self) -> Vector:
        return Vector(self.job.tensor.dtype, 1 if self.shape.along else self.shape.width)

    def one_pass(self) -> Work:
        shape, run = self.shape, self.run
        size = shape.width * 4
        if shape.along:
            lanes = min(self.lanes, WAVE)
            lines = lines_touched(WAVE / lanes, lanes * size, shape.extent * size)
        else:
            columns = min(self._columns, shape.vectors, WAVE)
            lines = lines_touched(WAVE / columns, columns * size, shape.vectors * size)
        return Work(
            tiles=self._tiles * self.splits,
            arithmetic=run * 4,
            loads=run,
            lines=run * lines,
            trips=ceil_div(run, _UNROLL // 2),
            traffic=run * self.lanes * min(self._columns, shape.outer * shape.vectors) * size,
            local=math.log2(self.lanes),
            barriers=(self.lanes > 1) + (self.lanes >= 16),
        )

    def read(self, x: Tensor) -> Read:
        outer, extent = self.shape.outer, self.shape.extent
        return Read(views.reshape(x, (outer, extent, x.size // outer // extent)), self.shape.width)

    def stage(
        self, template: Path, reads: dict[str, Read], write: Write, snippets: dict[str, object]
    ) -> Stage:
        shape = self.shape
        return Stage(
            template,
            tiles=self._tiles * self.splits,
            reads=reads,
            write=write,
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
                "CHUNK": self.run * self.lanes,
            },
            types={"acc_t": Vector(self.job.tensor.dtype, shape.width), "result_t": self.result},
            snippets={**snippets, "unroll": min(self.run, _UNROLL)},
            scratch=self.job.threads * self.result.nbytes if self.lanes > 1 else 0,
        )


@dataclass(frozen=True)
class Cooperative(Columns):
    def work(self) -> list[Work]:
        return [self.one_pass(), *finishing_work(self.job, self.splits)]

    def stages(self) -> list[Stage]:
        tensor = self.job.tensor
        assert isinstance(tensor.op, Reduce)
        x = tensor.operands[0]
        stage = self.stage(
            Path(__file__).with_suffix(".cl"),
            {"input": self.read(x)},
            Write(tensor, (self.shape.outer, x.shape[2]), self.result.width),
            combining(tensor.op.combiner, tensor.dtype),
        )
        return split_stages(self.job, stage, self.splits, tensor.op.combiner)


def applies(job: Job) -> bool:
    return isinstance(job.tensor.op, Reduce)


def layouts(job: Job) -> Iterator[tuple[_Shape, int, int]]:
    """The fields of `Columns`."""
    shape = _Shape.of(job)
    most_lanes = min(job.threads, next_power_of_two(shape.extent))
    for lanes in powers_of_two(most_lanes):
        run = ceil_div(shape.extent, lanes)
        for splits in powers_of_two(max(1, run // 2)):
            if run <= splits * _LONGEST_RUN and (splits <= 256 or run > splits // 4 * _LONGEST_RUN):
                yield shape, lanes, splits


def candidates(job: Job) -> Iterator[Cooperative]:
    return (Cooperative(job, *layout) for layout in layouts(job))


def _finisher(job: Job, parts: Tensor, combiner: Combiner) -> Cooperative:
    job = replace(job, tensor=Tensor(Reduce(combiner), (parts,), (1, parts.shape[2]), parts.dtype))
    shape = _Shape.of(job)
    choices = powers_of_two(min(job.threads, next_power_of_two(shape.extent)))
    return min((Cooperative(job, shape, lanes, 1) for lanes in choices), key=lambda variant: variant.cost)


def _parts(job: Job, splits: int) -> Tensor:
    return placeholder((1, splits, job.tensor.size), job.tensor.dtype)


def finishing_work(job: Job, splits: int) -> list[Work]:
    """The cost of what `split_stages` adds."""
    if splits == 1:
        return []
    return _finishing_work(
        job.device, job.traits, job.other_group_size, job.tensor.size, job.tensor.dtype, splits
    )


@lru_cache(maxsize=16)  # not by the job, which would keep its graph alive
def _finishing_work(
    device: DeviceInfo, traits: Traits, threads: int | None, size: int, dtype: DType, splits: int
) -> list[Work]:
    job = Job(placeholder((size,), dtype), device, traits, other_group_size=threads)
    return _finisher(job, _parts(job, splits), "sum").work()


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
