"""Runs litecl, XNNPACK and LiteRT GPU on a folder of models, checks them, and writes a table and JSON."""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from litecl.cli import models
from litecl.cli.accuracy import Oracle

PEERS = {"xnnpack": "XNNPACK", "litert-gpu": "LiteRT GPU"}


def expected(model, photo):
    inputs = models.sample_inputs(models.xnnpack(model), photo)
    return inputs, Oracle.ask(model, inputs)


def measure(engine, model, folder, oracle, arguments, **options):
    """One engine's result from a process of its own, with drivers' caches kept in `folder`."""
    command = [
        sys.executable,
        Path(__file__).with_name("engines.py"),
        engine,
        model,
        folder,
        str(arguments.seconds),
    ]
    caches = {name: str(folder / name) for name in ("CUDA_CACHE_PATH", "POCL_CACHE_DIR", "LITECL_CACHE_DIR")}
    done = subprocess.run(
        command + [f"{key}={value}" for key, value in options.items()],
        env={**os.environ, **caches},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        causes = [line for line in done.stderr.splitlines() if "Error" in line]
        return {"failure": causes[-1] if causes else f"exit status {done.returncode}"}
    result = json.loads((folder / "result.json").read_text())
    errors = oracle.errors(list(np.load(folder / "outputs.npz").values()))
    right = all(
        error <= bound for error, bound in zip(errors, oracle.bounds(arguments.precision), strict=True)
    )
    return {**result, "error": min(max(errors), sys.float_info.max), "within_bound": right}


def compare(model, inputs, oracle, arguments):
    with tempfile.TemporaryDirectory() as name:
        run = partial(measure, model=model, folder=Path(name), oracle=oracle, arguments=arguments)
        np.savez(Path(name) / "inputs.npz", *inputs)
        options = {
            "precision": arguments.precision,
            **dict(option.split("=", 1) for option in arguments.option),
        }
        cold = run("litecl", **options)
        results = {"litecl": {**run("litecl", **options), "cold_first_result_s": cold.get("first_result_s")}}
        if "xnnpack" in arguments.peers:
            counts = sorted({min(4, os.cpu_count()), os.cpu_count()})
            tries = [{**run("xnnpack", threads=threads), "threads": threads} for threads in counts]
            results["xnnpack"] = min(tries, key=lambda result: result.get("median_ms", math.inf))
        if "litert-gpu" in arguments.peers:
            results["litert-gpu"] = run("litert-gpu", precision=arguments.precision)
    return results


def speed_up(results, peer):
    ours, theirs = results["litecl"].get("median_ms"), results[peer].get("median_ms")
    return theirs / ours if ours and theirs else None


def time_cell(result):
    if "failure" in result:
        return "failed"
    return f"{result['median_ms']:.2f}" + ("" if result["whole"] else " (partly CPU)")


def table(report, peers):
    def number(value, form):
        return "" if value is None else format(value, form)

    names = [PEERS[peer] for peer in peers]
    rows = [["Model", "litecl ms", *(f"{name} ms" for name in names), *(f"× {name}" for name in names)]]  # noqa: RUF001
    rows[0] += ["litecl error", "First result, cold s", "warm s"]
    rows.append(["---"] * len(rows[0]))
    for name, results in report["models"].items():
        ours = results["litecl"]
        error = number(ours.get("error"), ".0e") + ("" if ours.get("within_bound", True) else " OUT OF BOUND")
        waits = [number(ours.get(key), ".2f") for key in ("cold_first_result_s", "first_result_s")]
        ratios = [number(speed_up(results, peer), ".2f") for peer in peers]
        rows.append(
            [name, *(time_cell(results[engine]) for engine in ("litecl", *peers)), *ratios, error, *waits]
        )
    means = [number(report["geometric_mean_speed_up"].get(peer), ".2f") for peer in peers]
    rows.append(["Geometric mean", *[""] * (1 + len(peers)), *means, "", "", ""])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the .tflite files")
    parser.add_argument("--photo", type=Path, help="for inputs shaped like images; others get noise")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--option", action="append", default=[], metavar="NAME=VALUE", help="for litecl")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--seconds", type=float, default=1.0, help="of timed calls for each engine and model")
    parser.add_argument(
        "--output", type=Path, default=Path("results"), help="writes OUTPUT.md and OUTPUT.json"
    )
    arguments = parser.parse_args()
    files = sorted(arguments.folder.glob("*.tflite"))
    if not files:
        parser.error(f"{arguments.folder} holds no .tflite file")

    with ProcessPoolExecutor() as pool:  # the reference kernels are slow, and must be done before any timing
        cases = list(pool.map(partial(expected, photo=arguments.photo), files))
    results = {}
    for model, (inputs, oracle) in zip(files, cases, strict=True):
        results[model.stem] = compare(model, inputs, oracle, arguments)
        cells = (
            f"{engine} {result.get('failure') or time_cell(result)}"
            for engine, result in results[model.stem].items()
        )
        print(f"{model.stem}: {', '.join(cells)}", file=sys.stderr)

    ratios = {peer: [speed_up(result, peer) for result in results.values()] for peer in arguments.peers}
    means = {peer: statistics.geometric_mean(values) for peer, values in ratios.items() if all(values)}
    report = {"precision": arguments.precision, "models": results, "geometric_mean_speed_up": means}
    devices = {result["litecl"].get("device") for result in results.values()} - {None}
    text = f"{', '.join(devices)}, {os.cpu_count()} CPU cores, {arguments.precision}\n\n"
    text += table(report, arguments.peers)
    Path(f"{arguments.output}.json").write_text(json.dumps(report, indent=1))
    Path(f"{arguments.output}.md").write_text(text)
    print(text)
    return not all(result["litecl"].get("within_bound") for result in results.values())


if __name__ == "__main__":
    sys.exit(main())
