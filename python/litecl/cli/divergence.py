"""Finds the first node of a model whose result under litecl is not the oracle's."""

from __future__ import annotations

import shlex
import tempfile
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ai_edge_litert.schema_py_generated import TensorType

from litecl.cli import excerpts, model_file, models
from litecl.cli.accuracy import Oracle, relative_error
from litecl.cli.model_file import indices
from litecl.cli.output import FORESEEN, cause, say
from litecl.cli.trial import Given, Trial
from litecl.errors import LiteclError
from litecl.graph.tensor import Array
from litecl.options import parse_options

_UNREADABLE = (TensorType.RESOURCE, TensorType.VARIANT, TensorType.INT4, TensorType.BFLOAT16)


@dataclass(frozen=True)
class Divergence:
    node: int
    operator: str
    tensor: str
    error: float
    bound: float
    alone: bool | None  # whether it diverges by itself on the oracle's inputs; None if it cannot run so
    file: Path | None

    def text(self) -> list[str]:
        lines = [
            f"First to diverge: {self.operator} (node {self.node}), at {self.tensor}, "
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
    """Holds the oracle's value for every tensor of the main subgraph."""

    def __init__(self, model: Path, inputs: Sequence[Array], given: Given, scratch: Path) -> None:
        self._inputs, self._given, self._scratch = inputs, given, scratch
        self._precision = parse_options(given).precision
        self.model = model_file.unpack(model.read_bytes())
        self.main = main = self.model.subgraphs[0]
        constants = excerpts.constants(self.model)  # XNNPACK goes wrong if these are made outputs
        self.writers = {
            index: number
            for number, node in enumerate(main.operators)
            for index in indices(node.outputs)
            if main.tensors[index].type not in _UNREADABLE
            and (index not in constants or index in main.outputs)
        }
        self._last_readers = {i: n for n, node in enumerate(main.operators) for i in indices(node.inputs)}
        self._last_readers |= dict.fromkeys(indices(main.outputs), len(main.operators))
        everything = excerpts.some_nodes(self.model, range(len(main.operators)), list(self.writers))
        self._oracle = Oracle.ask(self._saved(everything), inputs)
        self._bounds = dict(zip(self.writers, self._oracle.bounds(self._precision), strict=True))
        self.values = dict(zip(self.writers, self._oracle.outputs, strict=True))
        self.values |= zip(indices(main.inputs), inputs, strict=True)
        if constants:
            folding = excerpts.some_nodes(self.model, dict.fromkeys(constants.values()), list(constants))
            self.values |= zip(
                constants, models.runner(models.reference(folding), inputs)(inputs), strict=True
            )

    def _saved(self, content: bytes) -> Path:
        path = self._scratch / "excerpt.tflite"
        path.unlink(missing_ok=True)  # an interpreter may still have the last one mapped
        path.write_bytes(content)
        return path

    def _run(self, path: Path, inputs: Sequence[Array]) -> list[Array]:
        trial = Trial(path, self._given, rest_on_reference=self._oracle.name != "XNNPACK")
        return models.runner(trial.interpreter, inputs)(inputs)

    def _fault(self, nodes: int, tensors: list[int]) -> _Fault | None:
        if not tensors:
            return None
        outputs = self._run(self._saved(excerpts.some_nodes(self.model, range(nodes), tensors)), self._inputs)
        found = (
            _Fault(index, relative_error(output, self.values[index]), self._bounds[index])
            for index, output in zip(tensors, outputs, strict=True)
        )
        return next((fault for fault in found if not fault.error <= fault.bound), None)

    def with_every_result(self) -> _Fault | None:
        return self._fault(len(self.main.operators), list(self.writers))

    def by_bisection(self) -> tuple[int, _Fault]:
        """For a fault that needs nodes to be fused or results to be halves, which outputs are not."""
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
        path = self._saved(content)
        oracle = Oracle.ask(path, inputs)
        errors = oracle.errors(self._run(path, inputs))
        return not all(x <= bound for x, bound in zip(errors, oracle.bounds(self._precision), strict=True))


def find(model: Path, inputs: Sequence[Array], given: Given, file: Path | None) -> Divergence:
    """Writes the node to `file`, and its inputs to a .npz file beside that."""
    with tempfile.TemporaryDirectory() as scratch:
        search = _Search(model, inputs, given, Path(scratch))
        fault = search.with_every_result()
        node, fault = (search.writers[fault.tensor], fault) if fault else search.by_bisection()
        alone: bool | None
        try:
            content, fed = excerpts.one_node(search.model, node, search.values)
            alone = search.diverges(content, fed)
        except FORESEEN as error:
            say(f"node {node} cannot run alone: {cause(error)}")
            alone = file = None
    if file:
        file.write_bytes(content)
        np.savez(file.with_suffix(".npz"), *fed)
    operator = model_file.operator_of(search.model, search.main.operators[node])
    name = model_file.text(search.main.tensors[fault.tensor].name)
    return Divergence(node, operator, name, fault.error, fault.bound, alone, file)
