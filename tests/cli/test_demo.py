"""Tests the demo, with a stand-in segmenter that keeps what is red, and wheels from a local folder."""

import dataclasses
import hashlib
import io
import json
import os
import sys
import venv
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from litecl.cli import app, demo
from litecl.devtools import assets
from support.builder import Model


def segmenter():
    model = Model()
    redness = np.float32([40, 0, 0]).reshape(1, 1, 1, 3)
    x = model.op("CONV_2D", model.input([1, 8, 8, 3]), redness, [-20.0], stride_w=1, stride_h=1)
    model.op("LOGISTIC", x)
    return model.build()


def portrait():
    """Returns a picture that is white on the left and black on the right."""
    image = Image.new("RGB", (64, 32))
    image.paste("white", (0, 0, 32, 32))
    return image


def publish(folder, name, member, content):
    with zipfile.ZipFile(folder / f"{name}-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr(member, content)
        wheel.writestr(f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        wheel.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
    return assets.Asset(f"{name}==1", member, hashlib.sha256(content).hexdigest())


@pytest.fixture(autouse=True)
def index(tmp_path, monkeypatch):
    """Publishes the demo's files as wheels in a folder, the only place where pip may look."""
    (folder := tmp_path / "index").mkdir()
    portrait().save(picture := io.BytesIO(), "PNG")
    monkeypatch.setattr(assets, "SEGMENTER", publish(folder, "models", "models/mask.tflite", segmenter()))
    monkeypatch.setattr(assets, "PORTRAIT", publish(folder, "photos", "photos/face.png", picture.getvalue()))
    monkeypatch.setattr(demo, "_SECONDS", 0.001)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
    monkeypatch.setenv("LITECL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return folder


@pytest.fixture
def cached():
    path = Path("cache/demo/mask.tflite")
    path.parent.mkdir(parents=True)
    path.write_bytes(segmenter())
    return path


def run(*arguments):
    return app.run(["demo", *map(str, arguments)])


def alpha_at_the_sides():
    alpha = np.asarray(Image.open("cutout.png").getchannel("A"))
    assert alpha.shape == (32, 64)
    return alpha[16, 2], alpha[16, -2]


def test_downloads_once_and_cuts_out(index, capfd):
    assert run("--json") == 0
    facts = json.loads(capfd.readouterr().out)
    assert (facts["ok"], facts["delegated_nodes"], facts["picture"]) == (True, 2, "cutout.png")
    assert alpha_at_the_sides() == (255, 0)

    index.rename("gone")
    assert run("--output", "again.jpg") == 0
    assert facts["device"] in capfd.readouterr().out
    assert Image.open("again.jpg").getpixel((62, 16)) == (255, 255, 255)


def test_replaces_a_torn_file_in_the_cache(cached):
    cached.write_bytes(b"torn")
    portrait().save("photo.png")
    assert run("photo.png") == 0
    assert cached.read_bytes() == segmenter()


@pytest.mark.parametrize("cache_dir", ["off", "photo.png/unwritable"])
def test_needs_no_cache(cache_dir):
    portrait().save("photo.png")
    assert run("photo.png", "--cache-dir", cache_dir) == 0
    assert set(map(str, Path().iterdir())) == {"index", "photo.png", "cutout.png"}


@pytest.mark.parametrize("mode", ["1", "L", "P", "LA", "CMYK"])
def test_takes_any_mode(cached, mode):
    portrait().convert(mode).save("photo.tiff")
    assert run("photo.tiff") == 0
    assert alpha_at_the_sides() == (255, 0)


def test_scales_16_bit_grey(cached):
    Image.fromarray(np.where(np.asarray(portrait())[..., 0], 60_000, 5_000).astype(np.uint16)).save("a.png")
    assert run("a.png") == 0
    assert alpha_at_the_sides() == (255, 0)


def test_keeps_transparency(cached):
    image = portrait()
    image.putalpha(100)
    image.save("photo.png")
    assert run("photo.png") == 0
    assert alpha_at_the_sides() == (100, 0)


def test_turns_the_photo_upright(cached):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    portrait().transpose(Image.Transpose.ROTATE_90).save("photo.jpg", exif=exif)
    assert run("photo.jpg") == 0
    assert alpha_at_the_sides() == (255, 0)


@pytest.fixture
def refusal(capfd):
    def line(*arguments):
        capfd.readouterr()
        assert run(*arguments) == 2
        assert not Path("cutout.png").exists()
        [only] = capfd.readouterr().err.splitlines()
        return only

    return line


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"sha256": "0" * 64}, "checksum"),
        ({"member": "photos/other.png"}, "holds no photos/other.png"),
        ({"requirement": "photos==2"}, "check the network"),
    ],
)
def test_a_bad_download_is_one_line(refusal, monkeypatch, change, cause):
    monkeypatch.setattr(assets, "PORTRAIT", dataclasses.replace(assets.PORTRAIT, **change))
    assert cause in refusal()
    assert not Path("cache").exists()


def test_no_pip_is_one_line(refusal, monkeypatch, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "bare" / "bin" / "python"))
    assert "ensurepip" in refusal()


def test_a_bad_photo_or_output_is_one_line(refusal):
    portrait().save("photo.png")
    Path("torn.png").write_bytes(Path("photo.png").read_bytes()[:60])
    assert "No such file" in refusal("missing.png")
    assert "torn.png cannot be read" in refusal("torn.png")
    assert "picture format" in refusal("--output", "cutout.txt")
    assert "no folder" in refusal("--output", "missing/cutout.png")
    assert "would replace" in refusal("photo.png", "--output", "photo.png")
