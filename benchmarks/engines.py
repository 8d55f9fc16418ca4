"""Times one engine on one model. compare.py starts this once for each pair, so that none disturbs another.

usage: engines.py ENGINE MODEL FOLDER SECONDS [OPTION=VALUE ...]
Reads FOLDER/inputs.npz, and writes FOLDER/outputs.npz and FOLDER/result.json.
"""

import json
import resource
import statistics
import sys
import time
from pathlib import Path

import numpy as np

from litecl.cli import models


def open_litecl(model, options):
    import litecl

    delegate = litecl.load_delegate(**options)
    run = models.runner(models.delegated(model, delegate))
    inside = delegate._delegate
    whole = not any(report.declined for report in inside.reports)
    return run, {"device": inside.engine.device.info.name, "whole": whole}


def open_xnnpack(model, options):
    return models.runner(models.xnnpack(model, int(options["threads"]))), {"whole": True}


def open_litert_gpu(model, options):
    from ai_edge_litert.compiled_model import CompiledModel
    from ai_edge_litert.hardware_accelerator import HardwareAccelerator
    from ai_edge_litert.options import GpuOptions, Options

    compiled = CompiledModel.from_file(
        str(model),
        options=Options(
            hardware_accelerators=HardwareAccelerator.GPU | HardwareAccelerator.CPU,
            gpu_options=GpuOptions(enforce_f32=options["precision"] == "fp32"),
        ),
    )
    inputs, outputs = compiled.create_input_buffers(0), compiled.create_output_buffers(0)
    details = [buffer.get_tensor_details() for buffer in outputs]
    layouts = [(int(np.prod(d["shape"])), np.dtype(d["dtype"]).type, d["shape"]) for d in details]

    def run(values):
        for buffer, value in zip(inputs, values, strict=True):
            buffer.write(value)
        compiled.run_by_index(0, inputs, outputs)
        return [
            b.read(size, dtype).reshape(shape)
            for b, (size, dtype, shape) in zip(outputs, layouts, strict=True)
        ]

    return run, {"whole": compiled.is_fully_accelerated()}


ENGINES = {"litecl": open_litecl, "xnnpack": open_xnnpack, "litert-gpu": open_litert_gpu}


def main(engine, model, folder, seconds, *options):
    folder = Path(folder)
    inputs = list(np.load(folder / "inputs.npz").values())
    start = time.perf_counter()
    run, facts = ENGINES[engine](Path(model), dict(option.split("=", 1) for option in options))
    run(inputs)
    first_result = time.perf_counter() - start
    times = models.time_calls(lambda: run(inputs), float(seconds))
    np.savez(folder / "outputs.npz", *run(inputs))
    result = {
        **facts,
        "median_ms": statistics.median(times),
        "p90_ms": float(np.percentile(times, 90)),
        "runs": len(times),
        "first_result_s": first_result,
        "peak_host_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }
    (folder / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
