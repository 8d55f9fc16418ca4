"""Renders a stage as a function of a tile index, with its accessors and its store hook."""

from __future__ import annotations

import hashlib
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, reduce
from pathlib import Path

import jinja2

from litecl.codegen.address import locate
from litecl.codegen.block import Block
from litecl.codegen.expression import Expression
from litecl.codegen.position import Index, Position
from litecl.codegen.stage import Read, Stage, Write
from litecl.codegen.storage import Storage
from litecl.codegen.values import Vector, pieces
from litecl.device.features import Feature
from litecl.graph.tensor import Shape, Tensor, topological
from litecl.graph.views import is_uniform, is_weight
from litecl.plan import Demands

# A tensor's storage, or None if it is not stored.
Storages = Callable[[Tensor], Storage | None]

# Stand-ins for what is known only once the whole body is written.
_NAME, _PARAMETERS, _ARGUMENTS = "$name", "$parameters", "$arguments"
_FETCHED = f"{_NAME}_fetched_t"


@dataclass(frozen=True)
class Body:
    """`void name(tensors..., int tile, int tid, __local char* scratch)`. Equal layers get equal names."""

    name: str
    source: str
    target: Tensor
    tensors: dict[Tensor, Storage]  # the target, and all that it reads
    tiles: int
    threads: int
    scratch: int
    demands: Demands
    features: frozenset[Feature]


@cache
def _environment(folder: Path) -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )


def render(template: Path, **variables: object) -> str:
    return _environment(template.parent).get_template(template.name).render(variables)


def write_body(stage: Stage, threads: int, target: Tensor, storages: Storages) -> Body:
    """The body whose store hook turns what `stage` computes into `target`."""
    special = {read.tensor: read.storage for read in stage.reads.values() if is_weight(read.tensor)}
    writer = _Writer(target, lambda tensor: special.get(tensor) or storages(tensor))
    functions = [writer.accessor(name, read) for name, read in stage.reads.items()]
    fetched = writer.side_inputs(stage.write) if stage.write.fetches else {}
    if stage.write.fetches:
        functions.append(writer.fetch_hook(stage.write, fetched))
    functions.append(writer.store_hook(stage.write, fetched))

    declarations = [f"typedef {vector} {name};" for name, vector in stage.types.items()]
    declarations += [f"typedef {_FETCHED} fetched_t;"] * stage.write.fetches
    constants = ", ".join(f"{name} = {value:d}" for name, value in stage.constants.items())
    declarations += textwrap.wrap(
        f"enum {{ {constants} }};".replace(" = ", "="), 100, subsequent_indent="       "
    )
    code = render(stage.template, **stage.constants, **stage.types, **stage.snippets, located=writer.located)
    signature = f"INLINE void {_NAME}({_PARAMETERS}, const int tile, const int tid, __local char* scratch) {{"
    functions.append("\n".join([signature, textwrap.indent("\n".join([*declarations, code]), "  "), "}"]))
    functions += [f"#undef {name}" for name in (*stage.reads, *["fetch"] * stage.write.fetches, "store")]

    types = tuple(storage.parameter(tensor is target) for tensor, (storage, _) in writer.tensors.items())
    names = [name for _, name in writer.tensors.values()]
    source = "\n".join(functions).replace(_ARGUMENTS, ", ".join(names))
    source = source.replace(_PARAMETERS, ", ".join(map(" ".join, zip(types, names, strict=True))))
    name = f"{stage.template.stem}_{hashlib.sha256(source.encode()).hexdigest()[:12]}"
    tensors = {tensor: storage for tensor, (storage, _) in writer.tensors.items()}
    return Body(
        name=name,
        source=source.replace(_NAME, name),
        target=target,
        tensors=tensors,
        tiles=stage.tiles,
        threads=threads,
        scratch=stage.scratch,
        demands=reduce(Demands.plus, (storage.demands(x, x is target) for x, storage in tensors.items())),
        features=stage.features.union(*(storage.features for storage in tensors.values())),
    )


class _Writer:
    """Writes the functions through which a body reaches tensors, and notes which tensors they touch."""

    def __init__(self, target: Tensor, storages: Storages) -> None:
        storage = storages(target)
        assert storage
        self._target = target
        self._storages = storages
        self.tensors = {target: (storage, "out")}
        self.located: set[str] = set()

    def _lookup(self, tensor: Tensor) -> tuple[Storage, str] | None:
        if tensor is self._target:
            return None
        if tensor not in self.tensors and (storage := self._storages(tensor)):
            self.tensors[tensor] = (storage, f"in{len(self.tensors)}")
        return self.tensors.get(tensor)

    def _locator(self, name: str, read: Read) -> str | None:
        shape, block = read.tensor.shape, Block()
        if read.copied_as is None or shape[-1] % read.width:
            return None
        parameters, position = _whole_vector(shape, read.width)
        if not (address := locate(read.tensor, position, read.width, read.copied_as, self._lookup, block)):
            return None
        inside = " & ".join(f"({condition})" for condition in address.inside) or 1
        block.line(f"const source_t source = {{ (__global const uint4*)({address.pointer}), {inside} }};")
        block.line("return source;")
        self.located.add(name)
        return _function(block, "source_t", name, parameters)

    def accessor(self, name: str, read: Read) -> str:
        if locator := self._locator(name, read):
            return locator
        block = Block()
        expression = Expression(block, self._lookup)
        vector = Vector(read.tensor.dtype, read.width)

        if read.address and (stored := self._lookup(read.tensor)):
            storage, base = stored
            parameters = _each_case(
                block, read.tensor.shape, 1, lambda at, _: block.line(f"return {base} + {at.offset};")
            )
            return _function(block, storage.parameter(written=False), name, parameters)

        given = {x: f"given{number}" for number, x in enumerate(read.given)}

        def fetch(position: Position, count: int) -> None:
            expression.bind_vectors(given, position, count, read.width)
            block.line(f"return {expression.vector(read.tensor, position, count, read.width)};")

        coordinates = _each_case(block, read.tensor.shape, read.width, fetch)
        values = {variable: str(Vector(x.dtype, read.width)) for x, variable in given.items()}
        return _function(block, str(vector), name, values | coordinates)

    def side_inputs(self, write: Write) -> dict[Tensor, str]:
        """What the work between the kernel's result and the target reads besides, each with a name."""

        def is_leaf(x: Tensor) -> bool:
            return x is write.tensor or x.known or (x is not self._target and bool(self._storages(x)))

        fused, found = {write.tensor}, []
        for tensor in topological([self._target], stop=is_leaf):
            if not is_leaf(tensor) and fused.intersection(tensor.operands):
                fused.add(tensor)
                found += [x for x in tensor.operands if x not in fused and not is_uniform(x)]
        return {x: f"fetched.side{number}" for number, x in enumerate(dict.fromkeys(found))}

    def fetch_hook(self, write: Write, fetched: dict[Tensor, str]) -> str:
        block = Block()
        expression = Expression(block, self._lookup)
        block.line(f"{_FETCHED} fetched;")

        def fetch(position: Position, count: int) -> None:
            for tensor, member in fetched.items():
                block.line(f"{member} = {expression.vector(tensor, position, count, write.width)};")

        coordinates = _each_case(block, write.shape, write.width, fetch)
        block.line("return fetched;")
        members = [f"{Vector(x.dtype, write.width)} {name.partition('.')[2]};" for x, name in fetched.items()]
        declaration = f"typedef struct {{ {' '.join(members) or 'char nothing;'} }} {_FETCHED};"
        return f"{declaration}\n{_function(block, _FETCHED, 'fetch', coordinates)}"

    def store_hook(self, write: Write, fetched: dict[Tensor, str]) -> str:
        block = Block()
        expression = Expression(block, self._lookup)
        target = self._target
        storage, name = self.tensors[target]

        def store(position: Position, count: int) -> None:
            expression.bind_vectors({write.tensor: "value", **fetched}, position, count, write.width)
            results = [
                (Vector(target.dtype, width), expression.value(target, position.advance(first), width))
                for first, width in pieces(count)
            ]
            storage.store(name, position, results, block)

        coordinates = _each_case(block, write.shape, write.width, store)
        values = {"value": str(Vector(write.tensor.dtype, write.width))}
        values |= {"fetched": _FETCHED} if write.fetches else {}
        return _function(block, "void", "store", values | coordinates)


def _whole_vector(shape: Shape, width: int) -> tuple[dict[str, str], Position]:
    """A parameter for each coordinate, and the position that they name."""
    *leading, last = names = [f"c{axis}" for axis in range(len(shape))]
    return dict.fromkeys(names, "int"), Position.at(
        shape, [*map(Index.named, leading), Index.named(last, width)]
    )


def _each_case(
    block: Block, shape: Shape, width: int, emit: Callable[[Position, int], None]
) -> dict[str, str]:
    """Call `emit` for a whole vector and for the short one that ends a row. Returns the parameters."""
    parameters, whole = _whole_vector(shape, width)
    *leading, last = parameters
    rest = shape[-1] % width
    short = Position.at(shape, [*map(Index.named, leading), Index((), shape[-1] - rest)])
    if not rest:
        emit(whole, width)
    elif shape[-1] < width:
        emit(short, rest)
    else:
        with block.scope(f"if ({last} < {shape[-1] - rest})"):
            emit(whole, width)
        with block.scope("else"):
            emit(short, rest)
    return parameters


def _function(block: Block, result: str, name: str, parameters: dict[str, str]) -> str:
    """A function, and a macro that lets the template call it without naming the tensors."""
    declared = ", ".join(f"const {type_name} {parameter}" for parameter, type_name in parameters.items())
    passed = ", ".join(parameters)
    function = block.function(f"{result} {_NAME}_{name}({_PARAMETERS}, {declared})")
    return f"{function}\n#define {name}({passed}) {_NAME}_{name}({_ARGUMENTS}, {passed})"
