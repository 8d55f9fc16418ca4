"""Blurs the background of a video or a camera's stream, with MediaPipe's selfie segmenter.

python examples/video.py selfie_segmentation.tflite talk.mp4 blurred.mp4
"""

import argparse
import statistics
import time
from collections import deque
from pathlib import Path

import cv2
import numpy as np
from ai_edge_litert.interpreter import Interpreter

import litecl


def main() -> None:
    parser = argparse.ArgumentParser(description="Blurs the background behind a person.")
    parser.add_argument("model", type=Path)
    parser.add_argument("source", help="a video file, or a camera's number")
    parser.add_argument("output", type=Path, help="an .mp4 file")
    arguments = parser.parse_args()
    if arguments.output.resolve() == Path(arguments.source).resolve():
        parser.error("the output would replace the source")

    # Once, before the loop: after this an invoke only copies and launches.
    interpreter = Interpreter(str(arguments.model), experimental_delegates=[litecl.load_delegate()])
    interpreter.allocate_tensors()
    [image], [mask] = interpreter.get_input_details(), interpreter.get_output_details()
    _, height, width, _ = image["shape"]

    source = cv2.VideoCapture(int(arguments.source) if arguments.source.isdecimal() else arguments.source)
    more, frame = source.read()
    if not more:
        parser.error(f"cannot read a frame from {arguments.source}")
    size, rate = frame.shape[1::-1], source.get(cv2.CAP_PROP_FPS) or 30
    output = cv2.VideoWriter(str(arguments.output), cv2.VideoWriter.fourcc(*"mp4v"), rate, size)
    if not output.isOpened():
        parser.error(f"cannot write {arguments.output}")

    frames, times = 0, deque(maxlen=1000)
    try:
        while more:
            small = cv2.cvtColor(cv2.resize(frame, (width, height)), cv2.COLOR_BGR2RGB)
            start = time.perf_counter()
            interpreter.set_tensor(image["index"], small[None] / np.float32(255))
            interpreter.invoke()
            person = interpreter.get_tensor(mask["index"])[0]
            times.append(time.perf_counter() - start)

            person = cv2.resize(person, size)
            output.write(cv2.blendLinear(frame, cv2.blur(frame, (31, 31)), person, 1 - person))
            frames += 1
            more, frame = source.read()
    except KeyboardInterrupt:  # the way to stop a camera
        pass
    finally:
        source.release()
        output.release()
    if times:
        print(f"{frames} frames, {statistics.median(times) * 1e3:.2f} ms for each inference")


if __name__ == "__main__":
    main()
