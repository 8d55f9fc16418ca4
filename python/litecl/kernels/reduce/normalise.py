"""Computes normalisations: statistics of rows or of channels, and then the values that depend on them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from litecl.codegen.spec import KernelSpec, Read, Write
from litecl.ir.fused_ops import Normalise, register_values
from litecl.ir.tensor import FLOAT32, placeholder
from litecl.kernels.cost import Work
from litecl.kernels.reduce.reduce import ReductionLayout, combining, layouts
from litecl.kernels.variant import Problem, ceil_div
from litecl.util.stored import stored_as

_MOST_LOADED = 4  # results that a thread computes before it stores them


@stored_as("normalise", "lanes splits")
@dataclass(frozen=True)
class Normalisation(ReductionLayout):
    @property
    def _batches(self) -> int:
        return ceil_div(self.run, _MOST_LOADED)

    def work(self) -> list[Work]:
        one, count = self.one_pass(), len(self.problem.tensor.operands) - 1
        last = one._replace(stores=self.run, memory_waits=self._batches, traffic=2 * one.traffic)
        if self.splits == 1:
            scaled = {
                name: getattr(one, name) * (count + 1)
                for name in ("arithmetic", "loads", "cache_lines", "local")
            }
            return [
                last._replace(
                    memory_waits=one.memory_waits + last.memory_waits, barriers=count * one.barriers, **scaled
                )
            ]
        parts = ceil_div(self.splits, self.lanes)
        return [
            work._replace(
                loads=work.loads + merged * parts,
                memory_waits=work.memory_waits + merged * ceil_div(parts, 8),
            )
            for merged, work in enumerate([*[one] * count, last])
        ]

    def specs(self) -> list[KernelSpec]:
        tensor = self.problem.tensor
        assert isinstance(tensor.op, Normalise)
        (outer, _, inner), count = tensor.shape, len(tensor.op.combiners)
        statistics = [combining(combiner, FLOAT32) for combiner in tensor.op.combiners]
        reads, calls = [], []
        for number, operand in enumerate(tensor.operands):
            in_registers = register_values(operand)
            reads.append(replace(self.read(operand), in_registers=tuple(in_registers.values())))
            values = "".join(f"(acc_t)(statistic{earlier}), " for earlier in in_registers)
            calls.append(f"input{number}({values}outer, r, inner)")
        parts = [placeholder((self.splits * outer, inner), FLOAT32) for _ in range(count)]

        def spec(merged: int, inputs: range) -> KernelSpec:
            final = count in inputs
            write = Write(tensor, reads[0].tensor.shape, self.shape.width, fetches=True)
            made = self.spec(
                Path(__file__).with_suffix(".cl"),
                {f"input{number}": reads[number] for number in inputs}
                | {f"parts{number}": Read(parts[number], self.result.width) for number in range(merged)},
                write if final else Write(parts[merged], parts[merged].shape, self.result.width),
                {"statistics": statistics[: inputs.stop], "calls": calls},
            )
            constants = {"MERGED": merged, "FINAL": final, "BATCH": ceil_div(self.run, self._batches)}
            return replace(made, constants=made.constants | constants)

        if self.splits == 1:
            return [spec(0, range(count + 1))]
        return [spec(number, range(number, number + 1)) for number in range(count + 1)]


def applies(problem: Problem) -> bool:
    return isinstance(problem.tensor.op, Normalise)


def candidates(problem: Problem) -> Iterator[Normalisation]:
    return (Normalisation(problem, *layout) for layout in layouts(problem))
