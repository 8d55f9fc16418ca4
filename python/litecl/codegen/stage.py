"""A kernel template with all its blanks filled in, before any source is written."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from litecl.codegen.storage import Storage
from litecl.codegen.values import Vector
from litecl.device.features import Feature
from litecl.graph.tensor import DType, Shape, Tensor


@dataclass(frozen=True)
class Read:
    """The accessor `name(coordinates...)`: `width` elements along the last axis, from a multiple of `width`.

    The coordinates must be in range. Lanes past the end of the axis are zero.
    """

    tensor: Tensor
    width: int = 1
    storage: Storage | None = None  # for weights that should not be a plain buffer; ignored for activations
    address: bool = False  # return a pointer into the weights' buffer instead, for an asynchronous copy
    # Tensors that `tensor` is computed from element by element, whose values the template passes first.
    given: tuple[Tensor, ...] = ()
    # If the elements lie in memory as aligned runs of this type, the accessor returns a `source_t` that
    # says where, and the template finds its name in `located`.
    copied_as: DType | None = None


@dataclass(frozen=True)
class Write:
    """The hook `store(value, coordinates...)`, for `tensor` seen as `shape`. It drops spare lanes."""

    tensor: Tensor
    shape: Shape
    width: int = 1
    # Then `fetch(coordinates...)` returns a `fetched_t` of what the fused work reads, such as a bias, and
    # `store` takes that after the value. A template can so start those loads long before it stores.
    fetches: bool = False


@dataclass(frozen=True)
class Stage:
    """A body that is called for each `tile` below `tiles`, by each thread `tid` of a group."""

    template: Path
    tiles: int
    reads: dict[str, Read]
    write: Write
    constants: dict[str, int]  # an enum in the body, and variables of the template
    types: dict[str, Vector] = field(default_factory=dict)  # typedefs, and variables of the template
    snippets: dict[str, object] = field(default_factory=dict)  # variables of the template alone
    scratch: int = 0  # bytes of local memory
    features: frozenset[Feature] = frozenset()  # that the template itself uses
