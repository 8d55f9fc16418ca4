"""Describes a model's signatures, and runs a sequence of calls to them in an interpreter."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from litecl.devtools import models
from litecl.ir.tensor import Array, Shape


@dataclass(frozen=True, eq=False)
class Input:
    name: str
    alias: str  # its name in the signature
    index: int  # of its tensor
    shape: Shape  # as the file declares it
    free: tuple[int, ...]  # the axes that may have any extent
    dtype: np.dtype[Any]


@dataclass(frozen=True, eq=False)
class Signature:
    """Describes a subgraph that a program can call. The main one counts even if it has no name."""

    name: str
    subgraph: int
    inputs: tuple[Input, ...]
    outputs: tuple[str, ...]
    output_tensors: tuple[int, ...]


@dataclass(frozen=True)
class Call:
    """Describes one invocation of a signature, with its input values."""

    signature: Signature
    values: Sequence[Array]
    sources: Sequence[str | None]  # each value's file, or None for noise
    step: int = 1

    @staticmethod
    def to_main(interpreter: Any, values: Sequence[Array]) -> Call:
        return Call(signatures_of(interpreter)[0], values, [None] * len(values))


def signatures_of(interpreter: Any) -> list[Signature]:
    """Returns a signature for each subgraph that can be called, starting with the main one."""
    found: dict[int, Signature] = {}
    main_name, aliases = "", {}
    for name in filter(None, interpreter.get_signature_list()):
        runner = interpreter.get_signature_runner(name)
        details, subgraph = runner.get_input_details(), runner._subgraph_index
        if subgraph:
            inputs = tuple(_input(detail, alias) for alias, detail in details.items())
            outputs = list(runner.get_output_details().values())
            found.setdefault(subgraph, _signature(name, subgraph, inputs, outputs))
        elif not main_name:
            main_name, aliases = name, {detail["index"]: alias for alias, detail in details.items()}
    inputs = tuple(_input(x, aliases.get(x["index"], x["name"])) for x in interpreter.get_input_details())
    return [_signature(main_name, 0, inputs, interpreter.get_output_details()), *found.values()]


def _signature(name: str, subgraph: int, inputs: tuple[Input, ...], outputs: Sequence[Any]) -> Signature:
    return Signature(name, subgraph, inputs, *(tuple(x[key] for x in outputs) for key in ("name", "index")))


def _input(detail: Mapping[str, Any], alias: str) -> Input:
    shape = tuple(map(int, detail["shape"]))
    free = tuple(axis for axis, extent in enumerate(detail["shape_signature"][: len(shape)]) if extent < 0)
    return Input(detail["name"], alias, detail["index"], shape, free, np.dtype(detail["dtype"]))


def run_calls(interpreter: Any, calls: Iterable[Call]) -> list[list[Array]]:
    """Returns each call's outputs. State carries over, so a signature's shapes must not change."""
    main: Callable[[Sequence[Array]], list[Array]] | None = None
    results = []
    for call in calls:
        signature = call.signature
        if signature.subgraph:
            named = {x.alias: value for x, value in zip(signature.inputs, call.values, strict=True)}
            results.append(list(interpreter.get_signature_runner(signature.name)(**named).values()))
        else:
            main = main or models.runner(interpreter, call.values)
            results.append(main(call.values))
    return results
