"""Tests `litecl.report`, and the progress that a terminal shows."""

import io
import threading
from unittest import mock

import pytest
from ai_edge_litert.interpreter import Interpreter, load_delegate

import litecl
from litecl.opencl.drivers import list_devices
from litecl.opencl.programs import Programs
from litecl.util import progress
from support.builder import Model
from support.graphs import one_node
from support.layers import CPU_ONLY, on_cpu
from support.oracle import check


@pytest.mark.parametrize("load", [litecl.load_delegate, lambda: load_delegate(litecl.library_path())])
def test_the_report_says_what_went_where_and_why(load):
    split, delegate = Model(), load()
    split.op("TANH", on_cpu(split, split.op("EXP", split.input((3, 5)))))
    assert litecl.report(delegate) == []
    interpreters = [
        Interpreter(model_content=model.build(), experimental_delegates=[delegate])
        for model in (split, one_node())
    ]
    first, second = litecl.report(delegate)
    assert first.device == list_devices()[first.device_index][1].name
    assert (first.nodes, first.delegated_nodes, first.partitions) == (4, 2, 2)
    assert [(x.node, x.operator) for x in first.declined] == [(1, CPU_ONLY), (2, CPU_ONLY)]
    assert all("float64" in x.reason for x in first.declined)
    assert (second.nodes, second.delegated_nodes, second.partitions, second.declined) == (1, 1, 1, ())
    del interpreters[0]
    assert litecl.report(delegate) == [second]


def test_a_model_of_which_nothing_is_taken_has_a_report():
    model, delegate = Model(), litecl.load_delegate()
    on_cpu(model, model.input((3, 5)))
    check(model, declined={CPU_ONLY}, delegate=delegate)
    [report] = litecl.report(delegate)
    assert (report.nodes, report.delegated_nodes, report.partitions, len(report.declined)) == (2, 0, 0, 2)


@pytest.mark.parametrize("stranger", [None, mock.Mock(_get_native_delegate_pointer=lambda: 64)])
def test_only_a_litecl_delegate_has_a_report(stranger):
    with pytest.raises(ValueError, match="not a litecl delegate"):
        litecl.report(stranger)


class Stream(io.StringIO):
    def __init__(self, terminal):
        super().__init__()
        self.terminal, self.shown = terminal, threading.Event()

    def isatty(self):
        return self.terminal

    def write(self, text):
        if "compiling the model" in text:
            self.shown.set()
        return super().write(text)


def test_a_long_build_shows_itself_on_a_terminal_while_it_lasts(monkeypatch):
    delegate, stream, build, seen = litecl.load_delegate(cache_dir="off"), Stream(True), Programs._build, []
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "_PATIENCE", 0)
    monkeypatch.setattr(Programs, "_build", lambda *x: (seen.append(stream.shown.wait(60)), build(*x))[1])
    with mock.patch("sys.stderr", stream):
        check(one_node(), delegate=delegate)
    assert set(seen) == {True}
    assert not progress._terminal.locked()


@pytest.mark.parametrize(("terminal", "patience"), [(False, 0), (True, 3600)])
def test_a_pipe_and_a_short_build_show_nothing(terminal, patience, monkeypatch):
    delegate, stream = litecl.load_delegate(), Stream(terminal)
    monkeypatch.setattr(progress, "_PATIENCE", patience)
    with mock.patch("sys.stderr", stream):
        check(one_node(), delegate=delegate)
    assert stream.getvalue() == ""


def test_a_build_needs_no_usable_standard_error():
    closed = io.StringIO()
    closed.close()
    for stream in (None, closed, mock.Mock(spec=["write", "flush"])):
        with mock.patch("sys.stderr", stream), progress.busy("building"):
            assert list(progress.with_progress([1], "tuning")) == [1]
