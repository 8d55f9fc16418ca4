"""Shows a `Model`'s rate from several threads, and its memory through a long stream.

The exit status is 1 if any streamed result differs from that of a lone run.
"""

import argparse
import itertools
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import litecl
from engines import memory_mib
from litecl.devtools import models
from resident import as_given, pinned

_INPUTS, _REPORTS = 5, 5


def device_mib():
    """Returns this process's memory on an NVIDIA GPU, since OpenCL has no such query."""
    if not shutil.which("nvidia-smi"):
        return "unknown"
    command = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return dict(line.split(", ") for line in lines).get(str(os.getpid()), "unknown")


def runs_per_second(model, inputs, threads, seconds):
    def work(end):
        return sum(1 for _ in itertools.takewhile(lambda _: time.perf_counter() < end, results()))

    def results():
        while True:
            yield [np.asarray(x) for x in model.run(inputs)]

    with ThreadPoolExecutor(threads) as pool:
        for budget in (seconds / 2, seconds):
            count = sum(pool.map(work, [time.perf_counter() + budget] * threads))
    return count / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="one without a state")
    parser.add_argument("--frames", type=int, default=1_000_000, help="0 leaves the stream out")
    parser.add_argument("--threads", type=int, nargs="*", default=[1, 2, 4])
    parser.add_argument("--seconds", type=float, default=1.0, help="for each number of threads")
    parser.add_argument("--precision", default="fp16")
    arguments = parser.parse_args()
    model = litecl.Model(arguments.model, precision=arguments.precision)
    noise = models.sample_inputs(models.reference(arguments.model))
    inputs = [as_given(pinned([np.roll(x, 7 * turn) for x in noise])) for turn in range(_INPUTS)]
    expected = [[x.numpy().tobytes() for x in model.run(given)] for given in inputs]
    litecl.wait_for_builds(model)

    for count in arguments.threads:
        rates = [runs_per_second(model, x, count, arguments.seconds) for x in (as_given(noise), inputs[0])]
        print(f"{count} threads: {rates[0]:,.0f} runs a second, and {rates[1]:,.0f} from pinned arrays")

    frames, different = itertools.islice(itertools.cycle(inputs), arguments.frames), 0
    for number, results in enumerate(model.stream(frames)):
        different += [x.numpy().tobytes() for x in results] != expected[number % _INPUTS]
        if (number + 1) % max(arguments.frames // _REPORTS, 1) == 0:
            memory = f"{memory_mib('VmRSS')} MiB on the host, {device_mib()} on the device"
            print(f"{number + 1:,} frames: {different} differ; {memory}", flush=True)
    return bool(different)


if __name__ == "__main__":
    sys.exit(main())
