"""Finds the first node of a model whose result under litecl is not the oracle's."""

from __future__ import annotations

import shlex
import tempfile
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert.schema_py_generated import TensorType

from litecl.devtools import model_file, models, submodel
from litecl.devtools.agreement import measure, measure_whole
from litecl.devtools.comparison import Comparison
from litecl.devtools.model_file import indices
from litecl.devtools.session import GivenOptions, Session
from litecl.devtools.signatures import Call
from litecl.devtools.text import FORESEEN, cause, say
from litecl.errors import LiteclError
from litecl.ir.tensor import Array
from litecl.reporting import node_place

_UNREADABLE = (TensorType.RESOURCE, TensorType.VARIANT, TensorType.INT4, TensorType.BFLOAT16)


@dataclass(frozen=True)
class BisectResult:
    node: int
    operator: str
    tensor: str
    error: float
    bound: float
    alone: bool | None  # whether it diverges by itself on the oracle's inputs; None if it cannot run so
    file: Path | None
    subgraph: int

    def text(self) -> list[str]:
        lines = [
            f"First to diverge: {self.operator} ({node_place(self.node, self.subgraph)}), at {self.tensor}, "
            f"with an error of {self.error:.1e} against a bound of {self.bound:.1e}.",
            {
                True: "It also diverges alone, on the oracle's inputs.",
                False: "Alone, on the oracle's inputs, it agrees: either it magnifies small errors of "
                "earlier nodes, or the fault needs its neighbours.",
                None: "It cannot run alone.",
            }[self.alone],
        ]
        if self.file:
            command = shlex.join(
                ["litecl", "check", str(self.file), "--input", str(self.file.with_suffix(".npz"))]
            )
            return [*lines, f"Wrote the node and its inputs. To run them, with the same options: {command}"]
        return [*lines, *["--repro FILE.tflite writes it as a model of its own."] * bool(self.alone)]


class _Fault(NamedTuple):
    tensor: int
    error: float
    bound: float


class _Search:
    """Holds the oracle's value for every tensor of the main subgraph, after the last of the calls."""

    def __init__(self, model: Any, calls: Sequence[Call], given: GivenOptions, scratch: Path) -> None:
        self._steps, self._given, self._scratch = [call.values for call in calls], given, scratch
        self.model = submodel.with_main(model, calls[-1].signature)
        self.main = main = self.model.subgraphs[0]
        self._outputs, inputs = indices(main.outputs), self._steps[-1]
        constants = submodel.constants(self.model)  # XNNPACK goes wrong if these are made outputs
        self.writers = {
            index: number
            for number, node in enumerate(main.operators)
            for index in indices(node.outputs)
            if main.tensors[index].type not in _UNREADABLE
            and (index not in constants or index in main.outputs)
        }
        self._last_readers = {i: n for n, node in enumerate(main.operators) for i in indices(node.inputs)}
        self._last_readers |= dict.fromkeys(indices(main.outputs), len(main.operators))
        everything = submodel.some_nodes(self.model, range(len(main.operators)), list(self.writers))
        self._whole = self._compare(everything, self._steps)
        oracle = self._whole.oracles[-1]
        self._bounds = dict(
            zip(self.writers, self._whole.bounds(self._whole.calls[-1].signature), strict=True)
        )
        self._peers = dict(zip(self.writers, oracle.xnnpack_outputs, strict=False))
        self.values = dict(zip(self.writers, oracle.outputs, strict=True))
        self.values |= zip(indices(main.inputs), inputs, strict=True)
        if constants:
            folding = submodel.some_nodes(self.model, dict.fromkeys(constants.values()), list(constants))
            self.values |= zip(
                constants, models.runner(models.reference(folding), inputs)(inputs), strict=True
            )

    def _saved(self, content: bytes) -> Path:
        path = self._scratch / "submodel.tflite"
        path.unlink(missing_ok=True)  # an interpreter may still have the last one mapped
        path.write_bytes(content)
        return path

    def _compare(self, content: bytes, steps: Sequence[Sequence[Array]]) -> Comparison:
        path = self._saved(content)
        call = Call.to_main(models.reference(path), steps[0])
        return Comparison(path, [replace(call, values=values) for values in steps], self._given)

    def _first_fault(self, tensors: Iterable[int], outputs: Sequence[Array]) -> _Fault | None:
        for index, output in zip(tensors, outputs, strict=True):
            # Inner tensors have channels that are nearly dead, so only outputs are judged by columns.
            judge = measure if index in self._outputs else measure_whole
            found = judge(output, self.values[index], self._peers.get(index), self._bounds[index])
            if not found.ok:
                return _Fault(index, found.error, found.bound)
        return None

    def _fault(self, nodes: int, tensors: list[int]) -> _Fault | None:
        if not tensors:
            return None
        path = self._saved(submodel.some_nodes(self.model, range(nodes), tensors))
        session = Session(path, self._given, rest_on_reference=models.reference_suffices(path))
        [inputs] = self._steps
        return self._first_fault(tensors, models.runner(session.interpreter, inputs)(inputs))

    def with_every_result(self) -> _Fault | None:
        return self._first_fault(self.writers, self._whole.results[-1])

    def by_bisection(self) -> tuple[int, _Fault]:
        """Bisects the nodes, for a fault that disappears when every tensor is an output.

        Such a fault needs fusion or half-precision storage, and outputs get neither.
        """
        if len(self._steps) > 1:  # the beginning of a model would not update its state
            raise LiteclError("the disagreement builds up in the state, and no single node shows it")
        faults: dict[int, _Fault | None] = {}

        def fails_after(node: int) -> bool:
            live = [i for i, writer in self.writers.items() if writer <= node < self._last_readers.get(i, 0)]
            faults[node] = self._fault(node + 1, live)
            return faults[node] is not None

        node = bisect_left(range(len(self.main.operators)), True, key=fails_after)
        if not (fault := faults.get(node)):
            raise LiteclError("the disagreement did not show again")
        return node, fault

    def diverges(self, content: bytes, inputs: Sequence[Array]) -> bool:
        return not all(output.ok for output in self._compare(content, [inputs]).agreements())


def find(model: Any, calls: Sequence[Call], given: GivenOptions, file: Path | None) -> BisectResult:
    """Finds the first node that diverges in the last of these calls to one signature of an unpacked model.

    It writes the node to `file`, and its inputs to a .npz file beside that.
    """
    with tempfile.TemporaryDirectory() as scratch:
        search = _Search(model, calls, given, Path(scratch))
        fault = search.with_every_result()
        node, fault = (search.writers[fault.tensor], fault) if fault else search.by_bisection()
        alone: bool | None
        try:
            content, fed = submodel.one_node(search.model, node, search.values)
            alone = search.diverges(content, fed)
        except FORESEEN as error:
            say(f"node {node} cannot run alone: {cause(error)}")
            alone = file = None
    if file:
        file.write_bytes(content)
        np.savez(file.with_suffix(".npz"), *fed)
    operator = model_file.operator_of(search.model, search.main.operators[node])
    name = model_file.text(search.main.tensors[fault.tensor].name)
    return BisectResult(
        node, operator, name, fault.error, fault.bound, alone, file, calls[-1].signature.subgraph
    )
