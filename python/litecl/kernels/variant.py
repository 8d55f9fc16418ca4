"""What a kernel family offers the compiler."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from enum import IntEnum, StrEnum
from typing import Protocol

from litecl.codegen.stage import Read, Stage
from litecl.codegen.storage import Buffer
from litecl.device.info import DeviceInfo
from litecl.device.traits import Traits
from litecl.graph.heavy import Conv, Depthwise
from litecl.graph.precision import fit_in_halves
from litecl.graph.tensor import FLOAT16, FLOAT32, DType, Op, Tensor
from litecl.graph.widening import in_nibbles, widen
from litecl.kernels.cost import Work, estimate


@dataclass(frozen=True)
class Job:
    """A tensor for a kernel to compute, and the device to decide for."""

    tensor: Tensor
    device: DeviceInfo
    traits: Traits
    tuning: bool = False  # also wants variants that no rule would choose
    other_group_size: int | None = None  # than the device's usual one
    reads_halves: bool = False  # a product's operands are weights, or values that halves would hold

    @property
    def threads(self) -> int:
        return self.other_group_size or self.traits.group_size

    @property
    def key(self) -> str:
        """The same for jobs that differ only in their data and in what is fused into them.

        Tuning files store keys and labels, so a release must not change either.
        """
        operands = " ".join(f"{'known ' * x.known}{x.dtype}{list(x.shape)}" for x in self.tensor.operands)
        op = self.tensor.op
        settings = ",".join(f"{name}={value}" for name, value in _settings(op))
        return f"{type(op).__name__}({settings}) {operands}"

    @property
    def kind(self) -> tuple[str, bool]:
        """The same for jobs that have the same variants."""
        return self.key, self.reads_halves

    def vector_width(self, extent: int) -> int:
        """The device's vector width, or less for a row that would fill no more than half of it."""
        return min(self.traits.vector_width, next_power_of_two(extent))

    def filter_type(self, filters: Tensor) -> DType:
        """Halves, if the precision allows them and they can hold these weights."""
        narrow = self.traits.stores_halves and filters.known and filters.dtype == FLOAT32
        return FLOAT16 if narrow and fit_in_halves(filters) else filters.dtype

    def read_filters(self, packed: Tensor, width: int) -> Read:
        """An accessor in the result's type for a view of the filters, which stay narrow in memory."""
        op, filters = self.tensor.op, self.tensor.operands[1]
        assert isinstance(op, Conv | Depthwise)
        if filters.dtype == self.tensor.dtype:
            return Read(packed, width, Buffer(self.filter_type(filters)))
        if filters.known and self.tensor.dtype == FLOAT32 and packed.shape[-1] % 4 == 0:
            values = filters.evaluate()
            packed = in_nibbles(packed) if values.min() >= -8 and values.max() < 8 else packed
        return Read(widen(packed, op.zeros.filters, self.tensor), width)


class Standing(IntEnum):
    """The cost model chooses only among the variants of the best standing."""

    SPECIALISED = 0  # by a rule for just such a job
    PREFERRED = 1  # by the vendor's habits
    USUAL = 2
    TUNING_ONLY = 3


@dataclass(frozen=True)
class Variant(ABC):
    """One way to do a job. Its integer and enum fields are its parameters. Only `job` holds a tensor."""

    job: Job

    @abstractmethod
    def work(self) -> list[Work]:
        """What each stage costs. Much cheaper to make than the stages themselves."""

    @abstractmethod
    def stages(self) -> list[Stage]:
        """The last one writes the job's tensor, and any before it write temporary ones."""

    @property
    def standing(self) -> Standing:
        return Standing.USUAL

    @property
    def label(self) -> str:
        parameters = [f"threads={self.job.other_group_size}"] if self.job.other_group_size else []
        for name, value in _settings(self):
            if isinstance(value, int | StrEnum):
                parameters.append(f"{name}={int(value) if isinstance(value, int) else value}")
        return f"{type(self).__module__.rpartition('.')[2]}({','.join(parameters)})"

    def for_job(self, job: Job) -> Variant:
        """The same way to do another job with the same key."""
        return replace(self, job=replace(self.job, tensor=job.tensor, reads_halves=job.reads_halves))

    @property
    def cost(self) -> float:
        return estimate(self.work(), self.job.device, self.job.threads)


class Family(Protocol):
    def applies(self, job: Job) -> bool: ...
    def candidates(self, job: Job) -> Iterable[Variant]: ...


def _settings(instance: Op | Variant) -> list[tuple[str, object]]:
    """The fields that are not at their defaults, so that adding a field changes no key and no label."""
    values = ((field, getattr(instance, field.name)) for field in fields(instance) if field.repr)
    return [(field.name, value) for field, value in values if value != field.default]


def offers(job: Job, families: Iterable[Family]) -> list[Variant]:
    return [variant for family in families if family.applies(job) for variant in family.candidates(job)]


def best(variants: Iterable[Variant]) -> Variant:
    by_standing = defaultdict(list)
    for variant in variants:
        by_standing[variant.standing].append(variant)
    return min(by_standing[min(by_standing)], key=lambda variant: variant.cost)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def next_power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()


def powers_of_two(limit: int, start: int = 1, step: int = 2) -> Iterator[int]:
    while start <= limit:
        yield start
        start *= step
