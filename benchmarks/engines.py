"""Times one engine on one model. compare.py starts this once for each pair, so that none disturbs another.

usage: engines.py ENGINE MODEL FOLDER SECONDS [OPTION=VALUE ...]
Reads FOLDER/inputs.npz, and writes FOLDER/outputs.npz and FOLDER/result.json. With 0 seconds it stops after
the first result. With cue=1 it prints READY and waits for a line before it times anything. With
first_outputs=1, for a model with state, the outputs are those of the first run and not of the last. With
early=1 it compiles before its cue, and litecl is not timed through `Model`.
"""

import json
import logging
import re
import statistics
import sys
import time
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path

import numpy as np

from litecl.devtools import models

READY = "ready to be timed"


def open_litecl(model, options):
    import litecl

    delegate = litecl.load_delegate(**options)
    run = models.runner(models.delegated(model, delegate))
    inside = delegate._delegate
    whole = not any(report.declined for report in inside.reports)
    run.settle = partial(litecl.wait_for_builds, delegate)
    run.delegate = inside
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


def memory_mib(kind="VmHWM"):
    """Returns this process's peak resident memory, or None if Linux does not report it.

    It avoids getrusage, whose figure starts at the parent's.
    """
    found = re.search(rf"{kind}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(found[1]) / 1024 if found else None


def device_ms(delegation):
    return 1e3 * sum(sum(part.executable.time_launches(30)) for part in delegation.prepared)


def through_model(model, options, inputs, seconds):
    import resident
    from litecl.devtools.session import Session

    session = Session(model, options)
    expected = models.runner(session.interpreter)(inputs)
    return resident.measure(model, options, inputs, expected, device_ms(session), seconds)


def cued() -> bool:
    """Tells the parent that this process is ready, and waits for its turn. False if the parent is gone."""
    print(f"\n{READY}", flush=True)
    return bool(sys.stdin.readline())


def main(engine, model, folder, seconds, *settings):
    folder, options = Path(folder), dict(setting.split("=", 1) for setting in settings)
    inputs, on_cue = list(np.load(folder / "inputs.npz").values()), options.pop("cue", None)
    keeps_first, early = options.pop("first_outputs", None), options.pop("early", None)
    logging.getLogger("litecl").addHandler(log := BufferingHandler(sys.maxsize))
    if engine == "torch":  # it compiles for a minute, so its time to a first result is not compared
        from torch_peer import open_torch

        shared = Path(options.pop("shared"))
        run, result = open_torch(sample=inputs[0], shared=shared, **options)
    if on_cue and not early and not cued():
        return
    if engine != "torch":
        start = time.perf_counter()
        run, result = ENGINES[engine](Path(model), options)
        first = run(inputs)
        result["first_result_s"] = None if early else time.perf_counter() - start
        getattr(run, "settle", bool)()  # litecl's final plan is the one that is timed, and cached
    if on_cue and early and not cued():
        return
    if float(seconds):
        times = models.time_calls(lambda: run(inputs), float(seconds))
        np.savez(folder / "outputs.npz", *(first if keeps_first else run(inputs)))
        result |= {
            "median_ms": statistics.median(times),
            "p90_ms": float(np.percentile(times, 90)),
            "runs": len(times),
            "peak_host_mib": memory_mib(),
        }
        if engine == "litecl" and early:
            from litecl.devtools.session import Delegation

            result["device_ms"] = device_ms(Delegation(run.delegate))
        elif engine == "litecl":
            result["model"] = through_model(Path(model), options, inputs, float(seconds))
    result["warnings"] = [record.getMessage() for record in log.buffer]
    (folder / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
