"""Chooses among the variants of all families."""

from __future__ import annotations

from collections.abc import Mapping

from litecl.kernels import depthwise, gemm_direct, gemm_tiled, reduce, softmax
from litecl.kernels.variant import Family, Job, Variant

FAMILIES: tuple[Family, ...] = (gemm_tiled, gemm_direct, depthwise, reduce, softmax)

# Tuning results: for a job's key, the label of the variant to use.
Choices = Mapping[str, str]


def candidates(job: Job) -> list[Variant]:
    return [variant for family in FAMILIES if family.applies(job) for variant in family.candidates(job)]


def select(job: Job, choices: Choices) -> Variant:
    """The chosen variant if it is still on offer, or else the one that the cost model likes best."""
    variants = candidates(job)
    label = choices.get(job.key)
    chosen = next((variant for variant in variants if variant.label == label), None) if label else None
    return chosen or min(variants, key=lambda variant: variant.cost)
