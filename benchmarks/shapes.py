"""Feeds a model inputs of random extents along one axis, and shows what plans and time that costs.

The exit status is 1 if a shape's results change when its own plan arrives, or are not the CPU's.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np

import litecl
from litecl import engine
from litecl.delegate import shapes
from litecl.delegate.delegate import find_delegate
from litecl.devtools import models
from litecl.devtools.accuracy import FP32_BOUND, HALF_BOUND, relative_error

_SECONDS = 0.3


def through_interpreter(interpreter):
    [given], outputs = interpreter.get_input_details(), [x["index"] for x in interpreter.get_output_details()]

    def run(x):
        if x.shape != given.get("last"):
            interpreter.resize_tensor_input(given["index"], x.shape)
            interpreter.allocate_tensors()
            given["last"] = x.shape
        interpreter.set_tensor(given["index"], x)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return run


def opened(path, way, options):
    if way == "Model":
        model = litecl.Model(path, **options)
        return model, lambda x: [y.numpy() for y in model.run(x)]
    delegate = litecl.load_delegate(**options)
    return delegate, through_interpreter(models.delegated(path, delegate))


def ms(run, x):
    start = time.perf_counter()
    run(x)
    return 1e3 * (time.perf_counter() - start)


def steady_ms(run, x):
    return statistics.median(models.time_calls(lambda: run(x), _SECONDS))


def spread(times):
    return f"median {np.median(times):.2f} ms, 99% {np.percentile(times, 99):.2f}, worst {max(times):.2f}"


def feed(owner, run, make, extents):
    """Runs the extents in turn, and prints what new and known ones cost."""
    seen, new, switches = set(), [], []
    with mock.patch.object(engine, "compile_graph", wraps=engine.compile_graph) as planner:
        for extent in extents:
            calls, first = planner.call_count, ms(run, x := make(extent))
            if planner.call_count > calls:
                # The next figures should not show this plan's background build.
                find_delegate(owner).engine.background.wait(None)
                run(x)
            elif extent in seen:
                switches.append(first - min(ms(run, x), ms(run, x)))
            else:
                new.append(first)
            seen.add(extent)
        plans = len({call.args[0].key for call in planner.call_args_list})
    print(f"{len(extents):,} inputs of {len(seen)} extents built {plans} plans")
    print(f"A new extent: {spread(new)}" if new else "No new extent came without a plan")
    print(f"A known one, beyond a repeat: {spread(switches)}" if switches else "No extent came twice")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="one with a single input")
    parser.add_argument("axis", type=int)
    parser.add_argument("most", type=int, help="the largest extent; the least is 1")
    parser.add_argument("--inputs", type=int, default=1000)
    parser.add_argument(
        "--compare", type=int, nargs="*", default=[], help="extents to time against plans of their own"
    )
    parser.add_argument("--through", choices=("interpreter", "Model"), default="interpreter")
    parser.add_argument("--option", action="append", default=[], metavar="NAME=VALUE", help="for litecl")
    arguments = parser.parse_args()
    options, random = dict(x.split("=", 1) for x in arguments.option), np.random.default_rng(0)
    [detail] = (stock := models.xnnpack(arguments.model)).get_input_details()
    shape = [*detail["shape"]]
    shape[arguments.axis] = arguments.most
    largest = models.sample(tuple(shape), np.dtype(detail["dtype"]), random)

    def make(extent):
        return largest.take(range(extent), arguments.axis)

    owner, run = opened(arguments.model, arguments.through, options)
    feed(owner, run, make, random.integers(1, arguments.most + 1, arguments.inputs).tolist())

    wrong, bound = False, FP32_BOUND if options.get("precision", "fp32") == "fp32" else HALF_BOUND
    if arguments.compare:
        print(
            "| Extent | In its range, ms | Specialised | With dynamic_shapes=off | Error |\n"
            + "| --- " * 5
            + "|"
        )
        alone, run_alone = opened(arguments.model, arguments.through, options | {"dynamic_shapes": "off"})
    for x in map(make, arguments.compare):
        with mock.patch.object(shapes, "RUNS_THAT_MAKE_A_STAY", 0):  # which is never
            ranged, before = steady_ms(run, x), run(x)
        run_alone(x)
        litecl.wait_for_builds(owner), litecl.wait_for_builds(alone)
        times = ranged, steady_ms(run, x), steady_ms(run_alone, x)
        error = max(map(relative_error, before, through_interpreter(stock)(x)))
        wrong |= error > bound or [y.tobytes() for y in before] != [y.tobytes() for y in run(x)]
        print(
            f"| {x.shape[arguments.axis]} | {' | '.join(f'{t:.3f}' for t in times)} | {error:.0e} |",
            flush=True,
        )
    return wrong


if __name__ == "__main__":
    sys.exit(main())
