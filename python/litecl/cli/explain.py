"""`litecl explain`"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from rich.table import Table

from litecl.cli import models
from litecl.cli.output import Outcome, cause, counted, say, shape_text, table
from litecl.cli.trial import Given, Model, Trial, require_model
from litecl.host.claim import Refusal
from litecl.plan import Plan


def explain(given: Given, model: Model) -> Outcome:
    """Show what is delegated, what is declined and why, and the launches that run."""
    require_model(model)
    trial = Trial(model, given)
    partitions = trial.partitions
    try:
        run = models.runner(trial.interpreter)
        if not all(part.prepared for part in partitions):  # behind a dynamic tensor, hosts prepare in invoke
            run(models.sample_inputs(trial.interpreter))
    except RuntimeError as error:
        if "unresolved custom op" not in str(error):
            raise
        say(f"the host cannot run this model: {cause(error)}")

    plans = [part.prepared.executable.plan for part in partitions if part.prepared]
    launches = sum(len(plan.launches) for plan in plans)
    storages = sum((Counter(plan.storages) for plan in plans), Counter[str]())
    arena_bytes = sum(plan.arena_bytes for plan in plans)
    facts = {
        **trial.facts(),
        "declined": trial.declined,
        "partitions": len(partitions),
        "launches": launches,
        "storages": storages,
        "arena_bytes": arena_bytes,
    }

    text: list[str | Table] = [*trial.text()]
    if trial.declined:
        text.append(_declined(trial.declined))
    for number, part in enumerate(partitions, 1):
        text.append(
            f"Partition {number}" + ("" if part.prepared else " has no plan: the host did not reach it")
        )
        if part.prepared:
            text.append(_launches(part.prepared.executable.plan))
    if plans:
        text += [
            f"Launches: {launches:,} in {counted(len(plans), 'partition')}",
            f"Tensors: {', '.join(f'{count:,} in {kind}' for kind, count in storages.items())}",
            f"Arena: {arena_bytes:,} bytes for intermediates",
        ]
    return Outcome(facts, text)


def _declined(refusals: Sequence[Refusal]) -> Table:
    nodes = defaultdict(list)
    for refusal in refusals:
        nodes[refusal.operator, refusal.reason].append(str(refusal.node))
    rows = [(operator, reason, ", ".join(numbers)) for (operator, reason), numbers in nodes.items()]
    return table(("Declined", "Reason", "Nodes"), rows)


def _launches(plan: Plan) -> Table:
    rows = [
        ("" if position else number, step.kernel, shape_text(step.shape), step.tensor)
        for number, launch in enumerate(plan.launches, 1)
        for position, step in enumerate(launch.steps)
    ]
    return table(("Launch", "Kernel", "Shape", "Tensor"), rows)
