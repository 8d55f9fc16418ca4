"""`litecl bench`"""

from __future__ import annotations

import math
import os
import time
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from litecl.cli import layers, models
from litecl.cli.inputs import Files, Shapes, inputs_for
from litecl.cli.output import Outcome, counted, require_writable, table
from litecl.cli.trace import write_trace
from litecl.cli.trial import Given, Model, Trial, require_model
from litecl.errors import LiteclError
from litecl.graph.tensor import Array
from litecl.runtime.ceilings import measure_ceilings
from litecl.runtime.profile import timeline


@dataclass(frozen=True)
class Timing:
    first_result_ms: float
    median_ms: float
    p10_ms: float
    p90_ms: float
    runs: int


def measure(interpreter: Any, inputs: Sequence[Array], since: float, seconds: float) -> Timing:
    """Times an interpreter that began to be made at `since`, with the copies in and out."""
    run = models.runner(interpreter, inputs)
    run(inputs)
    first = (time.perf_counter() - since) * 1e3
    times = models.time_calls(lambda: run(inputs), seconds)
    median, low, high = map(float, np.percentile(times, (50, 10, 90)))
    return Timing(first, median, low, high, len(times))


def bench(
    given: Given,
    model: Model,
    files: Files = None,
    shapes: Shapes = None,
    seconds: Annotated[float, typer.Option(help="How long to time each of the two.")] = 2.0,
    threads: Annotated[
        int | None, typer.Option(min=1, max=1024, help="For XNNPACK.", show_default="one for each core")
    ] = None,
    profile: Annotated[
        bool, typer.Option("--profile", help="Also time each layer against its floor.")
    ] = False,
    trace: Annotated[
        Path | None,
        typer.Option(help="Write the profile as a JSON file that Perfetto opens.", metavar="FILE"),
    ] = None,
) -> Outcome:
    """Time a model under litecl and under XNNPACK."""
    if not 0 < seconds < math.inf:
        raise LiteclError(f"--seconds cannot be {seconds}: use a number above 0")
    require_model(model)
    if trace:
        require_writable(trace, model)
    threads = threads or len(os.sched_getaffinity(0))
    inputs = inputs_for(model, files, shapes)

    start = time.perf_counter()
    trial = Trial(model, given)
    ours = measure(trial.interpreter, inputs, start, seconds)
    profiled = _profile(trial, trace) if profile or trace else Outcome({}, [])
    start = time.perf_counter()  # XNNPACK goes last, because its threads spin when they are idle
    theirs = measure(models.xnnpack(model, threads), inputs, start, seconds)
    speedup = theirs.median_ms / ours.median_ms

    timings = {"litecl": ours, f"XNNPACK, {counted(threads, 'thread')}": theirs}
    rows = [
        (name, *(f"{ms:.3f} ms" for ms in astuple(timing)[:-1]), timing.runs)
        for name, timing in timings.items()
    ]
    return Outcome(
        {
            **trial.facts(),
            "litecl": ours,
            "xnnpack": theirs,
            "threads": threads,
            "speedup": speedup,
            **profiled.facts,
        },
        [
            *trial.text(),
            *profiled.text,
            table(("", "First result", "Median", "10%", "90%", "Runs"), rows),
            f"litecl is {speedup:.2f} times as fast as XNNPACK."
            if trial.delegated_nodes
            else "Both rows time the CPU. `litecl explain` says why.",
        ],
    )


def _profile(trial: Trial, trace: Path | None) -> Outcome:
    timelines = [timeline(trial.engine, part.graph, part.executable) for part in trial.prepared]
    ceilings = measure_ceilings(trial.engine.device)
    profiles = [layers.profile(found, ceilings, trial.options.precision) for found in timelines]
    text = layers.text(profiles, ceilings)
    if trace:
        write_trace(timelines, trace)
        text.append(f"Wrote {trace}")
    return Outcome({"profile": {"ceilings": ceilings, "partitions": profiles}}, text)
