"""Shows how the time and the memory of compiling grow with the number of nodes, for several forms of graph.

Each figure comes from a fresh process with empty caches, and covers all from loading the model to a plan.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from litecl import engine
from litecl.devtools.session import Session
from support import oracle
from support.builder import Model, Tensor
from support.layers import add, binary, conv, depthwise, layer_norm, on_cpu

SHAPE = (1, 32, 32, 16)


def residual(model: Model, x: Tensor, blocks: int) -> None:
    for _ in range(blocks):
        wide = depthwise(model, conv(model, x, (32, 1, 1, 16)), (1, 3, 3, 32))
        x = add(model, x, conv(model, model.op("HARD_SWISH", wide), (16, 1, 1, 32)))


def attention(model: Model, x: Tensor, blocks: int) -> None:
    for _ in range(blocks):
        normal = layer_norm(model, x)
        q, k, v = (conv(model, normal, (16, 1, 1, 16)) for _ in range(3))
        scores = model.op("SOFTMAX", model.op("BATCH_MATMUL", q, k, adj_y=True), beta=1.0)
        x = add(model, x, model.op("BATCH_MATMUL", scores, v, adj_y=False))


def elementwise(model: Model, x: Tensor, blocks: int) -> None:
    for _ in range(blocks):
        x = model.op("TANH", binary(model, "MUL", x, model.noise([16])))


def branches(model: Model, x: Tensor, blocks: int) -> None:
    """Adds parallel convolutions whose results are all live until the end."""
    results = [conv(model, x, (16, 1, 1, 16)) for _ in range(blocks)]
    model.op("ADD_N", *results)


def skips(model: Model, x: Tensor, blocks: int) -> None:
    """Adds skip connections as in a U-Net: the second half reads the first half's results in reverse."""
    earlier = [x := conv(model, x, (16, 1, 1, 16)) for _ in range(blocks)]
    for skipped in reversed(earlier):
        x = add(model, conv(model, x, (16, 1, 1, 16)), skipped)


def partitions(model: Model, x: Tensor, blocks: int) -> None:
    for _ in range(blocks):
        for _ in range(8):
            x = conv(model, x, (16, 3, 3, 16))
        x = on_cpu(model, x)


FORMS = {
    residual: 5,
    attention: 14,
    elementwise: 2,
    branches: 1,
    skips: 3,
    partitions: 10,
}  # nodes in a block


def built(form: object, nodes: int) -> bytes:
    model = Model()
    form(model, model.input(SHAPE), max(round(nodes / FORMS[form]), 2))
    return model.build()


def compiled(path: Path, warm_up: Path, options: dict[str, str], build: bool) -> tuple[int, float, float]:
    """Returns the node count, CPU seconds and peak MiB in Python and NumPy. Imports are not counted."""
    unbuilt = mock.patch.object(engine, "Executable", lambda plan, *_: oracle.unbuilt(plan))

    def load(model: Path) -> int:
        session = Session(model, options)
        session.interpreter.allocate_tensors()
        return session.nodes

    with nullcontext() if build else unbuilt:
        load(warm_up)
        start = time.process_time()
        nodes = load(path)
        seconds = time.process_time() - start
    with unbuilt:
        tracemalloc.start()  # tracing is slow, so memory is measured in a separate load
        load(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return nodes, seconds, peak / 2**20


def main() -> None:
    names = {form.__name__: form for form in FORMS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs=2, default=[500, 5000])
    parser.add_argument("--forms", nargs="+", choices=names, default=list(names))
    parser.add_argument("--build", action="store_true", help="also time the driver's build, and allocation")
    parser.add_argument("--option", action="append", default=[], metavar="NAME=VALUE", help="for litecl")
    arguments = parser.parse_args()
    options = {"cache_dir": "off", **dict(option.split("=", 1) for option in arguments.option)}

    os.environ |= {"CUDA_CACHE_DISABLE": "1", "POCL_KERNEL_CACHE": "0"}
    print("| Graph | Nodes | CPU seconds | Growth | MiB | Growth |\n" + "| --- " * 6 + "|")
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool,
    ):
        path, warm_up = Path(folder) / "model.tflite", Path(folder) / "small.tflite"
        for name in arguments.forms:
            warm_up.write_bytes(built(names[name], 0))
            found = []
            for nodes in arguments.nodes:
                path.write_bytes(built(names[name], nodes))
                found.append(pool.submit(compiled, path, warm_up, options, arguments.build).result())
            nodes, seconds, memory = zip(*found, strict=True)
            cells = [f"{a:.2f}, {b:.2f} | {b / a:.1f}" for a, b in (seconds, memory)]
            print(f"| {name} | {nodes[0]:,}, {nodes[1]:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
