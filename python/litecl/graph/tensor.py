"""Tensors, the base of all operations, and graphs."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
DType = np.dtype[Any]
Shape = tuple[int, ...]

FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
INT8: DType = np.dtype(np.int8)
INT16: DType = np.dtype(np.int16)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT8: DType = np.dtype(np.uint8)
UINT16: DType = np.dtype(np.uint16)
UINT32: DType = np.dtype(np.uint32)
BOOL: DType = np.dtype(np.bool_)
COMPLEX64: DType = np.dtype(np.complex64)


@dataclass(frozen=True)
class Op:
    """What a tensor is made by. Its repr must tell it from any operation that computes otherwise."""

    foldable: ClassVar[bool] = False

    def fold(self, result: Tensor, *operands: Array) -> Array:
        """The result for constant operands. Only called where `foldable` is set."""
        raise NotImplementedError


@dataclass(frozen=True)
class Input(Op):
    """Arrives from the host on every invoke."""


@dataclass(frozen=True)
class Constant(Op):
    digest: str
    data: Array = field(repr=False, compare=False)
    foldable = True

    def fold(self, result: Tensor, *operands: Array) -> Array:
        return self.data


@dataclass(frozen=True, eq=False)
class Tensor:
    """A dense array in the model's own axis order. Two tensors are equal only if they are one object."""

    op: Op
    operands: tuple[Tensor, ...] = field(repr=False)
    shape: Shape
    dtype: DType
    # A digest of the values, if they are known before the first invoke. They are computed only
    # when asked for, so packing weights costs nothing until the device lacks them.
    key: str | None = field(init=False, repr=False, default=None)

    def __post_init__(self) -> None:
        keys = [operand.key for operand in self.operands]
        if self.op.foldable and all(keys):
            recipe = repr((self.op, keys, self.shape, self.dtype.str))
            object.__setattr__(self, "key", hashlib.sha256(recipe.encode()).hexdigest())

    @property
    def known(self) -> bool:
        return self.key is not None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def evaluate(self) -> Array:
        """The values of a known tensor."""
        values: dict[Tensor, Array] = {}
        with np.errstate(all="ignore"):
            for tensor in topological([self]):
                folded = tensor.op.fold(tensor, *(values[operand] for operand in tensor.operands))
                values[tensor] = np.asarray(folded, tensor.dtype)
        return values[self]


def constant(values: npt.ArrayLike, dtype: npt.DTypeLike | None = None) -> Tensor:
    """A known tensor. It refers to `values` without copying them."""
    data = np.asarray(values, dtype, order="C")
    digest = hashlib.sha256(data.reshape(-1).view(np.uint8).data).hexdigest()
    return Tensor(Constant(digest, data), (), data.shape, data.dtype)


def limits(dtype: DType) -> tuple[float, float]:
    """The lowest and the highest finite value."""
    if dtype.kind == "f":
        return float(np.finfo(dtype).min), float(np.finfo(dtype).max)
    return (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def placeholder(shape: Shape, dtype: DType) -> Tensor:
    return Tensor(Input(), (), shape, dtype)


def topological(roots: Iterable[Tensor], stop: Callable[[Tensor], bool] = lambda _: False) -> list[Tensor]:
    """The roots and all that they need, operands first, without looking behind a tensor that `stop` names."""
    order: list[Tensor] = []
    seen: set[Tensor] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:  # not recursive: graphs can be thousands of nodes deep
        tensor, expanded = stack.pop()
        if expanded:
            order.append(tensor)
        elif tensor not in seen:
            seen.add(tensor)
            stack.append((tensor, True))
            if not stop(tensor):
                stack.extend((operand, False) for operand in reversed(tensor.operands))
    return order


@dataclass(frozen=True)
class Graph:
    """One partition at one set of input shapes."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    names: dict[Tensor, str] = field(default_factory=dict)  # the model's own, for people to read

    def name_near(self, tensor: Tensor) -> str:
        """The model's name for `tensor`, or for the first of its tensors that is made from it."""
        return self._nearest_names.get(tensor, "")

    @cached_property
    def _nearest_names(self) -> dict[Tensor, str]:
        names = dict(self.names)
        for tensor in reversed(topological(self.outputs, stop=lambda tensor: tensor.known)):
            for operand in tensor.operands:
                if operand not in self.names:
                    names[operand] = names.get(tensor, "")
        return names

    @cached_property
    def key(self) -> str:
        """The same for graphs that compute the same function of the same shapes."""
        numbers: dict[Tensor, int] = {}
        digest = hashlib.sha256()
        for tensor in topological([*self.inputs, *self.outputs], stop=lambda tensor: tensor.known):
            numbers[tensor] = len(numbers)
            recipe = tensor.key or (
                tensor.op,
                [numbers[x] for x in tensor.operands],
                tensor.shape,
                tensor.dtype,
            )
            digest.update(repr(recipe).encode())
        digest.update(repr([numbers[output] for output in self.outputs]).encode())
        return digest.hexdigest()


def rebuild(root: Tensor, leaves: Mapping[Tensor, Tensor]) -> Tensor:
    """A new tensor that is computed as `root` is, but from the replacements of `leaves`."""
    copies = dict(leaves)
    for tensor in topological([root], stop=lambda tensor: tensor.known or tensor in leaves):
        if tensor not in copies:
            copies[tensor] = (
                tensor
                if tensor.known
                else replace(tensor, operands=tuple(copies[x] for x in tensor.operands))
            )
    return copies[root]


def extract(root: Tensor, cut: Container[Tensor]) -> Graph:
    """The computation of `root` alone, with an input in place of each tensor of `cut` that it reads."""
    reached = topological(root.operands, stop=lambda tensor: tensor.known or tensor in cut)
    leaves = {tensor: placeholder(tensor.shape, tensor.dtype) for tensor in reached if tensor in cut}
    return Graph(tuple(leaves.values()), (rebuild(root, leaves),))
