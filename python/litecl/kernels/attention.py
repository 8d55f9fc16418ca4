"""Attention on NVIDIA's tensor cores, with an online softmax and no scores in memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from litecl.codegen.stage import Read, Stage, Write
from litecl.codegen.values import Vector, literal
from litecl.graph.blocks import Attention, givens
from litecl.graph.tensor import FLOAT32
from litecl.kernels import warp
from litecl.kernels.cost import Work
from litecl.kernels.gemm import mostly_empty
from litecl.kernels.variant import Job, Variant, ceil_div, powers_of_two
from litecl.kernels.warp import THREADS, TURN, WARPS, Mode


@dataclass(frozen=True)
class Online(Variant):
    blocks: int  # of 16 queries in a tile
    keys: int  # that a warp takes at a time

    @property
    def _tiles_m(self) -> int:
        return ceil_div(self.job.tensor.shape[0], 16 * self.blocks)

    def work(self) -> list[Work]:
        _, keys, values, _ = self.job.tensor.operands
        (heads, length, depth), mode = keys.shape, warp.float_mode(self.job)
        rounds = ceil_div(length, self.keys * WARPS // self.blocks)
        turns = rounds * self.keys // 8 * ceil_div(depth + values.shape[2], TURN)
        work = Work(
            tiles=heads * self._tiles_m,
            arithmetic=turns * (24 if mode is Mode.SPLIT else 4) + rounds * (10 * self.keys + 60),
            loads=turns,
            lines=8 * turns,
            trips=rounds,
            traffic=(keys.nbytes + values.nbytes) / heads,
            stores=ceil_div(self.blocks * values.shape[2], 64),
            local=values.shape[2] / 4,
            registers=255,
            products=turns * mode.products,
            barriers=1,
        )
        return [work]

    def stages(self) -> list[Stage]:
        tensor = self.job.tensor
        assert isinstance(tensor.op, Attention)
        queries, keys, values, scores = tensor.operands
        scratch = 4 * WARPS * 16 * (ceil_div(values.shape[2], 32) * 32 + 4)
        stage = Stage(
            Path(__file__).with_suffix(".cl"),
            tiles=queries.shape[0] * self._tiles_m,
            reads={
                "query": Read(queries, 4),
                "key": Read(keys, 4),
                "value": Read(values, 4),
                "score": Read(scores, given=(givens(scores)[0],)),
            },
            write=Write(tensor, tensor.shape, 4),
            constants={
                "THREADS": THREADS,
                "M": queries.shape[1],
                "N": keys.shape[1],
                "DEPTH": keys.shape[2],
                "VALUE_DEPTH": values.shape[2],
                "BLOCKS": self.blocks,
                "KEYS": self.keys,
                "TILES_M": self._tiles_m,
            },
            types={"acc_t": Vector(FLOAT32, 4)},
            snippets={"mode": warp.float_mode(self.job), "beta": literal(np.array(tensor.op.beta))},
            scratch=scratch,
        )
        return [warp.with_exchange(stage)]


def applies(job: Job) -> bool:
    return isinstance(job.tensor.op, Attention) and warp.usable(job)


def candidates(job: Job) -> Iterator[Online]:
    queries, keys, values, _ = job.tensor.operands
    for blocks in powers_of_two(WARPS):
        if blocks == 1 or not mostly_empty(16 * blocks, queries.shape[1]):
            yield Online(job, blocks, 16)
            if keys.shape[2] + values.shape[2] <= 128:  # or else they would not fit in the registers
                yield Online(job, blocks, 32)
