"""Blurs the background of a video or a camera's stream, with MediaPipe's selfie segmenter.

python examples/video.py selfie_segmentation.tflite talk.mp4 blurred.mp4
"""

import argparse
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

import litecl
from video_io import filter_video


def blurred(model: litecl.Model, frames: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    in_flight = deque()  # the stream reads ahead, and yields in order

    def remembered(frame: np.ndarray) -> np.ndarray:
        in_flight.append(frame)
        return frame

    for [mask] in model.stream(map(remembered, frames)):
        frame = in_flight.popleft()
        person = cv2.resize(mask.numpy()[0], frame.shape[1::-1])
        yield cv2.blendLinear(frame, cv2.blur(frame, (31, 31)), person, 1 - person)


def main() -> None:
    parser = argparse.ArgumentParser(description="Blurs the background behind a person.")
    parser.add_argument("model", type=Path)
    parser.add_argument("source", help="a video file, or a camera's number")
    parser.add_argument("output", type=Path, help="an .mp4 file")
    arguments = parser.parse_args()

    with litecl.Model(arguments.model, preprocess=litecl.Picture("bgr", std=255)) as model:
        filter_video(parser, arguments.source, arguments.output, lambda frames: blurred(model, frames))


if __name__ == "__main__":
    main()
