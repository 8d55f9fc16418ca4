"""Runs calls to a model under litecl and under the oracle, and compares their outputs."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from litecl.devtools import model_file, models, ranking
from litecl.devtools.accuracy import HALF_BOUND, Oracle, bound_for
from litecl.devtools.agreement import Measure, measure
from litecl.devtools.blame import blamed
from litecl.devtools.provenance import provenance
from litecl.devtools.session import GivenOptions, Session
from litecl.devtools.signatures import Call, Signature, run_calls
from litecl.ir.tensor import Array, Shape

_RANDOM = ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL")


@dataclass(frozen=True)
class Agreement:
    """Describes one output, at the step and in the part in which it is worst."""

    name: str
    error: float
    bound: float
    ok: bool
    signature: str
    shape: Shape
    step: int
    part: str | None
    delegated: bool  # whether it depends on a node that litecl ran
    uninformative: str | None  # why the oracle's values prove little, such as "all zero"
    reordered: bool  # whether rows of nearly equal score were matched up
    coarse: bool  # whether a dynamic-range layer on the CPU raised its bound


class Comparison:
    """Runs the calls under litecl and under the oracle, and holds the outputs of both."""

    def __init__(self, model: Path, calls: Sequence[Call], given: GivenOptions) -> None:
        self.calls = calls
        self.model = model_file.unpack(model.read_bytes())
        # Declined nodes run on the oracle's own kernels, so that any difference is litecl's.
        self.session = Session(model, given, rest_on_reference=models.reference_suffices(model))
        with blamed(model, calls):
            self.results = run_calls(self.session.interpreter, calls)
        self.on_cpu = {(refusal.subgraph, refusal.node) for refusal in self.session.declined}
        with blamed(model, calls, "the oracle"), models.muted():
            self.oracles = Oracle.for_calls(model, calls, self.on_cpu)

    def agreements(self) -> list[Agreement]:
        signatures = dict.fromkeys(call.signature for call in self.calls)
        return [agreement for signature in signatures for agreement in self._agreements(signature)]

    def bounds(self, signature: Signature) -> list[float]:
        """Returns each output's widest bound, before any allowance for XNNPACK's own error."""
        coarse = provenance(self.model, signature.subgraph, self.on_cpu).coarse
        usual = bound_for(self.session.options.precision)
        return [HALF_BOUND if index in coarse else usual for index in signature.output_tensors]

    def _agreements(self, signature: Signature) -> Iterator[Agreement]:
        steps = [number for number, call in enumerate(self.calls) if call.signature is signature]
        usual = [bound_for(self.session.options.precision)] * len(signature.outputs)
        strict = lenient = [self._measures(self.results[step], self.oracles[step], usual) for step in steps]
        if (bounds := self.bounds(signature)) != usual:
            lenient = [self._measures(self.results[step], self.oracles[step], bounds) for step in steps]
        from_litecl = provenance(self.model, signature.subgraph, self.on_cpu).from_litecl
        for number, name in enumerate(signature.outputs):
            coarse = bounds[number] > usual[number] and not all(x[number][0].ok for x in strict)
            history = [measures[number] for measures in (lenient if coarse else strict)]
            worst = max(range(len(steps)), key=lambda step: history[step][0].severity)
            at = next((step for step, (found, _) in enumerate(history) if not found.ok), worst)
            found, expected = history[at][0], [self.oracles[step].outputs[number] for step in steps]
            yield Agreement(
                name=name,
                error=found.error,
                bound=found.bound,
                ok=found.ok,
                signature=signature.name,
                shape=expected[at].shape,
                step=self.calls[steps[at]].step,
                part=found.part,
                delegated=signature.output_tensors[number] in from_litecl,
                uninformative=_uninformative(expected),
                reordered=any(reordered for _, reordered in history),
                coarse=coarse,
            )

    def _measures(
        self, outputs: Sequence[Array], oracle: Oracle, bounds: Sequence[float]
    ) -> list[tuple[Measure, bool]]:
        """Returns each output's measure, and whether its rows were reordered."""
        ours, peers = outputs, oracle.xnnpack_outputs
        if outputs and model_file.operators_in(self.model) & ranking.OPERATORS:
            ours = ranking.aligned(outputs, oracle.outputs, max(bounds))
            peers = peers and ranking.aligned(peers, oracle.outputs, max(bounds))
        return [
            (
                measure(ours[number], expected, peers[number] if peers else None, bounds[number]),
                ours[number].tobytes() != outputs[number].tobytes(),
            )
            for number, expected in enumerate(oracle.outputs)
        ]


def _uninformative(steps: Sequence[Array]) -> str | None:
    values = np.concatenate([x.ravel() for x in steps])
    if not values.size:
        return "empty"
    if values.dtype.kind in "fc":
        if not np.isfinite(values).any():
            return "all NaN" if np.isnan(values).all() else "all infinite or NaN"
        if lost := [number for number, x in enumerate(steps, 1) if x.size and np.isnan(x).all()]:
            return f"all NaN at step {lost[0]}"  # as when a state has overflowed
    if (values != values[0]).any():
        return None
    if values.dtype.kind in "biufc" and not values[0]:
        return "all zero"
    return "constant" if values.size > 1 else None


@contextlib.contextmanager
def repeatable(path: Path) -> Iterator[Path]:
    """Yields the model, or a copy whose random operators have seeds, so that two runs can agree."""
    model = model_file.unpack(path.read_bytes())
    if not (unseeded := [node for node in model_file.nodes_of(model) if _is_unseeded(model, node)]):
        del model
        yield path
        return
    for seed, node in enumerate(unseeded, 1):
        node.builtinOptionsType = schema.BuiltinOptions.RandomOptions
        node.builtinOptions = schema.RandomOptionsT(seed=seed, seed2=seed)
    with tempfile.TemporaryDirectory() as folder:
        (copy := Path(folder) / path.name).write_bytes(model_file.pack(model))
        yield copy


def _is_unseeded(model: Any, node: Any) -> bool:
    options = node.builtinOptions
    return model_file.operator_of(model, node) in _RANDOM and not (
        options and (options.seed or options.seed2)
    )
