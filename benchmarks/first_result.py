"""Is the least program that gets a result from a model. It prints its seconds, imports included.

usage: first_result.py ENGINE MODEL [wait] [OPTION=VALUE ...]
With `wait`, the second figure is the time until litecl's final plan is built.
"""

import sys
import time


def by_interpreter(model, delegates):
    import numpy as np
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model, experimental_delegates=delegates())
    interpreter.allocate_tensors()
    for detail in interpreter.get_input_details():
        interpreter.set_tensor(detail["index"], np.zeros(detail["shape"], detail["dtype"]))
    interpreter.invoke()
    return interpreter, [interpreter.get_tensor(x["index"]) for x in interpreter.get_output_details()]


def by_litert_gpu(model, precision):
    import numpy as np
    from ai_edge_litert.compiled_model import CompiledModel
    from ai_edge_litert.hardware_accelerator import HardwareAccelerator
    from ai_edge_litert.options import GpuOptions, Options

    accelerators, exact = HardwareAccelerator.GPU | HardwareAccelerator.CPU, precision == "fp32"
    options = Options(hardware_accelerators=accelerators, gpu_options=GpuOptions(enforce_f32=exact))
    compiled = CompiledModel.from_file(model, options=options)
    inputs, outputs = compiled.create_input_buffers(0), compiled.create_output_buffers(0)
    for buffer, detail in ((x, x.get_tensor_details()) for x in inputs):
        buffer.write(np.zeros(detail["shape"], detail["dtype"]))
    compiled.run_by_index(0, inputs, outputs)
    details = [x.get_tensor_details() for x in outputs]
    pairs = zip(outputs, details, strict=True)
    return compiled, [x.read(int(np.prod(y["shape"])), np.dtype(y["dtype"]).type) for x, y in pairs]


def main(engine, model, *settings):
    options, delegates = dict(x.split("=", 1) for x in settings if "=" in x), []
    start = time.perf_counter()
    if engine == "litecl":
        import litecl

        _held = by_interpreter(model, lambda: delegates.append(litecl.load_delegate(**options)) or delegates)
    elif engine == "xnnpack":
        _held = by_interpreter(model, list)
    else:
        _held = by_litert_gpu(model, options.get("precision", "fp32"))
    first = time.perf_counter() - start
    for delegate in delegates * ("wait" in settings):
        litecl.wait_for_builds(delegate)
    print(f"\n{first} {time.perf_counter() - start}")


if __name__ == "__main__":
    main(*sys.argv[1:])
