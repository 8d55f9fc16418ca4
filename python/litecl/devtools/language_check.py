"""Compares a language model's logits with the oracle's, at the start of its context and at the end."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from litecl.devtools import models
from litecl.devtools.accuracy import HALF_BOUND, bound_for, relative_error
from litecl.devtools.language_reference import LanguageReference
from litecl.devtools.language_session import LanguageSession
from litecl.devtools.text import counted
from litecl.devtools.verdict import Verdict, failure, inconclusive, success
from litecl.llm.container import MAIN_ROLE, read_container

ORACLE = "XNNPACK, with real weights"
USUAL_STEPS = 64


@dataclass(frozen=True)
class Steps:
    """Describes the logits of some steps in a row, at the one in which they are worst."""

    name: str
    first_position: int
    last_position: int
    worst_position: int | None  # this and the error are None if no step could be compared
    error: float | None
    bound: float
    ok: bool
    same_top_token: int  # the number of steps in which both rank the same token first
    not_compared: int  # the number of steps in which the oracle's logits are all NaN
    uninformative: bool  # whether the oracle's logits are constant or not finite in every step


def compare(path: Path, session: LanguageSession, steps: int) -> list[Steps]:
    """Feeds both the same seeded ids, and compares each of the early and of the late steps by itself."""
    decoder, parts = session.decoder, read_container(path).models
    context, bound = decoder.context_length, bound_for(session.options.precision)
    generator, found = np.random.default_rng(0), []
    if on_cpu := _products_on_cpu(session):
        bound = HALF_BOUND
    with models.muted():
        reference = LanguageReference(parts[MAIN_ROLE], parts.get("embedder"), on_cpu)
    for name, length in (("early", min(steps + steps // 2, context)), ("late", context)):
        ids = generator.integers(decoder.vocabulary, size=length).tolist()
        with models.muted():
            expected = reference.logits(ids, steps)
        logits = np.asarray(decoder.logits(ids, steps), np.float32)
        # The oracle also computes padding, whose fully masked rows can put NaNs into its cache.
        compared = ~np.isnan(expected).all(axis=1)
        positions = np.arange(length - steps, length)[compared].tolist()
        logits, expected = logits[compared], expected[compared]
        errors = dict(zip(positions, map(relative_error, logits, expected), strict=True))
        varied = (expected != expected[:, :1]).any(axis=1)
        found.append(
            Steps(
                name=name,
                first_position=length - steps,
                last_position=length - 1,
                worst_position=max(errors, key=errors.__getitem__, default=None),
                error=max(errors.values(), default=None),
                bound=bound,
                ok=all(error <= bound for error in errors.values()),
                same_top_token=int(np.count_nonzero(logits.argmax(axis=1) == expected.argmax(axis=1))),
                not_compared=steps - len(errors),
                uninformative=not (varied & np.isfinite(expected).any(axis=1)).any(),
            )
        )
    return found


def judge(session: LanguageSession, outputs: list[Steps]) -> Verdict:
    if wrong := [x.name for x in outputs if not x.ok]:
        return failure(session.options.precision, f"the {' and the '.join(wrong)} steps", [])
    if not session.delegated_nodes:
        return inconclusive("This compares the CPU with itself. `litecl explain` says why.", [])
    if _products_on_cpu(session):
        return inconclusive(
            "The CPU runs some products and may round their inputs, so the bound is wide.", []
        )
    if count := sum(x.not_compared for x in outputs):
        return inconclusive(f"The oracle's logits are all NaN in {counted(count, 'step')}.", [])
    if all(x.uninformative for x in outputs):
        return inconclusive("The oracle's logits are constant or not finite.", [])
    return success([])


def _products_on_cpu(session: LanguageSession) -> set[tuple[int, int]]:
    return {(x.subgraph, x.node) for x in session.declined if x.operator == "FULLY_CONNECTED"}
