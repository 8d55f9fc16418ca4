"""The compiler's result: all that the runtime needs to run one graph, as frozen data."""

from __future__ import annotations

from dataclasses import dataclass

from litecl.graph.tensor import Tensor

ARENA_UNIT = 64  # launches give arena offsets in units of this many bytes, so that 32 bits are enough


@dataclass(frozen=True)
class Span:
    """Bytes of the arena."""

    offset: int
    size: int

    @property
    def end(self) -> int:
        return self.offset + self.size


@dataclass(frozen=True)
class Step:
    """One kernel body of a launch, for people to read."""

    tensor: str
    shape: tuple[int, ...]
    kernel: str
    tiles: int


@dataclass(frozen=True)
class Launch:
    kernel: str
    groups: int
    group_size: int
    # After the arena itself: an offset into it for each activation, and a known tensor for each weight.
    arguments: tuple[int | Tensor, ...]
    steps: tuple[Step, ...]


@dataclass(frozen=True)
class Plan:
    """The arena holds the inputs, then the outputs, then the intermediates, so each transfer is one copy."""

    source: str
    launches: tuple[Launch, ...]
    inputs: tuple[Span, ...]
    outputs: tuple[Span, ...]
    intermediates: Span
    storages: dict[str, int]  # how many activations live in each kind of storage

    @property
    def weights(self) -> dict[str | None, Tensor]:
        arguments = (argument for launch in self.launches for argument in launch.arguments)
        return {argument.key: argument for argument in arguments if isinstance(argument, Tensor)}
