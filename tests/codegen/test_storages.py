"""Tests the six storages at the three precisions."""

import dataclasses

import numpy as np
import pytest

from litecl.codegen.images import KINDS
from litecl.devtools.accuracy import relative_error
from litecl.plan import Image, Weight
from litecl.target.profiles import PROFILES
from support.builder import Model
from support.devices import emulating, plans_of, skip_unless_runnable
from support.layers import add, binary, conv, depthwise, pool
from support.oracle import check

STORAGES = ["buffer", *KINDS]


def awkward(batch=3):
    """Returns a model whose tensors of 1, 2, 3, 7 and 18 channels feed many kinds of kernel and view."""
    model = Model()
    x = conv(model, model.input((batch, 7, 9, 3)), (7, 3, 3, 3), activation="RELU6")
    one, two, three = (conv(model, x, (count, 2, 3, 7)) for count in (1, 2, 3))
    wide = depthwise(model, conv(model, x, (9, 1, 1, 7)), (1, 3, 3, 18), multiplier=2)
    joined = model.op("CONCATENATION", one, three, two, x, wide, axis=3)
    model.op("SOFTMAX", conv(model, joined, (5, 3, 3, 31), stride=(2, 1), dilation=(1, 2)), beta=1)
    model.op("MEAN", binary(model, "MUL", wide, one), [1, 2], keep_dims=False)
    pooled = pool(model, "MAX_POOL_2D", three, (3, 3), (2, 2))
    add(model, model.op("RESIZE_BILINEAR", pooled, [7, 9], half_pixel_centers=True), three)
    model.op("MIRROR_PAD", two, [[0, 0], [1, 2], [2, 1], [1, 1]], mode="REFLECT")
    model.op("PAD", x, [[1, 0], [0, 1], [1, 0], [2, 3]])
    model.op("RESHAPE", wide, [batch * 9, 7 * 18])
    model.op("DEPTH_TO_SPACE", wide, block_size=3)
    return model


@pytest.mark.parametrize("precision", ["fp32", "mixed", "fp16"])
@pytest.mark.parametrize("storage", STORAGES)
def test_every_storage_at_every_precision(storage, precision):
    [plan] = check(awkward(), emulate="nvidia", storage=storage, precision=precision).plans
    assert plan.storages[storage] >= 3


@pytest.mark.parametrize("storage", KINDS)
def test_images_on_buffers_and_narrow_texels(storage):
    options = {"emulate": "adreno-640", "storage": storage, "precision": "fp16"}
    skip_unless_runnable(awkward(), **options)
    [plan] = check(awkward(), **options).plans
    texels = {argument.shape.channels for argument in plan.arguments if isinstance(argument, Image)}
    assert texels == ({1, 2, 4} if storage == "single_texture_2d" else {4})


@pytest.mark.parametrize("storage", ["image_buffer", "texture_array"])
def test_images_with_the_devices_own_kernels(storage):
    assert check(awkward(batch=1), storage=storage).plans[0].storages[storage] >= 3


def _two_layers(width=9, channels=8):
    model = Model()
    x = conv(model, model.input((2, 5, width, 3)), (channels, 1, 1, 3))
    conv(model, conv(model, x, (4, 3, 3, channels), stride=(1, 3)), (3, 1, 1, 4))
    return model


@pytest.mark.parametrize(
    ("storage", "free"), [("texture_2d", True), ("texture_3d", True), ("image_buffer", False)]
)
def test_a_texture_pads_with_zeros_for_free(storage, free):
    [plan] = plans_of(_two_layers(), emulate="adreno-640", storage=storage)
    assert (", ZERO_BEYOND, " in plan.source, "if ((uint)" in plan.source) == (free, not free)


def test_a_tensor_that_does_not_fit_falls_back_alone():
    limits = dataclasses.replace(PROFILES["nvidia"].images, size_2d=(16, 64))
    with emulating("nvidia", images=limits) as options:
        assert check(_two_layers(), storage="texture_2d", **options).plans[0].storages == {
            "buffer": 3,
            "texture_2d": 1,
        }
    storages = plans_of(_two_layers(), emulate="nvidia", storage="single_texture_2d")[0].storages
    assert storages == {"buffer": 2, "texture_2d": 1, "single_texture_2d": 1}


@pytest.mark.parametrize(("changes", "storage"), [({"images": None}, "texture_2d"), ({}, "texture_array")])
def test_a_device_without_the_kind_gets_buffers(changes, storage):
    with emulating("adreno-330", **changes) as options:
        assert set(check(_two_layers(), storage=storage, **options).plans[0].storages) == {"buffer"}


def test_halves_take_half_the_memory_and_cost_little_accuracy():
    model = _two_layers(width=64, channels=64)
    full, mixed = (check(model, precision=precision) for precision in ("fp32", "mixed"))
    assert mixed.plans[0].arena_bytes * 2 == full.plans[0].arena_bytes
    filters = [x for x in mixed.plans[0].arguments if isinstance(x, Weight) and x.tensor.rank == 4]
    assert {weight.dtype for weight in filters} == {np.dtype(np.float16)}
    assert 1e-5 < relative_error(mixed.run(model.values)[0], full.run(model.values)[0]) < 2e-3


@pytest.mark.parametrize("scale", [1e6, 1e-8])
@pytest.mark.parametrize("emulate", ["none", "mali-t880"])
def test_weights_that_no_half_can_hold_stay_floats(scale, emulate):
    model = Model()
    conv(
        model,
        model.input((1, 8, 8, 8)),
        model.constant(model.noise((8, 1, 1, 8)) * np.float32(scale)),
    )
    [plan] = check(model, precision="fp16", emulate=emulate).plans
    assert {x.dtype for x in plan.arguments if isinstance(x, Weight)} == {np.dtype(np.float32)}


@pytest.mark.parametrize("scale", [1, 1e4], ids=["halves", "floats"])
def test_no_product_of_halves_overflows_on_the_way_to_a_small_sum(scale):
    """Uses large activations that cancel: stored as halves, or arriving as floats too large for a half."""
    model = Model()
    x = model.feed(np.full((1, 8, 8, 8), 6e4 * scale, np.float32))
    if scale == 1:
        x = conv(model, x, model.constant(np.eye(8, dtype=np.float32).reshape(8, 1, 1, 8)))
    conv(model, x, model.constant(np.tile(np.float32([3, 3, 3, 3, -3, -3, -3, -2.5]), (4, 1, 1, 1))))
    [plan] = check(model, emulate="mali-t880", precision="fp16").plans
    assert ("half4 sum" in plan.source) == (scale == 1)


@pytest.mark.parametrize("fill", [0.0, -0.0, -np.inf, 1e-9, 1e9])
def test_a_kernel_that_only_pads_halves_builds_alone_and_keeps_the_fill(fill):
    model = Model()
    x = model.op("SOFTMAX", model.input((1, 6, 6, 8)), beta=1.0)
    margins = model.constant(np.int32([[0, 0], [1, 1], [2, 1], [0, 0]]))
    model.op("PADV2", x, margins, model.constant(np.float32(fill)))
    delegated = check(model, precision="fp16", storage="buffer")
    assert delegated.run(model.values)[0][0, 0, 0, 0].tobytes() == np.float32(fill).tobytes()
    [plan] = delegated.plans
    last = plan.launches[-1].kernel
    alone = dataclasses.replace(plan.code, kernels={last: plan.code.kernels[last]})
    assert delegated.delegate._delegate.engine.device.build(alone, None, 0)[last]
    assert ("= LOAD_HALVES_IF" in alone.text([last])) == (fill in (0, -np.inf))
