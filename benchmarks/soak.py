"""Runs a model many times from several threads, then from several processes, and compares every output.

Each thread and each process has an interpreter of its own, and goes round a few inputs. The exit status is
1 if any output differs from a lone interpreter's, or if a wait in a megakernel times out.
"""

import argparse
import logging
import multiprocessing
import sys
import threading
import time
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from litecl.devtools import models
from litecl.devtools.session import Session

_INPUTS = 5


class Tally(NamedTuple):
    runs: int
    different: int
    timeouts: int
    seconds: float


def megakernels(session: Session) -> int:
    """Counts the partitions that run as a megakernel. After a timeout, one runs as separate launches."""
    return sum(bool(part.executable.plan.counters) for part in session.prepared)


def opened(arguments: argparse.Namespace) -> tuple[Session, object]:
    options = {"precision": arguments.precision, **dict(x.split("=", 1) for x in arguments.option)}
    session = Session(arguments.model, options)
    run = models.runner(session.interpreter)
    return session, lambda inputs: [output.tobytes() for output in run(inputs)]


def work(arguments: argparse.Namespace, cases: list, first: int, runs: int, ready: object) -> Tally:
    try:
        session, run = opened(arguments)
    finally:
        ready.wait()
    before, different, start = megakernels(session), 0, time.perf_counter()
    for number in range(first, first + runs):
        inputs, expected = cases[number % len(cases)]
        different += run(inputs) != expected
    return Tally(runs, different, before - megakernels(session), time.perf_counter() - start)


def soak(
    title: str, pool: Executor, count: int, ready: object, arguments: argparse.Namespace, cases: list
) -> bool:
    with pool:
        share = -(-arguments.runs // count)
        futures = [pool.submit(work, arguments, cases, first, share, ready) for first in range(count)]
        runs, different, timeouts, seconds = zip(*(future.result() for future in futures), strict=True)
    print(
        f"{count} {title}: {sum(runs):,} inferences in {max(seconds):.1f} s, "
        f"{sum(different):,} with different outputs, {sum(timeouts)} timeouts",
        flush=True,
    )
    return not any(different + timeouts)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="one without a state")
    parser.add_argument(
        "--runs", type=int, default=100_000, help="in all threads, and again in all processes"
    )
    parser.add_argument("--threads", type=int, default=4, help="0 leaves that part out")
    parser.add_argument("--processes", type=int, default=2, help="0 leaves that part out")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--option", action="append", default=[], metavar="NAME=VALUE", help="for litecl")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")

    session, run = opened(arguments)
    before, noise = megakernels(session), models.sample_inputs(session.interpreter)
    inputs = [[np.roll(x, 7 * turn) for x in noise] for turn in range(_INPUTS)]
    cases = [(values, run(values)) for values in inputs]
    launches = sum(len(part.executable.plan.launches) for part in session.prepared)
    distinct = len({tuple(outputs) for _, outputs in cases})
    print(*session.text(), f"Launches: {launches}", f"Distinct results: {distinct} of {_INPUTS}", sep="\n")
    if not session.delegated_nodes or distinct == 1:
        parser.error("this model would test nothing")

    passed, context = megakernels(session) == before, multiprocessing.get_context("spawn")
    if count := arguments.threads:
        passed &= soak(
            "threads", ThreadPoolExecutor(count), count, threading.Barrier(count), arguments, cases
        )
    if count := arguments.processes:
        with context.Manager() as manager:
            pool = ProcessPoolExecutor(count, context)
            passed &= soak("processes", pool, count, manager.Barrier(count), arguments, cases)
    print("All outputs were identical, and no wait timed out." if passed else "FAILED")
    return not passed


if __name__ == "__main__":
    sys.exit(main())
