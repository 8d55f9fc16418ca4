"""Runs the command line, and reads what it printed. conftest.py offers the fixtures to every test."""

import json
import os
import subprocess
import sys

import pytest

from litecl.cli import app
from support.builder import Model


@pytest.fixture
def litecl(capfd):
    def run(*arguments):
        capfd.readouterr()
        status = app.run([str(argument) for argument in arguments])
        return subprocess.CompletedProcess(arguments, status, *capfd.readouterr())

    return run


@pytest.fixture
def save(tmp_path):
    def write(model):
        path = tmp_path / "model.tflite"
        path.write_bytes(model.build())
        return path

    return write


@pytest.fixture
def whole(save):
    model = Model()
    x = model.op("SOFTMAX", model.input([1, 4, 4, 3]), beta=1.0)
    model.op("SOFTMAX", x, beta=2.0, outputs=[model.tensor(x.shape, name="scores")])
    return save(model)


def in_a_process(*arguments, **environment):
    command = [sys.executable, "-m", "litecl", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, check=False)


def facts(result, status=0):
    assert result.returncode == status, result.stderr
    return json.loads(result.stdout, parse_constant=pytest.fail)


def assert_refused(result, cause):
    assert (result.returncode, result.stdout) == (2, "")
    [line] = result.stderr.splitlines()
    assert line.startswith("litecl: ") and cause in line
