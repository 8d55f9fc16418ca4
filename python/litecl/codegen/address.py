"""Finds the addresses of a view's elements, for kernels that copy them straight to local memory."""

from __future__ import annotations

from typing import NamedTuple

from litecl.codegen.block import Block
from litecl.codegen.expression import Lookup
from litecl.codegen.position import Index, Position
from litecl.codegen.request import Request
from litecl.ir import views
from litecl.ir.tensor import INT8, DType, Tensor


class Address(NamedTuple):
    pointer: str
    inside: list[str]  # unless all of these hold, the elements are zeros and the pointer means nothing


def locate(
    tensor: Tensor, position: Position, width: int, dtype: DType, lookup: Lookup, block: Block
) -> Address | None:
    """Returns the address of `width` elements, if they lie in a buffer as one aligned run of `dtype`."""
    inside: list[str] = []
    while not (stored := lookup(tensor)):
        op = tensor.op
        if not isinstance(op, views.Reshape):
            if not isinstance(op, views.View) or not position.in_one_row(tensor.shape, width):
                return None
            request = Request(tensor, position.coordinates(tensor.shape, block), width)
            if not (coordinates := _operand_coordinates(request, inside, block)):
                return None
            position = Position.at(tensor.operands[0].shape, coordinates)
            if isinstance(op, views.Pack):
                width, dtype = 4 * width, INT8
        tensor = tensor.operands[0]
    storage, name = stored
    if storage.image or storage.dtype != dtype or not position.offset.aligned(width):
        return None
    return Address(f"{name} + ({position.offset})", inside)


def _operand_coordinates(request: Request, inside: list[str], block: Block) -> list[Index] | None:
    """Returns the coordinates in the view's operand, and adds a padding's bounds checks to `inside`."""
    match op := request.tensor.op:
        case views.Affine() if request.stays_together(op):
            return request.under_affine(op)
        case views.Mirror():
            return request.under_mirror(op, block)
        case views.Pad() if views.pads_with_zeros(request.tensor) and (found := request.under_pad(op)):
            inside += found[1]
            return found[0]
        case views.Pack():
            return [*request.coordinates[:-1], request.coordinates[-1] * 4]
    return None
