"""`litecl demo`"""

from __future__ import annotations

import tempfile
import time
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import Image, ImageChops

from litecl.cli import models, photos
from litecl.cli.accuracy import Oracle
from litecl.cli.assets import Asset
from litecl.cli.bench import measure
from litecl.cli.check import DISAGREEMENT, compare
from litecl.cli.output import Outcome, require_writable
from litecl.cli.trial import Given, Trial, require_model
from litecl.graph.tensor import Array
from litecl.options import parse_options

SEGMENTER = Asset(
    "mediapipe==0.10.14",
    "mediapipe/modules/selfie_segmentation/selfie_segmentation.tflite",
    "9ee168ec7c8f2a16c56fe8e1cfbc514974cbbb7e434051b455635f1bd1462f5c",
)
PORTRAIT = Asset(
    "scikit-image==0.24.0",
    "skimage/data/astronaut.png",
    "88431cd9653ccd539741b555fb0a46b61558b301d4110412b5bc28b5e3ea6cb5",
)
_SECONDS = 0.25


def demo(
    given: Given,
    photo: Annotated[
        Path | None,
        typer.Argument(metavar="[PHOTO]", help="A picture of a person.", show_default="an astronaut"),
    ] = None,
    output: Annotated[Path, typer.Option(help="Where to write the picture.")] = Path("cutout.png"),
) -> Outcome:
    """Cut the person out of a photo with MediaPipe's selfie segmenter."""
    cache_dir = parse_options(given).cache_dir
    photos.format_of(output)
    require_writable(output, photo)

    with tempfile.TemporaryDirectory() as scratch:
        photo = photo or PORTRAIT.fetch(cache_dir, Path(scratch))
        picture = photos.read(photo)
        model = SEGMENTER.fetch(cache_dir, Path(scratch))
        require_model(model)
        inputs = models.sample_inputs(models.xnnpack(model), photo)
        start = time.perf_counter()
        trial = Trial(model, given)
        timing = measure(trial.interpreter, inputs, start, _SECONDS)
        masks = models.runner(trial.interpreter)(inputs)
        [mask] = compare(trial, masks, Oracle.ask(model, inputs))
    photos.write(_cut_out(picture, masks[0][0, :, :, 0]), output)

    verdict = "within" if mask.ok else "OUTSIDE"
    return Outcome(
        {**trial.facts(), "litecl": timing, "outputs": [mask], "ok": mask.ok, "picture": output},
        [
            *trial.text(),
            f"Time: {timing.median_ms:.2f} ms a photo, {timing.first_result_ms:.0f} ms to the first result",
            f"Agreement with the CPU: error {mask.error:.1e}, {verdict} the bound of {mask.bound:.1e}",
            f"Wrote {output}",
        ],
        None if mask.ok else DISAGREEMENT,
    )


def _cut_out(picture: Image.Image, mask: Array) -> Image.Image:
    levels = np.rint(np.nan_to_num(mask).clip(0, 1) * 255).astype(np.uint8)
    person = Image.fromarray(levels).resize(picture.size, Image.Resampling.BILINEAR)
    picture.putalpha(ImageChops.multiply(picture.getchannel("A"), person))
    return picture
