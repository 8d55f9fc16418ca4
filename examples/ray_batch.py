"""Classifies a folder of photos with Ray Data, with a litecl.Model in each actor.

python examples/ray_batch.py mobilenet_v2.tflite photos/ classes.csv --actors 2
"""

import argparse
import csv
import io
import math
import os
from pathlib import Path

# Ray reads these when it is imported. A Ray that starts here listens on this machine only, and reports no
# usage. RAY_ADDRESS names a cluster to join instead.
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
if "RAY_ADDRESS" not in os.environ:
    os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")

import numpy as np
import ray

import classify


class Actor:
    """Opens the model in its own process, since a litecl.Model cannot be sent to another."""

    def __init__(self, model: ray.ObjectRef, black: float, white: float) -> None:
        self._classifier = classify.Classifier(ray.get(model), black, white)

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        best = [ranked[0] for ranked in self._classifier.best(map(io.BytesIO, batch["bytes"]))]
        classes, scores = map(np.array, zip(*best, strict=True))
        return {"path": batch["path"], "class": classes, "score": scores}


def main() -> None:
    parser = argparse.ArgumentParser(description="Classifies a folder of photos with Ray Data.")
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", help="of .jpg and .png files")
    parser.add_argument("output", type=Path, help="a CSV file")
    parser.add_argument("--actors", type=int, default=2)
    parser.add_argument("--range", type=float, nargs=2, default=(-1, 1), metavar=("BLACK", "WHITE"))
    arguments = parser.parse_args()

    ray.cloudpickle.register_pickle_by_value(classify)  # other machines do not have that file
    ray.init(os.environ.get("RAY_ADDRESS", "local"), include_dashboard=False)
    # Ray spreads the actors over the NVIDIA GPUs, and shows each only its own.
    gpus = ray.cluster_resources().get("GPU", 0)
    photos = ray.data.read_binary_files(
        arguments.folder, include_paths=True, file_extensions=["jpg", "jpeg", "png"]
    )
    results = photos.map_batches(
        Actor,
        fn_constructor_args=(ray.put(arguments.model.read_bytes()), *arguments.range),
        compute=ray.data.ActorPoolStrategy(size=arguments.actors),
        batch_size=16,
        num_cpus=0.25,
        num_gpus=gpus and 1 / math.ceil(arguments.actors / gpus),
    )
    with arguments.output.open("w", newline="") as file:
        writer = csv.DictWriter(file, ("path", "class", "score"))
        writer.writeheader()
        writer.writerows(results.iter_rows())


if __name__ == "__main__":
    main()
