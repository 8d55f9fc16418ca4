"""Times one engine on one model with its input and output on the device. race.py starts this in a Worker.

usage: racers.py ENGINE MODEL FOLDER SECONDS lock=FILE [OPTION=VALUE ...]
It reads and writes the files that engines.py does, and compiles everything before it waits for its cue.
"""

import json
import logging
import os
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from pathlib import Path

import numpy as np

import litecl
import resident
from engines import cued
from turns import Turn


@dataclass(frozen=True)
class Racer:
    enqueue: Callable[[], object]
    run_and_wait: Callable[[], object]
    output: Callable[[], np.ndarray]
    facts: dict[str, object]


def open_litecl(path: Path, sample: np.ndarray, turn: Turn, options: dict[str, str]) -> Racer:
    model = litecl.Model(path, **options)
    tensor = litecl.Tensor(sample, device=options.get("device"))
    with turn if options.get("tuning", "").lower() == "full" else nullcontext():
        model.run(tensor)[0].wait()
        litecl.wait_for_builds(model)
    return Racer(
        lambda: model.run(tensor),
        lambda: model.run(tensor)[0].wait(),
        lambda: model.run(tensor)[0].numpy(),
        {"device": litecl.report(model)[0].device},
    )


def open_torch(_: Path, sample: np.ndarray, turn: Turn, options: dict[str, str]) -> Racer:
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = options.pop("inductor_cache")
    os.environ["TRITON_CACHE_DIR"] = options.pop("triton_cache")
    from race_torch import Replay

    replay = Replay(sample, turn, **options)
    return Racer(replay.enqueue, replay.run_and_wait, replay.output, replay.facts)


def main(engine: str, model: str, where: str, seconds: str, *settings: str) -> None:
    folder, options = Path(where), dict(setting.split("=", 1) for setting in settings)
    [sample] = np.load(folder / "inputs.npz").values()
    logging.getLogger("litecl").addHandler(log := BufferingHandler(sys.maxsize))
    turn, on_cue, start = Turn(Path(options.pop("lock"))), options.pop("cue", None), time.perf_counter()
    racer = {"litecl": open_litecl, "torch": open_torch}[engine](Path(model), sample, turn, options)
    result = {**racer.facts, "compile_s": time.perf_counter() - start}
    if on_cue and not cued():
        return
    if float(seconds):
        result |= resident.alone_and_back_to_back(racer.enqueue, racer.run_and_wait, float(seconds))
    np.savez(folder / "outputs.npz", racer.output())
    result["warnings"] = [record.getMessage() for record in log.buffer]
    (folder / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
