"""Races litecl against torch.compile, with inputs and outputs on the GPU on both sides.

For each precision in turn, all engines compile all models at once. Then one process is timed at a time.
"""

import argparse
import math
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

import race_results
import racers
import workloads
from compare import pair, say
from litecl.devtools.accuracy import HALF_BOUND, relative_error
from oracles import Case
from results import Models
from worker import Worker

PRECISIONS = ("fp16", "fp32")
MODES = ("default", "max-autotune")
_LITECL = {"dynamic_shapes": "off", "fallback": "error", "compile_workers": 0}


class Race:
    def __init__(self, arguments: argparse.Namespace, scratch: Path) -> None:
        self._arguments, self._scratch = arguments, scratch
        self._fp32: dict[str, np.ndarray] = {}

    def _start(self, engine: str, name: str, seconds: float, options: dict[str, object]) -> Worker:
        arguments = self._arguments
        case = Case(arguments.folder / f"{name}.tflite", [arguments.models[name].sample()], quantised=False)
        options = {**options, "lock": self._scratch / "tuning.lock"}
        return Worker(engine, case, self._scratch, seconds, arguments.timeout, options, racers.__file__)

    def _litecl(self, name: str, precision: str, seconds: float) -> Worker:
        options = _LITECL | dict(self._arguments.option) | {"precision": precision}
        return self._start("litecl", name, seconds, options)

    def _torch(self, name: str, precision: str, mode: str) -> Worker:
        caches = (self._arguments.caches or self._scratch).resolve()
        options = {
            "architecture": self._arguments.models[name].architecture,
            "precision": precision,
            "mode": mode,
            "device": self._arguments.torch_device,
            # Processes that share this folder overwrite each other's timings.
            "inductor_cache": caches / "inductor" / f"{name}-{precision}-{mode}",
            "triton_cache": caches / "triton",
        }
        return self._start("torch", name, self._arguments.seconds, options)

    def _keep_fp32(self, name: str, worker: Worker) -> None:
        worker.wait_until_ready()
        if failure := worker.finish().get("failure"):
            say(f"{name} has no fp32 result to be checked against: {failure}")
        else:
            [self._fp32[name]] = worker.outputs()

    def _checked(self, name: str, precision: str, engine: str, worker: Worker) -> dict:
        result = worker.finish()
        if "failure" in result:
            return result
        [output] = worker.outputs()
        right = finite = bool(np.isfinite(output).all())
        if engine == "litecl" and precision == "fp32":
            self._fp32[name] = output
        elif engine == "litecl":
            error = relative_error(output, self._fp32[name]) if name in self._fp32 else math.inf
            result["error"], right = min(error, sys.float_info.max), finite and error <= HALF_BOUND
        return {**result, "finite": finite, "within_bound": right}

    def rows(self, precision: str) -> Iterator[tuple[str, dict[str, dict]]]:
        """Compiles every model, and then yields each one's name and its results by engine."""
        arguments = self._arguments
        with ThreadPoolExecutor(len(arguments.models) * (len(MODES) + 2)) as threads, ExitStack() as stack:

            def held(worker: Worker) -> Worker:
                return stack.enter_context(closing(worker))

            def ready(label: str, worker: Worker) -> None:
                worker.wait_until_ready()
                say(f"{label} has stopped compiling")

            entered: dict[str, dict[str, Worker]] = {}
            waits = []
            for name in arguments.models:
                entered[name] = {"litecl": held(self._litecl(name, precision, arguments.seconds))}
                entered[name] |= {mode: held(self._torch(name, precision, mode)) for mode in arguments.modes}
                waits += [
                    threads.submit(ready, f"{name} {precision} {k}", x) for k, x in entered[name].items()
                ]
                if precision != "fp32" and name not in self._fp32:
                    waits.append(threads.submit(self._keep_fp32, name, held(self._litecl(name, "fp32", 0))))
            for wait in waits:
                wait.result()
            for name, workers in entered.items():
                yield (
                    name,
                    {engine: self._checked(name, precision, engine, x) for engine, x in workers.items()},
                )


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="holds NAME.tflite for each model, as convert.py writes them")
    workloads.add_flag(parser)
    add("--precision", nargs="+", choices=PRECISIONS, default=list(PRECISIONS))
    add("--modes", nargs="*", choices=MODES, default=list(MODES), help="torch's; with none, only litecl runs")
    add("--option", type=pair, action="append", default=[], metavar="NAME=VALUE", help="for litecl")
    add("--caches", type=Path, metavar="FOLDER", help="keeps Inductor's and Triton's caches between runs")
    add("--torch-device", choices=("cuda", "cpu"), default="cuda")
    add("--seconds", type=float, default=0.5, help="of timed calls for each figure")
    add(
        "--timeout",
        type=float,
        default=1800,
        help="seconds that a process may take to compile, or to be timed",
    )
    add("--output", type=Path, default=Path("race"), help="writes OUTPUT.md and OUTPUT.json")
    arguments = parser.parse_args()

    arguments.models, arguments.modes = dict(arguments.models), list(dict.fromkeys(arguments.modes))
    if missing := [name for name in arguments.models if not (arguments.folder / f"{name}.tflite").is_file()]:
        parser.error(f"{arguments.folder} holds no {missing[0]}.tflite; convert.py makes it")
    if not arguments.seconds > 0:
        parser.error("--seconds must be above 0")
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    return arguments


def main() -> bool:
    arguments = parse()
    found: dict[str, Models] = {}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        race = Race(arguments, Path(scratch))
        for precision in dict.fromkeys(arguments.precision):
            for name, engines in race.rows(precision):
                found.setdefault(precision, {})[name] = engines
                text = race_results.write(found, arguments.output)
                cells = [
                    f"{k} {x.get('failure') or race_results.time_cell(x, 'resident_ms')}"
                    for k, x in engines.items()
                ]
                say(f"{name} {precision}: {', '.join(cells + engines['litecl'].get('warnings', []))}")
    print(text)
    return not all(race_results.is_sound(x) for models in found.values() for x in models.values())


if __name__ == "__main__":
    sys.exit(main())
