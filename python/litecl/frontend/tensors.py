"""Describes a host's tensor as the model file declares it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from litecl.errors import Declined, require
from litecl.frontend import codes
from litecl.frontend.sparse import Sparsity, densify
from litecl.ir.tensor import INT8, Array, DType, Shape, Tensor, borrowed_constant, constant

Quantization = tuple[list[float], list[int], int]  # scales, zero points, and the axis along which they lie


_NOT_IN_NUMPY = ("none", "string", "resource", "variant", "int4", "bfloat16")
_DTYPES: dict[str, DType] = {name: np.dtype(name) for name in codes.TYPES if name not in _NOT_IN_NUMPY}


def unpack_int4(packed: Array) -> Array:
    """Unpacks two signed 4-bit values from each int8, the low half first."""
    return np.stack([packed << 4 >> 4, packed >> 4], axis=1).reshape(-1)


@dataclass(frozen=True)
class HostTensor:
    name: str
    type: str
    shape: Shape  # as the file declares it, which may be stale
    variable: bool
    quantization: Quantization | None
    sparsity: Sparsity | None = field(repr=False)
    data: memoryview | None = field(repr=False)  # a constant's bytes, valid while the interpreter lives
    signature: Shape = ()  # the shape with -1 where any extent will do; may be empty
    border: int = (
        0  # what the CPU pads it with: its zero point if it has exactly one scale, even a scale of zero
    )
    _made: list[Tensor] = field(default_factory=list, init=False, repr=False, compare=False)

    @property
    def dtype(self) -> DType:
        if self.type == "int4" and self.data is not None:
            return INT8  # as `constant` unpacks it
        if self.type not in _DTYPES:
            raise Declined(f"{self.type} tensors are not supported")
        return _DTYPES[self.type]

    @property
    def constant(self) -> Tensor | None:
        if self.data is None:
            return None
        if not self._made:  # no cached_property, which in Python 3.11 lets in one thread at a time
            self._made.append(self._read(self.data))
        return self._made[0]

    def _read(self, data: memoryview) -> Tensor:
        values = np.frombuffer(data, self.dtype, len(data) // self.dtype.itemsize)
        if self.type == "int4":
            values = unpack_int4(values)
        if self.sparsity:
            return constant(densify(values, self.shape, self.sparsity))
        require(values.size >= math.prod(self.shape), "a constant holds fewer values than its shape")
        return borrowed_constant(values[: math.prod(self.shape)].reshape(self.shape))
