"""Fits the cost model's weights to the times from sweep.py, and prints them for kernels/cost.py."""

import argparse
import json
import statistics
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from litecl.compiler.selection import candidates
from litecl.kernels import cost
from sweep import model_layers

FOLDS = 5


class Sample(NamedTuple):
    terms: np.ndarray
    times: np.ndarray
    variants: list


def read_samples(files, folder, emulate):
    """Returns the cost terms and nanoseconds of each problem's timed variants, and the device."""
    times = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for file in files:
        for line in map(json.loads, file.read_text().splitlines()):
            for label, seconds in line["seconds"].items():
                case = tuple(line[key] for key in ("model", "precision", "batch", "separate"))
                times[case][line["problem"]][label].append(seconds * 1e9)
    samples = []
    for (model, precision, *settings), measured in times.items():
        layers, engine, _interpreter = model_layers(
            folder / model, *settings, emulate=emulate, precision=precision
        )
        for key, layer in layers.items():
            timed = [variant for variant in candidates(layer.problem) if variant.label in measured[key]]
            terms = [
                np.sum(
                    [
                        cost.terms(work, engine.target_device, v.problem.threads, v.problem.target.megakernel)
                        for work in v.work()
                    ],
                    axis=0,
                )
                for v in timed
            ]
            if timed:
                medians = [statistics.median(measured[key][v.label]) for v in timed]
                samples.append(Sample(np.array(terms), np.array(medians), timed))
    return samples, engine.target_device


def fit(samples):
    """Solves non-negative least squares on relative errors. A variant counts less the slower it is."""
    rows, targets = [], []
    for terms, times, _ in samples:
        importance = (times.min() / times)[:, None] / np.sqrt(len(times))
        scaled, ones = terms / times[:, None] * importance, importance[:, 0]
        # An error that all of a problem's variants share affects only fusion, so it counts half.
        shared = 0.5 * np.outer(ones, ones) / (ones @ ones)
        rows.append(scaled - shared @ scaled)
        targets.append(ones - shared @ ones)
    return nnls(np.concatenate(rows), np.concatenate(targets))[0]


def chosen_and_best(samples, weights):
    return np.array([(times[np.argmin(terms @ weights)], times.min()) for terms, times, _ in samples])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the .tflite files that were swept")
    parser.add_argument("sweeps", type=Path, nargs="+")
    parser.add_argument(
        "--emulate", default="none", help="the profile of the device, if it is not this machine's"
    )
    arguments = parser.parse_args()
    samples, device = read_samples(arguments.sweeps, arguments.folder, arguments.emulate)

    unseen = [
        chosen_and_best(samples[fold::FOLDS], fit([s for i, s in enumerate(samples) if i % FOLDS != fold]))
        for fold in range(FOLDS)
    ]
    current = chosen_and_best(
        samples, np.array(cost.weights_for(device, samples[0].variants[0].problem.target.megakernel))
    )
    print(f"{len(samples)} layers, {sum(len(sample.times) for sample in samples)} variants")
    for name, pairs in (
        ("current weights", current),
        ("new weights, on layers left out", np.concatenate(unseen)),
    ):
        chosen, best = pairs.sum(axis=0)
        print(f"{name}: the choices take {chosen / best:.3f} times as long as the best")
    print(cost.Terms(*(float(f"{weight:.3g}") for weight in fit(samples))))


if __name__ == "__main__":
    main()
