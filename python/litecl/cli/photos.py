"""Reads and writes pictures."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from litecl.errors import LiteclError

_WITH_TRANSPARENCY = ("PNG", "WEBP", "TIFF", "AVIF")


def read(path: Path) -> Image.Image:
    """The picture the right way up, as RGBA."""
    with path.open("rb") as file:
        try:
            image = ImageOps.exif_transpose(Image.open(file))
            assert image
            if image.mode.startswith("I;16"):  # which `convert` would clip
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            if image.mode not in ("RGB", "RGBA"):  # its colour profile would be wrong for the result
                image.info.pop("icc_profile", None)
            return image.convert("RGBA")
        except UnidentifiedImageError:
            raise LiteclError(f"{path} is not a picture in a known format") from None
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise LiteclError(f"{path} cannot be read as a picture: {error}") from None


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
