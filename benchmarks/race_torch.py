"""Runs torch.compile as a CUDA graph that holds only the model, with its input and output on the device."""

from collections.abc import Callable

import numpy as np
import torch
from torch._inductor.async_compile import shutdown_compile_workers
from torch._inductor.runtime.benchmarking import benchmarker
from torch._inductor.runtime.compile_tasks import _set_triton_ptxas_path

import torch_peer
from architectures import build
from turns import Turn

# Inductor's own CUDA graphs would copy the input and add checks to each call.
_MODES = {"default": "default", "max-autotune": "max-autotune-no-cudagraphs"}


def _eager_fp32(model: torch.nn.Module, sample: torch.Tensor) -> np.ndarray:
    """Runs without cuDNN, which would time its algorithms for shapes that may never be needed again."""
    torch.backends.cudnn.enabled = False
    expected = model.to(sample.device)(sample).cpu().numpy()
    torch.backends.cudnn.enabled = True
    return expected


def _in_turn(benchmark: Callable[..., float], turn: Turn) -> Callable[..., float]:
    def timed(candidate: Callable[[], object], *arguments: object, **options: object) -> float:
        candidate()  # Triton compiles at the first call, for which the other processes need not wait.
        torch.cuda.synchronize()
        with turn:
            return benchmark(candidate, *arguments, **options)

    return timed


class Replay:
    """Compiles an architecture. Inductor and cuDNN time their candidates only while they have the `turn`."""

    def __init__(
        self, sample: np.ndarray, turn: Turn, architecture: str, precision: str, mode: str, device: str
    ) -> None:
        torch_peer.configure()
        # Inductor's workers use torch's ptxas, whose version is in Triton's cache key. With Triton's own,
        # this process would compile each candidate again, one at a time.
        _set_triton_ptxas_path()
        benchmarker.benchmark_gpu = _in_turn(benchmarker.benchmark_gpu, turn)
        model, self._input = build(architecture, torch.tensor(sample)), torch.tensor(sample, device=device)
        expected = _eager_fp32(model, self._input)
        model = torch_peer.placed(model, precision, device)
        with turn:
            model(self._input).cpu()  # cuDNN chooses its algorithms here, and keeps them for the process
        torch.cuda.empty_cache()

        self._compiled = torch.compile(model, mode=_MODES[mode], dynamic=False, fullgraph=True)
        self._run()
        self.enqueue, self._wait = self._run, lambda: None
        if device == "cuda":
            stream, _ = torch_peer.warmed_up(self._run)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=stream):
                self._run()
            self.enqueue, self._wait = graph.replay, torch.cuda.current_stream().synchronize
        shutdown_compile_workers()
        self.facts = torch_peer.described(device, self.output(), expected)

    def _run(self) -> torch.Tensor:
        self._output = self._compiled(self._input)
        return self._output

    def run_and_wait(self) -> None:
        self.enqueue()
        self._wait()

    def output(self) -> np.ndarray:
        self.run_and_wait()
        return self._output.cpu().numpy()
