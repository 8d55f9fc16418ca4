"""Keeps the suite away from the user's caches and settings."""

import dataclasses
import os
import tempfile

import pytest

pytest.register_assert_rewrite("support")
pytest_plugins = ["support.command_line"]


def pytest_configure(config):
    import support  # noqa: F401 (which turns stored plans off)
    from litecl.options import Options
    from litecl.upstream_options import PARSERS

    if config.getoption("dist", "no") == "load":  # which would leave all the real models to one worker
        config.option.dist = "worksteal"
    folder = tempfile.TemporaryDirectory(prefix="litecl-tests-", ignore_cleanup_errors=True)
    config.add_cleanup(folder.cleanup)
    # litecl, PyOpenCL and PoCL all keep their caches under this one.
    os.environ["XDG_CACHE_HOME"] = folder.name
    for name in (*(option.name for option in dataclasses.fields(Options)), *PARSERS):
        if name != "device":  # LITECL_DEVICE chooses the device under test
            os.environ.pop(f"LITECL_{name.upper()}", None)


@pytest.fixture
def stored_plans(monkeypatch):
    """Plans go to disk and come from there, as they do for users."""
    import support

    monkeypatch.setattr("litecl.runtime.plan_cache.stored", support.STORED)
