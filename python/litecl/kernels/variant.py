"""What a kernel family offers the compiler."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from typing import Protocol

from litecl.codegen.stage import Stage
from litecl.device.info import DeviceInfo
from litecl.device.traits import Traits
from litecl.graph.tensor import Tensor
from litecl.kernels.cost import Work, estimate


@dataclass(frozen=True)
class Job:
    """A tensor for a kernel to compute, and the device to decide for."""

    tensor: Tensor
    device: DeviceInfo
    traits: Traits

    @property
    def threads(self) -> int:
        return self.traits.group_size

    @property
    def key(self) -> str:
        """The same for jobs that differ only in their data and in what is fused into them."""
        operands = " ".join(f"{x.dtype}{list(x.shape)}" for x in self.tensor.operands)
        return f"{self.tensor.op} {operands}"

    def vector_width(self, extent: int) -> int:
        """The device's vector width, or less for a row that would fill no more than half of it."""
        return min(self.traits.vector_width, next_power_of_two(extent))


@dataclass(frozen=True)
class Variant(ABC):
    """One way to do a job. Its integer fields are its parameters, and none but `job` holds a tensor."""

    job: Job

    @abstractmethod
    def work(self) -> list[Work]:
        """What each stage costs. Much cheaper to make than the stages themselves."""

    @abstractmethod
    def stages(self) -> list[Stage]:
        """The last one writes the job's tensor, and any before it write temporary ones."""

    @property
    def label(self) -> str:
        values = ((field.name, getattr(self, field.name)) for field in fields(self))
        parameters = ",".join(f"{name}={value:d}" for name, value in values if isinstance(value, int))
        return f"{type(self).__module__.rpartition('.')[2]}({parameters})"

    @property
    def cost(self) -> float:
        return estimate(self.work(), self.job.device, self.job.traits)


class Family(Protocol):
    def applies(self, job: Job) -> bool: ...
    def candidates(self, job: Job) -> Iterable[Variant]: ...


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def next_power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()


def powers_of_two(limit: int, start: int = 1, step: int = 2) -> Iterator[int]:
    while start <= limit:
        yield start
        start *= step
