"""`litecl check`"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from litecl.cli import models
from litecl.cli.accuracy import Oracle
from litecl.cli.output import Outcome, table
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
    photo: Annotated[Path | None, typer.Option(help="A picture to feed instead of noise.")] = None,
) -> Outcome:
    """Compare a model's outputs with the CPU's."""
    require_model(model)
    stock = models.xnnpack(model)
    if photo and not any(models.is_image(detail["shape"]) for detail in stock.get_input_details()):
        raise LiteclError(f"--photo needs an input shaped [batch, height, width, 3], and {model} has none")
    inputs = models.sample_inputs(stock, photo)
    oracle = Oracle.ask(model, inputs)
    # Declined nodes run on the oracle's own kernels, so that any difference is litecl's.
    trial = Trial(model, given, rest_on_reference=oracle.name != "XNNPACK")
    outputs = compare(trial, models.runner(trial.interpreter)(inputs), oracle)
    ok = all(output.ok for output in outputs)

    rows = [(x.name, f"{x.error:.1e}", f"{x.bound:.1e}", "ok" if x.ok else "OUT OF BOUNDS") for x in outputs]
    text = [*trial.text(), f"Oracle: {oracle.name}"]
    if not trial.delegated_nodes:
        text.append("This compares the CPU with itself. `litecl explain` says why.")
    facts = {**trial.facts(), "oracle": oracle.name, "outputs": outputs, "ok": ok}
    listing = table(("Output", "Error", "Bound", "Result"), rows)
    return Outcome(facts, [*text, listing], None if ok else DISAGREEMENT)
