"""Compiles a model file for any target without opening a device. Tests and benchmarks use it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

from ai_edge_litert.interpreter import Interpreter, OpResolverType

from litecl._shim import Context, NativeDelegate
from litecl.cache.shape_history import ShapeHistory
from litecl.compiler.pipeline import compile_graph
from litecl.delegate.calls import CallGraph
from litecl.delegate.claim import Claim
from litecl.engine import Engine
from litecl.errors import Declined
from litecl.ir.tensor import Graph, Shape
from litecl.options import Options
from litecl.plan import Plan
from litecl.target.info import DeviceInfo


class Imported(NamedTuple):
    """Holds the graphs of a model's partitions, and the interpreter whose memory their weights lie in."""

    graphs: list[Graph]
    interpreter: object


class Planned(NamedTuple):
    """Holds a plan for each graph of `imported`."""

    plans: list[Plan]
    imported: Imported


class _Collector(Engine):
    """Stands in for the delegate and its engine, and keeps each graph instead of building it."""

    def __init__(self, device: DeviceInfo, options: Options) -> None:
        self.options, self.target_device = options, device
        self.graphs: list[Graph] = []
        self._calls = CallGraph()
        self._native = NativeDelegate(self)

    def serve_at(self, address: int) -> None:
        self._address = address

    def _get_native_delegate_pointer(self) -> int:
        return self._address

    def claim(self, context: Context) -> Claim:
        return Claim(context, self, self._calls)

    def enrol(self, partition: object, subgraph: int, key: str) -> ShapeHistory:
        return ShapeHistory()

    def take_idle(self, graph: Graph) -> None:
        return None

    def acquire(self, graph: Graph) -> NoReturn:
        self.graphs.append(graph)
        raise Declined("the model is only being planned")


def graphs_for(
    model: Path | bytes, device: DeviceInfo, options: Options | None = None, shapes: Sequence[Shape] = ()
) -> Imported:
    """Imports the partitions that `allocate_tensors` reaches, with the first inputs resized to `shapes`."""
    collector = _Collector(device, options or Options())
    interpreter = Interpreter(
        model_content=model.read_bytes() if isinstance(model, Path) else model,
        experimental_delegates=[collector],
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )
    for detail, shape in zip(interpreter.get_input_details(), shapes, strict=False):
        interpreter.resize_tensor_input(detail["index"], shape)
    interpreter.allocate_tensors()
    return Imported(collector.graphs, interpreter)


def plans_for(
    model: Path | bytes, device: DeviceInfo, options: Options | None = None, shapes: Sequence[Shape] = ()
) -> Planned:
    """Returns the plans that `device` itself would run with `tuning=fast`."""
    options = options or Options()
    imported = graphs_for(model, device, options, shapes)
    plans = [compile_graph(graph, device, options) for graph in imported.graphs]
    return Planned(plans, imported)
