"""Exchanges tensors through DLPack: on the device with CUDA, and otherwise by way of the host."""

from __future__ import annotations

import ctypes
import math
from typing import Any

import numpy as np

from litecl.errors import LiteclError
from litecl.ir.tensor import DType
from litecl.runtime.copies import MOST_AXES, CopyWork, GatherWork
from litecl.runtime.cuda import Cuda, cuda_of
from litecl.runtime.lanes import Lanes
from litecl.runtime.pools import array_over
from litecl.runtime.submission import Resident, Submission, Value, submit

CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED = 1, 2, 3, 13
_KINDS = {0: "int", 1: "uint", 2: "float", 5: "complex", 6: "bool"}
_MOST_ELEMENTS = 2**31 - 1  # that a strided tensor may reach over


class _Header(ctypes.Structure):
    """Mirrors DLTensor, which is the start of what a capsule named "dltensor" points to."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("kind", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _header(capsule: object) -> _Header:
    return _Header.from_address(_pointer_in(capsule, b"dltensor"))


def device_of(lanes: Lanes) -> tuple[int, int]:
    cuda = cuda_of(lanes.device)
    return (_CUDA, cuda.ordinal) if cuda else (CPU, 0)


def export(value: Value, lanes: Lanes) -> object:
    """Returns a capsule with a copy of a settled value, on a device that CUDA shares."""
    cuda = cuda_of(lanes.device)
    assert cuda
    if not isinstance(value, Resident):
        padded = value if value.size else np.zeros(1, value.dtype)
        copy = submit(lanes.of_thread(), CopyWork(padded), [padded])
        copy.settle()
        copy.raise_error()
        value = Resident.filling(copy, value.shape, value.dtype)
    lease = cuda.copy_out(value)
    # NumPy makes the capsule, and so holds the lease until the consumer is done. It never reads the data.
    capsule = array_over(lease, lease.block.address, value.shape, value.dtype, read_only=False).__dlpack__()
    header = _header(capsule)
    header.device_type, header.device_id = _CUDA, cuda.ordinal
    return capsule


def consume(foreign: Any, lanes: Lanes, what: object) -> Value:
    """Returns another library's tensor as a view on the host, or as a copy on the device."""
    kind, number = foreign.__dlpack_device__()
    try:
        if kind in (CPU, _CUDA_HOST):
            return np.from_dlpack(foreign)
        if kind not in (_CUDA, _CUDA_MANAGED) or not (cuda := cuda_of(lanes.device)):
            return np.from_dlpack(_CopyOnHost(foreign))
        if number != cuda.ordinal:
            raise ValueError(f"{what} must be on CUDA device {cuda.ordinal}, and this tensor is on {number}")
        return _from_cuda(foreign.__dlpack__(stream=cuda.stream), cuda, lanes)
    except LiteclError:
        raise
    except (BufferError, RuntimeError, TypeError) as error:
        raise TypeError(f"{what} cannot be taken from this {type(foreign).__name__}: {error}") from None


class _CopyOnHost:
    """Asks another device's tensor for a copy on the host, which not every release of NumPy can do itself."""

    def __init__(self, foreign: Any) -> None:
        self._foreign = foreign

    def __dlpack__(self, **_: object) -> Any:
        return self._foreign.__dlpack__(dl_device=(CPU, 0), copy=True)


def _from_cuda(capsule: object, cuda: Cuda, lanes: Lanes) -> Value:
    """Copies the tensor. The capsule stays unconsumed, so it lets go of the original when it is collected."""
    header, lane = _header(capsule), lanes.of_thread()
    shape, dtype = tuple(header.shape[: header.rank]), _dtype(header)
    if not all(shape):
        return np.empty(shape, dtype)
    dense = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    given = header.strides[: header.rank] if header.strides else dense
    # CuPy divides a negative stride in bytes as an unsigned number, which multiplying again undoes.
    given = [ctypes.c_int64(stride * dtype.itemsize).value // dtype.itemsize for stride in given]
    axes = [
        (extent, stride, usual)
        for extent, stride, usual in zip(shape, given, dense, strict=True)
        if extent > 1
    ]
    first = -sum((extent - 1) * min(stride, 0) for extent, stride, _ in axes)
    reach = 1 + sum((extent - 1) * abs(stride) for extent, stride, _ in axes)
    is_dense = all(stride == usual for _, stride, usual in axes)
    if not is_dense and (len(axes) > MOST_AXES or max(reach, math.prod(shape)) > _MOST_ELEMENTS):
        raise BufferError("it has too many axes or reaches too far; make it contiguous first")

    start, length = header.data + header.byte_offset - first * dtype.itemsize, reach * dtype.itemsize
    copy = Resident.filling(Submission(lane, length, cuda.copy_in(start, length)), shape, dtype)
    if is_dense:
        return copy
    extents, strides, _ = zip(*axes, strict=True)
    gather = submit(lane, GatherWork(lanes.device, extents, strides, first, dtype.itemsize), [copy])
    return Resident.filling(gather, shape, dtype)


def _dtype(header: _Header) -> DType:
    kind = _KINDS.get(header.kind)
    if not kind or header.lanes != 1 or header.bits not in (8, 16, 32, 64):
        raise BufferError("no model takes its type")
    return np.dtype(kind if kind == "bool" else f"{kind}{header.bits}")
