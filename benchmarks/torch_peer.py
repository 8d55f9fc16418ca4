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

from litecl.devtools.accuracy import relative_error

Run = Callable[[Sequence[np.ndarray]], list[np.ndarray]]


class Vision(torch.nn.Module):
    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network.to(memory_format=torch.channels_last)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        dtype = next(self.parameters()).dtype
        return self.network(image.to(dtype).permute(0, 3, 1, 2)).float()


class MiniLM(torch.nn.Module):
    def __init__(self) -> None:
        from transformers import BertConfig, BertModel

        super().__init__()
        sizes = BertConfig(
            hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
        )
        self.bert = BertModel(sizes, add_pooling_layer=False)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        # Not the whole model, which makes a mask when it is traced, and so loses flash attention.
        return self.bert.encoder(self.bert.embeddings(input_ids=tokens)).last_hidden_state.float()


def build(architecture: str, sample: torch.Tensor) -> torch.nn.Module:
    if architecture == "minilm_l6":
        return MiniLM().eval()
    if architecture == "vit_b_16":
        import timm

        return Vision(timm.create_model("vit_base_patch16_224", pretrained=False)).eval()
    import torchvision

    model = Vision(torchvision.models.get_model(architecture, weights=None))
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    model.train()(sample)  # without these statistics the activations vanish or overflow
    return model.eval()


def replayed(compiled: Callable[[torch.Tensor], torch.Tensor], static: torch.Tensor) -> Run:
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            result = compiled(static)
    torch.cuda.synchronize()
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
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    inductor.freezing = True

    example = torch.tensor(sample)
    model = build(architecture, example)
    expected = model(example).numpy()
    dtype = torch.float32 if precision == "fp32" else torch.float16
    model, static = model.to(device, dtype), example.to(device)
    small = torch.ones((8, 8, 8, 8), dtype=dtype, device=device)
    torch.nn.functional.conv2d(small @ small, small)  # loads the libraries before others wait for that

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
    return run, {
        "device": torch.cuda.get_device_name() if device == "cuda" else device,
        "version": torch.__version__,
        "whole": True,
        "error_against_eager_fp32": min(relative_error(output, expected), 1e300),
    }
