"""Runs engines.py or racers.py in a process that starts in parallel with others, and is then timed alone."""

import json
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np

import engines
from oracles import Case

# These variables name the cache folders of litecl, PyOpenCL, and the OpenCL and Vulkan drivers.
_CACHES = (
    "LITECL_CACHE_DIR",
    "XDG_CACHE_HOME",
    "CUDA_CACHE_PATH",
    "POCL_CACHE_DIR",
    "__GL_SHADER_DISK_CACHE_PATH",
    "MESA_SHADER_CACHE_DIR",
)
_FOR_TORCH = {"TORCHINDUCTOR_COMPILE_THREADS": "4", "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}


def with_caches_in(home: Path) -> dict[str, str]:
    """Returns an environment in which litecl and every driver keep their caches under `home`."""
    for name in _CACHES:
        (home / name).mkdir(parents=True, exist_ok=True)
    return os.environ | {name: str(home / name) for name in _CACHES}


class Worker:
    def __init__(
        self,
        engine: str,
        case: Case,
        home: Path,
        seconds: float,
        timeout: float,
        options: dict[str, object],
        script: str = engines.__file__,
        variables: dict[str, str] | None = None,
    ) -> None:
        """Workers with the same `home` share their caches. `timeout` bounds each of the two waits."""
        environment = with_caches_in(home) | (variables or {})
        self._folder = Path(tempfile.mkdtemp(dir=home))
        self._timeout, self._timed_out = timeout, False
        np.savez(self._folder / "inputs.npz", *case.inputs)
        command = [sys.executable, script, engine, case.model, self._folder, str(seconds), "cue=1"]
        if case.has_state and engine != "torch":
            command.append("first_outputs=1")
        with (self._folder / "log").open("w") as log:
            self._process = subprocess.Popen(
                command + [f"{key}={value}" for key, value in options.items()],
                env=os.environ | _FOR_TORCH if engine == "torch" else environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                errors="replace",
            )

    def wait_until_ready(self) -> None:
        timer = threading.Timer(self._timeout, self._give_up)
        timer.start()
        try:
            any(line.strip() == engines.READY for line in self._process.stdout)
        finally:
            timer.cancel()

    def finish(self) -> dict:
        """Tells the process to start timing, waits for it, and returns its result or its failure."""
        try:
            self._process.communicate("\n", self._timeout)
        except subprocess.TimeoutExpired:
            self._give_up()
        lines = (self._folder / "log").read_text(errors="replace").splitlines()
        status = f"exit status {self._process.returncode}"
        if not (self._folder / "result.json").exists():
            causes = [line for line in lines if "Error" in line] or [status]
            cause = f"no answer within {self._timeout:g} s" if self._timed_out else causes[-1]
            return {"failure": cause, "log": lines[-30:]}
        result = json.loads((self._folder / "result.json").read_text())
        result["warnings"] += [f"{status} after it was timed"] * bool(self._process.returncode)
        return result

    def outputs(self) -> list[np.ndarray]:
        return list(np.load(self._folder / "outputs.npz").values())

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        with suppress(OSError):
            self._process.stdin.close()
        self._process.stdout.close()

    def _give_up(self) -> None:
        self._timed_out = True
        self._process.kill()
        self._process.wait()
