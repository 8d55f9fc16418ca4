"""Builds and runs tests/c/host.c."""

import subprocess
import sys
import sysconfig
from pathlib import Path

from support.environment import need
from support.process import environment_with

_SOURCE = Path(__file__).parents[1] / "c" / "host.c"
RIGHT = "6 right\n18 right\n" * 2


def build(folder, *flags):
    library = "{LIBDIR}/libpython{LDVERSION}.so.1.0".format_map(sysconfig.get_config_vars())
    need(Path(library).exists(), "this Python has no shared library")
    command = ["cc", "-D_GNU_SOURCE", "-Wall", "-Werror", *flags, _SOURCE, "-o", folder / "host"]
    subprocess.run([*command, "-ldl", "-lm", "-pthread"], check=True)
    return folder / "host"


def run(*command, **variables):
    environment = environment_with(**{"LITECL_PYTHON": sys.executable, **variables})
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600, check=False)
