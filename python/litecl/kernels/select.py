"""Chooses among the variants of all families."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from litecl.kernels import (
    attention,
    bottleneck,
    depthwise,
    gemm_blocked,
    gemm_direct,
    gemm_tensor,
    gemm_tiled,
    normalise,
    recurrent,
    reduce,
    sequence,
    softmax,
    winograd,
)
from litecl.kernels.variant import Family, Job, Variant, best, offers

FAMILIES: tuple[Family, ...] = (
    gemm_tiled,
    gemm_direct,
    gemm_blocked,
    gemm_tensor,
    winograd,
    depthwise,
    reduce,
    normalise,
    softmax,
    attention,
    bottleneck,
    sequence,
    recurrent,
)

# Tuning results: for a job's key, the label of the variant to use.
Choices = Mapping[str, str]


def candidates(job: Job) -> list[Variant]:
    """All the variants at the job's group size."""
    return offers(replace(job, tuning=True), FAMILIES)


def tuning_candidates(job: Job) -> list[Variant]:
    """The candidates, and those for groups of half and twice the usual size."""
    sizes = () if job.device.is_cpu else (job.threads // 2, job.threads * 2)
    others = (
        replace(job, other_group_size=size)
        for size in sizes
        if 16 <= size <= min(job.device.max_group_size, 256)
    )
    return [variant for each in (job, *others) for variant in candidates(each)]


def select(job: Job, choices: Choices) -> Variant:
    """The chosen variant if it is still on offer, or else the best by the rules and the cost model."""
    label = choices.get(job.key)
    chosen = label and next((variant for variant in tuning_candidates(job) if variant.label == label), None)
    return chosen or best(offers(job, FAMILIES))
