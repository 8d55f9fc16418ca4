"""Opens a model in a stock interpreter, feeds it and times it."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from litecl.devtools import photos
from litecl.ir.tensor import Array

_STDERR = 2


def delegated(model: Path, delegate: object, *, rest_on_reference: bool = False) -> Any:
    resolver = OpResolverType.BUILTIN_REF if rest_on_reference else OpResolverType.AUTO
    return Interpreter(str(model), experimental_delegates=[delegate], experimental_op_resolver_type=resolver)


def xnnpack(model: Path | bytes, threads: int | None = None) -> Any:
    return _open(model, OpResolverType.AUTO, threads)


def reference(model: Path | bytes) -> Any:
    return _open(model, OpResolverType.BUILTIN_REF)


def on_cpu(model: Path) -> Any:
    """Opens the model on the host's own kernels, with XNNPACK only if it has an operator that they lack."""
    if reference_suffices(model):
        return _open(model, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    return xnnpack(model)


def _open(model: Path | bytes, resolver: Any, threads: int | None = None) -> Any:
    source = {"model_content": model} if isinstance(model, bytes) else {"model_path": str(model)}
    return Interpreter(**source, experimental_op_resolver_type=resolver, num_threads=threads)


def reference_suffices(model: Path) -> bool:
    """Tells whether the reference kernels have each of the model's operators."""
    try:
        with muted():
            reference(model).allocate_tensors()
    except RuntimeError as error:
        return not lacks_operator(error)
    return True


def lacks_operator(error: BaseException) -> bool:
    """Tells whether the host failed for want of a kernel. It has only its text to say so."""
    return any(words in str(error) for words in ("unresolved custom op", "Select TensorFlow op"))


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """Discards the process's stderr, since the host logs from C++ and has no switch for that."""
    saved = os.dup(_STDERR)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), _STDERR)
        yield
    finally:
        os.dup2(saved, _STDERR)
        os.close(saved)


def runner(interpreter: Any, like: Sequence[Array] = ()) -> Callable[[Sequence[Array]], list[Array]]:
    """Returns a function from NumPy inputs to NumPy outputs. It first resizes the inputs to match `like`."""
    for detail, values in zip(interpreter.get_input_details(), like, strict=False):
        if tuple(detail["shape"]) != values.shape:
            interpreter.resize_tensor_input(detail["index"], np.array(values.shape, np.int32))
    interpreter.allocate_tensors()
    inputs = [detail["index"] for detail in interpreter.get_input_details()]
    outputs = [detail["index"] for detail in interpreter.get_output_details()]

    def run(values: Sequence[Array]) -> list[Array]:
        for index, value in zip(inputs, values, strict=True):
            interpreter.set_tensor(index, value)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return run


def is_quantised(interpreter: Any) -> bool:
    subgraphs = map(interpreter.get_tensor_details, range(interpreter.num_subgraphs()))
    return any(len(x["quantization_parameters"]["scales"]) for tensors in subgraphs for x in tensors)


def is_image(shape: Sequence[int]) -> bool:
    return len(shape) == 4 and shape[3] == 3


def sample_inputs(interpreter: Any, photo: Path | None = None) -> list[Array]:
    """Returns seeded noise for each input, or `photo` for those that are shaped like a colour image."""
    random = np.random.default_rng(0)
    return [
        sample(x["shape"], x["dtype"], random, photo if is_image(x["shape"]) else None)
        for x in interpreter.get_input_details()
    ]


def sample(
    extents: Sequence[int], kind: Any, random: np.random.Generator, photo: Path | None = None
) -> Array:
    shape, dtype = tuple(map(int, extents)), np.dtype(kind)
    if photo:
        levels = np.broadcast_to(photos.levels(photo, *shape[1:]), shape)
    else:
        levels = np.asarray(random.random(shape))
    if dtype.kind in "iu" and dtype.itemsize <= 2:  # quantised: use the whole range
        limits = np.iinfo(dtype)
        levels = np.rint(limits.min + levels * (limits.max - limits.min))
    elif dtype.kind in "iu" and photo:
        levels = np.rint(levels * 255)
    elif dtype.kind != "f":  # perhaps indices or a mask, for which 0 and 1 are safe
        levels = np.rint(levels)
    return np.asarray(levels, dtype, order="C")


def time_calls(call: Callable[[], object], seconds: float, at_least: int = 10) -> list[float]:
    """Returns the milliseconds that each of many calls takes, after some that warm up."""
    times: list[float] = []
    for budget in (seconds / 4, seconds):
        times, end = [], time.perf_counter() + budget
        while (start := time.perf_counter()) < end or len(times) < at_least * budget / seconds:
            call()
            times.append((time.perf_counter() - start) * 1e3)
    return times
