"""Times a model under litecl at several batch sizes, and checks each result against XNNPACK's."""

import argparse
import json
import multiprocessing
import statistics
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from litecl.devtools import models
from litecl.devtools.accuracy import FP32_BOUND, HALF_BOUND, relative_error
from litecl.devtools.session import Session
from litecl.devtools.timeline import timeline
from litecl.plan import Weight

COLUMNS = {
    "batch": ("Batch", "d"),
    "wall_ms": ("Wall ms", ".3f"),
    "device_ms": ("Device ms", ".3f"),
    "tflops": ("TFLOP/s of device time", ".1f"),
    "activation_mib": ("Activations MiB", ".1f"),
    "weight_mib": ("Weights MiB", ".1f"),
    "launches": ("Launches", "d"),
    "error": ("Error against XNNPACK", ".0e"),
}


def resized(interpreter: object, batch: int) -> object:
    for detail in interpreter.get_input_details():
        interpreter.resize_tensor_input(detail["index"], [batch, *detail["shape"][1:]])
    return interpreter


def measure(arguments: argparse.Namespace, batch: int, ready: object, alone: object) -> dict:
    """Checks and times one batch size. All sizes compile at once, and are then timed one at a time."""
    try:
        options = {"precision": arguments.precision, "fallback": "error"}
        session = Session(
            arguments.model, options | dict(option.split("=", 1) for option in arguments.option)
        )
        run = models.runner(resized(session.interpreter, batch))
        inputs = models.sample_inputs(session.interpreter)
        outputs = run(inputs)
        expected = models.runner(resized(models.xnnpack(arguments.model, 4), batch))(inputs)
    except BaseException:
        ready.abort()
        raise
    ready.wait()
    with alone:
        wall = statistics.median(models.time_calls(lambda: run(inputs), arguments.seconds))
        parts = session.prepared
        device = sum(timeline(session.engine, x.graph, x.executable, by_layer=False).seconds for x in parts)
    plans = [part.executable.plan for part in parts]
    steps = [step for plan in plans for launch in plan.launches for step in launch.steps]
    operations = 2 * sum(step.op_counts.operations for step in steps if step.op_counts)
    weights = {x.key: x for plan in plans for x in plan.arguments if isinstance(x, Weight)}
    return {
        "device": session.device.name,
        "batch": batch,
        "wall_ms": wall,
        "device_ms": device * 1e3,
        "gflop": operations / 1e9,
        "tflops": operations / device / 1e12,
        "activation_mib": sum(plan.activation_bytes for plan in plans) / 2**20,
        "weight_mib": sum(x.tensor.size * x.dtype.itemsize for x in weights.values()) / 2**20,
        "launches": sum(len(plan.launches) for plan in plans),
        "error": min(max(map(relative_error, outputs, expected)), sys.float_info.max),
    }


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a float model whose inputs' first axis can be resized")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 10, 32])
    parser.add_argument("--precision", default="fp32", choices=("fp32", "mixed", "fp16"))
    parser.add_argument("--option", action="append", default=[], metavar="NAME=VALUE", help="for litecl")
    parser.add_argument("--seconds", type=float, default=0.5, help="of timed calls for each batch")
    parser.add_argument("--output", type=Path, help="a JSON file to write")
    arguments = parser.parse_args()

    count, context = len(arguments.batches), multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(count, context) as pool:
        ready, alone = manager.Barrier(count), manager.Lock()
        futures = [pool.submit(measure, arguments, batch, ready, alone) for batch in arguments.batches]
        for failure in [future.exception() for future in futures]:
            if failure and not isinstance(failure, threading.BrokenBarrierError):
                raise failure
        rows = [future.result() for future in futures]

    print(f"{arguments.model.stem}, {rows[0]['device']}, {arguments.precision}\n")
    print(f"| {' | '.join(title for title, _ in COLUMNS.values())} |\n|{' --- |' * len(COLUMNS)}")
    for row in rows:
        print(f"| {' | '.join(format(row[key], form) for key, (_, form) in COLUMNS.items())} |")
    if arguments.output:
        arguments.output.write_text(json.dumps({"precision": arguments.precision, "batches": rows}, indent=1))
    bound = FP32_BOUND if arguments.precision == "fp32" else HALF_BOUND
    return not all(row["error"] <= bound for row in rows)


if __name__ == "__main__":
    sys.exit(main())
