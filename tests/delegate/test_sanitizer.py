"""Tests the shim and the launcher under AddressSanitizer."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import litecl
from support import c_host, environment, hosts
from support.process import run_python

_TESTS = Path(__file__).parents[1]
_FLAGS = "-fsanitize=address -fno-omit-frame-pointer -g"
# Python and the drivers keep memory to the end on purpose; test_leaks.py looks for growth.
# The LLVM in a driver puts a signal stack of its own in place of the sanitizer's.
_SETTINGS = {"ASAN_OPTIONS": "detect_leaks=0:use_sigaltstack=0", "PYTHONMALLOC": "malloc"}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Returns a folder with a copy of the package that has the instrumented libraries."""
    environment.slow()
    pybind11 = pytest.importorskip("pybind11")
    cmake = environment.need(shutil.which("cmake"), "CMake is not installed")
    root = tmp_path_factory.mktemp("sanitized")
    shutil.copytree(Path(litecl.__file__).parent, root / "litecl")
    settings = [f"-DPython_EXECUTABLE={sys.executable}", f"-Dpybind11_DIR={pybind11.get_cmake_dir()}"]
    for arguments in (
        [
            "-S",
            _TESTS.parent,
            "-B",
            root / "build",
            "-DCMAKE_BUILD_TYPE=Debug",
            f"-DCMAKE_CXX_FLAGS={_FLAGS}",
            *settings,
        ],
        ["--build", root / "build"],
        ["--install", root / "build", "--prefix", root],
    ):
        subprocess.run([cmake, *arguments], check=True)
    return root


@pytest.fixture
def sanitized(root):
    """Returns the environment variables under which Python uses the instrumented copy."""
    runtimes = [
        subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip()
        for name in (
            "libasan.so",
            "libstdc++.so",
        )  # libasan can follow exceptions only if libstdc++ is loaded
    ]
    variables = {**_SETTINGS, "LD_PRELOAD": " ".join(runtimes), "PYTHONPATH": f"{root}{os.pathsep}{_TESTS}"}
    found = run_python("import litecl; print(litecl.library_path())", **variables).stdout
    environment.need(found.startswith(str(root)), "an editable install hides the instrumented copy")
    return variables


def test_every_order_of_teardown(root, sanitized, tmp_path):
    code = hosts.HOSTS["ai-edge-litert"][0] + hosts.TEARDOWNS
    library = root / "litecl" / "liblitecl.so"
    hosts.assert_torn_down(run_python(code, library, hosts.teardown_model(tmp_path), **sanitized))


def test_the_c_program(root, sanitized, tmp_path):
    host = c_host.build(tmp_path, *_FLAGS.split())
    process = c_host.run(host, root / "litecl" / "liblitecl.so", **sanitized)
    assert (process.returncode, process.stdout) == (0, c_host.RIGHT), process.stderr


def test_partitions_composites_sparse_weights_and_failures(sanitized):
    names = ("delegate/test_interpreter.py", "delegate/test_partitions.py", "frontend/test_operators.py")
    files = [_TESTS / name for name in names]
    chosen = "interpreter or partitions or (native and (COMPOSITE or DENSIFY or QUANTIZE))"
    code = "import sys, pytest; sys.exit(pytest.main(sys.argv[1:]))"
    process = run_python(code, "-q", "-p", "no:cacheprovider", "-k", chosen, *files, **sanitized)
    assert " passed" in process.stdout
