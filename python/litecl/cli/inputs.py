"""`--input` and `--shape`: a model's inputs from the user's files, and noise for the rest."""

from __future__ import annotations

import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
import typer

from litecl.cli import models
from litecl.errors import LiteclError
from litecl.graph.tensor import Array, Shape

Files = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        metavar="[NAME=]FILE",
        help="A .npy or .npz file or a picture, instead of noise. Repeatable.",
    ),
]
Shapes = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar="[NAME=]1x96x96x3", help="Resize an input. Repeatable."),
]
T = TypeVar("T")


def split(argument: str) -> tuple[str | None, str]:
    """The name, if there is one, and the value."""
    name, equals, value = argument.partition("=")
    return (name, value) if equals and not Path(argument).exists() else (None, argument)


def inputs_for(model: Path, files: Files, shapes: Shapes, photo: Path | None = None) -> list[Array]:
    interpreter = models.xnnpack(model)
    details, random = interpreter.get_input_details(), np.random.default_rng(0)
    wanted = _by_input(interpreter, [(name, _shape(text)) for name, text in map(split, shapes or [])])
    given = _by_input(
        interpreter, [x for name, file in map(split, files or []) for x in _read(name, Path(file))]
    )
    values, photo_used = [], False
    for number, detail in enumerate(details):
        name, declared, source = detail["name"], tuple(map(int, detail["shape"])), given.get(number)
        if isinstance(source, np.ndarray) and wanted.setdefault(number, source.shape) != source.shape:
            raise LiteclError(f"--shape gives input {name} another shape than its array's {source.shape}")
        shape = wanted.get(number, declared)
        if len(shape) != len(declared) and declared:  # a rank that is not known is declared as a scalar's
            raise LiteclError(f"input {name} is shaped like {list(declared)}, so it cannot be {list(shape)}")
        if isinstance(source, np.ndarray):
            values.append(_converted(source, np.dtype(detail["dtype"]), name))
            continue
        if source and not (len(shape) == 4 and shape[3] in (1, 3)):
            raise LiteclError(
                f"a picture needs an input of [batch, height, width, 1 or 3]; {name} is {list(shape)}"
            )
        if photo and not source and models.is_image(shape):
            source, photo_used = photo, True
        values.append(models.sample(shape, detail["dtype"], random, source))
    if photo and not photo_used:
        raise LiteclError(
            f"--photo needs an input shaped [batch, height, width, 3], and {model} has none left"
        )
    return values


def _by_input(interpreter: Any, entries: list[tuple[str | None, T]]) -> dict[int, T]:
    """A name is a tensor's, a signature's or a position. Those without one fill the rest in order."""
    details = interpreter.get_input_details()
    positions = {detail["index"]: number for number, detail in enumerate(details)}
    numbers = {str(number): number for number in positions.values()}
    for signature in list(interpreter._get_full_signature_list().values())[:1]:
        numbers |= {
            name: positions[index] for name, index in signature["inputs"].items() if index in positions
        }
    numbers |= {detail["name"]: number for number, detail in enumerate(details)}
    listing = ", ".join(f"{number}: {detail['name']}" for number, detail in enumerate(details))

    found: dict[int, T] = {}
    for name, value in sorted(entries, key=lambda entry: entry[0] is None):
        number = numbers.get(name) if name else next((n for n in range(len(details)) if n not in found), None)
        if number is None:
            problem = f"there is no input {name}" if name else "more inputs were given than the model has"
            raise LiteclError(f"{problem}; its inputs are {listing or 'none'}")
        if number in found:
            raise LiteclError(f"input {name} was given twice")
        found[number] = value
    return found


def _shape(text: str) -> Shape:
    extents = re.split(r"\s*[x,]\s*", text.lower().strip("[]() "))
    if not all(extent.isdecimal() and int(extent) < 2**31 for extent in extents):
        raise LiteclError(f"--shape cannot be {text!r}: use whole numbers, as in 1x224x224x3")
    return tuple(map(int, extents))


def _read(name: str | None, path: Path) -> Iterator[tuple[str | None, Array | Path]]:
    """Arrays, or the path of what may be a picture."""
    if path.suffix.lower() not in (".npy", ".npz"):
        yield name, path
        return
    with path.open("rb") as file:
        try:
            content = np.load(file, allow_pickle=False)
            arrays = {"arr_0": content} if isinstance(content, np.ndarray) else dict(content)
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
            raise LiteclError(f"{path} is damaged, or holds something other than arrays of numbers") from None
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise LiteclError(f"{path} holds something other than arrays")
    if name and len(arrays) != 1:
        raise LiteclError(f"{path} holds {len(arrays)} arrays, so it cannot be input {name}")
    for key, array in arrays.items():
        yield name or (None if re.fullmatch(r"arr_\d+", key) else key), array


def _converted(array: Array, dtype: np.dtype[Any], name: str) -> Array:
    """Floats may be rounded, and integers may change their width if they fit. The rest would be a guess."""
    if dtype.kind in "SU":
        fits = array.dtype.kind in "SU"
    elif dtype.kind in "iu" and array.dtype.kind in "iu":
        fits = np.array_equal(array.astype(dtype), array)
    else:
        fits = array.dtype.kind == dtype.kind
    if not fits:
        raise LiteclError(f"input {name} is {dtype.name}, which these values of {array.dtype.name} are not")
    return np.asarray(array, dtype, order="C")
