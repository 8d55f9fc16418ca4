"""Implements `litecl demo`, which downloads a segmenter and runs it on a photo."""

from __future__ import annotations

import tempfile
import time
from pathlib import Path
from typing import Annotated

import typer

from litecl.cli.check import DISAGREEMENT
from litecl.cli.output import Outcome, require_writable
from litecl.devtools import assets, models, photos
from litecl.devtools.comparison import Comparison
from litecl.devtools.latency import measure
from litecl.devtools.session import GivenOptions, Session, require_model
from litecl.devtools.signatures import Call
from litecl.options import parse_options

_SECONDS = 0.25


def demo(
    given: GivenOptions,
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
        photo = photo or assets.PORTRAIT.fetch(cache_dir, Path(scratch))
        picture = photos.read(photo)
        model = assets.SEGMENTER.fetch(cache_dir, Path(scratch))
        require_model(model)
        inputs = models.sample_inputs(models.xnnpack(model), photo)
        start = time.perf_counter()
        session = Session(model, given, tiered=True)
        timing = measure(session.interpreter, inputs, start, _SECONDS, session.delegate)
        comparison = Comparison(model, [Call.to_main(session.interpreter, inputs)], given)
        [masks], [mask] = comparison.results, comparison.agreements()
    photos.write(photos.cut_out(picture, masks[0][0, :, :, 0]), output)

    verdict = "within" if mask.ok else "OUTSIDE"
    return Outcome(
        {**session.facts(), "litecl": timing, "outputs": [mask], "ok": mask.ok, "picture": output},
        [
            *session.text(),
            f"Time: {timing.median_ms:.2f} ms a photo, {timing.first_result_ms:.0f} ms to the first result",
            f"Agreement with the CPU: error {mask.error:.1e}, {verdict} the bound of {mask.bound:.1e}",
            f"Wrote {output}",
        ],
        None if mask.ok else DISAGREEMENT,
    )
