"""Devices that `emulate` can decide for."""

from __future__ import annotations

from litecl.device.info import DeviceInfo

PROFILES = {
    "nvidia": DeviceInfo(
        name="NVIDIA H100 80GB HBM3",
        vendor="NVIDIA Corporation",
        kind="gpu",
        platform="NVIDIA CUDA",
        platform_version="OpenCL 3.0 CUDA 13.0",
        driver_version="580",
        c_version="OpenCL C 1.2",
        compute_units=132,
        clock_mhz=1980,
        vector_width=1,
        max_group_size=1024,
        local_memory=48 << 10,
        global_memory=79 << 30,
        max_allocation=19 << 30,
        base_alignment=512,
        unified_memory=False,
        extensions=frozenset(),
    ),
}
