"""Checks that uint8 products, and weights with a zero point, use int8's instructions and stay exact."""

import numpy as np
import pytest

from litecl.compiler.selection import candidates
from litecl.ir.compute import Conv
from litecl.ir.views import Pad
from support.builder import Model, Quantization
from support.devices import plans_of
from support.oracle import check
from support.products import activations, integer_weights, node, product, product_layer
from support.transfers import on_a_cpu
from support.variants import (
    check_variants,
    covering_sample,
    family_of,
    problem_of,
    structure_of,
    without_megakernels,
)

RAGGED = product_layer("CONV_2D", "uint8", (2, 9, 7, 75), (37, 3, 3, 75))


def convolve(model, x, filters):
    w, weights, _ = integer_weights(model, filters, "uint8", zero=140)
    bias = model.constant(np.zeros(filters[0], np.int32), quantization=Quantization(weights.scale))
    return node(model, "CONV_2D", x, w, bias, quantization=Quantization(8.0, 120))


@pytest.mark.parametrize(
    ("emulate", "packed"),
    [("nvidia", True), ("nvidia-sm61", True), ("amd", True), ("intel", True), ("adreno-630", False)],
)
def test_only_a_gpu_that_multiplies_four_bytes_packs_them(emulate, packed):
    if not (on_a_cpu() or emulate.startswith("nvidia")):
        pytest.skip("a GPU emulates only those of a profile's instructions that it has")
    assert problem_of(RAGGED, emulate=emulate).tensor.op.packed == packed


@pytest.mark.parametrize("emulate", ["nvidia", "nvidia-sm75", "amd", "mali-g715"])
def test_every_kind_of_kernel_subtracts_the_zero_point(emulate):
    check_variants(covering_sample([RAGGED], structure_of, emulate=emulate), emulate=emulate)


@pytest.mark.parametrize("emulate", ["nvidia", "amd-rdna3"])
def test_zero_points_at_the_ends_of_their_range(emulate):
    model = Model()
    for zero in (0, 128, 255):
        product(model, "CONV_2D", "uint8", (1, 9, 9, 70), (33, 3, 3, 70), zero=zero)
    for zero in (-128, 127):
        product(model, "FULLY_CONNECTED", "int8", (40, 222), (19, 222), per_channel=False, zero=zero)
    check(model, emulate=emulate)


def test_wgmma_is_offered_only_where_the_weights_need_no_correction():
    def families(zero):
        layer = product_layer("FULLY_CONNECTED", "uint8", (512, 512), (512, 512), zero=zero)
        with without_megakernels():
            problem = problem_of(layer, emulate="nvidia")
        assert isinstance(problem.tensor.op, Conv) and problem.tensor.op.packed
        return {family_of(x.label) for x in candidates(problem)}

    assert families(128) - families(127) == {"gemm_warpgroup"}


def test_the_layer_before_flips_the_sign_so_that_tensor_cores_copy_their_input():
    model = Model()
    x = model.input((1, 24, 24, 256), "uint8", quantization=Quantization(1.0, 100))
    convolve(model, convolve(model, x, (256, 1, 1, 256)), (256, 1, 1, 256))
    [plan] = plans_of(model.build(infer_shapes=False), emulate="nvidia")
    first, second = (plan.code.text([launch.kernel]) for launch in (plan.launches[0], plan.launches[-1]))
    assert "mma_s8(late" in first and "next_left" in first
    assert "mma_s8(late" in second and "next_left" not in second


def test_padding_comes_after_the_flip_and_the_packing():
    layer = product_layer("CONV_2D", "uint8", (1, 9, 7, 16), (8, 3, 3, 16))
    assert isinstance(problem_of(layer, emulate="nvidia").tensor.operands[0].op, Pad)


def branching(side, channels):
    model = Model()
    x, _ = activations(model, (1, side, side, 8), "uint8")
    shared = convolve(model, x, (channels, 1, 1, 8))
    for size in (1, 3, 5):
        convolve(model, shared, (128, size, size, channels))
    return model


def test_an_input_that_several_layers_read_costs_no_kernel_of_its_own():
    assert len(check(branching(9, 16), emulate="amd").steps) == 4
    [plan] = plans_of(branching(128, 256).build(infer_shapes=False), emulate="amd")
    assert sum(len(launch.steps) for launch in plan.launches) == 4


def test_layers_keep_their_names():
    def names(emulate):
        [plan] = plans_of(branching(9, 16), emulate=emulate)
        return sorted(step.tensor for launch in plan.launches for step in launch.steps)

    assert names("amd") == names("adreno-630") and len(set(names("amd"))) == 4
