"""Times many variants of every layer in a folder of models, as data for fit.py. Writes JSON lines."""

import argparse
import json
import multiprocessing
import random
import time
from pathlib import Path

import litecl
from litecl.cli import models
from litecl.compiler import layers
from litecl.kernels.select import candidates
from litecl.runtime.trials import Trial

BATCH = 12  # variants in one program


def model_layers(files, **options):
    """The distinct layers of some models, the engine, and the interpreters that own the weights."""
    delegate = litecl.load_delegate(**options)
    engine, found, interpreters = delegate._delegate.engine, {}, []
    engine.acquire = lambda graph: found.update(
        layers(graph, engine.target, engine.options)
    )  # and compile nothing
    for file in files:
        interpreters.append(models.delegated(file, delegate))
        interpreters[-1].allocate_tensors()
    return found, engine, interpreters


def work(number, arguments, timing, deadline):
    found, engine, _interpreters = model_layers(sorted(arguments.folder.glob("*.tflite")))
    choice, batches = random.Random(arguments.seed), []
    for key, layer in list(found.items())[number :: arguments.processes]:
        best, *rest = sorted(candidates(layer.job), key=lambda variant: variant.cost)
        # The better the cost model likes a variant, the sooner it tends to be tried.
        order = sorted(range(len(rest)), key=lambda rank: (rank + 3) * choice.random() ** arguments.spread)
        for start in range(0, max(len(order), 1), BATCH - 1):
            batches.append((start, key, [best, *(rest[rank] for rank in order[start : start + BATCH - 1])]))
    for _, key, variants in sorted(batches, key=lambda batch: batch[0]):
        if time.time() > deadline:
            return
        trial = Trial(found[key], variants, engine.device)
        with timing, arguments.output.open("a") as file:
            times = dict(zip((variant.label for variant in variants), trial.seconds(5), strict=True))
            print(json.dumps({"job": key, "seconds": times}), file=file)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the .tflite files")
    parser.add_argument("output", type=Path)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument(
        "--processes", type=int, default=1, help="that compile at once; only one times at a time"
    )
    parser.add_argument(
        "--spread", type=float, default=2, help="0 goes by the cost model, and more is more random"
    )
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    shared = (arguments, context.Lock(), time.time() + arguments.seconds)
    workers = [context.Process(target=work, args=(number, *shared)) for number in range(arguments.processes)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


if __name__ == "__main__":
    main()
