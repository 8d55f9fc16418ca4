"""Runs litecl and its peers on a folder of models, checks them, and writes tables and JSON.

All that is slow and not timed comes first, in parallel. After that one process runs at a time.
"""

import argparse
import math
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import results
from litecl.devtools.accuracy import Oracle
from oracles import Case, oracle_for
from worker import Worker

ARCHITECTURES = ("mobilenet_v2", "resnet50", "vit_b_16", "minilm_l6")
PRECISIONS = ("fp32", "mixed", "fp16")
_PEERS = ("xnnpack", "litert-gpu")
_CORES = len(os.sched_getaffinity(0))
_START = time.perf_counter()


def say(message: str) -> None:
    print(f"[{time.perf_counter() - _START:4.0f} s] {message}", file=sys.stderr, flush=True)


def checked(worker: Worker, oracle: Oracle, precision: str) -> dict:
    """Times a worker, and returns its result with its error."""
    result = worker.finish()
    if "failure" in result:
        return result
    errors = oracle.errors(worker.outputs())
    right = all(error <= bound for error, bound in zip(errors, oracle.bounds(precision), strict=True))
    return {**result, "error": min(max(errors), sys.float_info.max), "within_bound": right}


class Comparison:
    def __init__(self, arguments: argparse.Namespace, stack: ExitStack) -> None:
        self._arguments, self._stack = arguments, stack
        self._scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._precisions: list[str] = arguments.precision
        self._cached = ["litecl", *(peer for peer in arguments.peers if peer == "litert-gpu")]
        self._torch: dict[tuple[Path, str], Worker] = {}
        self._oracles: dict[Path, Oracle] = {}
        self._cold: dict[tuple[Path, str, str], float | None] = {}

    def _start(self, engine: str, case: Case, precision: str, seconds: float, **options: object) -> Worker:
        options = {"precision": precision, **options}
        if engine == "litecl":
            options |= dict(self._arguments.option)
        home = self._scratch / case.model.stem / f"{engine}-{precision}"
        worker = Worker(engine, case, home, seconds, self._arguments.timeout, options)
        return self._stack.enter_context(closing(worker))

    def _is_timed_cold(self, engine: str, precision: str) -> bool:
        cold, first = self._arguments.cold, precision == self._precisions[0]
        return engine == "litecl" and (cold == "all" or (cold != "none" and first))

    def _fill_caches(self, engine: str, case: Case, precision: str) -> float | None:
        worker = self._start(engine, case, precision, 0)
        worker.wait_until_ready()
        return worker.finish().get("first_result_s")

    def prepare(self, cases: list[Case]) -> None:
        arguments = self._arguments
        largest_first = sorted(cases, key=lambda case: -case.model.stat().st_size)
        for case in largest_first:
            for precision in self._precisions if case.model.stem in arguments.torch else ():
                self._torch[case.model, precision] = self._start(
                    "torch",
                    case,
                    precision,
                    arguments.seconds,
                    architecture=arguments.torch[case.model.stem],
                    device=arguments.torch_device,
                    shared=self._scratch,
                )
        with (
            ProcessPoolExecutor(min(_CORES, len(cases)), multiprocessing.get_context("spawn")) as processes,
            ThreadPoolExecutor(max(_CORES // 2, 1)) as threads,
            ThreadPoolExecutor(len(self._torch) or 1) as watchers,
        ):
            compiling = [watchers.submit(worker.wait_until_ready) for worker in self._torch.values()]
            asked = {x.model: processes.submit(oracle_for, x, arguments.oracles) for x in largest_first}
            filling = [
                threads.submit(self._fill_caches, engine, case, precision)
                for engine in self._cached
                for case in largest_first
                for precision in self._precisions
                if not self._is_timed_cold(engine, precision)
            ]
            for futures, done in (
                (filling, "caches filled"),
                (asked.values(), "oracles known"),
                (compiling, "torch.compile done"),
            ):
                if [future.result() for future in futures]:
                    say(done)
            self._oracles = {model: future.result() for model, future in asked.items()}
        if arguments.cold == "parallel":
            first = self._precisions[0]
            with ThreadPoolExecutor(_CORES) as threads:
                waits = threads.map(lambda case: self._fill_caches("litecl", case, first), cases)
                self._cold = {(x.model, "litecl", first): t for x, t in zip(cases, waits, strict=True)}
            say("cold starts timed")

    def measure(self, case: Case) -> dict[str, dict[str, dict]]:
        """Returns one model's results, by precision and by engine."""
        seconds, first, oracle = self._arguments.seconds, self._precisions[0], self._oracles[case.model]
        pairs = [(engine, precision) for precision in self._precisions for engine in self._cached]
        cold = {
            (engine, precision): self._start(engine, case, precision, 0)
            for engine, precision in pairs
            if self._is_timed_cold(engine, precision) and (case.model, engine, precision) not in self._cold
        }
        warm = {
            (engine, precision): self._start(engine, case, precision, seconds) for engine, precision in pairs
        }
        counts = sorted({min(4, _CORES), _CORES}) if "xnnpack" in self._arguments.peers else []
        on_cpu = {count: self._start("xnnpack", case, first, seconds, threads=count) for count in counts}
        for worker in (*cold.values(), *warm.values(), *on_cpu.values()):
            worker.wait_until_ready()

        for key, worker in cold.items():
            self._cold[case.model, *key] = worker.finish().get("first_result_s")
        found: dict[str, dict[str, dict]] = {precision: {} for precision in self._precisions}
        for (engine, precision), worker in warm.items():
            found[precision][engine] = checked(worker, oracle, precision)
        tries = [{**checked(worker, oracle, first), "threads": n} for n, worker in on_cpu.items()]
        for precision, engines in found.items():
            engines["litecl"]["cold_first_result_s"] = self._cold.get((case.model, "litecl", precision))
            if tries:
                engines["xnnpack"] = min(tries, key=lambda result: result.get("median_ms", math.inf))
            if worker := self._torch.get((case.model, precision)):
                engines["torch"] = worker.finish()
        return found


def pair(text: str) -> tuple[str, str]:
    name, value = text.split("=", 1)
    return name, value


def parser_for(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("folder", type=Path, help="holds the .tflite files")
    add("--photo", type=Path, help="for inputs shaped like images; others get noise")
    add("--precision", default="fp32", help="one, or several with commas between them")
    add("--option", type=pair, action="append", default=[], metavar="NAME=VALUE", help="for litecl")
    add("--peers", nargs="*", choices=_PEERS, default=list(_PEERS))
    add(
        "--torch",
        type=pair,
        nargs="+",
        default=[],
        metavar="FILE=ARCHITECTURE",
        help=f"also run torch.compile on these architectures, each beside a file: {', '.join(ARCHITECTURES)}",
    )
    add("--torch-device", choices=("cuda", "cpu"), default="cuda")
    add(
        "--cold",
        choices=("all", "first", "parallel", "none"),
        default="all",
        help="time litecl's first result with empty caches: in all precisions; in the first; in the first "
        "with a model on each core at once, which is quick and gives an upper bound; or not at all",
    )
    add("--oracles", type=Path, metavar="FOLDER", help="keeps the right outputs between runs")
    add("--seconds", type=float, default=1.0, help="of timed calls for each engine and model")
    add("--timeout", type=float, default=900, help="seconds after which a process counts as failed")
    add("--output", type=Path, default=Path("results"), help="writes OUTPUT.md and OUTPUT.json")
    return parser


def parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    arguments = parser.parse_args()
    arguments.files = sorted(arguments.folder.glob("*.tflite"))
    arguments.precision = list(dict.fromkeys(arguments.precision.lower().split(",")))
    arguments.torch = {Path(name).name.removesuffix(".tflite"): kind for name, kind in arguments.torch}
    if not arguments.files:
        parser.error(f"{arguments.folder} holds no .tflite file")
    if not set(arguments.precision) <= set(PRECISIONS):
        parser.error(f"the precisions are {', '.join(PRECISIONS)}")
    if not set(arguments.torch.values()) <= set(ARCHITECTURES):
        parser.error(f"the architectures are {', '.join(ARCHITECTURES)}")
    if missing := arguments.torch.keys() - {file.stem for file in arguments.files}:
        parser.error(f"{arguments.folder} holds no {min(missing)}.tflite")
    if not arguments.seconds > 0:
        parser.error("--seconds must be above 0")
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    return arguments


def main() -> bool:
    arguments = parse(parser_for(__doc__))
    cases = [Case.of(file, arguments.photo) for file in arguments.files]
    quantised = [case.model.stem for case in cases if case.quantised]
    found: dict[str, results.Models] = {precision: {} for precision in arguments.precision}
    with ExitStack() as stack:
        comparison = Comparison(arguments, stack)
        comparison.prepare(cases)
        for case in cases:
            for precision, engines in comparison.measure(case).items():
                found[precision][case.model.stem] = engines
                cells = [f"{name} {x.get('failure') or results.time_cell(x)}" for name, x in engines.items()]
                cells += engines["litecl"].get("warnings", [])
                say(f"{case.model.stem} {precision}: {', '.join(cells)}")
            text = results.write(found, quantised, arguments.cold, arguments.output)
    print(text)
    ours = [x["litecl"] for models in found.values() for x in models.values()]
    return not all(x.get("within_bound") and x["model"]["same_bits"] for x in ours)


if __name__ == "__main__":
    sys.exit(main())
