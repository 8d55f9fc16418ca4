"""Compares `Picture` with OpenCV."""

from unittest import mock

import cv2
import numpy as np
import pytest

import litecl
from litecl.opencl.device import Device
from support.builder import Model, Quantization

TO_RGB = {
    "bgr": cv2.COLOR_BGR2RGB,
    "rgba": cv2.COLOR_RGBA2RGB,
    "bgra": cv2.COLOR_BGRA2RGB,
    "gray": cv2.COLOR_GRAY2RGB,
    "nv12": cv2.COLOR_YUV2RGB_NV12,
    "i420": cv2.COLOR_YUV2RGB_I420,
}


def echo(picture, shape=(1, 20, 28, 3), dtype="uint8", **details):
    """Returns a model whose output is its input, with the first axis reversed."""
    network = Model()
    network.op(
        "REVERSE_V2",
        network.input(shape, dtype, **details),
        [0],
        quantization=details.get("quantization"),
    )
    return litecl.Model(network.build(), preprocess=picture)


def noise(width, height, form="rgb"):
    shapes = {"gray": (height, width), "nv12": (height * 3 // 2, width), "i420": (height * 3 // 2, width)}
    return np.random.default_rng(width).integers(
        0, 256, shapes.get(form, (height, width, len(form))), np.uint8
    )


def assert_close(result, expected):
    assert result.shape == expected.shape
    assert np.abs(np.asarray(result, int) - expected).max() <= 1


@pytest.mark.parametrize("form", ["rgb", *TO_RGB])
def test_each_format_at_any_size_with_one_build(form):
    model = echo(litecl.Picture(form))
    model.run(noise(2, 2, form))
    with mock.patch.object(Device, "program", side_effect=AssertionError):
        for size in ((28, 20), (56, 40), (1920, 1080), (6, 10), (2, 2), (34, 270), (8190, 2)):
            frame = noise(*size, form)
            rgb = cv2.cvtColor(frame, TO_RGB[form]) if form in TO_RGB else frame
            assert_close(model.run(frame)[0], cv2.resize(rgb, (28, 20))[None])


def test_letterboxes_and_crops_are_centred_and_map_back():
    frame = noise(80, 40)
    boxed = echo(litecl.Picture(fit="letterbox", fill=(1, 20, 114))).run(frame)
    expected = cv2.copyMakeBorder(
        cv2.resize(frame, (28, 14)), 3, 3, 0, 0, cv2.BORDER_CONSTANT, value=(1, 20, 114)
    )
    assert_close(boxed[0], expected[None])
    np.testing.assert_allclose(boxed.to_frame([[-0.5, 2.5], [27.5, 16.5]]), [[-0.5, -0.5], [79.5, 39.5]])
    cropped = echo(litecl.Picture(fit="crop")).run(frame)
    assert_close(cropped[0], cv2.resize(frame, (40, 20))[None, :, 6:34])
    np.testing.assert_allclose(cropped.to_frame([13.5, 9.5]), [39.5, 19.5])


@pytest.mark.parametrize("angle", [0, 30, -90, 200])
def test_a_region_of_an_uploaded_frame_is_opencvs_rotated_rectangle(angle):
    frame = cv2.GaussianBlur(noise(200, 150), (0, 0), 2)  # OpenCV may place a sample only to 1/32 pixel
    rectangle = ((90.5, 70.25), (70, 45), angle)
    results = echo(litecl.Picture()).run(litecl.Region(litecl.Tensor(frame), *rectangle))
    corners = np.float32([[-0.5, 19.5], [-0.5, -0.5], [27.5, -0.5]])
    np.testing.assert_allclose(results.to_frame(corners), cv2.boxPoints(rectangle)[:3], atol=1e-3)
    matrix = cv2.getAffineTransform(cv2.boxPoints(rectangle)[:3], corners)
    assert_close(results[0], cv2.warpAffine(frame, matrix, (28, 20))[None])


def test_what_lies_outside_the_frame_is_filled():
    frame = noise(14, 20)
    [result] = echo(litecl.Picture(fill=9)).run(litecl.Region(frame, (13.5, 9.5), (28, 20)))
    np.testing.assert_array_equal(result.numpy()[0], np.hstack([frame, np.full_like(frame, 9)]))


def test_layouts_orders_and_batches():
    frames = np.stack([noise(28, 20), noise(28, 20)[::-1]])
    planes = echo(litecl.Picture(model_format="bgr"), (1, 3, 20, 28)).run(frames)[0]
    np.testing.assert_array_equal(planes, frames[::-1, ..., ::-1].transpose(0, 3, 1, 2))
    gray = echo(litecl.Picture("bgr"), (1, 20, 28, 1)).run(frames[0])[0]
    assert_close(gray, cv2.cvtColor(frames[0], cv2.COLOR_BGR2GRAY)[None, ..., None])
    grays = frames[..., :1]
    np.testing.assert_array_equal(
        echo(litecl.Picture("gray"), (1, 20, 28, 1)).run(grays[::-1, ..., 0])[0], grays
    )
    free = echo(litecl.Picture(size=(28, 20)), (1, 1, 1, 3), shapeSignature=[1, -1, -1, 3])
    np.testing.assert_array_equal(free.run(frames[0, :, :, :])[0], frames[:1])


@pytest.mark.parametrize(
    ("dtype", "scheme", "levels", "expected"),
    [
        (
            "float32",
            None,
            {"mean": (1, 2, 3), "std": 127.5},
            lambda x: (x - np.float32([1, 2, 3])) / np.float32(127.5),
        ),
        ("float32", None, {"std": 255}, lambda x: x / np.float32(255)),
        ("int8", Quantization(1 / 128, -1), {}, lambda x: x - 128),
        ("int8", Quantization(1 / 64, -1), {"mean": 128, "std": 32}, lambda x: (2 * x - 257).clip(-128, 127)),
        ("uint8", Quantization(1 / 128, 127), {"mean": 127.5, "std": 128}, lambda x: x),
        ("uint8", Quantization(1 / 127.5, 127), {"mean": 127.5, "std": 127.5}, lambda x: x - (x > 127)),
        ("int32", None, {}, lambda x: x),
    ],
)
def test_levels_are_normalised_and_quantised(dtype, scheme, levels, expected):
    frame = noise(28, 20)
    [result] = echo(litecl.Picture(**levels), dtype=dtype, quantization=scheme).run(frame)
    np.testing.assert_array_equal(
        result.numpy()[0], expected(frame.astype(np.float32)).astype(dtype), strict=True
    )


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: litecl.Picture("yuyv"), ValueError, "rgb, bgr"),
        (lambda: litecl.Picture(fit="cover"), ValueError, "stretch, letterbox, crop"),
        (lambda: litecl.Picture(std=0), ValueError, "std cannot be 0"),
        (lambda: litecl.Picture(mean=(1, 2)), ValueError, "one for each channel"),
        (lambda: litecl.Picture(fill=0.5), ValueError, "0 to 255"),
        (lambda: litecl.Region(None, (0, np.nan), (1, 1)), ValueError, "center"),
        (lambda: litecl.Region(None, (0, 0), (0, 1)), ValueError, "positive"),
        (lambda: echo(litecl.Picture(), dtype="float32"), ValueError, "mean or a std"),
        (lambda: echo(litecl.Picture(std=2)), ValueError, "not quantised"),
        (lambda: echo(litecl.Picture(), (1, 5, 5, 5)), ValueError, "1 or 3"),
        (lambda: echo(litecl.Picture(), (1, 1, 1, 3), shapeSignature=[1, -1, -1, 3]), ValueError, "size="),
        (lambda: echo({"image": litecl.Picture()}), ValueError, "no input 'image'"),
        (lambda: echo(litecl.ArgMax()), TypeError, "litecl.Picture"),
        (lambda: echo(litecl.Picture()).run(noise(4, 4) / 255), TypeError, "uint8, not float64"),
        (lambda: echo(litecl.Picture()).run(noise(4, 4, "rgba")), ValueError, r"\[height, width, 3\]"),
        (lambda: echo(litecl.Picture()).run(noise(4, 0)), ValueError, r"not \(0, 4, 3\)"),
        (lambda: echo(litecl.Picture("nv12")).run(noise(5, 6, "gray")), ValueError, "even"),
        (lambda: echo(litecl.Picture("nv12")).run(noise(12, 12, "rgba")), ValueError, "in nv12 must be"),
        (lambda: echo(litecl.Picture("gray")).run(noise(4, 4)), ValueError, "in gray must be"),
        (
            lambda: echo(litecl.Picture(), (5, 5, 3)).run(np.stack([noise(4, 4)] * 2)),
            ValueError,
            "one frame",
        ),
        (lambda: echo(litecl.Picture()).run(noise(20_000, 1)), ValueError, "at most 16384"),
    ],
)
def test_mistakes_are_named(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake()
