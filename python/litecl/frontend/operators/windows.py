"""Implements TFLite's padding rule for sliding windows."""

from __future__ import annotations

from litecl.errors import require
from litecl.ir.compute import Window
from litecl.ir.tensor import Shape
from litecl.ir.views import Margins

SAME, VALID = 1, 2


def checked_window(size: Shape, stride: Shape, dilation: Shape | None = None) -> Window:
    dilation = dilation or (1,) * len(size)
    require(min(*size, *stride, *dilation) > 0, "a filter size, stride or dilation is not positive")
    return Window(size, stride, dilation)


def margins(space: Shape, window: Window, padding: int) -> Margins:
    """Returns the padding of each axis of [batch, *space, channels]. Any odd element goes at the end."""
    require(padding in (SAME, VALID), "its padding is neither SAME nor VALID")
    result = []
    for extent, span, stride in zip(space, window.span, window.stride, strict=True):
        total = max((extent - 1) // stride * stride + span - extent, 0) if padding == SAME else 0
        result.append((total // 2, total - total // 2))
    return ((0, 0), *result, (0, 0))
