"""Reads and writes the videos of video.py and hands.py."""

import argparse
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np

Frames = Iterator[np.ndarray]


def filter_video(
    parser: argparse.ArgumentParser, source: str, output: Path, change: Callable[[Frames], Frames]
) -> None:
    """Passes the BGR frames of a file or a camera through `change`, and writes what that yields."""
    if output.resolve() == Path(source).resolve():
        parser.error("the output would replace the source")
    reader = cv2.VideoCapture(int(source) if source.isdecimal() else source)
    readable, first = reader.read()
    if not readable:
        parser.error(f"cannot read a frame from {source}")
    rate = reader.get(cv2.CAP_PROP_FPS) or 30
    writer = cv2.VideoWriter(str(output), cv2.VideoWriter.fourcc(*"mp4v"), rate, first.shape[1::-1])
    if not writer.isOpened():
        parser.error(f"cannot write {output}")

    def frames() -> Frames:
        more, frame = True, first
        while more:
            yield frame
            more, frame = reader.read()

    count, times = 0, deque([time.perf_counter()], maxlen=1000)
    try:
        for frame in change(frames()):
            writer.write(frame)
            times.append(time.perf_counter())
            count += 1
    except KeyboardInterrupt:  # the way to stop a camera
        pass
    finally:
        reader.release()
        writer.release()
    if count:
        print(f"{count} frames, {np.median(np.diff(times)) * 1e3:.2f} ms for each")
