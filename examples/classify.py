"""Names what is in some photos.

python examples/classify.py mobilenet_v2.tflite cat.png --labels labels.txt
"""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import litecl


class Classifier:
    """Runs a float or quantised model that maps one image to one list of scores."""

    def __init__(self, model: bytes, black: float = -1, white: float = 1) -> None:
        self.classes = litecl.Model(model).outputs[0].shape[-1]  # nothing is compiled before a run
        std = 255 / (white - black)
        picture = litecl.Picture(mean=-black * std, std=std, fit="crop")
        self._model = litecl.Model(model, preprocess=picture, postprocess=litecl.TopK(min(3, self.classes)))

    def best(self, files: Iterable) -> Iterator[list[tuple[int, float]]]:
        """Yields each photo's three best classes with their scores, and decodes the next meanwhile."""
        photos = (np.asarray(ImageOps.exif_transpose(Image.open(file)).convert("RGB")) for file in files)
        scale, zero = self._model.outputs[0].quantization or (1, 0)
        for scores, classes in self._model.stream(photos):
            yield list(zip(np.ravel(classes), (np.ravel(scores).astype("f") - zero) * scale, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description="Names what is in some photos.")
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path, nargs="+")
    parser.add_argument("--labels", type=Path, help="a text file with a line for each class")
    parser.add_argument("--range", type=float, nargs=2, default=(-1, 1), metavar=("BLACK", "WHITE"))
    arguments = parser.parse_args()

    classifier = Classifier(arguments.model.read_bytes(), *arguments.range)
    labels = arguments.labels.read_text().splitlines() if arguments.labels else range(classifier.classes)
    if len(labels) != classifier.classes:
        parser.error(f"the model has {classifier.classes} classes, but there are {len(labels)} labels")
    for path, best in zip(arguments.photos, classifier.best(arguments.photos), strict=True):
        print(f"{path}: " + ", ".join(f"{labels[number]} {score:.2f}" for number, score in best))


if __name__ == "__main__":
    main()
