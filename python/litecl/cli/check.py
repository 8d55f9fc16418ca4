"""Implements `litecl check`, which compares outputs with the CPU's and bisects a disagreement."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table

from litecl.cli.arguments import ContextLength, Files, Model, Shapes, refuse_flags
from litecl.cli.listings import declined_table, input_facts, input_lines
from litecl.cli.output import Outcome, require_writable, table
from litecl.devtools import bisect, language_check, model_file
from litecl.devtools.comparison import Agreement, Comparison, repeatable
from litecl.devtools.inputs import calls_for, split
from litecl.devtools.language_session import LanguageSession, is_language_model
from litecl.devtools.session import GivenOptions, require_model
from litecl.devtools.text import FORESEEN, cause, counted, shape_text
from litecl.devtools.verdict import judge
from litecl.errors import LiteclError

DISAGREEMENT = "the result does not agree with the CPU's"
_STEPS_WITH_STATE = 8


def check(
    given: GivenOptions,
    model: Model,
    files: Files = None,
    shapes: Shapes = None,
    photo: Annotated[Path | None, typer.Option(help="A picture to feed instead of noise.")] = None,
    signatures: Annotated[
        list[str] | None,
        typer.Option("--signature", metavar="NAME", help="Compare only this signature. Repeatable."),
    ] = None,
    steps: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="How often to invoke.",
            show_default=f"{language_check.USUAL_STEPS} for .litertlm, {_STEPS_WITH_STATE} with state, or 1",
        ),
    ] = None,
    repro: Annotated[
        Path | None,
        typer.Option(help="If outputs disagree, write the first node that does as a model.", metavar="FILE"),
    ] = None,
    context_length: ContextLength = None,
) -> Outcome:
    """Compare a model's outputs with the CPU's."""
    if is_language_model(model):
        refuse_flags(".litertlm", input=files, shape=shapes, photo=photo, signature=signatures, repro=repro)
        return _check_logits(model, LanguageSession.open(model, given, context_length), steps)
    refuse_flags(".tflite", context_length=context_length)
    require_model(model)
    if repro and repro.suffix != ".tflite":
        raise LiteclError(f"--repro needs a name that ends in .tflite, not {repro}")
    sources = [model, *(Path(file) for _, file in map(split, files or []))]
    for path in (repro, repro.with_suffix(".npz")) if repro else ():
        require_writable(path, *sources)
    steps = steps or (_STEPS_WITH_STATE if model_file.has_state(model_file.unpack(model.read_bytes())) else 1)
    calls = calls_for(model, files, shapes, photo, signatures=signatures or (), steps=steps)
    with repeatable(model) as seeded:
        comparison = Comparison(seeded, calls, given)
    session, oracle, outputs = comparison.session, comparison.oracles[0].name, comparison.agreements()
    verdict = judge(comparison, outputs)

    names = [call.signature.name for call in calls if call.step == 1]
    facts = {
        **session.facts(),
        "declined": session.declined,
        "oracle": oracle,
        "signatures": names,
        "steps": steps,
        "inputs": input_facts(calls),
        "outputs": outputs,
        **asdict(verdict),
        "divergence": None,
    }
    text: list[str | Table] = [
        *session.text(),
        *declined_table(session),
        f"Oracle: {oracle}",
        *input_lines(calls),
        f"Compared: {counted(len(outputs), 'output')} of {counted(len(names), 'signature')}, "
        f"over {counted(steps, 'step')}",
        _listing(outputs, len(names) > 1, steps > 1),
        *verdict.notes,
        verdict.verdict,
    ]
    if verdict.ok:
        return Outcome(facts, text)
    first = min((x for x in outputs if not x.ok), key=lambda x: x.step)
    leading = [call for call in calls if call.signature.name == first.signature and call.step <= first.step]
    try:
        found = bisect.find(comparison.model, leading, given, repro)
    except FORESEEN as error:  # the verdict stands all the same
        findings = [f"The first node that diverges could not be found: {cause(error)}"]
    else:
        facts["divergence"], findings = found, found.text()
    return Outcome(facts, [*text, *findings], DISAGREEMENT)


def _check_logits(model: Path, session: LanguageSession, steps: int | None) -> Outcome:
    steps = min(steps or language_check.USUAL_STEPS, session.decoder.context_length)
    outputs = language_check.compare(model, session, steps)
    verdict, oracle = language_check.judge(session, outputs), language_check.ORACLE
    rows = [
        (
            x.name,
            f"{x.first_position:,} to {x.last_position:,}",
            "-" if x.worst_position is None else f"{x.worst_position:,}",
            "-" if x.error is None else f"{x.error:.1e}",
            f"{x.bound:.1e}",
            f"{x.same_top_token} of {steps - x.not_compared}",
            "OUT OF BOUNDS" if not x.ok else f"{x.not_compared} not compared" if x.not_compared else "ok",
        )
        for x in outputs
    ]
    facts = {"declined": session.declined, "oracle": oracle, "steps": steps, "outputs": outputs}
    return Outcome(
        {**session.facts(), **facts, **asdict(verdict)},
        [
            *session.text(),
            *declined_table(session),
            f"Oracle: {oracle}",
            table(("Steps", "Positions", "Worst", "Error", "Bound", "Same top token", "Result"), rows),
            verdict.verdict,
        ],
        None if verdict.ok else DISAGREEMENT,
    )


def _listing(outputs: Sequence[Agreement], with_signatures: bool, with_steps: bool) -> Table:
    columns = {
        "Signature": [x.signature for x in outputs if with_signatures],
        "Output": [x.name for x in outputs],
        "Shape": [shape_text(x.shape) for x in outputs],
        "Step": [str(x.step) for x in outputs if with_steps],
        "Worst part": [x.part or "all" for x in outputs],
        "Error": [f"{x.error:.1e}" for x in outputs],
        "Bound": [f"{x.bound:.1e}" for x in outputs],
        "Result": ["ok" if x.ok else "OUT OF BOUNDS" for x in outputs],
    }
    shown = {heading: cells for heading, cells in columns.items() if cells}
    return table(list(shown), zip(*shown.values(), strict=True))
