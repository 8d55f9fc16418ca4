"""Names what is in some photos.

python examples/classify.py mobilenet_v2.tflite cat.png --labels labels.txt
"""

import argparse
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image, ImageOps

import litecl


class Classifier:
    """For a model from one image of [1, height, width, 3] to one list of scores, float or quantised."""

    def __init__(self, model: bytes, low: float = -1, high: float = 1) -> None:
        """`low` and `high` are the values that the model expects for black and white."""
        self._low, self._high = low, high
        self._interpreter = Interpreter(model_content=model, experimental_delegates=[litecl.load_delegate()])
        self._interpreter.allocate_tensors()  # compiles the model, or loads it from the cache
        [self._input] = self._interpreter.get_input_details()
        [self._output] = self._interpreter.get_output_details()

    def scores(self, photo: Image.Image) -> np.ndarray:
        _, height, width, _ = self._input["shape"]
        pixels = np.asarray(ImageOps.fit(ImageOps.exif_transpose(photo).convert("RGB"), (width, height)))
        values = self._low + pixels[None] / 255 * (self._high - self._low)
        scale, zero = self._input["quantization"]
        if scale:
            limits = np.iinfo(self._input["dtype"])
            values = np.rint(values / scale + zero).clip(limits.min, limits.max)

        self._interpreter.set_tensor(self._input["index"], values.astype(self._input["dtype"]))
        self._interpreter.invoke()
        scores = self._interpreter.get_tensor(self._output["index"]).ravel().astype(np.float32)
        scale, zero = self._output["quantization"]
        return (scores - zero) * scale if scale else scores


def main() -> None:
    parser = argparse.ArgumentParser(description="Names what is in some photos.")
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path, nargs="+")
    parser.add_argument("--labels", type=Path, help="a text file with a line for each class")
    parser.add_argument("--range", type=float, nargs=2, default=(-1, 1), metavar=("BLACK", "WHITE"))
    arguments = parser.parse_args()

    classifier = Classifier(arguments.model.read_bytes(), *arguments.range)
    for path in arguments.photos:
        with Image.open(path) as photo:
            scores = classifier.scores(photo)
        labels = arguments.labels.read_text().splitlines() if arguments.labels else range(len(scores))
        if len(labels) != len(scores):
            parser.error(f"the model has {len(scores)} classes, but there are {len(labels)} labels")
        print(f"{path}: " + ", ".join(f"{labels[i]} {scores[i]:.2f}" for i in np.argsort(-scores)[:3]))


if __name__ == "__main__":
    main()
