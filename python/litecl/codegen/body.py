"""Renders a stage as a function of a tile index, with its accessors and its store hook."""

from __future__ import annotations

import hashlib
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, reduce
from pathlib import Path

import jinja2

from litecl.codegen.block import Block
from litecl.codegen.expression import Expression
from litecl.codegen.position import Index, Position
from litecl.codegen.stage import Read, Stage, Write
from litecl.codegen.storage import Storage
from litecl.codegen.values import Vector, pieces
from litecl.device.features import Feature
from litecl.graph.tensor import Shape, Tensor
from litecl.graph.views import is_weight
from litecl.plan import Demands

# A tensor's storage, or None if it is not stored.
Storages = Callable[[Tensor], Storage | None]

# Stand-ins for what is known only once the whole body is written.
_NAME, _PARAMETERS, _ARGUMENTS = "$name", "$parameters", "$arguments"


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
    functions.append(writer.store_hook(stage.write))

    declarations = [f"typedef {vector} {name};" for name, vector in stage.types.items()]
    constants = ", ".join(f"{name} = {value:d}" for name, value in stage.constants.items())
    declarations += textwrap.wrap(
        f"enum {{ {constants} }};".replace(" = ", "="), 100, subsequent_indent="       "
    )
    code = render(stage.template, **stage.constants, **stage.types, **stage.snippets)
    signature = f"INLINE void {_NAME}({_PARAMETERS}, const int tile, const int tid, __local char* scratch) {{"
    functions.append("\n".join([signature, textwrap.indent("\n".join([*declarations, code]), "  "), "}"]))
    functions += [f"#undef {name}" for name in (*stage.reads, "store")]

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

    def _lookup(self, tensor: Tensor) -> tuple[Storage, str] | None:
        if tensor is self._target:
            return None
        if tensor not in self.tensors and (storage := self._storages(tensor)):
            self.tensors[tensor] = (storage, f"in{len(self.tensors)}")
        return self.tensors.get(tensor)

    def accessor(self, name: str, read: Read) -> str:
        block = Block()
        expression = Expression(block, self._lookup)
        vector = Vector(read.tensor.dtype, read.width)

        if read.address and (stored := self._lookup(read.tensor)):
            storage, base = stored
            parameters = _each_case(
                block, read.tensor.shape, 1, lambda at, _: block.line(f"return {base} + {at.offset};")
            )
            return _function(block, storage.parameter(written=False), name, parameters)

        def fetch(position: Position, count: int) -> None:
            parts = [expression.value(read.tensor, position.advance(at), size) for at, size in pieces(count)]
            parts += [f"({vector.scalar})0"] * (read.width - count)
            block.line(f"return ({vector})({', '.join(parts)});" if parts[1:] else f"return {parts[0]};")

        coordinates = _each_case(block, read.tensor.shape, read.width, fetch)
        return _function(block, str(vector), name, coordinates)

    def store_hook(self, write: Write) -> str:
        block = Block()
        expression = Expression(block, self._lookup)
        vector = Vector(write.tensor.dtype, write.width)
        storage, name = self.tensors[self._target]

        def store(position: Position, count: int) -> None:
            results = []
            for first, width in pieces(count):
                here = position.advance(first)
                lanes = block.let(Vector(vector.dtype, width), vector.lanes("value", first, width))
                expression.bind(write.tensor, here, width, lanes)
                results.append(
                    (Vector(self._target.dtype, width), expression.value(self._target, here, width))
                )
            storage.store(name, position, results, block)

        coordinates = _each_case(block, write.shape, write.width, store)
        return _function(block, "void", "store", {"value": str(vector), **coordinates})


def _each_case(
    block: Block, shape: Shape, width: int, emit: Callable[[Position, int], None]
) -> dict[str, str]:
    """Call `emit` for a whole vector and for the short one that ends a row. Returns the parameters."""
    names = [f"c{axis}" for axis in range(len(shape))]
    leading = [Index.named(name) for name in names[:-1]]
    whole = Position.at(shape, [*leading, Index.named(names[-1], width)])
    rest = shape[-1] % width
    short = Position.at(shape, [*leading, Index((), shape[-1] - rest)])
    if not rest:
        emit(whole, width)
    elif shape[-1] < width:
        emit(short, rest)
    else:
        with block.scope(f"if ({names[-1]} < {shape[-1] - rest})"):
            emit(whole, width)
        with block.scope("else"):
            emit(short, rest)
    return dict.fromkeys(names, "int")


def _function(block: Block, result: str, name: str, parameters: dict[str, str]) -> str:
    """A function, and a macro that lets the template call it without naming the tensors."""
    declared = ", ".join(f"const {type_name} {parameter}" for parameter, type_name in parameters.items())
    passed = ", ".join(parameters)
    function = block.function(f"{result} {_NAME}_{name}({_PARAMETERS}, {declared})")
    return f"{function}\n#define {name}({passed}) {_NAME}_{name}({_ARGUMENTS}, {passed})"
