"""Describes the matrix units that one main loop, that of gemm/gemm_tensor.cl, can feed."""

from __future__ import annotations

from typing import NamedTuple

from litecl.kernels.tensor_cores.warp import Mode


class MatrixUnit(NamedTuple):
    # Of the macros that know its fragments: `begin`, `column_of`, `multiply`, `finish` and, if the unit lays
    # the weights out in its own way, `copy_weights`.
    template: str
    threads: int  # that issue an instruction together
    rows: int  # of an instruction's result
    modes: tuple[Mode, ...]
    # Whether it reads local memory by itself while the threads go on. It then has the further macros
    # `publish` and `await_earlier`.
    is_asynchronous: bool = False


MMA = MatrixUnit("kernels/gemm/unit_mma.cl", 32, 16, tuple(Mode))
MMA_OF_CODES = MMA._replace(template="kernels/gemm/unit_codes.cl", modes=(Mode.F16, Mode.TF32, Mode.SPLIT))
WGMMA = MatrixUnit(
    "kernels/gemm/unit_wgmma.cl", 128, 64, (Mode.F16, Mode.TF32, Mode.S8), is_asynchronous=True
)
