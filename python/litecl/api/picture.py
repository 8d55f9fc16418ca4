"""Defines `Picture`, which makes a model's input from frames on the device, and `Region`."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from litecl.api.signature import Port
from litecl.api.tensor import to_value
from litecl.engine import Engine
from litecl.ir.tensor import INT8, UINT8, Array, Shape
from litecl.runtime.lanes import Lane
from litecl.runtime.resampling import Layout, Resampler, ResampleWork, Sampling
from litecl.runtime.submission import Resident, submit

_PIXEL_BYTES = {"rgb": 3, "bgr": 3, "rgba": 4, "bgra": 4, "gray": 1, "nv12": 1, "i420": 1}
_PLANAR = ("nv12", "i420")
_FITS = ("stretch", "letterbox", "crop")
_LONGEST_SIDE = 16384  # so that floats place a sample well, and 32 bits index a frame
_FURTHEST = 1e6  # pixels from the frame's corner to any part of a region

Levels = float | Sequence[float]


@dataclass(frozen=True)
class Picture:
    """Converts, resizes, normalises and quantises uint8 frames of any size, as docs/pictures.md says."""

    format: str = "rgb"
    _: KW_ONLY
    mean: Levels | None = None
    std: Levels | None = None
    fit: str = "stretch"
    fill: int | Sequence[int] = 0
    model_format: str = "rgb"
    size: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        for name, valid in (("format", _PIXEL_BYTES), ("fit", _FITS), ("model_format", ("rgb", "bgr"))):
            if getattr(self, name) not in tuple(valid):
                raise ValueError(f"{name} must be one of {', '.join(valid)}, not {getattr(self, name)!r}")
        for name in ("mean", "std", "fill"):
            if (given := getattr(self, name)) is not None:
                values = _numbers(given, f"{name} must be a number, or one for each channel", (1, 3))
                object.__setattr__(self, name, values if np.ndim(given) else values[0])
        if self.std is not None and not np.all(self.std):
            raise ValueError("std cannot be 0")
        if not set(np.ravel(self.fill)) <= set(range(256)):
            raise ValueError(f"fill must be whole numbers from 0 to 255, not {self.fill}")
        if self.size is not None:
            size = _numbers(self.size, "size must be a width and a height", (2,))
            if not all(x.is_integer() and 1 <= x <= _LONGEST_SIDE for x in size):
                raise ValueError(f"size must be whole numbers from 1 to {_LONGEST_SIDE}, not {self.size}")
            object.__setattr__(self, "size", tuple(map(int, size)))


@dataclass(frozen=True, eq=False)
class Region:
    """Names a rectangle of a frame as an input. It is turned clockwise by `angle` degrees about its centre.

    These are the conventions of OpenCV's RotatedRect: (0, 0) is the middle of the frame's first pixel.
    """

    frame: Any
    center: tuple[float, float]
    size: tuple[float, float]
    angle: float = 0

    def __post_init__(self) -> None:
        center = _numbers(self.center, "a region's center must be an x and a y", (2,))
        size = _numbers(self.size, "a region's size must be a width and a height", (2,))
        if min(size) <= 0 or max(*size, *map(abs, center)) > _FURTHEST:
            raise ValueError(f"a region must have a positive size, and lie within {_FURTHEST:,.0f} pixels")
        [angle] = _numbers(self.angle, "a region's angle must be a number", (1,))
        for name, value in (("center", center), ("size", size), ("angle", angle)):
            object.__setattr__(self, name, value)


def _numbers(given: Any, demand: str, counts: Shape) -> tuple[float, ...]:
    values = np.asarray(given)
    if values.dtype.kind not in "iuf" or values.size not in counts or not np.isfinite(values).all():
        raise ValueError(f"{demand}, not {given!r}")
    return tuple(map(float, values.flat))


def takes_pictures(port: Port) -> bool:
    shape = port.declared
    return len(shape) in (3, 4) and port.info.dtype.kind in "iuf" and bool({shape[-1], shape[-3]} & {1, 3})


class Preprocessor:
    """Applies a Picture for one input of a model."""

    def __init__(self, picture: Picture, port: Port, engine: Engine) -> None:
        if not takes_pictures(port):
            raise ValueError(
                "a Picture needs an input of [batch, height, width, 1 or 3] or "
                f"[batch, 1 or 3, height, width], not {port}"
            )
        self._picture, self._port, self._what = picture, port, f"a frame for {port.info.name!r}"
        self._layout = layout = _layout(picture, port)
        plane = (layout.height, layout.width)
        self._shape = (layout.channels, *plane) if layout.channels_first else (*plane, layout.channels)
        table = _table(picture, port, layout.channels)
        self._resampler = Resampler(
            engine.device,
            engine.options.cache_dir,
            picture.format,
            _PIXEL_BYTES[picture.format],
            layout,
            table,
        )

    def submit(self, given: Any, lane: Lane) -> tuple[Resident, Sampling]:
        """Returns the model's input, and where in the frame it was sampled."""
        region = given if isinstance(given, Region) else None
        frames = to_value(region.frame if region else given, lane.owner, self._what)
        if frames.dtype != UINT8:
            raise TypeError(f"{self._what} must be uint8, not {frames.dtype}")
        count, width, height = self._measure(frames.shape)
        batch = (count,) * (len(self._port.declared) == 4)
        if count > 1 and not batch:
            raise ValueError(f"input {self._port} has no batch axis, so it takes one frame, not {count}")
        sampling = _sampling(self._picture.fit, self._layout, width, height, region)
        work = ResampleWork(
            self._resampler, (width, height), math.prod(frames.shape) // count, count, sampling
        )
        shape = (*batch, *self._shape)
        return Resident.filling(submit(lane, work, [frames]), shape, self._port.info.dtype), sampling

    def _measure(self, shape: Shape) -> tuple[int, int, int]:
        """Returns the number of frames, their width and their height."""
        form = self._picture.format
        # A short third axis is some other format's channels, and not the width of a batch of planes.
        planes = len(shape) == 2 or (len(shape) == 3 and shape[-1] > max(_PIXEL_BYTES.values()))
        if form in _PLANAR:
            wanted = "[height * 3 / 2, width] with an even height and width"
            fits = planes and shape[-2] % 3 == 0 and shape[-1] % 2 == 0
            *batch, height, width = (*shape[:-2], shape[-2] // 3 * 2, shape[-1]) if fits else (0, 0)
        else:
            wanted = "[height, width] or " * (form == "gray") + f"[height, width, {_PIXEL_BYTES[form]}]"
            whole = (*shape, 1) if form == "gray" and planes else shape
            fits = len(whole) in (3, 4) and whole[-1] == _PIXEL_BYTES[form]
            *batch, height, width = whole[:-1] if fits else (0, 0)
        if not min(*batch, height, width):
            raise ValueError(f"{self._what} in {form} must be {wanted}, or a batch of those, not {shape}")
        if max(width, height) > _LONGEST_SIDE:
            raise ValueError(f"{self._what} can have at most {_LONGEST_SIDE} pixels on a side, not {shape}")
        return math.prod(batch), width, height


def _layout(picture: Picture, port: Port) -> Layout:
    declared, shape = port.declared, port.info.shape
    channels_last = declared[-1] in (1, 3) and shape[-1] is not None
    channels, plane = (declared[-1], slice(-3, -1)) if channels_last else (declared[-3], slice(-2, None))
    if channels not in (1, 3):
        raise ValueError(f"a Picture needs an input of 1 or 3 channels, not {port}")
    height, width = picture.size[::-1] if picture.size else declared[plane]
    if any(fixed not in (None, extent) for fixed, extent in zip(shape[plane], (height, width), strict=True)):
        raise ValueError(f"a Picture of size {picture.size} does not suit input {port}")
    if not picture.size and None in shape[plane] and min(height, width) <= 1:
        raise ValueError(f"input {port} takes any size, so give its Picture a size=(width, height)")
    fill = tuple(map(int, _by_channel(picture.fill, "fill", port, channels).flat))
    return Layout(width, height, channels, not channels_last, picture.model_format == "bgr", fill)


def _by_channel(levels: Levels, name: str, port: Port, channels: int) -> Array:
    if np.size(levels) not in (1, channels):
        raise ValueError(f"{name} has {np.size(levels)} values, and input {port} has {channels} channel")
    return np.broadcast_to(np.array(levels, np.float32).reshape(-1, 1), (channels, 1))


def _table(picture: Picture, port: Port, channels: int) -> Array:
    """Returns what the model gets for each level of each channel."""
    dtype, scheme = port.info.dtype, port.info.quantization
    levels = np.tile(np.arange(256, dtype=np.float32), (channels, 1))
    if picture.mean is None and picture.std is None:
        if dtype.kind == "f" or (scheme and dtype.itemsize > 1):
            raise ValueError(
                f"input {port} needs a Picture with a mean or a std, such as std=255 for values from 0 to 1, "
                "or mean=127.5 and std=127.5 for values from -1 to 1"
            )
        return (levels - 128 * (dtype == INT8)).astype(dtype)
    mean = _by_channel(picture.mean or 0, "mean", port, channels)
    std = _by_channel(picture.std or 1, "std", port, channels)
    values = (levels - mean) / std
    if dtype.kind == "f":
        return np.asarray(values, dtype)
    lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
    if scheme:
        # A mean of 127.5 puts every level on a tie. Floats, or rounding to even, would merge pairs of them.
        steps = np.floor((levels.astype(np.float64) - mean) / std / scheme.scale + 0.5)
        return np.asarray((steps + scheme.zero_point).clip(lowest, highest), dtype)
    if not np.array_equal(values, np.rint(values).clip(lowest, highest)):
        raise ValueError(
            f"input {port} is not quantised, and cannot hold the values that this mean and std give"
        )
    return np.asarray(values, dtype)


def _sampling(
    fit: str, layout: Layout, frame_width: int, frame_height: int, region: Region | None
) -> Sampling:
    x, y = region.center if region else ((frame_width - 1) / 2, (frame_height - 1) / 2)
    width, height = region.size if region else (frame_width, frame_height)
    # The picture is resized to a box of whole pixels, which is centred on the input and may reach past it.
    columns, rows = layout.width, layout.height
    if fit != "stretch":
        scale = (min if fit == "letterbox" else max)(columns / width, rows / height)
        columns, rows = max(1, round(width * scale)), max(1, round(height * scale))
    left, top = int((layout.width - columns) / 2), int((layout.height - rows) / 2)
    angle = math.radians(region.angle) if region else 0
    across = (math.cos(angle) * width / columns, math.sin(angle) * width / columns)
    down = (-math.sin(angle) * height / rows, math.cos(angle) * height / rows)
    middle = (left + (columns - 1) / 2, top + (rows - 1) / 2)
    matrix = [
        (a, d, at - a * middle[0] - d * middle[1]) for a, d, at in zip(across, down, (x, y), strict=True)
    ]
    box = (max(left, 0), max(top, 0), min(left + columns, layout.width), min(top + rows, layout.height))
    return Sampling(operator.add(*matrix), box)
