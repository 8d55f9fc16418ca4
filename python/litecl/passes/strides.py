"""Turns a chain of reshapes and transposes into one view, so that loads stay wide where they cancel."""

from __future__ import annotations

from litecl.ir import views
from litecl.ir.tensor import Shape, Tensor


def collapsed(x: Tensor) -> Tensor:
    """Returns `x` as a single strided view of the earliest tensor that strides can describe it from."""
    run: list[Tensor] = []
    base = x
    while type(base.op) in (views.Reshape, views.Affine):
        if not (run and run[-1].op == base.op == views.Reshape()):  # only a last reshape in a row matters
            run.append(base)
        base = base.operands[0]
    shape, offset, strides = base.shape, 0, _dense(base.shape)
    for view in reversed(run):
        if isinstance(view.op, views.Affine):
            offset += sum(map(int.__mul__, view.op.start, strides))
            strides = tuple(strides[step[0]] * step[1] if step else 0 for step in view.op.steps)
        elif (reshaped := _reshaped(shape, strides, view.shape)) is not None:
            strides = reshaped
        else:
            base, offset, strides = view, 0, _dense(view.shape)
        shape = view.shape
    if base.size == x.size and strides == _dense(x.shape):
        return views.reshape(base, x.shape)
    steps = [(0, stride) if stride else None for stride in strides]
    return views.affine(views.reshape(base, (base.size,)), x.shape, steps, (offset,))


def _dense(shape: Shape) -> Shape:
    strides = [1]
    for extent in reversed(shape):
        strides.insert(0, strides[0] * extent)
    return tuple(strides[1:])


def _reshaped(shape: Shape, strides: Shape, wanted: Shape) -> Shape | None:
    """Returns strides that give the same elements the shape `wanted`, or None if there are none."""
    runs: list[tuple[int, int]] = []  # the extent and stride of each set of contiguous axes
    for extent, stride in zip(shape, strides, strict=True):
        if runs and runs[-1][1] == extent * stride:
            runs[-1] = (runs[-1][0] * extent, stride)
        elif extent > 1:
            runs.append((extent, stride))
    found: list[int] = []
    extent = stride = 1
    for size in reversed(wanted):
        if extent == 1 and size > 1:
            extent, stride = runs.pop()
        if extent % size:
            return None
        found.insert(0, stride)
        extent, stride = extent // size, stride * size
    return tuple(found)
