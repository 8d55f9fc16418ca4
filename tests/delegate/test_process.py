"""Tests in fresh processes that loading, failing and shutting down give helpful errors and never crash."""

import os
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import litecl
from litecl import _shim
from litecl.opencl.drivers import list_devices
from support import environment
from support.hosts import teardown_model
from support.process import run_python

LOAD = """
import gc, sys
from ai_edge_litert.interpreter import Interpreter, load_delegate
library, model = sys.argv[1:]
"""
RUN = f"""{LOAD}
delegate = load_delegate(library)
interpreter = Interpreter(model, experimental_delegates=[delegate])
assert interpreter._get_ops_details()[-1]["op_name"] == "DELEGATE"
interpreter.allocate_tensors()
interpreter.invoke()
"""
REFUSED = f"""{LOAD}
try:
    load_delegate(library)
except ValueError as error:
    print(error)
"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return litecl.library_path(), teardown_model(tmp_path_factory.mktemp("model"))


def test_no_driver(files, tmp_path):
    output = run_python(REFUSED, *files, OCL_ICD_VENDORS=tmp_path, OCL_ICD_FILENAMES=None).stdout
    assert "litecl: no OpenCL device was found. Install" in output


def test_a_simulator_is_never_chosen_unasked(files):
    drivers = {"OCL_ICD_VENDORS": environment.oclgrind(), "OCL_ICD_FILENAMES": None}
    assert "simulators" in run_python(REFUSED, *files, LITECL_DEVICE=None, **drivers).stdout


def test_a_driver_that_cannot_compile(files):
    output = run_python(
        REFUSED, *files, LITECL_CACHE_DIR="off", PYOPENCL_BUILD_OPTIONS="-Dfloat=broken"
    ).stdout
    assert "could not compile a program" in output
    assert "Install" in output


def test_auto_passes_over_a_driver_that_cannot_compile_and_says_so_once():
    environment.pocl()
    code = """
        from unittest import mock
        from litecl import LiteclError
        from litecl.opencl import selection
        from support.graphs import one_node
        from support.oracle import check

        [entry] = [entry for entry in selection.list_devices() if "Portable" in entry[1].platform][:1]
        selection.list_devices = lambda: (entry, entry)
        real = selection.open_device

        def open_device(index, cache_dir):
            if index == 0:
                raise LiteclError("the first could not compile")
            return real(index, cache_dir)

        with mock.patch.object(selection, "open_device", open_device):
            check(one_node())
            check(one_node())
    """
    log = run_python(code, LITECL_DEVICE=None).stderr
    assert log.count("skipping a device: the first could not compile") == 1
    assert log.count("no usable OpenCL GPU was found") == 1


def test_the_shim_can_be_loaded_without_the_launcher(files):
    assert run_python(RUN + "print('ran')", _shim.__file__, files[1]).stdout == "ran\n"


def test_a_bad_option(files):
    assert "litecl: LITECL_TUNING cannot be 'x'" in run_python(REFUSED, *files, LITECL_TUNING="x").stdout


def test_a_bad_option_is_not_reported_while_the_drivers_start(monkeypatch):
    started = []
    monkeypatch.setattr(
        "litecl.delegate.delegate.start_drivers", lambda _: (time.sleep(0.1), started.append(True))
    )
    with pytest.raises(ValueError, match="tuning"):
        litecl.load_delegate(tuning="x")
    assert started


def test_the_library_finds_its_own_package(files, tmp_path):
    package, others = tmp_path / "elsewhere" / "litecl", tmp_path / "others"
    shutil.copytree(Path(litecl.__file__).parent, package)
    shutil.copy(_shim.__file__, package)
    library = shutil.copy(litecl.library_path(), package)
    others.mkdir()
    for path in Path(np.__file__).parents[1].iterdir():
        if "litecl" not in path.name and not path.name.startswith("intel_opencl_rt"):
            (others / path.name).symlink_to(path)
    code = RUN + "print(sys.modules['litecl'].__file__)"
    list_devices()  # this puts a driver from pip in OCL_ICD_FILENAMES; the links above would break its record
    drivers = {"OCL_ICD_FILENAMES": os.environ.get("OCL_ICD_FILENAMES")}
    process = run_python(code, library, files[1], python=(sys.executable, "-S"), PYTHONPATH=others, **drivers)
    assert Path(process.stdout.strip()).parent == package


def test_the_delegate_imports_no_host_and_no_terminal_library():
    code = """
        import sys, litecl
        litecl.library_path()
        assert "pyopencl" not in sys.modules
        litecl.load_delegate()
        print(*sys.modules)
    """
    modules = set(run_python(code).stdout.split())
    assert "pyopencl" in modules
    assert not modules & {
        "ai_edge_litert",
        "tflite_runtime",
        "tensorflow",
        "typer",
        "rich",
        "PIL",
        "litecl.cli",
    }


@pytest.mark.parametrize("callback", ["prepare", "invoke"])
def test_ctrl_c_in_a_callback_is_a_keyboard_interrupt(callback, files):
    code = f"""{RUN}
import signal
from litecl.delegate.partition import Partition
real = Partition.{callback}

def interrupted(*arguments):
    Partition.{callback} = real
    signal.raise_signal(signal.SIGINT)
    real(*arguments)

signal.signal(signal.SIGINT, signal.default_int_handler)
Partition.{callback} = interrupted
interpreter.resize_tensor_input(0, [2, 5])
try:
    interpreter.allocate_tensors()
    interpreter.invoke()
except KeyboardInterrupt:
    print("interrupted")
interpreter.allocate_tensors()
interpreter.invoke()
print(interpreter.get_tensor(1).shape)
"""
    assert run_python(code, *files).stdout == "interrupted\n(2, 5)\n"
