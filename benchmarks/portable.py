"""Times the plans of other GPUs on the device at hand, beside its own plans and LiteRT GPU.

The amd and intel plans are made for this device's size, with no PTX, sub-groups, matrix units or megakernel.
No figure here says anything about the speed of the other GPU itself.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import results
from compare import PRECISIONS, checked, say
from litecl.opencl.drivers import list_devices
from litecl.opencl.selection import choose_device
from litecl.options import parse_options
from litecl.target.info import DeviceInfo
from litecl.target.profile_file import to_json
from litecl.target.profiles import PROFILES
from oracles import Case, oracle_for
from worker import Worker

_PORTABLE = ("amd", "intel")
_PROFILES = (*_PORTABLE, "nvidia-48k")
_OWN, _PEER = "litecl", "litert-gpu"


def resized(profile: DeviceInfo) -> DeviceInfo:
    options = parse_options({})
    # These are the driver's own figures, and not what a probe adds to them.
    _, real = list_devices()[choose_device(options.device, options.cache_dir).index]
    return replace(
        profile,
        compute_units=real.compute_units,
        global_memory=real.global_memory,
        max_allocation=real.max_allocation,
        local_memory=min(profile.local_memory, real.local_memory),
        extensions=frozenset(x for x in profile.extensions & real.extensions if "subgroup" not in x),
    )


def start(plan: str, case: Case, precision: str, arguments: argparse.Namespace, scratch: Path) -> Worker:
    options, variables = {"precision": precision, "early": 1}, {}
    if plan != _PEER:
        options |= {"compile_workers": 0, "fallback": "error"}
    if plan in _PORTABLE:
        options["emulate"] = scratch / f"{plan}.json"
        variables["PYOPENCL_BUILD_OPTIONS"] = f"{os.environ.get('PYOPENCL_BUILD_OPTIONS', '')} -DNO_PTX"
    elif plan in _PROFILES:
        options["emulate"] = plan
    engine, home = _PEER if plan == _PEER else _OWN, scratch / plan
    return Worker(engine, case, home, arguments.seconds, arguments.timeout, options, variables=variables)


def measure(
    cases: list[Case], arguments: argparse.Namespace, scratch: Path
) -> Iterator[tuple[str, str, dict]]:
    """Compiles for all the cases at once. Then it yields each precision and model with its results."""
    plans = [*arguments.profiles, _OWN, *arguments.peers]
    with ExitStack() as stack, ProcessPoolExecutor(len(cases), get_context("spawn")) as processes:
        oracles = processes.map(oracle_for, cases, [arguments.oracles] * len(cases))
        workers = {
            (case.model, precision, plan): stack.enter_context(
                closing(start(plan, case, precision, arguments, scratch))
            )
            for case in cases
            for precision in arguments.precision
            for plan in plans
        }
        for worker in workers.values():
            worker.wait_until_ready()
        for case, oracle in zip(cases, list(oracles), strict=True):
            for precision in arguments.precision:
                row = {x: checked(workers[case.model, precision, x], oracle, precision) for x in plans}
                yield precision, case.model.stem, row


def table(models: results.Models, profiles: list[str]) -> str:
    def ratio(first: str, second: str, key: str) -> list[str]:
        pairs = [(x.get(first, {}).get(key), x.get(second, {}).get(key)) for x in models.values()]
        each = [a / b if a and b else None for a, b in pairs]
        return [*map(results.number, (*each, statistics.geometric_mean(each) if all(each) else None))]

    def times(plan: str) -> list[str]:
        found = [x.get(plan) for x in models.values()]
        wrong = [plan != _PEER and not x.get("within_bound", True) for x in found]
        return [*(results.time_cell(x) + " OUT OF BOUND" * y for x, y in zip(found, wrong, strict=True)), ""]

    columns = {"Model": [*models, "Geometric mean"], "LiteRT GPU ms": times(_PEER), "Own ms": times(_OWN)}
    for name in profiles:
        columns[f"{name} ms"] = times(name)
        columns[f"{name}, speed-up over LiteRT GPU"] = ratio(_PEER, name, "median_ms")
        columns[f"{name}, device time over own"] = ratio(name, _OWN, "device_ms")
    rows = map(list, zip(*columns.values(), strict=True))
    return results.markdown([list(columns), ["---"] * len(columns), *rows])


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="holds the .tflite files")
    add("--photo", type=Path, help="for inputs shaped like images; others get noise")
    add("--profiles", nargs="+", choices=_PROFILES, default=list(_PROFILES))
    add("--precision", nargs="+", choices=PRECISIONS, default=["fp32"])
    add("--peers", nargs="*", choices=[_PEER], default=[_PEER])
    add("--together", type=int, default=1, metavar="COUNT", help="models that compile at once")
    add("--oracles", type=Path, metavar="FOLDER", help="keeps the right outputs between runs")
    add("--seconds", type=float, default=0.5, help="of timed calls for each figure")
    add("--timeout", type=float, default=900, help="seconds after which a process counts as failed")
    add("--output", type=Path, default=Path("portable"), help="writes OUTPUT.md and OUTPUT.json")
    arguments = parser.parse_args()
    arguments.files = sorted(arguments.folder.glob("*.tflite"))
    if not arguments.files:
        parser.error(f"{arguments.folder} holds no .tflite file")
    if not (arguments.seconds > 0 and arguments.together > 0):
        parser.error("--seconds and --together must be above 0")
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    return arguments


def main() -> bool:
    arguments = parse()
    found: dict[str, results.Models] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name in _PORTABLE:
            Path(scratch, f"{name}.json").write_text(json.dumps(to_json(resized(PROFILES[name]))))
        for first in range(0, len(arguments.files), arguments.together):
            cases = [Case.of(x, arguments.photo) for x in arguments.files[first : first + arguments.together]]
            for precision, name, row in measure(cases, arguments, Path(scratch)):
                found.setdefault(precision, {})[name] = row
                text = "\n".join(
                    f"{results.hardware(x)}, {key}\n\n{table(x, arguments.profiles)}"
                    for key, x in found.items()
                )
                results.save(found, text, arguments.output)
                remarks = [f"{k}: {y}" for k, x in row.items() for y in x.get("warnings", [x.get("failure")])]
                say(", ".join([f"{name} {precision}", *remarks]))
    print(text)
    rows = [row for models in found.values() for row in models.values()]
    return not all(row[plan].get("within_bound") for row in rows for plan in (_OWN, *arguments.profiles))


if __name__ == "__main__":
    sys.exit(main())
