"""Computes attention of halves with Hopper's wgmma, from keys and values that pass through local memory."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from litecl.codegen.spec import KernelSpec, Read, Write
from litecl.codegen.values import literal
from litecl.ir.fused_ops import Attention, register_values
from litecl.ir.tensor import FLOAT16
from litecl.kernels.cost import Work
from litecl.kernels.tensor_cores import warp
from litecl.kernels.tensor_cores.warp import THREADS
from litecl.kernels.variant import Priority, Problem, Variant, ceil_div
from litecl.util.stored import stored_as

_QUERIES = 128  # of a tile
_PANEL = 64  # halves in a row of local memory
_STAGES = 3  # a round's own, the values of the one before, and the next one's
_LEAST_IN_A_MEGAKERNEL = 1 << 26  # multiply-adds for the scores


@stored_as("attention_warpgroup", "keys")
@dataclass(frozen=True)
class WarpgroupAttention(Variant):
    keys: int  # in a round

    @property
    def _tiles(self) -> int:
        heads, queries, _ = self.problem.tensor.operands[0].shape
        return heads * ceil_div(queries, _QUERIES)

    @property
    def _panels(self) -> tuple[int, int]:
        """Returns how many a key takes, and a value."""
        _, keys, values, _ = self.problem.tensor.operands
        return ceil_div(keys.shape[2], _PANEL), ceil_div(values.shape[2], _PANEL)

    @property
    def _rounds(self) -> int:
        return ceil_div(self.problem.tensor.operands[1].shape[1], self.keys)

    @property
    def scratch(self) -> int:
        rows = _QUERIES * self._panels[0] + min(_STAGES, self._rounds) * self.keys * sum(self._panels)
        return 1024 + 2 * _PANEL * rows

    @property
    def priority(self) -> Priority:
        queries, keys, *_ = self.problem.tensor.operands
        least = _LEAST_IN_A_MEGAKERNEL * self.problem.target.megakernel
        is_large = queries.shape[1] >= _QUERIES // 2 and queries.size * keys.shape[1] >= least
        return Priority.USUAL if is_large else Priority.TUNING_ONLY

    @property
    def cost(self) -> float:
        share = ceil_div(self._tiles, self.problem.device.compute_units)
        return 2000 + share * (1000 + self._rounds * (150 + self.keys * (2 + 3 * sum(self._panels))))

    def work(self) -> list[Work]:
        rounds = self._rounds
        loads = rounds * sum(self._panels) * ceil_div(self.keys, 32)
        return [Work(self._tiles, 4 * rounds * self.keys, loads, 4 * loads, rounds, 16 * THREADS * loads)]

    def specs(self) -> list[KernelSpec]:
        tensor = self.problem.tensor
        assert isinstance(tensor.op, Attention)
        queries, keys, values, scores = tensor.operands
        matrices = {"query": queries, "key": keys, "value": values}
        spec = KernelSpec(
            Path(__file__).with_suffix(".cl"),
            tiles=self._tiles,
            reads={name: Read(x, 8, copied_as=FLOAT16) for name, x in matrices.items()}
            | {"score": Read(scores, in_registers=(register_values(scores)[0],))},
            write=Write(tensor, tensor.shape, 2),
            constants={
                "THREADS": THREADS,
                "QUERIES": _QUERIES,
                "M": queries.shape[1],
                "N": keys.shape[1],
                "DEPTH": keys.shape[2],
                "VALUE_DEPTH": values.shape[2],
                "KEYS": self.keys,
                "PANELS": self._panels[0],
                "VALUE_PANELS": self._panels[1],
                "STAGES": _STAGES,
                "TILES_M": ceil_div(queries.shape[1], _QUERIES),
            },
            snippets={"rate": literal(np.array(tensor.op.beta * math.log2(math.e), np.float32))},
            scratch=self.scratch,
            uses_wgmma=True,
        )
        return [warp.with_exchange(spec)]


def applies(problem: Problem) -> bool:
    is_usable = problem.device.warpgroup_memory and warp.usable(problem)
    return bool(is_usable) and type(problem.tensor.op) is Attention and problem.reads_halves


def candidates(problem: Problem) -> Iterator[WarpgroupAttention]:
    for keys in (64, 80, 112, 128):
        variant = WarpgroupAttention(problem, keys)
        if variant.scratch + warp.EXCHANGE_BYTES <= problem.device.warpgroup_memory:
            yield variant
