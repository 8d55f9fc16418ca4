"""A command that fails on the device gives an error, and never an earlier inference's results."""

import contextlib
from unittest import mock

import numpy as np
import pyopencl as cl
import pytest

import litecl
from litecl import engine
from litecl.errors import LiteclError, OutOfMemory
from litecl.plan import WeightBuffer
from litecl.runtime import executable
from litecl.target.features import Merging
from support.graphs import tower
from support.oracle import check
from support.transfers import megakernels, mirrored

FAULT, NO_MEMORY = cl.status_code.OUT_OF_RESOURCES, cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE


@contextlib.contextmanager
def failing(command, status):
    """Makes the first such command do nothing and leave `status` in its event, although it is accepted."""
    name = "enqueue_nd_range_kernel" if command == "launch" else "enqueue_copy"
    real, failed = getattr(cl, name), []

    def enqueue(queue, first, *rest, **details):
        kind = "launch" if command == "launch" else "upload" if isinstance(first, cl.Buffer) else "download"
        if failed or kind != command:
            return real(queue, first, *rest, **details)
        failed.append(cl.UserEvent(queue.context))
        failed[0].set_status(status)
        return failed[0]

    with mock.patch.object(cl, name, enqueue):
        yield
    assert failed


@pytest.fixture(scope="module", params=["launches", "megakernel"])
def built(request):
    delegate = litecl.load_delegate(emulate="nvidia")
    state = delegate._delegate.engine
    separate = mock.patch.object(engine, "merging_of", return_value=Merging.NONE)
    with megakernels() if request.param == "megakernel" else separate:
        delegated = check(tower(), delegate=delegate)
    [plan] = delegated.plans
    assert bool(plan.counters) == (request.param == "megakernel")
    yield plan, state.device, state.options.cache_dir  # The weights lie in the live interpreter's model.


def _executable(built, way):
    made = executable.Executable(*built)
    with mirrored(way):
        assert made.transfers
    return made


def _run(made, value, output):
    values = np.full(made.plan.inputs[0] // 4, value, np.float32)
    made.run([values.view(np.uint8).data], [output.view(np.uint8).data])
    return output


@pytest.mark.parametrize(
    ("way", "command"),
    [("pinned", "upload"), ("pinned", "launch"), ("pinned", "download"), ("shared", "launch")],
)
def test_a_failed_command_is_an_error_that_writes_no_output(built, way, command):
    made, size = _executable(built, way), built[0].outputs[0].size // 4
    wanted = _run(made, 2, np.zeros(size, np.float32))
    assert not np.array_equal(_run(made, 1, np.zeros(size, np.float32)), wanted)
    for status, kind in ((FAULT, LiteclError), (NO_MEMORY, OutOfMemory)):
        output = np.full(size, -7, np.float32)
        with failing(command, status), pytest.raises(LiteclError) as raised:
            _run(made, 2, output)
        assert raised.type is kind
        assert (output == -7).all()
    np.testing.assert_array_equal(_run(made, 2, np.zeros(size, np.float32)), wanted)


@pytest.mark.parametrize("command", ["upload", "launch", "download"])
def test_a_failed_command_surfaces_where_a_result_or_a_later_one_is_read(command):
    network = tower()
    model, [x] = litecl.Model(network.build()), network.values
    wanted = np.array(model.run(model.run(x))[0])
    with failing(command, FAULT), pytest.raises(LiteclError, match="OUT_OF_RESOURCES"):
        model.run(model.run(x))[0].numpy()
    np.testing.assert_array_equal(model.run(model.run(x))[0], wanted)


@pytest.mark.parametrize("command", ["upload", "launch", "download"])
def test_a_failed_command_spoils_one_result_of_a_stream(command):
    network = tower()
    frames = litecl.Model(network.build()).stream(network.values * 4, max_in_flight=1)
    first, _ = next(frames), next(frames)
    with failing(command, FAULT), pytest.raises(LiteclError, match="OUT_OF_RESOURCES"):
        next(frames)[0].numpy()
    np.testing.assert_array_equal(next(frames)[0], first[0])


def test_a_launch_that_is_refused_for_lack_of_memory(built):
    made = _executable(built, "pinned")
    with (
        mock.patch.object(cl, "enqueue_nd_range_kernel", side_effect=cl.MemoryError("no room")),
        pytest.raises(OutOfMemory),
    ):
        _run(made, 1, np.zeros(built[0].outputs[0].size // 4, np.float32))


@pytest.mark.parametrize("built", ["megakernel"], indirect=True)
def test_a_failed_copy_of_a_weight_fails_the_build(built):
    assert any(isinstance(x, WeightBuffer) for x in built[0].arguments)
    with failing("upload", NO_MEMORY), pytest.raises(OutOfMemory):
        executable.Executable(*built)
