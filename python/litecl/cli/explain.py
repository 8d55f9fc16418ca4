"""`litecl explain`"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table

from litecl.cli.description import Description, describe, distinctly_named, operators
from litecl.cli.inputs import Files, Shapes, inputs_for
from litecl.cli.output import Outcome, cause, counted, require_writable, say, shape_text, shortened, table
from litecl.cli.page import write_page
from litecl.cli.trial import Given, Model, Trial, require_model
from litecl.reporting import Refusal


def explain(
    given: Given,
    model: Model,
    files: Files = None,
    shapes: Shapes = None,
    memory: Annotated[bool, typer.Option("--memory", help="Also list where each tensor lies.")] = False,
    source: Annotated[
        Path | None, typer.Option(help="Write each partition's OpenCL C into this folder.", metavar="FOLDER")
    ] = None,
    html: Annotated[
        Path | None, typer.Option(help="Write a page with the layers and the arena.", metavar="FILE")
    ] = None,
) -> Outcome:
    """Show what is delegated, what is declined and why, the kernels that run and the memory that they use."""
    require_model(model)
    if html:
        require_writable(html, model)
    inputs = inputs_for(model, files, shapes)
    if source:
        source.mkdir(parents=True, exist_ok=True)
    with distinctly_named(model) as named:
        trial = Trial(named, given)
    try:
        trial.build(inputs)
    except RuntimeError as error:
        if "unresolved custom op" not in str(error):
            raise
        say(f"the host cannot run this model: {cause(error)}")

    descriptions = list(map(describe, trial.partitions))
    plans = [part.executable.plan for part in trial.prepared]
    launches = sum(len(plan.launches) for plan in plans)
    storages = sum((Counter(plan.storages) for plan in plans), Counter[str]())
    arena_bytes = sum(plan.arena_bytes for plan in plans)
    facts = {
        **trial.facts(),
        "declined": trial.declined,
        "partitions": len(descriptions),
        "launches": launches,
        "storages": storages,
        "arena_bytes": arena_bytes,
        "plans": descriptions,
    }
    totals = [
        f"Launches: {launches:,} in {counted(len(plans), 'partition')}",
        f"Tensors: {', '.join(f'{count:,} in {kind}' for kind, count in storages.items())}",
        f"Arena: {arena_bytes:,} bytes for intermediates",
    ] * bool(plans)
    declined = _declined(trial.declined)

    text: list[str | Table] = [*trial.text()]
    if declined:
        text.append(table(("Declined", "Reason", "Nodes"), declined))
    for number, description in enumerate(descriptions, 1):
        text += _partition(number, description, memory)
    text += totals
    for number, part in enumerate(trial.partitions, 1):
        if source and part.prepared:
            (path := source / f"partition-{number}.cl").write_text(part.prepared.executable.plan.source)
            text.append(f"Wrote {path}")
    if html:
        write_page(html, model.name, [*trial.text(), *totals], declined, descriptions)
        text.append(f"Wrote {html}")
    return Outcome(facts, text)


def _declined(refusals: Sequence[Refusal]) -> list[tuple[str, str, str]]:
    nodes = defaultdict(list)
    for refusal in refusals:
        nodes[refusal.operator, refusal.reason].append(str(refusal.node))
    return [(operator, reason, ", ".join(numbers)) for (operator, reason), numbers in nodes.items()]


def _partition(number: int, found: Description | None, memory: bool) -> Iterator[str | Table]:
    if not found:
        yield f"Partition {number} has no plan: the host did not reach it"
        return
    yield f"Partition {number}: {found.work}"
    rows = [
        (
            "" if position and x.launch == found.kernels[position - 1].launch else x.launch,
            x.kernel,
            operators(x),
            shape_text(x.shape),
            shortened(x.tensor),
        )
        for position, x in enumerate(found.kernels)
    ]
    yield table(("Launch", "Kernel", "Computes", "Shape", "Tensor"), rows)
    yield f"Memory: {found.memory}"
    if memory and found.tensors:
        places = [
            (x.buffer or "image", f"{x.offset:,}", f"{x.bytes:,}", x.first, x.last, shortened(x.tensor))
            for x in found.tensors
        ]
        yield table(("Buffer", "Offset", "Bytes", f"First {found.time_unit}", "Last", "Tensor"), places)
