"""Runs Python in a process of its own, for what may crash or depends on a fresh start."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

_TESTS = Path(__file__).parents[1]
# Read while tests are collected, before litecl adds the driver that it finds by itself.
_OWN_DRIVERS = os.environ.get("OCL_ICD_FILENAMES")


def environment_with(**variables):
    """None unsets one."""
    environment = {**os.environ, "PYTHONPATH": _TESTS, "OCL_ICD_FILENAMES": _OWN_DRIVERS, **variables}
    return {name: str(value) for name, value in environment.items() if value is not None}


def run_python(code, *arguments, python=(sys.executable,), **variables):
    """The finished process, which must have exited with 0. It can import `support` and `cases`."""
    process = subprocess.run(
        [*python, "-c", textwrap.dedent(code), *map(str, arguments)],
        env=environment_with(**variables),
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process
