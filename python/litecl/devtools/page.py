"""Writes the page of `litecl explain --html`, which needs no script and no other file."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2

from litecl.devtools.description import Description, Place, operators
from litecl.devtools.text import printable, shape_text

_WIDTH, _HEIGHT = 900, 320  # of the arena's picture
_TICKS = 10


class _Box(NamedTuple):
    place: Place
    x: float
    y: float
    width: float
    height: float


class _Picture(NamedTuple):
    """Describes the drawing of the arena: time runs to the right, and the buffers are stacked upwards."""

    boxes: list[_Box]
    borders: list[float]  # between buffers
    ticks: list[tuple[int, float]]
    total: int


def _picture(found: Description) -> _Picture | None:
    if not (places := [place for place in found.tensors if place.buffer]):
        return None
    *bases, total = itertools.accumulate(found.buffers, initial=0)
    steps = max(place.last for place in places)
    across, up = _WIDTH / steps, _HEIGHT / total

    def boxes() -> Iterator[_Box]:
        for x in places:
            assert x.buffer
            top = _HEIGHT - (bases[x.buffer - 1] + x.offset + x.bytes) * up
            yield _Box(x, (x.first - 1) * across, top, (x.last - x.first + 1) * across, max(x.bytes * up, 1))

    ticks = [(step, (step - 0.5) * across) for step in range(1, steps + 1, -(-steps // _TICKS))]
    return _Picture(list(boxes()), [_HEIGHT - base * up for base in bases[1:]], ticks, total)


def _finished(value: object) -> object:
    if isinstance(value, float):
        return round(value, 2)
    return printable(value) if isinstance(value, str) else value


def write_page(
    path: Path,
    title: str,
    summary: Sequence[str],
    declined: Sequence[Sequence[str]],
    descriptions: Sequence[Description | None],
) -> None:
    environment = jinja2.Environment(
        autoescape=True,
        finalize=_finished,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.from_string(Path(__file__).with_suffix(".html").read_text("utf-8")).render(
        title=title,
        summary=summary,
        declined=declined,
        partitions=[(found, found and _picture(found)) for found in descriptions],
        width=_WIDTH,
        height=_HEIGHT,
        operators=operators,
        shape_text=shape_text,
    )
    path.write_text(page, "utf-8")
