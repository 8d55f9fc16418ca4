"""Reads and writes pictures."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageChops, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION, SAMPLEFORMAT

from litecl.errors import LiteclError
from litecl.ir.tensor import Array

_WITH_TRANSPARENCY = ("PNG", "WEBP", "TIFF", "AVIF")
_SIGNED, _WHITE_IS_ZERO = 2, 0  # values of TIFF tags
_AS_ARRAY = "save the values that the model expects as a .npy file"


def read(path: Path) -> Image.Image:
    """Returns the picture the right way up, as RGBA."""
    image = _decode(path)
    if image.mode == "F":
        return Image.fromarray(np.rint(np.asarray(image) * 255).astype(np.uint8)).convert("RGBA")
    return image


def levels(path: Path, height: int, width: int, channels: int) -> Array:
    """Returns the resized picture's values, from 0 to 1, without alpha. A grey one may have one channel."""
    image = _decode(path)
    if image.mode == "F":
        return np.atleast_3d(np.asarray(image.resize((width, height)), float).clip(0, 1))
    resized = image.convert("L" if channels == 1 else "RGB").resize((width, height))
    return np.atleast_3d(np.asarray(resized) / 255)


def _decode(path: Path) -> Image.Image:
    """Returns RGBA, or floats from 0 to 1 for a grey picture of more than 8 bits, which `convert` clips."""
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # about metadata
        try:
            stored = Image.open(file)
            tags = dict(getattr(stored, "tag_v2", {}))
            image = ImageOps.exif_transpose(stored)
            assert image
            if _SIGNED in tags.get(SAMPLEFORMAT, ()) or image.mode.startswith(("I", "F")):
                return _deep_grey(image, stored.format, tags)
            if image.mode not in ("RGB", "RGBA"):  # its colour profile would be wrong for the result
                image.info.pop("icc_profile", None)
            return image.convert("RGBA")
        except UnidentifiedImageError:
            raise LiteclError(f"{path} is not a picture in a known format; arrays go in .npy files") from None
        except (OSError, SyntaxError, ValueError, TypeError, Image.DecompressionBombError) as error:
            raise LiteclError(f"{path} cannot be read as a picture: {error}") from None


def _deep_grey(image: Image.Image, kind: str | None, tags: Mapping[int, Any]) -> Image.Image:
    values = np.asarray(image, np.float32)
    if image.mode == "F":
        if not (values.min() >= 0 and values.max() <= 1):
            raise ValueError(
                f"its floats run from {values.min():g} to {values.max():g}, not 0 to 1; {_AS_ARRAY}"
            )
    elif image.mode.startswith("I;16") or kind in ("PNG", "PPM"):  # Pillow stretches any maxval to 16 bits
        values = values / np.float32(2 ** tags.get(BITSPERSAMPLE, (16,))[0] - 1)
    else:
        raise ValueError(f"signed or 32-bit integers do not say which value is white; {_AS_ARRAY}")
    return Image.fromarray(1 - values if tags.get(PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO else values)


def cut_out(picture: Image.Image, mask: Array) -> Image.Image:
    """Multiplies an RGBA picture's alpha, in place, by a mask of any size with values from 0 to 1."""
    alpha = np.rint(np.nan_to_num(mask).clip(0, 1) * 255).astype(np.uint8)
    resized = Image.fromarray(alpha).resize(picture.size, Image.Resampling.BILINEAR)
    picture.putalpha(ImageChops.multiply(picture.getchannel("A"), resized))
    return picture


def format_of(path: Path) -> str:
    name = Image.registered_extensions().get(path.suffix.lower())
    if name is None or name not in Image.SAVE:
        raise LiteclError(f"{path} does not name a picture format; end it in .png, .webp or .jpg")
    return name


def write(image: Image.Image, path: Path) -> None:
    """Writes an RGBA picture, over white if the format has no transparency."""
    name, profile = format_of(path), image.info.get("icc_profile")
    if name not in _WITH_TRANSPARENCY:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    image.save(path, name, icc_profile=profile)
