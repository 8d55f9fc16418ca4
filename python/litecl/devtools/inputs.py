"""Implements `--input` and `--shape`: takes inputs from the user's files, and noise for the rest."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from litecl.devtools import arrays, models, photos
from litecl.devtools.free_axes import choose_shapes
from litecl.devtools.signatures import Call, Input, Signature, signatures_of
from litecl.errors import LiteclError
from litecl.ir.tensor import Array, Shape

T = TypeVar("T")


class _Source(NamedTuple):
    path: Path
    array: Array | None = None  # or else it is a picture


def split(argument: str) -> tuple[str | None, str]:
    """Splits `[NAME=]VALUE` into the name, or None, and the value. An existing file's path is not split."""
    name, equals, value = argument.partition("=")
    return (name, value) if equals and not Path(argument).exists() else (None, argument)


def main_call(model: Path, files: Sequence[str] | None, shapes: Sequence[str] | None) -> Call:
    """Returns a call to the main subgraph."""
    return calls_for(model, files, shapes, signatures=None)[0]


def calls_for(
    model: Path,
    files: Sequence[str] | None,
    shapes: Sequence[str] | None,
    photo: Path | None = None,
    *,
    signatures: Sequence[str] | None = (),
    steps: int = 1,
) -> list[Call]:
    """Returns a call to each signature for each step. Each step has new noise, and the same files.

    An empty `signatures` means all of them, and None means the main subgraph.
    """
    with models.muted():
        chosen = _chosen(signatures_of(models.reference(model)), signatures)
    wanted = _by_input(chosen, [(name, _shape(text), "--shape") for name, text in map(split, shapes or [])])
    given = _by_input(chosen, [x for name, file in map(split, files or []) for x in _read(name, Path(file))])
    if photo:
        left = [x for signature in chosen for x in signature.inputs if x not in given]
        if not (images := [x for x in left if _takes_picture(x, wanted, (3,))]):
            raise LiteclError(
                f"--photo needs an input shaped [batch, height, width, 3], and {model} has none left"
            )
        given |= dict.fromkeys(images, _Source(photo))
    for x, (path, array) in given.items():
        if array is not None and wanted.setdefault(x, array.shape) != array.shape:
            raise LiteclError(f"--shape gives input {x.name} another shape than {array.shape} in {path}")
        if array is None and not _takes_picture(x, wanted, (1, 3)):
            raise LiteclError(
                f"{path} is taken for a picture, and a picture needs an input of numbers shaped [batch, "
                f"height, width, 1 or 3]; {x.name} is {list(wanted.get(x, x.shape))}. Arrays go in .npy files"
            )
    for x, shape in wanted.items():
        if len(shape) != len(x.shape) and x.shape:  # a rank that is not known is declared as a scalar's
            origin = given[x].path if x in given and given[x].array is not None else "--shape"
            raise LiteclError(
                f"input {x.name} is shaped like {list(x.shape)}, but {origin} has {list(shape)}"
            )

    values = {
        x: arrays.converted(a, x.dtype, x.name, path) for x, (path, a) in given.items() if a is not None
    }
    pictures = {x: photos.read(source.path).size[::-1] for x, source in given.items() if x not in values}
    for signature in chosen:
        found = choose_shapes(model, signature, wanted, pictures, values)
        wanted |= zip(signature.inputs, found, strict=True)
    random = np.random.default_rng(0)
    values |= {x: models.sample(wanted[x], x.dtype, random, given[x].path) for x in pictures}
    return [
        Call(
            signature,
            [
                values[x] if x in values else models.sample(wanted[x], x.dtype, random)
                for x in signature.inputs
            ],
            [str(given[x].path) if x in given else None for x in signature.inputs],
            step,
        )
        for step in range(1, steps + 1)
        for signature in chosen
    ]


def _chosen(signatures: list[Signature], names: Sequence[str] | None) -> list[Signature]:
    if names is None:
        return signatures[:1]
    named = {signature.name: signature for signature in signatures if signature.name}
    if unknown := [name for name in names if name not in named]:
        raise LiteclError(f"there is no signature {unknown[0]}; the model has {', '.join(named) or 'none'}")
    return [named[name] for name in dict.fromkeys(names)] or signatures


def _takes_picture(x: Input, wanted: Mapping[Input, Shape], channels: Sequence[int]) -> bool:
    shape = wanted.get(x, x.shape)
    if len(shape) != 4 or x.dtype.kind not in "biuf":
        return False
    channels_first = 1 not in x.free and shape[1] in (1, 3)
    return shape[3] in channels if x in wanted or 3 not in x.free else not channels_first


def _by_input(signatures: Sequence[Signature], entries: list[tuple[str | None, T, str]]) -> dict[Input, T]:
    """Assigns entries of a name, a value and its origin to inputs. Unnamed ones fill the rest in order.

    A name is a tensor's, a signature's or a position, and means the first signature that has it.
    """
    first, names = signatures[0].inputs, dict[str, Input]()
    for signature in reversed(signatures):
        own = {str(number): x for number, x in enumerate(signature.inputs)}
        own |= {x.alias: x for x in signature.inputs} | {x.name: x for x in signature.inputs}
        names |= {f"{signature.name}.{name}": x for name, x in own.items()}
        names |= {name: x for name, x in own.items() if x in first or not name.isdecimal()}
    listing = ", ".join(f"{number}: {x.name}" for number, x in enumerate(first))

    found: dict[Input, T] = {}
    for name, value, origin in sorted(entries, key=lambda entry: entry[0] is None):
        target = names.get(name) if name else next((x for x in first if x not in found), None)
        if target is None:
            problem = f"there is no input {name}" if name else "more inputs were given than the model has"
            raise LiteclError(f"{origin}: {problem}; its inputs are {listing or 'none'}")
        if target in found:
            raise LiteclError(f"{origin}: input {name} was given twice")
        found[target] = value
    return found


def _shape(text: str) -> Shape:
    extents = re.split(r"\s*[x,]\s*", text.lower().strip("[]() "))
    if not all(extent.isdecimal() and int(extent) < 2**31 for extent in extents):
        raise LiteclError(f"--shape cannot be {text!r}: use whole numbers, as in 1x224x224x3")
    return tuple(map(int, extents))


def _read(name: str | None, path: Path) -> Iterator[tuple[str | None, _Source, str]]:
    if path.suffix.lower() not in arrays.SUFFIXES:
        yield name, _Source(path), str(path)
        return
    found = arrays.read(path)
    if name and len(found) != 1:
        raise LiteclError(f"{path} holds {len(found)} arrays, so it cannot be input {name}")
    for key, array in found:
        yield name or key, _Source(path, array), str(path)
