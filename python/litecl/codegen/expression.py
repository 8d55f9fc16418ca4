"""Writes code that computes a vector of a tensor from stored ones, through views and element-wise maps."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import singledispatchmethod

from litecl.codegen.block import Block
from litecl.codegen.packed import load_codes
from litecl.codegen.position import Index, Position, lane_axis
from litecl.codegen.request import Request
from litecl.codegen.storage import Storage
from litecl.codegen.values import Vector, literal, pieces
from litecl.ir import views
from litecl.ir.elementwise import Map
from litecl.ir.packing import Widen
from litecl.ir.tensor import Op, Tensor
from litecl.ir.updates import Update, moving_axes

# Returns a stored tensor's storage and its parameter's name, or None for a tensor that must be computed.
Lookup = Callable[[Tensor], tuple[Storage, str] | None]


class Expression:
    def __init__(self, block: Block, lookup: Lookup) -> None:
        self._block = block
        self._lookup = lookup

    def bind_vectors(
        self, variables: Mapping[Tensor, str], position: Position, count: int, width: int
    ) -> None:
        """Records that each tensor's `count` elements are the first lanes of a variable `width` wide."""
        for tensor, variable in variables.items():
            for first, size in pieces(count):
                lanes = Vector(tensor.dtype, width).lanes(variable, first, size)
                name = self._block.let(Vector(tensor.dtype, size), lanes)
                self._block.names[tensor, position.advance(first), size] = name

    def vector(self, tensor: Tensor, position: Position, count: int, width: int) -> str:
        """Returns an expression of `width` lanes: `count` elements, and then zeros."""
        vector = Vector(tensor.dtype, width)
        parts = [self.value(tensor, position.advance(first), size) for first, size in pieces(count)]
        parts += [f"({vector.scalar})0"] * (width - count)
        return f"({vector})({', '.join(parts)})" if parts[1:] else parts[0]

    def value(self, tensor: Tensor, position: Position, width: int) -> str:
        """Returns the name of a variable that holds `width` elements of `tensor` from `position` on."""
        key = (tensor, position, width)
        if key not in self._block.names:
            text = self._expression(tensor, position, width)
            self._block.names[key] = self._block.let(Vector(tensor.dtype, width), text)
        return self._block.names[key]

    def _expression(self, tensor: Tensor, position: Position, width: int) -> str:
        vector = Vector(tensor.dtype, width)
        if tensor.is_constant and tensor.size == 1:
            return f"({vector})({literal(tensor.evaluate())})"
        if stored := self._lookup(tensor):
            storage, name = stored
            return storage.load(name, position, vector, self._block) or self._in_two(tensor, position, width)
        if isinstance(tensor.op, views.Reshape):
            return self.value(tensor.operands[0], position, width)
        if isinstance(tensor.op, Map):
            return self._map(tensor.op, tensor, position, vector)
        if isinstance(tensor.op, Widen):
            return self._widened(tensor.op, tensor, position, vector) or self._in_two(tensor, position, width)
        if position.in_one_row(tensor.shape, width):
            request = Request(tensor, position.coordinates(tensor.shape, self._block), width)
            if whole := self._view(tensor.op, request):
                return whole
        return self._in_two(tensor, position, width)

    def _map(self, op: Map, tensor: Tensor, position: Position, vector: Vector) -> str:
        operands = [self.value(operand, position, vector.width) for operand in tensor.operands]
        if not op.scalar or vector.width == 1:
            code = op.integer_code if op.integer_code and vector.dtype.kind in "iu" else op.code
            return code.format(*operands, T=vector, M=vector.mask, N=vector.suffix, U=vector.wrapping)
        lanes = ([vector.lanes(operand, lane, 1) for operand in operands] for lane in range(vector.width))
        return f"({vector})({', '.join(f'({vector.scalar})({op.code.format(*lane)})' for lane in lanes)})"

    def _widened(self, op: Widen, tensor: Tensor, position: Position, vector: Vector) -> str | None:
        stored = self._lookup(tensor.operands[0])
        assert stored
        codes = load_codes(stored[1], position.offset, op.bits, vector, self._block)
        if not (codes and op.block):
            return codes
        if op.block % vector.width:
            return None
        block, _ = position.offset.divmod(op.block, self._block)
        return f"{codes} * {self._at(tensor.operands[1], [block], 1)}"

    def _in_two(self, tensor: Tensor, position: Position, width: int) -> str:
        halves = [self.value(tensor, position.advance(first), width // 2) for first in (0, width // 2)]
        return f"({Vector(tensor.dtype, width)})({', '.join(halves)})"

    def _at(self, tensor: Tensor, coordinates: list[Index], width: int) -> str:
        return self.value(tensor, Position.at(tensor.shape, coordinates), width)

    def _splat(self, tensor: Tensor, coordinates: list[Index], vector: Vector) -> str:
        return f"({vector})({self._at(tensor, coordinates, 1)})"

    @singledispatchmethod
    def _view(self, op: Op, request: Request) -> str | None:
        """Returns the elements as an expression, or None if they have to be loaded in narrower pieces."""
        raise TypeError(f"{op} is neither stored nor a view")

    @_view.register
    def _(self, op: views.Affine, request: Request) -> str | None:
        source = request.tensor.operands[0]
        coordinates = request.under_affine(op)
        if request.stays_together(op):
            return self._at(source, coordinates, request.width)
        is_broadcast = op.steps[lane_axis(request.tensor.shape)] is None
        return self._splat(source, coordinates, request.vector) if is_broadcast else None

    @_view.register
    def _(self, op: views.Pad, request: Request) -> str | None:
        source, fill = request.tensor.operands
        if not (found := request.under_pad(op)):
            return None
        coordinates, inside = found
        test, stored = " && ".join(inside), self._lookup(source)
        if stored and views.pads_with_zeros(request.tensor):
            storage, name = stored
            free = all(storage.zero_beyond(axis) for axis, margin in enumerate(op.margins) if any(margin))
            if free and (value := storage.load_at(name, coordinates, request.vector, self._block)):
                return value
        if fill.is_constant and (stored := stored or self._lookup(views.without_reshapes(source))):
            (storage, name), position = stored, Position.at(source.shape, coordinates)
            if value := storage.load_if(name, position, request.vector, test, fill.evaluate()):
                return value
        result = self._block.variable(request.vector, self._splat(fill, [], request.vector))
        with self._block.scope(f"if ({test})"):
            self._block.line(f"{result} = {self._at(source, coordinates, request.width)};")
        return result

    @_view.register
    def _(self, op: views.Mirror, request: Request) -> str | None:
        coordinates = request.under_mirror(op, self._block)
        return self._at(request.tensor.operands[0], coordinates, request.width) if coordinates else None

    @_view.register
    def _(self, op: views.Pack, request: Request) -> str | None:
        *leading, words = request.coordinates
        whole_rows = request.tensor.shape[-1] % request.width == 0
        if request.width > 4 or not (whole_rows and words.aligned(request.width)):
            return None
        bytes_ = self._at(request.tensor.operands[0], [*leading, words * 4], 4 * request.width)
        return f"as_{request.vector}({bytes_})"

    @_view.register
    def _(self, op: views.Take, request: Request) -> str | None:
        if request.runs_along(op.axis):
            return None
        source, table = request.tensor.operands
        index = self._at(table, [request.coordinates[op.axis]], 1)
        if not table.is_constant:  # in padding, and in tuning's random inputs, an index may be anything
            index = self._block.let("int", f"clamp({index}, 0, {source.shape[op.axis] - 1})")
        return self._at(source, request.moved(op.axis, Index.named(index)), request.width)

    @_view.register
    def _(self, op: Update, request: Request) -> str | None:
        (source, part, starts), axes = request.tensor.operands, moving_axes(request.tensor)
        if request.runs_along(axes[-1]):
            return None
        coordinates, inside = list(request.coordinates), []
        for axis in axes:
            wanted, room = self._at(starts, [Index((), axis)], 1), source.shape[axis] - part.shape[axis]
            coordinates[axis] += Index.named(self._block.let("int", f"clamp({wanted}, 0, {room})")) * -1
            inside.append(f"(uint)({coordinates[axis]}) < {part.shape[axis]}u")
        result = self._block.variable(request.vector, self._at(source, request.coordinates, request.width))
        with self._block.scope(f"if ({' && '.join(inside)})"):
            self._block.line(f"{result} = {self._at(part, coordinates, request.width)};")
        return result

    @_view.register
    def _(self, op: views.Concat, request: Request) -> str | None:
        parts = request.tensor.operands
        if request.may_straddle(op.axis, *(part.shape[op.axis] for part in parts)):
            return None
        coordinate, start = request.coordinates[op.axis], 0
        result = self._block.variable(request.vector)
        for number, part in enumerate(parts, 1):
            end = start + part.shape[op.axis]
            test = f"if ({coordinate} < {end})" if number < len(parts) else ""
            with self._block.scope(f"else {test}".strip() if start else test):
                value = self._at(part, request.moved(op.axis, coordinate + -start), request.width)
                self._block.line(f"{result} = {value};")
            start = end
        return result
