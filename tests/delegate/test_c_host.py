"""A C program loads litecl, which starts a Python of its own."""

import os
import shutil
import sys
import venv
from pathlib import Path

import numpy as np
import pytest

import litecl
from support import c_host


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    return c_host.build(tmp_path_factory.mktemp("c"))


def test_inferences_are_right_and_the_program_keeps_its_signals_and_locale(host):
    process = c_host.run(host, litecl.library_path(), "fallback", "error", LANG="C.UTF-8")
    assert (process.returncode, process.stdout) == (0, c_host.RIGHT), process.stderr


def test_the_library_finds_the_python_of_its_own_environment(host, tmp_path):
    venv.create(tmp_path / "environment", symlinks=True)
    [packages] = tmp_path.glob("environment/lib/python*/site-packages")
    (packages / "others.pth").write_text(str(Path(np.__file__).parents[1]))
    shutil.copytree(Path(litecl.library_path()).parent, packages / "litecl")
    shutil.copytree(Path(litecl.__file__).parent, packages / "litecl", dirs_exist_ok=True)
    link = tmp_path / "link.so"
    link.symlink_to(packages / "litecl" / "liblitecl.so")
    folders = [x for x in os.environ["PATH"].split(os.pathsep) if not any(Path(x).glob("python3*"))]
    # The drivers may need a linker from the path, but this option is refused before they do.
    process = c_host.run(host, link, "precision", "fp64", LITECL_PYTHON=None, PATH=os.pathsep.join(folders))
    assert process.returncode == 3
    assert "litecl: option precision cannot be 'fp64'" in process.stderr


def test_a_python_that_cannot_be_run_is_named(host, tmp_path):
    process = c_host.run(host, litecl.library_path(), LITECL_PYTHON=tmp_path / "missing")
    assert process.returncode == 3
    assert "missing cannot be run; set LITECL_PYTHON" in process.stderr


@pytest.mark.parametrize(
    ("version", "words"),
    [
        ("python2.7", "is not python3."),
        (f"python3.{sys.version_info.minor}", "a Python with a shared library"),
    ],
)
def test_a_python_that_will_not_do_is_refused(version, words, host, tmp_path):
    python = tmp_path / "python"
    python.write_text(f"#!/bin/sh\nprintf '{version}\\n{python}\\n{tmp_path}/libpython.a\\n'")
    python.chmod(0o700)
    process = c_host.run(host, litecl.library_path(), LITECL_PYTHON=python)
    assert process.returncode == 3
    assert words in process.stderr
