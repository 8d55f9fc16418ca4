"""Times the way from a BGR frame to a segmenter's class map: in litecl, and with OpenCV, NumPy and a peer."""

import argparse
from pathlib import Path

import cv2
import numpy as np

import engines
import litecl
from resident import median_ms, pinned


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "model", type=Path, help="from a float picture between -1 and 1 to scores for each pixel"
    )
    parser.add_argument("photo", type=Path)
    parser.add_argument("--size", type=int, nargs=2, default=(1920, 1080), metavar=("WIDTH", "HEIGHT"))
    parser.add_argument("--precision", default="fp16")
    parser.add_argument("--peer", choices=("litert-gpu", "xnnpack"), default="litert-gpu")
    parser.add_argument("--seconds", type=float, default=1.0)
    arguments = parser.parse_args()
    frame = cv2.resize(cv2.imread(str(arguments.photo)), arguments.size)

    picture = litecl.Picture("bgr", mean=127.5, std=127.5)
    model = litecl.Model(
        arguments.model, preprocess=picture, postprocess=litecl.ArgMax(), precision=arguments.precision
    )
    _, height, width, _ = model.inputs[0].shape
    peer, _ = engines.ENGINES[arguments.peer](
        arguments.model, {"precision": arguments.precision, "threads": 4}
    )

    def by_the_peer():
        rgb = cv2.cvtColor(cv2.resize(frame, (width, height)), cv2.COLOR_BGR2RGB)
        return peer([rgb[None] / np.float32(127.5) - 1])[0].argmax(-1)

    model.run(frame)
    litecl.wait_for_builds(model)
    [held] = pinned([frame])
    ways = {
        f"OpenCV, NumPy and {arguments.peer}": by_the_peer,
        "litecl": lambda: model.run(frame)[0].numpy(),
        "litecl, from a pinned frame": lambda: model.run(held)[0].numpy(),
    }
    classes, times = by_the_peer(), {name: median_ms(way, arguments.seconds) for name, way in ways.items()}
    print("| Way | ms | Share of the peer's time | Pixels of the peer's class |\n" + "| --- " * 4 + "|")
    for name, time in times.items():
        share, agreement = time / next(iter(times.values())), np.mean(ways[name]() == classes)
        print(f"| {name} | {time:.3f} | {share:.3f} | {agreement:.2%} |")


if __name__ == "__main__":
    main()
