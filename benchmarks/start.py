"""Times the way from a program's first import to its first result, with empty caches and with full ones.

Each start is a new process, and one runs at a time. litecl and the peer take turns on each model.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from worker import with_caches_in

_PROGRAM = Path(__file__).with_name("first_result.py")
_NAMES = {"litecl": "litecl", "litert-gpu": "LiteRT GPU", "xnnpack": "XNNPACK"}


def start(engine, model, home, options, *flags):
    """Returns the seconds to the first result, and to the final plan."""
    command = [sys.executable, _PROGRAM, engine, model, *flags, *options]
    done = subprocess.run(command, env=with_caches_in(home), capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{engine} failed on {model}:\n{done.stderr[-2000:]}")
    return [float(word) for word in done.stdout.splitlines()[-1].split()]


def measure(model, peer, options, repeats):
    with tempfile.TemporaryDirectory() as scratch:
        homes = {engine: Path(scratch, engine) for engine in ("litecl", peer)}
        (ours, final), (theirs, _) = (
            start(engine, model, homes[engine], options, "wait") for engine in homes
        )
        warm = [[start(engine, model, homes[engine], options)[0] for engine in homes] for _ in range(repeats)]
    our_warm, their_warm = map(statistics.median, zip(*warm, strict=True))
    return ours, theirs, ours / theirs, final, our_warm, their_warm, our_warm / their_warm


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--peer", choices=("litert-gpu", "xnnpack"), default="litert-gpu")
    parser.add_argument("--option", action="append", default=[], metavar="NAME=VALUE", help="for litecl")
    parser.add_argument("--repeats", type=int, default=3, help="of each warm start")
    arguments = parser.parse_args()
    peer = _NAMES[arguments.peer]
    print(f"| Model | Cold | {peer} | Ratio | Final plan | Warm | {peer} | Ratio |\n" + "| --- " * 8 + "|")
    rows = []
    for model in arguments.models:
        rows.append(row := measure(model, arguments.peer, arguments.option, arguments.repeats))
        print(f"| {model.stem} | {' | '.join(f'{x:.2f}' for x in row)} |", flush=True)
    means = map(statistics.geometric_mean, zip(*rows, strict=True))
    print(f"| Geometric mean | {' | '.join(f'{x:.2f}' for x in means)} |")


if __name__ == "__main__":
    main()
