"""Times whole inferences as a user sees them: through an interpreter, `Model.run` and `Model.stream`."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from litecl.api.model import Model
from litecl.delegate.delegate import find_delegate
from litecl.devtools import models
from litecl.devtools.text import FORESEEN, cause
from litecl.ir.tensor import Array

_LEAST_FRAMES = 12  # enough to fill a stream's queues


@dataclass(frozen=True)
class Timing:
    first_result_ms: float
    median_ms: float
    p10_ms: float
    p90_ms: float
    runs: int


@dataclass(frozen=True)
class Throughput:
    frames_per_second: float
    frames: int


@dataclass(frozen=True)
class ModelTimes:
    """Holds what could be timed through a `Model`, and the reason for what could not."""

    run: Timing | None
    stream: Throughput | None
    refusal: str | None = None


def measure(
    interpreter: Any, inputs: Sequence[Array], since: float, seconds: float, delegate: object = None
) -> Timing:
    """Times an interpreter with the copies in and out. The first result's time counts from `since`."""
    run = models.runner(interpreter, inputs)
    return _timing(lambda: run(inputs), since, seconds, delegate)


def measure_model(
    path: Path, options: Mapping[str, Any], inputs: Sequence[Array], seconds: float
) -> ModelTimes:
    """Times `Model.run` and then `Model.stream`, from ordinary NumPy arrays to NumPy arrays."""
    item = inputs[0] if len(inputs) == 1 else tuple(inputs)  # a lone array takes the stream's fastest route
    since, run = time.perf_counter(), None
    try:
        with Model(path, **options) as model:
            run = _timing(lambda: [x.numpy() for x in model.run(item)], since, seconds, model)
            _throughput(model, item, seconds / 4)  # to warm up
            return ModelTimes(run, _throughput(model, item, seconds))
    except (*FORESEEN, TypeError) as error:  # an interpreter takes shapes that a Model refuses
        return ModelTimes(run, None, cause(error))


def _throughput(model: Model, item: object, seconds: float) -> Throughput:
    """Streams one item again and again. The time includes filling the queues and draining them."""
    frames, start = 0, time.perf_counter()

    def items() -> Iterator[object]:
        nonlocal frames
        while frames < _LEAST_FRAMES or time.perf_counter() - start < seconds:
            frames += 1
            yield item

    for results in model.stream(items()):
        for tensor in results:
            tensor.numpy()
    return Throughput(frames / (time.perf_counter() - start), frames)


def _timing(call: Callable[[], object], since: float, seconds: float, delegate: object) -> Timing:
    call()
    first = (time.perf_counter() - since) * 1e3
    if delegate:
        find_delegate(delegate).wait_for_builds(None)
    times = models.time_calls(call, seconds)
    median, low, high = map(float, np.percentile(times, (50, 10, 90)))
    return Timing(first, median, low, high, len(times))
