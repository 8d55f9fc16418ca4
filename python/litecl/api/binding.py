"""Matches what a caller gives to a signature's inputs, and refuses what does not fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from litecl.api.picture import Region
from litecl.api.signature import Named, Names, Port
from litecl.api.tensor import to_value
from litecl.ir.tensor import Shape
from litecl.runtime.lanes import Lanes
from litecl.runtime.submission import Value

_PLAIN = (bool, int, float, complex, str, bytes, list)  # Python's own values, which have no type to insist on


def arranged(given: Any, names: Names) -> Sequence[Any]:
    """Returns one value for each input, in order."""
    if not isinstance(given, tuple | list) and isinstance(given, Mapping):
        values: dict[int, Any] = {}
        for key, value in given.items():
            if (position := names.position(key)) is None:
                raise ValueError(f"no input is named {key!r}; the inputs are {names}")
            if position in values:
                raise ValueError(f"input {names.listed[position]!r} is given twice")
            values[position] = value
        if missing := [name for n, name in enumerate(names.listed) if n not in values]:
            raise ValueError(f"input {missing[0]!r} is missing; the inputs are {names}")
        return [values[n] for n in range(len(values))]
    several = isinstance(given, tuple | Named) or (isinstance(given, list) and any(map(_is_array, given)))
    items: Sequence[Any] = given if several else (given,)
    if len(items) != len(names.listed):
        raise ValueError(f"the model has {len(names.listed)} inputs ({names}), and was given {len(items)}")
    return items


def _is_array(value: object) -> bool:
    return hasattr(value, "__dlpack__") or isinstance(value, Region)


def value_for(port: Port, given: Any, lanes: Lanes) -> Value:
    """Returns a value of the input's type. Only Python's own numbers are converted, and only exactly."""
    if isinstance(given, Region):
        raise TypeError(f"a Region needs a model with preprocess=litecl.Picture(...) for input {port}")
    value, wanted = to_value(given, lanes, port), port.info.dtype
    if value.dtype == wanted or (wanted.kind == "S" and value.dtype.kind in "SU"):
        return value
    if isinstance(given, _PLAIN) and isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = value.astype(wanted)
        if wanted.kind != "S" and all(x == y or (x != x and y != y) for x, y in _pairs(converted, given)):
            return converted
        raise TypeError(f"input {port} cannot hold these values exactly; convert them with np.asarray")
    found = type(given).__name__ if value.dtype.kind == "O" else value.dtype
    raise TypeError(f"input {port} cannot take {found}; convert it to {wanted.name} first")


def _pairs(*arrays: Any) -> Any:
    """Yields elements as Python's numbers, which compare exactly whatever their types."""
    return zip(*(np.array(x, object).ravel().tolist() for x in arrays), strict=True)


def check_shapes(ports: Sequence[Port], shapes: Sequence[Shape]) -> set[int]:
    """Raises ValueError for a shape that differs on a fixed axis, other than a batch axis of 1.

    Returns the extents to which such batch axes are stretched.
    """
    batches: set[int] = set()
    for port, shape in zip(ports, shapes, strict=True):
        wanted = port.info.shape
        if len(wanted) > 1 and wanted[0] == 1 and shape[:1] != (1,):
            batches.update(shape[:1])
            wanted = (None, *wanted[1:])
        if not _fits(shape, wanted):
            raise ValueError(f"input {port} cannot take shape {shape}{_hint(shape, wanted)}")
    return batches


def check_batch(ports: Sequence[Port], shapes: Sequence[Shape], batches: set[int]) -> None:
    """Raises ValueError unless each output grows with the batch, and on its first axis alone."""
    for port, shape in zip(ports, shapes, strict=True):
        if not port.declared:  # a scalar, or a shape that the file leaves out
            grows = bool(shape)
        else:
            first, *rest = port.info.shape
            grows = any(_fits(shape, (first and first * batch, *rest)) for batch in batches)
        if not grows:
            raise ValueError(f"the model takes only a batch of 1: output {port} would get shape {shape}")


def _fits(shape: Shape, wanted: tuple[int | None, ...]) -> bool:
    return len(shape) == len(wanted) and all(x in (None, y) for x, y in zip(wanted, shape, strict=True))


def _hint(shape: Shape, wanted: tuple[int | None, ...]) -> str:
    if _fits((1, *shape), wanted):
        return "; it lacks the batch axis"
    if len(shape) == 4 and _fits((shape[0], *shape[2:], shape[1]), wanted):
        return "; the model wants its channels last"
    if len(shape) == 4 and _fits((shape[0], shape[3], *shape[1:3]), wanted):
        return "; the model wants its channels first"
    return ""
