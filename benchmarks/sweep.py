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
from litecl.autotune.candidates import CandidateRun
from litecl.compiler import problems, schedule
from litecl.compiler.layers import layers
from litecl.compiler.selection import FAMILIES, candidates
from litecl.devtools import models
from litecl.errors import Declined
from litecl.ir.fused_ops import Bottleneck
from litecl.kernels.variant import Priority, variants_of
from litecl.passes.bottleneck import fuse_bottlenecks

BATCH = 10  # variants in one program


def _biased(bias, graph, price, takes_halves):
    return fuse_bottlenecks(graph, lambda x: price(x) + bias * isinstance(x.op, Bottleneck), takes_halves)


def model_layers(file, batch, separate, **options):
    """Returns a model's distinct layers, fused and not, the engine, and the owner of the weights."""
    delegate = litecl.load_delegate(**options)
    engine, found = delegate._delegate.engine, {}

    def collect(graph):  # replaces `Engine.acquire`, so nothing is compiled
        for bias in (1e9, -1500):
            with (
                mock.patch.object(problems, "fuse_bottlenecks", partial(_biased, bias)),
                mock.patch.object(schedule, "suits_megakernel", return_value=not separate),
            ):
                found.update(layers(graph, engine.target_device, engine.options))
        raise Declined("the model is only being read")

    engine.acquire = collect
    interpreter = models.delegated(file, delegate)
    for detail in interpreter.get_input_details() if batch > 1 else ():
        interpreter.resize_tensor_input(detail["index"], [batch, *detail["shape"][1:]])
    interpreter.allocate_tensors()
    return found, engine, interpreter


def work(case, arguments, timing, deadline):
    file, precision, batch = (*case.split(":"), None, None)[:3]
    settings = {"precision": precision or "fp32", "batch": int(batch or 1), "separate": arguments.separate}
    found, engine, _interpreter = model_layers(Path(file), **settings)
    choice, batches = random.Random(arguments.seed), []
    for key, layer in found.items():
        families = {
            type(v) for v in variants_of(layer.problem, FAMILIES) if v.priority < Priority.TUNING_ONLY
        }
        best, *rest = sorted(
            (v for v in candidates(layer.problem) if type(v) in families), key=lambda variant: variant.cost
        )
        # The better the cost model likes a variant, the sooner it tends to be tried.
        order = sorted(range(len(rest)), key=lambda rank: (rank + 3) * choice.random() ** arguments.spread)
        for start in range(0, max(len(order), 1), BATCH - 1):
            batches.append((start, key, [best, *(rest[rank] for rank in order[start : start + BATCH - 1])]))
    choice.shuffle(batches)  # so that a short sweep is not of the first layers alone
    for _, key, variants in sorted(batches, key=lambda batch: batch[0]):
        if time.time() > deadline:
            return
        run = CandidateRun(found[key], variants, engine.device).build()
        with timing, arguments.output.open("a") as output:
            times = dict(zip((variant.label for variant in variants), run.seconds(5), strict=True))
            line = {"model": Path(file).name, **settings, "problem": key, "seconds": times}
            print(json.dumps(line), file=output)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("cases", nargs="+", metavar="MODEL[:PRECISION[:BATCH]]", help="each gets a process")
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument(
        "--spread", type=float, default=2, help="0 goes by the cost model, and more is more random"
    )
    parser.add_argument("--separate", action="store_true", help="time separate launches, not a megakernel")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    shared = (arguments, context.Lock(), time.time() + arguments.seconds)  # the lock serialises timing
    workers = [context.Process(target=work, args=(case, *shared)) for case in arguments.cases]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


if __name__ == "__main__":
    main()
