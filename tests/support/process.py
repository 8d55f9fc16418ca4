"""Runs Python in a process of its own, for what may crash or depends on a fresh start."""

import contextlib
import json
import os
import select
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

_TESTS = Path(__file__).parents[1]
_TIMEOUT = 600
# Read while tests are collected, before litecl adds the driver that it finds by itself.
_OWN_DRIVERS = os.environ.get("OCL_ICD_FILENAMES")


def environment_with(**variables):
    """Returns a child process's environment with these variables. A value of None unsets one."""
    environment = {**os.environ, "PYTHONPATH": _TESTS, "OCL_ICD_FILENAMES": _OWN_DRIVERS, **variables}
    return {name: str(value) for name, value in environment.items() if value is not None}


def run_python(code, *arguments, python=(sys.executable,), **variables):
    """Runs code that may import `support` and `cases`, and returns the process, which must exit with 0."""
    process = subprocess.run(
        [*python, "-c", textwrap.dedent(code), *map(str, arguments)],
        env=environment_with(**variables),
        capture_output=True,
        text=True,
        timeout=_TIMEOUT,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process


# Answers have a descriptor of their own, since hosts and drivers may print.
_SERVE = """
import json, os, sys, traceback
answers = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
for line in sys.stdin:
    try:
        answer = [None, serve(*json.loads(line))]
    except Exception:
        answer = [traceback.format_exc(), None]
    print(json.dumps(answer), file=answers, flush=True)
"""


@contextlib.contextmanager
def serving(code, python=(sys.executable,), **variables):
    """Yields a function that calls the `serve` that `code` defines, in one process, which must exit with 0.

    Arguments and results travel as JSON. This is for calls that share imports which take seconds.
    """
    with (
        tempfile.TemporaryFile("a+") as log,
        subprocess.Popen(
            [*python, "-c", code + _SERVE],
            env=environment_with(**variables),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as process,
    ):

        def output():
            log.seek(0)
            return log.read()

        def call(*arguments):
            assert process.poll() is None, output()
            print(json.dumps(arguments, default=str), file=process.stdin, flush=True)
            assert select.select([process.stdout], [], [], _TIMEOUT)[0], f"no answer came\n{output()}"
            line = process.stdout.readline()
            assert line, output()
            failure, result = json.loads(line)
            assert not failure, failure + output()
            return result

        try:
            yield call
            process.communicate(timeout=_TIMEOUT)
        finally:
            process.kill()
        assert process.returncode == 0, output()
