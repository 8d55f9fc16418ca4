"""Shows each layer's measured time beside its roofline time, for `litecl bench --profile`."""

from __future__ import annotations

from collections.abc import Sequence

from rich.table import Table

from litecl.cli.output import table
from litecl.devtools.layer_profile import Layer, Profile
from litecl.devtools.text import shape_text, shortened
from litecl.runtime.roofline import Roofline

_METHODS = {
    "launches": "the plan's launches",
    "separated launches": "a launch for each kernel, though in an inference some share one",
    "one launch": "the layers within the megakernel",
}


def text(profiles: Sequence[Profile], roofline: Roofline) -> list[str | Table]:
    tensor = roofline.tensor_multiply_adds
    lines: list[str | Table] = [
        f"Roofline: {roofline.bytes / 1e9:,.0f} GB/s, {roofline.multiply_adds / 5e8:,.0f} GFLOP/s"
        + (f", {tensor / 5e8:,.0f} GFLOP/s in halves on tensor cores" if tensor else "")
    ]
    headings = ("Time us", "Least us", "Share", "Bound by", "GFLOP/s", "GB/s", "Shape", "Kernel", "Tensor")
    for number, found in enumerate(profiles, 1):
        least = sum(layer.floor_us for layer in found.layers)
        lines += [
            f"Partition {number}: {found.device_us:,.1f} us on the device, against a roofline of "
            f"{least:,.1f} us with {found.latency_us:.1f} us of latency. Timed: {_METHODS[found.timed]}.",
            table(headings, [row for layer in found.layers for row in _rows(layer)]),
        ]
    return lines


def _rows(layer: Layer) -> list[tuple[str, ...]]:
    nanoseconds = layer.time_us * 1e3 or float("inf")
    figures = (
        f"{layer.time_us:.1f}",
        f"{layer.floor_us:.1f}",
        f"{layer.share_of_floor or 0:.0%}",
        layer.bound_by,
        f"{2 * layer.multiply_adds / nanoseconds:,.0f}",
        f"{layer.bytes / nanoseconds:,.0f}",
        shape_text(layer.shape),
    )
    return [
        (*(("",) * len(figures) if number else figures), kernel, shortened(tensor))
        for number, (kernel, tensor) in enumerate(zip(layer.kernels, layer.tensors, strict=True))
    ]
