"""Tests `--input` and `--shape`."""

import numpy as np
import pytest
from PIL import Image

from litecl.devtools.inputs import main_call
from litecl.runtime.executable import Executable
from support.builder import Model
from support.command_line import assert_refused, facts


@pytest.fixture
def pair(save, tmp_path, monkeypatch):
    """Saves a model of two inputs in the folder in which the test runs."""
    monkeypatch.chdir(tmp_path)
    model = Model()
    model.op("TANH", model.input([1, 4, 4, 3], name="image:0"))
    model.op("NEG", model.input([1, 3], "int32", name="tokens"))
    model.signature("serving_default", model)
    return save(model)


IMAGE, TOKENS = np.linspace(-1, 1, 2 * 5 * 6 * 3).reshape(2, 5, 6, 3), np.array([[7, -8, 9, 10]])


@pytest.mark.parametrize(
    "files",
    [
        ["image.npy", "tokens.npy"],
        ["tokens=tokens.npy", "image:0=image.npy"],
        ["tokens.npy", "0=image.npy"],
        ["x1=tokens.npy", "a=b.npy"],
        ["ordered.npz"],
        ["named.npz"],
    ],
)
def test_arrays_find_their_inputs_and_set_their_shapes(pair, files):
    for name, array in {"image": IMAGE, "a=b": np.asfortranarray(IMAGE), "tokens": TOKENS}.items():
        np.save(name, array)
    np.savez("ordered", IMAGE, TOKENS)
    np.savez("named", tokens=TOKENS, x0=IMAGE)
    image, tokens = main_call(pair, files, None).values
    np.testing.assert_array_equal(image, IMAGE.astype("f"), strict=True)
    np.testing.assert_array_equal(tokens, TOKENS.astype("i"), strict=True)


def test_a_picture_is_resized_to_its_input(pair):
    Image.new("RGB", (9, 7), "blue").save("blue.png")
    image, tokens = main_call(pair, ["blue.png"], ["2x3x5x3", "tokens=[1, 8]"]).values
    assert (image.shape, tokens.shape) == ((2, 3, 5, 3), (1, 8)) and (image == [0, 0, 1]).all()
    grey, _ = main_call(pair, ["blue.png"], ["1x2x2x1"]).values
    assert grey.ravel() == pytest.approx([0.114] * 4, abs=0.002)


@pytest.mark.parametrize("command", [["check"], ["bench", "--seconds", 0.01, "--threads", 1]])
def test_the_device_gets_them(litecl, pair, monkeypatch, command):
    fed, run = set(), Executable.run
    monkeypatch.setattr(Executable, "run", lambda self, x, *y: (fed.update(map(bytes, x)), run(self, x, *y)))
    np.savez("both", IMAGE, TOKENS)
    assert facts(litecl(*command, pair, "--input", "both.npz", "--json"))["delegated_nodes"] == 2
    assert fed == {IMAGE.astype("f").tobytes(), TOKENS.astype("i").tobytes()}


def test_explain_plans_for_the_shape(litecl, pair):
    [plan] = facts(litecl("explain", pair, "--shape", "3x9x9x3", "--json"))["plans"]
    assert [3, 9, 9, 3] in [kernel["shape"] for kernel in plan["kernels"]]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--input missing.npy", "No such file"),
        ("--input missing.png", "No such file"),
        ("--input model.tflite", "not a picture"),
        ("--input tokens=blue.png", "a picture needs"),
        ("--input other=image.npy", "no input other; its inputs are 0: image:0, 1: tokens"),
        ("--input 0=image.npy --input x0=image.npy", "given twice"),
        ("--input image.npy --input two.npz", "more inputs"),
        ("--input 0=two.npz", "holds 2 arrays"),
        ("--input floats.npy", "is shaped like [1, 4, 4, 3]"),
        ("--input tokens=floats.npy", "is int32"),
        ("--input tokens=huge.npy", "is int32"),
        ("--input bytes.npy", "is float32"),
        ("--input objects.npy", "other than arrays of numbers"),
        ("--input torn.npy", "damaged"),
        ("--input torn.npz", "damaged"),
        ("--input image.npy --shape 1x4x4x3", "another shape"),
        ("--shape 1x-4x4x3", "whole numbers"),
        ("--shape 4x4", "is shaped like"),
    ],
)
def test_what_does_not_fit_is_one_line(litecl, pair, tmp_path, flags, cause):
    arrays = {"image": IMAGE, "floats": TOKENS / 2, "huge": TOKENS << 40, "bytes": IMAGE.astype("u1")}
    for name, array in {**arrays, "objects": np.array([{}])}.items():
        np.save(name, array)
    np.savez("two", IMAGE, TOKENS)
    Image.new("RGB", (9, 7)).save("blue.png")
    for name in ("image.npy", "two.npz"):
        (tmp_path / name).with_stem("torn").write_bytes((tmp_path / name).read_bytes()[:300])
    assert_refused(litecl("check", pair, *flags.split()), cause)
