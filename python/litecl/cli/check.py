"""`litecl check`"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from litecl.cli import divergence, models
from litecl.cli.accuracy import Oracle
from litecl.cli.inputs import Files, Shapes, inputs_for, split
from litecl.cli.output import FORESEEN, Outcome, cause, require_writable, table
from litecl.cli.trial import Given, Model, Trial, require_model
from litecl.errors import LiteclError
from litecl.graph.tensor import Array

DISAGREEMENT = "the result does not agree with the CPU's"


@dataclass(frozen=True)
class Agreement:
    name: str
    error: float
    bound: float
    ok: bool


def compare(trial: Trial, outputs: Sequence[Array], oracle: Oracle) -> list[Agreement]:
    names = [detail["name"] for detail in trial.interpreter.get_output_details()]
    rows = zip(names, oracle.errors(outputs), oracle.bounds(trial.options.precision), strict=True)
    return [Agreement(name, error, bound, error <= bound) for name, error, bound in rows]


def check(
    given: Given,
    model: Model,
    files: Files = None,
    shapes: Shapes = None,
    photo: Annotated[Path | None, typer.Option(help="A picture to feed instead of noise.")] = None,
    repro: Annotated[
        Path | None,
        typer.Option(help="If outputs disagree, write the first node that does as a model.", metavar="FILE"),
    ] = None,
) -> Outcome:
    """Compare a model's outputs with the CPU's."""
    require_model(model)
    if repro and repro.suffix != ".tflite":
        raise LiteclError(f"--repro needs a name that ends in .tflite, not {repro}")
    sources = [model, *(Path(file) for _, file in map(split, files or []))]
    for path in (repro, repro.with_suffix(".npz")) if repro else ():
        require_writable(path, *sources)
    inputs = inputs_for(model, files, shapes, photo)
    oracle = Oracle.ask(model, inputs)
    # Declined nodes run on the oracle's own kernels, so that any difference is litecl's.
    trial = Trial(model, given, rest_on_reference=oracle.name != "XNNPACK")
    outputs = compare(trial, models.runner(trial.interpreter, inputs)(inputs), oracle)
    ok = all(output.ok for output in outputs)

    rows = [(x.name, f"{x.error:.1e}", f"{x.bound:.1e}", "ok" if x.ok else "OUT OF BOUNDS") for x in outputs]
    text = [*trial.text(), f"Oracle: {oracle.name}"]
    if not trial.delegated_nodes:
        text.append("This compares the CPU with itself. `litecl explain` says why.")
    listing = table(("Output", "Error", "Bound", "Result"), rows)
    facts = {**trial.facts(), "oracle": oracle.name, "outputs": outputs, "ok": ok, "divergence": None}
    if ok:
        return Outcome(facts, [*text, listing])
    try:
        found = divergence.find(model, inputs, given, repro)
    except FORESEEN as error:  # the verdict stands all the same
        findings = [f"The first node that diverges could not be found: {cause(error)}"]
    else:
        facts["divergence"], findings = found, found.text()
    return Outcome(facts, [*text, listing, *findings], DISAGREEMENT)
