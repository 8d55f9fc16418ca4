"""Times many variants of every layer of some models, as data for fit.py. Writes JSON lines."""

import argparse
import json
import multiprocessing
import random
import time
from functools import partial
from pathlib import Path
from unittest import mock

import litecl
from litecl import jobs
from litecl.cli import models
from litecl.compiler import layers
from litecl.graph.blocks import Bottleneck
from litecl.graph.bottleneck import fuse_bottlenecks
from litecl.kernels.select import FAMILIES, candidates
from litecl.kernels.variant import Standing, offers
from litecl.runtime.trials import Trial

BATCH = 10  # variants in one program


def _biased(bias, graph, price, takes_halves):
    return fuse_bottlenecks(graph, lambda x: price(x) + bias * isinstance(x.op, Bottleneck), takes_halves)


def model_layers(file, **options):
    """A model's distinct layers, fused and not, the engine, and the interpreter that owns the weights."""
    delegate = litecl.load_delegate(**options)
    engine, found = delegate._delegate.engine, {}

    def collect(graph):  # and compile nothing
        for bias in (1e9, -1500):
            with mock.patch.object(jobs, "fuse_bottlenecks", partial(_biased, bias)):
                found.update(layers(graph, engine.target, engine.options))

    engine.acquire = collect
    interpreter = models.delegated(file, delegate)
    interpreter.allocate_tensors()
    return found, engine, interpreter


def work(case, arguments, timing, deadline):
    file, _, precision = case.partition(":")
    precision = precision or "fp32"
    found, engine, _interpreter = model_layers(Path(file), precision=precision)
    choice, batches = random.Random(arguments.seed), []
    for key, layer in found.items():
        families = {type(v) for v in offers(layer.job, FAMILIES) if v.standing < Standing.TUNING_ONLY}
        best, *rest = sorted(
            (v for v in candidates(layer.job) if type(v) in families), key=lambda variant: variant.cost
        )
        # The better the cost model likes a variant, the sooner it tends to be tried.
        order = sorted(range(len(rest)), key=lambda rank: (rank + 3) * choice.random() ** arguments.spread)
        for start in range(0, max(len(order), 1), BATCH - 1):
            batches.append((start, key, [best, *(rest[rank] for rank in order[start : start + BATCH - 1])]))
    for _, key, variants in sorted(batches, key=lambda batch: batch[0]):
        if time.time() > deadline:
            return
        trial = Trial(found[key], variants, engine.device)
        with timing, arguments.output.open("a") as output:
            times = dict(zip((variant.label for variant in variants), trial.seconds(5), strict=True))
            line = {"model": Path(file).name, "precision": precision, "job": key, "seconds": times}
            print(json.dumps(line), file=output)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("cases", nargs="+", metavar="MODEL[:PRECISION]", help="each gets a process")
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument(
        "--spread", type=float, default=2, help="0 goes by the cost model, and more is more random"
    )
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    shared = (arguments, context.Lock(), time.time() + arguments.seconds)  # only one times at a time
    workers = [context.Process(target=work, args=(case, *shared)) for case in arguments.cases]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


if __name__ == "__main__":
    main()
