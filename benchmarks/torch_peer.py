"""Runs torch.compile on an architecture with random weights, to show what a user gains by leaving TFLite.

It uses Inductor's default mode with freezing and without TF32. The copies from and to pinned memory are
part of the one CUDA graph that is replayed. Inputs and outputs are as in the .tflite files, so half
precision includes its casts.
"""

import fcntl
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch._inductor import config as inductor
from torch._inductor.async_compile import shutdown_compile_workers

from architectures import build
from litecl.devtools.accuracy import relative_error

Run = Callable[[Sequence[np.ndarray]], list[np.ndarray]]


def configure() -> None:
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    inductor.freezing = True


def placed(model: torch.nn.Module, precision: str, device: str) -> torch.nn.Module:
    """Moves a model to the device, and loads the libraries there before others have to wait for that."""
    dtype = torch.float32 if precision == "fp32" else torch.float16
    small = torch.ones((8, 8, 8, 8), dtype=dtype, device=device)
    torch.nn.functional.conv2d(small @ small, small)
    return model.to(device, dtype, memory_format=torch.channels_last)


def warmed_up(call: Callable[[], torch.Tensor]) -> tuple[torch.cuda.Stream, torch.Tensor]:
    """Returns a stream on which `call` is ready to be captured, and its result."""
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            result = call()
    torch.cuda.synchronize()
    return stream, result


def described(device: str, output: np.ndarray, expected: np.ndarray) -> dict[str, object]:
    return {
        "device": torch.cuda.get_device_name() if device == "cuda" else device,
        "version": torch.__version__,
        "whole": True,
        "error_against_eager_fp32": min(relative_error(output, expected), 1e300),
    }


def replayed(compiled: Callable[[torch.Tensor], torch.Tensor], static: torch.Tensor) -> Run:
    stream, result = warmed_up(lambda: compiled(static))
    pinned = [torch.zeros(x.shape, dtype=x.dtype, pin_memory=True) for x in (static, result)]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        static.copy_(pinned[0], non_blocking=True)
        pinned[1].copy_(compiled(static), non_blocking=True)
    source, target = (x.numpy() for x in pinned)
    replay, wait = graph.replay, torch.cuda.current_stream().synchronize

    def run(values: Sequence[np.ndarray]) -> list[np.ndarray]:
        source[...] = values[0]
        replay()
        wait()
        return [target.copy()]

    run.holds = (compiled, static, pinned)  # the graph knows only their addresses
    return run


def open_torch(
    architecture: str, precision: str, sample: np.ndarray, device: str, shared: Path
) -> tuple[Run, dict[str, object]]:
    """Compiles an architecture. Several processes may do so at once, if they name one folder as `shared`."""
    configure()
    example = torch.tensor(sample)
    model = build(architecture, example)
    expected = model(example).numpy()
    model, static = placed(model, precision, device), example.to(device)

    with (shared / "tuning.lock").open("w") as lock:

        def compile_and_wait(graph: torch.fx.GraphModule, inputs: list[torch.Tensor]) -> object:
            # In the first call Inductor and cuDNN time their candidates, which needs an idle GPU.
            result = torch._dynamo.lookup_backend("inductor")(graph, inputs)
            fcntl.flock(lock, fcntl.LOCK_EX)
            return result

        compiled = torch.compile(model, backend=compile_and_wait, dynamic=False)

        def plain(values: Sequence[np.ndarray]) -> list[np.ndarray]:
            return [compiled(torch.tensor(values[0])).numpy()]

        run = replayed(compiled, static) if device == "cuda" else plain
        [output] = run([sample])
    shutdown_compile_workers()
    return run, described(device, output, expected)
