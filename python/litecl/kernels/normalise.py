"""Statistics of rows or of channels, and the values that are made with them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from litecl.codegen.stage import Read, Stage, Write
from litecl.graph.blocks import Normalise, givens
from litecl.graph.tensor import FLOAT32, placeholder
from litecl.kernels.cost import Work
from litecl.kernels.reduce import Columns, combining, layouts
from litecl.kernels.variant import Job, ceil_div

_MOST_LOADED = 4  # results that a thread makes before it stores them


@dataclass(frozen=True)
class Passes(Columns):
    @property
    def _batches(self) -> int:
        return ceil_div(self.run, _MOST_LOADED)

    def work(self) -> list[Work]:
        one, count = self.one_pass(), len(self.job.tensor.operands) - 1
        last = one._replace(stores=self.run, trips=self._batches, traffic=2 * one.traffic)
        if self.splits == 1:
            scaled = {
                name: getattr(one, name) * (count + 1) for name in ("arithmetic", "loads", "lines", "local")
            }
            return [last._replace(trips=one.trips + last.trips, barriers=count * one.barriers, **scaled)]
        parts = ceil_div(self.splits, self.lanes)
        return [
            work._replace(loads=work.loads + merged * parts, trips=work.trips + merged * ceil_div(parts, 8))
            for merged, work in enumerate([*[one] * count, last])
        ]

    def stages(self) -> list[Stage]:
        tensor = self.job.tensor
        assert isinstance(tensor.op, Normalise)
        (outer, _, inner), count = tensor.shape, len(tensor.op.combiners)
        statistics = [combining(combiner, FLOAT32) for combiner in tensor.op.combiners]
        reads, calls = [], []
        for number, operand in enumerate(tensor.operands):
            given = givens(operand)
            reads.append(replace(self.read(operand), given=tuple(given.values())))
            values = "".join(f"(acc_t)(statistic{earlier}), " for earlier in given)
            calls.append(f"input{number}({values}outer, r, inner)")
        parts = [placeholder((self.splits * outer, inner), FLOAT32) for _ in range(count)]

        def stage(merged: int, inputs: range) -> Stage:
            final = count in inputs
            write = Write(tensor, reads[0].tensor.shape, self.shape.width, fetches=True)
            made = self.stage(
                Path(__file__).with_suffix(".cl"),
                {f"input{number}": reads[number] for number in inputs}
                | {f"parts{number}": Read(parts[number], self.result.width) for number in range(merged)},
                write if final else Write(parts[merged], parts[merged].shape, self.result.width),
                {"statistics": statistics[: inputs.stop], "calls": calls},
            )
            constants = {"MERGED": merged, "FINAL": final, "BATCH": ceil_div(self.run, self._batches)}
            return replace(made, constants=made.constants | constants)

        if self.splits == 1:
            return [stage(0, range(count + 1))]
        return [stage(number, range(number, number + 1)) for number in range(count + 1)]


def applies(job: Job) -> bool:
    return isinstance(job.tensor.op, Normalise)


def candidates(job: Job) -> Iterator[Passes]:
    return (Passes(job, *layout) for layout in layouts(job))
