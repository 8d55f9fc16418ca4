"""Compiled programs on disk."""

import logging

import pytest

from litecl.options import default_cache_dir
from litecl.runtime import cache
from support.graphs import one_node
from support.oracle import check


@pytest.fixture
def compiles(caplog):
    """A function that checks a model with a new delegate, and says whether its source was compiled."""
    check(one_node())  # opening the device compiles a probe

    def run(cache_dir):
        caplog.clear()
        with caplog.at_level(logging.INFO, "litecl"):
            check(one_node(), cache_dir=cache_dir)
        return any(message.startswith("compiling") for message in caplog.messages)

    return run


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_a_program_is_compiled_once(compiles, tmp_path):
    assert [compiles(tmp_path / "new" / "folder") for _ in range(2)] == [True, False]


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda path: path.write_bytes(path.read_bytes()[:-100]), id="torn"),
        pytest.param(lambda path: path.write_bytes(b""), id="empty"),
        pytest.param(lambda path: cache.write(path, b"no driver's binary" * 9), id="refused by the driver"),
    ],
)
def test_a_damaged_file_is_replaced(damage, compiles, tmp_path):
    compiles(tmp_path)
    [path] = files_in(tmp_path)
    damage(path)
    assert [compiles(tmp_path), compiles(tmp_path)] == [True, False]


def test_off_reads_and_writes_nothing(compiles, tmp_path, monkeypatch):
    assert compiles("off")  # although the default folder has the program
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    assert compiles("off")
    assert not default_cache_dir().exists()
    assert not (tmp_path / "off").exists()


def test_a_folder_that_cannot_be_written_costs_only_time(compiles, tmp_path):
    (tmp_path / "file").touch()
    assert [compiles(tmp_path / "file" / "cache") for _ in range(2)] == [True, True]
