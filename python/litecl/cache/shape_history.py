"""Records which axes of a partition's inputs have been seen to vary. `litecl compile` stores that."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from msgspec import MsgspecError, msgpack

from litecl.cache import store
from litecl.ir.tensor import Shape

Shapes = tuple[Shape, ...]  # of a partition's inputs


@dataclass
class ShapeHistory:
    first: Shapes | None = None  # that were run
    varying: set[tuple[int, int]] = field(default_factory=set)  # inputs and their axes
    exact: set[Shapes] = field(default_factory=set)  # those that came before any axis varied

    def note(self, shapes: Shapes) -> None:
        """Compares shapes with the first that were run. Those that were only allocated say nothing."""
        for number, (ours, theirs) in enumerate(zip(shapes, self.first or (), strict=False)):
            if len(ours) == len(theirs):
                self.varying |= {(number, axis) for axis, extent in enumerate(ours) if extent != theirs[axis]}


def load(cache_dir: Path | None, partition: str) -> ShapeHistory:
    try:
        content = cache_dir and store.read(_path(cache_dir, partition))
        return msgpack.decode(content, type=ShapeHistory) if content else ShapeHistory()
    except MsgspecError:
        return ShapeHistory()


def save(cache_dir: Path, partition: str, history: ShapeHistory) -> None:
    store.write(_path(cache_dir, partition), msgpack.encode(history))


def _path(cache_dir: Path, partition: str) -> Path:
    return store.entry(cache_dir, "plans", f"shapes of {partition}")
