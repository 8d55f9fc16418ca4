"""Fits the cost model's weights to the times from sweep.py, and prints them for kernels/cost.py."""

import argparse
import json
import statistics
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from litecl.kernels import cost
from litecl.kernels.select import candidates
from sweep import model_layers

FOLDS = 5


class Sample(NamedTuple):
    terms: np.ndarray
    times: np.ndarray
    variants: list


def read_samples(files, folder, emulate):
    """For each job, the cost terms and the nanoseconds of each variant that was timed; and the device."""
    times = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for file in files:
        for line in map(json.loads, file.read_text().splitlines()):
            for label, seconds in line["seconds"].items():
                times[line["model"], line["precision"]][line["job"]][label].append(seconds * 1e9)
    samples = []
    for (model, precision), measured in times.items():
        layers, engine, _interpreter = model_layers(folder / model, emulate=emulate, precision=precision)
        for key, layer in layers.items():
            timed = [variant for variant in candidates(layer.job) if variant.label in measured[key]]
            terms = [
                np.sum([cost.terms(work, engine.target, v.job.threads) for work in v.work()], axis=0)
                for v in timed
            ]
            if timed:
                medians = [statistics.median(measured[key][v.label]) for v in timed]
                samples.append(Sample(np.array(terms), np.array(medians), timed))
    return samples, engine.target


def fit(samples):
    """Non-negative least squares on relative errors, in which variants count less the slower they are."""
    rows, targets = [], []
    for terms, times, _ in samples:
        importance = (times.min() / times)[:, None] / np.sqrt(len(times))
        scaled, ones = terms / times[:, None] * importance, importance[:, 0]
        # What all of a job's variants get wrong alike matters only for fusing, so half of it is forgiven.
        shared = 0.5 * np.outer(ones, ones) / (ones @ ones)
        rows.append(scaled - shared @ scaled)
        targets.append(ones - shared @ ones)
    matrix, target = np.concatenate(rows), np.concatenate(targets)
    weights, used = np.zeros(matrix.shape[1]), matrix.any(axis=0)
    while True:
        weights[:] = 0
        weights[used] = np.linalg.lstsq(matrix[:, used], target, rcond=None)[0]
        if weights.min() >= 0:
            return weights
        used[np.argmin(weights * np.linalg.norm(matrix, axis=0))] = False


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
    current = chosen_and_best(samples, np.array(cost.weights_for(device)))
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
