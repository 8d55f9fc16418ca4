"""Defines `ArgMax` and `TopK`, which shrink an output on the device before it travels."""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace
from functools import partial

from litecl.api.compiled import Compiled, Works
from litecl.api.signature import Port
from litecl.cache.shape_history import ShapeHistory
from litecl.delegate.imports import Given, Imported
from litecl.delegate.shapes import ShapeCache
from litecl.engine import MOST_SHAPES, Engine
from litecl.ir import elementwise as ew
from litecl.ir import ordering, views
from litecl.ir.tensor import FLOAT16, FLOAT32, INT32, Graph, Shape, Tensor, placeholder
from litecl.runtime.lanes import Lane
from litecl.runtime.submission import Submission, Value
from litecl.util.recent import Recent


@dataclass(frozen=True)
class ArgMax:
    """Replaces an output by the int32 position of its first largest value along `axis`. NaNs lose."""

    axis: int = -1

    def __post_init__(self) -> None:
        operator.index(self.axis)


@dataclass(frozen=True)
class TopK:
    """Replaces an output by its `k` largest values along the last axis, and their int32 positions."""

    k: int

    def __post_init__(self) -> None:
        if operator.index(self.k) < 1:
            raise ValueError(f"TopK needs a k of at least 1, not {self.k}")


class Postprocessor:
    """Applies an ArgMax or a TopK to one output.

    It is a plan of its own, which reads the finished output. So it ranks the values that a user would get.
    """

    def __init__(self, step: ArgMax | TopK, port: Port, engine: Engine) -> None:
        self._step, self._port, self._works = step, port, Works(engine)
        self._shapes = ShapeCache(engine, partial(_imported, step, port), ShapeHistory())
        self._compiled: Recent[Shape, Compiled] = Recent(MOST_SHAPES)
        info = port.info
        if info.dtype.kind not in "biuf" or info.dtype.itemsize > 4 or info.dtype.name == "uint32":
            raise ValueError(f"{step} needs floats or integers that 32 bits hold, not output {port}")
        axis = _axis(step, port, info.shape)
        before, after = info.shape[:axis], info.shape[axis + 1 :]
        positions = replace(info, dtype=INT32, quantization=None)
        if isinstance(step, ArgMax):
            self.ports = [port._replace(info=replace(positions, shape=(*before, *after)))]
        else:
            self.ports = [
                port._replace(
                    info=replace(x, name=f"{info.name}_{part}", shape=(*before, step.k)),
                    alias=f"{port.alias}_{part}",
                )
                for part, x in (("values", info), ("indices", positions))
            ]

    def submit(self, value: Value, lane: Lane, started: list[Submission], download: bool) -> list[Value]:
        return self._compiled.get(value.shape, self._compile).submit([value], lane, started, 1, download)

    def _compile(self, shape: Shape) -> Compiled:
        shaped = self._shapes.get({0: placeholder(shape, self._port.info.dtype)})
        return Compiled(self._works, self._shapes, shaped, [0], range(len(self.ports)))


def _axis(step: ArgMax | TopK, port: Port, shape: tuple[int | None, ...]) -> int:
    axis, least = (step.axis, 1) if isinstance(step, ArgMax) else (-1, step.k)
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"output {port} has no axis {axis} for {step}")
    if (extent := shape[axis]) is not None and extent < least:
        raise ValueError(f"output {port} has {extent} values along that axis, too few for {step}")
    return axis % len(shape)


def _imported(step: ArgMax | TopK, port: Port, given: Given) -> Imported:
    axis = _axis(step, port, (x := given[0]).shape)
    results = dict(enumerate(_top(x, step.k) if isinstance(step, TopK) else [_largest(x, axis)]))
    computed = {number: y for number, y in results.items() if not y.is_constant}
    return Imported(Graph((x,), tuple(computed.values())), [0], list(computed), results)


def _largest(x: Tensor, axis: int) -> Tensor:
    shape = views.replace_axis(x.shape, axis)
    if not x.size:
        return views.full(shape, 0, INT32)
    return views.reshape(ordering.arg_extreme(_ranked(x), axis, largest=True), shape)


def _top(x: Tensor, count: int) -> list[Tensor]:
    shape = (*x.shape[:-1], count)
    if not x.size:
        return [views.full(shape, 0, dtype) for dtype in (x.dtype, INT32)]
    rows = views.reshape(x, (x.size // x.shape[-1], x.shape[-1]))
    places = ordering.top_positions(_ranked(rows), count)
    return [views.reshape(y, shape) for y in (ordering.gather(rows, places, 1, 1), places)]


def _ranked(x: Tensor) -> Tensor:
    return ew.cast(x, FLOAT32) if x.dtype == FLOAT16 else x
