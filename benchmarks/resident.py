"""Times a model through `litecl.Model`: from NumPy to NumPy, with resident tensors, and as a stream."""

import itertools
import statistics
import time
from collections.abc import Callable

import numpy as np

import litecl
from litecl.devtools import models

_BACK_TO_BACK = 50


def median_ms(call, seconds):
    return statistics.median(models.time_calls(call, seconds))


def alone_and_back_to_back(
    enqueue: Callable[[], object], run_and_wait: Callable[[], object], seconds: float
) -> dict[str, float]:
    """Times one run with its wait, and a run among many that are waited for once, for `seconds` each."""

    def back_to_back() -> None:
        for _ in range(_BACK_TO_BACK - 1):
            enqueue()
        run_and_wait()

    return {
        "resident_ms": median_ms(run_and_wait, seconds),
        "back_to_back_ms": statistics.median(models.time_calls(back_to_back, seconds, 3)) / _BACK_TO_BACK,
    }


def pinned(arrays):
    copies = [litecl.empty_pinned(x.shape, x.dtype) for x in arrays]
    for copy, array in zip(copies, arrays, strict=True):
        copy[...] = array
    return copies


def as_given(values):
    """Returns inputs as a user would give them: a lone one by itself."""
    return values[0] if len(values) == 1 else tuple(values)


def frames_per_second(model, inputs, seconds):
    """Streams one input again and again, and reads every output on the host."""
    frames = model.stream(itertools.repeat(inputs))
    for budget in (seconds / 4, seconds):
        count, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < budget or count < 20:
            count += bool([np.asarray(x) for x in next(frames)])
    frames.close()
    return count / elapsed


def measure(path, options, inputs, expected, device_ms, seconds):
    """Returns the figures, and whether every path gave the bits of `expected`."""
    with litecl.Model(path, **options) as model:
        given, held = as_given(inputs), as_given(pinned(inputs))
        tensors = as_given([litecl.Tensor(x, device=options.get("device")) for x in inputs])

        model.run(given)
        litecl.wait_for_builds(model)

        def first_runs():
            """Yields the results of each path, each from the first state."""
            for start in (model.run, lambda x: next(model.stream([x]))):
                for values in (given, held, tensors):
                    model.reset_state()
                    yield start(values)

        return {
            "same_bits": all(
                [x.numpy().tobytes() for x in run] == [x.tobytes() for x in expected] for run in first_runs()
            ),
            "run_ms": median_ms(lambda: [np.asarray(x) for x in model.run(given)], seconds),
            **alone_and_back_to_back(
                lambda: model.run(tensors), lambda: model.run(tensors)[0].wait(), seconds / 2
            ),
            "device_ms": device_ms,
            "stream_per_s": frames_per_second(model, given, seconds / 2),
            "pinned_stream_per_s": frames_per_second(model, held, seconds / 2),
        }
