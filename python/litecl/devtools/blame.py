"""Says whether the model, its inputs or litecl made a run fail."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from litecl.devtools import models
from litecl.devtools.signatures import Call, run_calls
from litecl.devtools.text import FORESEEN, cause, shape_text
from litecl.errors import LiteclError


@contextlib.contextmanager
def blamed(model: Path, calls: Sequence[Call], suspect: str = "litecl") -> Iterator[None]:
    """Rewords a failure of these calls. It is the suspect's if the host's own kernels can run them."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        for count, call in enumerate(calls, 1):
            if failure := _failure(model, calls[:count]):
                raise LiteclError(f"{_culprit(model, call, failure)}: {cause(failure)}") from None
        raise LiteclError(
            f"{suspect} is at fault, since the host's own kernels run this model: {cause(error)}"
        ) from None


def _failure(model: Path, calls: Sequence[Call]) -> Exception | None:
    try:
        with models.muted():
            run_calls(models.on_cpu(model), calls)
    except FORESEEN as error:
        return error
    return None


def _culprit(model: Path, call: Call, failure: Exception) -> str:
    if models.lacks_operator(failure):
        return "the model is at fault, since it has an operator that the host lacks"
    inputs, random = call.signature.inputs, np.random.default_rng(0)
    subject = f"signature {call.signature.name}" if call.signature.subgraph else "the model"
    noise = [
        models.sample(value.shape, x.dtype, random) for x, value in zip(inputs, call.values, strict=True)
    ]
    files = ", ".join(dict.fromkeys(filter(None, call.sources)))
    if files and not _failure(model, [replace(call, values=noise)]):
        return f"the values in {files} are at fault, since {subject} fails on them on the CPU too"
    resized = [
        f"{x.name} as {shape_text(value.shape)} from {source or '--shape'} (declared {shape_text(x.shape)})"
        for x, value, source in zip(inputs, call.values, call.sources, strict=True)
        if value.shape != x.shape
    ]
    if resized:
        return f"the shapes are at fault, since the CPU too cannot run {subject} with {', '.join(resized)}"
    advice = "" if files else "; if it needs real values, give them with --input"
    return f"the model is at fault, since the CPU too cannot run {subject} on {files or 'noise'}{advice}"
