"""Serialises a Plan.

The model's weights are not in the file. A packed weight is stored as the operations that compute it from
the graph's constants and from small constants that the compiler made. Tensors are named by their keys.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from msgspec import MsgspecError, Struct

from litecl.cache import op_format
from litecl.cache.op_format import Inexpressible, NewOp, Tagged, Values
from litecl.ir.elementwise import Map
from litecl.ir.tensor import Constant, DType, Graph, Op, Shape, Tensor, constant, topological
from litecl.plan import Argument, Image, ImageShape, Launch, Plan, Region, Weight, WeightBuffer

_Constants = dict[str | None, Tensor]


class _Recipe(Struct, array_like=True):
    """Describes a constant tensor that the graph lacks."""

    operands: list[str | None]
    shape: Shape
    dtype: DType
    op: Values | _OpOfTensor | _GlobalOp | NewOp


class _OpOfTensor(Tagged):
    key: str | None


class _GlobalOp(Tagged):
    module: str
    name: str


class _Region(Tagged):
    region: Region


class _Image(Tagged):
    image: Image


class _Weight(Tagged):
    key: str | None
    dtype: DType
    image: ImageShape | None


class _WeightBuffer(Tagged):
    weights: list[tuple[_Weight, int]]
    size: int
    is_stack: bool


@dataclass(frozen=True)
class _Launch(Launch):
    arguments: tuple[int | _Region | _Image | _Weight | _WeightBuffer, ...]  # type: ignore[assignment]


@dataclass(frozen=True)
class _Plan(Plan):
    launches: tuple[_Launch, ...]


def encode(plan: Plan, graph: Graph) -> bytes:
    constants = _constants(graph)
    weights = [x.tensor for x in plan.arguments if isinstance(x, Weight)]
    needed = topological(weights, stop=lambda x: x.key in constants)
    made = {x.key: x for x in needed if x.key not in constants}.values()
    if sum(x.nbytes for x in made if isinstance(x.op, Constant)) > op_format.MOST_ARRAY_BYTES:
        raise Inexpressible("the compiler made constants that are too large to store")
    owners = {id(x.op): key for key, x in constants.items()}
    recipes = [_Recipe([y.key for y in x.operands], x.shape, x.dtype, _pack_op(x.op, owners)) for x in made]
    launches = tuple(replace(x, arguments=tuple(map(_pack, x.arguments))) for x in plan.launches)
    return op_format.encode((recipes, replace(plan, launches=launches)))


def decode(content: bytes, graph: Graph) -> Plan:
    """Raises ValueError unless `content` is a plan whose weights follow from `graph`."""
    constants = _constants(graph)
    try:
        recipes, stored = op_format.decode(content, tuple[list[_Recipe], _Plan])
        for recipe in recipes:
            tensor = _make(recipe, constants)
            constants[tensor.key] = tensor
        launches = tuple(
            Launch(**vars(launch) | {"arguments": tuple(_unpack(x, constants) for x in launch.arguments)})
            for launch in stored.launches
        )
    except (MsgspecError, KeyError, AttributeError, ImportError) as error:
        raise ValueError(repr(error)) from error
    return Plan(**vars(stored) | {"launches": launches})


def _constants(graph: Graph) -> _Constants:
    return {tensor.key: tensor for tensor in topological(graph.outputs) if tensor.is_constant}


def _pack(argument: Argument) -> Any:
    match argument:
        case Region():
            return _Region(argument)
        case Image():
            return _Image(argument)
        case Weight():
            return _Weight(argument.tensor.key, argument.dtype, argument.image)
        case WeightBuffer(weights, size, is_stack):
            return _WeightBuffer([(_pack(x), offset) for x, offset in weights], size, is_stack)
    return argument


def _unpack(argument: object, constants: _Constants) -> Any:
    match argument:
        case _Region(value) | _Image(value):
            return value
        case _Weight(key, dtype, image):
            return Weight(constants[key], dtype, image)
        case _WeightBuffer(weights, size, is_stack):
            return WeightBuffer(tuple((_unpack(x, constants), at) for x, at in weights), size, is_stack)
    return argument


def _pack_op(op: Op, owners: dict[int, str | None]) -> Values | _OpOfTensor | _GlobalOp | NewOp:
    if isinstance(op, Constant):
        return Values(op.data.tobytes())
    if id(op) in owners:
        return _OpOfTensor(owners[id(op)])
    if not isinstance(op, Map):
        return op_format.new_op(op)
    # A map holds a function, so only its name can be stored. A warm start has imported the IR's modules.
    for module in sorted(
        (x for x in list(sys.modules) if x.startswith(op_format.PACKAGES)), key=lambda x: ".ir." not in x
    ):
        for name, value in list(vars(sys.modules[module]).items()):
            if value is op:
                return _GlobalOp(module, name)
    raise Inexpressible(f"{op} is not a module-level name")


def _make(recipe: _Recipe, constants: _Constants) -> Tensor:
    match recipe.op:
        case Values(content):
            return constant(np.frombuffer(content, recipe.dtype).reshape(recipe.shape))
        case _OpOfTensor(key):
            op = constants[key].op
        case _GlobalOp(module, name):
            op = op_format.look_up(module, name)
        case NewOp():
            op = op_format.op_of(recipe.op)
    return Tensor(op, tuple(constants[key] for key in recipe.operands), recipe.shape, recipe.dtype)
