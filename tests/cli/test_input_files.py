"""A picture or an array gives the same values as a clean file, or is refused by its name."""

import numpy as np
import pytest
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import PHOTOMETRIC_INTERPRETATION, SAMPLEFORMAT

from litecl.devtools import arrays, models, photos
from litecl.errors import LiteclError

INDEPENDENT = np.array([[0, 0.2, 0.4], [0.6, 0.8, 1]])
GREY = Image.fromarray(np.rint(INDEPENDENT * 255).astype("u1"))
DEEP = np.rint(INDEPENDENT * 65535).astype("u2")


def netpbm(magic, maxval):
    steps = (
        np.rint(INDEPENDENT * maxval)
        .astype(">u2" if maxval > 255 else "u1")
        .repeat(3 if magic in "36" else 1)
    )
    body = " ".join(map(str, steps)).encode() if magic in "23" else steps.tobytes()
    return lambda path: path.write_bytes(f"P{magic} 3 2 {maxval}\n".encode() + body)


def saved(image, **options):
    return lambda path: image.save(path, **options)


def on_its_side(image):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return saved(image.transpose(Image.Transpose.ROTATE_90), exif=exif)


PICTURES = {
    **{f"P{m} {top}.pnm": netpbm(m, top) for m in "2356" for top in (15, 255, 1000, 65535)},
    **{f"{mode}.tiff": saved(GREY.convert("RGB").convert(mode)) for mode in ("LA", "CMYK", "RGBA")},
    "palette.png": saved(GREY.convert("P"), transparency=bytes(range(256))),
    "16.png": saved(Image.fromarray(DEEP)),
    "16.tiff": saved(Image.fromarray(DEEP)),
    "big-endian.tiff": saved(Image.frombytes("I;16B", (3, 2), DEEP.astype(">u2").tobytes())),
    "white is zero.tiff": saved(Image.fromarray(~DEEP), tiffinfo={PHOTOMETRIC_INTERPRETATION: 0}),
    "float.tiff": saved(Image.fromarray(INDEPENDENT.astype("f"))),
    "turned.png": on_its_side(Image.fromarray(DEEP)),
    "turned.tiff": on_its_side(Image.fromarray(INDEPENDENT.astype("f"))),
}


def fed(path, channels=1, dtype="f"):
    return models.sample((1, 2, 3, channels), dtype, np.random.default_rng(), path)[0]


@pytest.mark.parametrize("name", PICTURES)
def test_a_picture_gives_its_levels(tmp_path, name):
    PICTURES[name](path := tmp_path / name)
    for channels in (1, 3):
        np.testing.assert_allclose(fed(path, channels), np.dstack([INDEPENDENT] * channels), atol=1e-6)
    np.testing.assert_array_equal(photos.read(path).convert("L"), GREY)


def test_integer_inputs_get_all_of_a_pictures_depth(tmp_path):
    Image.fromarray(DEEP // 3 + 1).save(path := tmp_path / "deep.png")
    np.testing.assert_array_equal(fed(path, dtype="u2")[..., 0], DEEP // 3 + 1)
    GREY.save(path)
    np.testing.assert_array_equal(fed(path, dtype="i4")[..., 0], GREY)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (saved(Image.fromarray(INDEPENDENT.astype("f") * 255)), "from 0 to 255"),
        (saved(Image.new("F", (3, 2), np.nan)), "from nan"),
        (saved(Image.fromarray(DEEP.astype("i4"))), "which value is white"),
        (saved(GREY, tiffinfo={SAMPLEFORMAT: 2}), "which value is white"),
    ],
)
def test_a_picture_without_a_range_is_refused(tmp_path, write, cause):
    write(path := tmp_path / "odd.tiff")
    with pytest.raises(LiteclError, match=f"odd.tiff .*{cause}"):
        fed(path)


def test_unnamed_arrays_keep_their_order_and_any_byte_order(tmp_path):
    np.savez(path := tmp_path / "a.npz", arr_10=np.array([2], ">f8"), arr_9=np.array([1], ">f2"))
    values = [arrays.converted(array, np.dtype("f"), "x", path) for _, array in arrays.read(path)]
    assert b"".join(x.tobytes() for x in values) == np.float32([1, 2]).tobytes()


def test_arrays_that_would_be_misread_are_refused(tmp_path):
    np.savez(path := tmp_path / "a.npz")
    with pytest.raises(LiteclError, match=r"a\.npz holds no array"):
        arrays.read(path)
    with pytest.raises(LiteclError, match=r"a\.npz holds float64 with values beyond"):
        arrays.converted(np.array([1e300]), np.dtype("f"), "x", path)
