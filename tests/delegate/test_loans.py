"""Checks that the host's large tensors lie in the device's memory, and stay right whatever a program does."""

import ctypes
import gc
from unittest import mock

import numpy as np
import pytest

import litecl
from litecl.delegate.partition import Partition
from litecl.runtime import host_memory, transfers
from support.builder import Model
from support.layers import CPU_ONLY, add, on_cpu
from support.oracle import Delegated, check
from support.transfers import MIRRORS, mirrored

SHAPE = (64, 256)


@pytest.fixture(autouse=True, params=MIRRORS)
def way(request):
    with mirrored(request.param):
        yield


def negation():
    model = Model()
    model.op("NEG", model.input(SHAPE))
    return model


@pytest.fixture
def copied():
    """Lists the sizes of the copies that litecl makes on the host."""
    sizes, real = [], transfers.copy
    with mock.patch.object(transfers, "copy", lambda to, data: (sizes.append(len(to)), real(to, data))):
        yield sizes


def test_only_small_tensors_are_copied_through_resizes(copied):
    model = Model()
    x, bias = model.input(SHAPE), model.input((256,))
    model.output(add(model, add(model, x, model.input(SHAPE)), bias), model.op("NEG", bias))
    check(model, then=[[*(model.noise(x) for x in ((n, 256), (256,), (n, 256)))] for n in (90, 64, 300, 90)])
    assert set(copied) == {1024}


def test_partitions_and_nodes_on_the_cpu_share_tensors():
    model = Model()
    x = model.input(SHAPE)
    y = model.op("NEG", x)
    z = model.op("RESHAPE", on_cpu(model, y), [-1, 256])
    model.output(add(model, add(model, z, y), x), y, on_cpu(model, x))
    check(model, declined={CPU_ONLY}, then=[[model.noise((n, 256))] for n in (90, 2, 64)])


def test_each_signature_has_memory_of_its_own(copied):
    model = negation()
    second = model.subgraph()
    second.op("NEG", second.input(SHAPE))
    model.signature("first", model), model.signature("second", second)
    interpreter = Delegated(model.build()).interpreter
    runners = [interpreter.get_signature_runner(name) for name in ("first", "second")]
    for rows in (64, 100, 64):
        values = model.noise((2, rows, 256))
        results = [runner(x0=x)["y0"] for runner, x in zip(runners, values, strict=True)]
        np.testing.assert_array_equal(results, -values)
        np.testing.assert_array_equal(interpreter.get_tensor(1), -values[0])
    assert not copied


def test_a_pointer_taken_after_allocation_stays_good_as_in_a_c_program():
    interpreter = Delegated(negation().build()).interpreter
    interpreter.allocate_tensors()
    x, y = (
        np.ctypeslib.as_array(
            ctypes.cast(interpreter.tensor(n)().ctypes.data, ctypes.POINTER(ctypes.c_float)), SHAPE
        )
        for n in (0, 1)
    )
    for value in (1, 2):
        x[:] = value
        interpreter.invoke()
        interpreter.allocate_tensors()
        assert (y == -value).all()


def test_a_view_outlives_its_interpreter_and_its_delegate():
    model, delegate = negation(), litecl.load_delegate()
    first = Delegated(model.build(), delegate)
    first.run(model.values)
    view = first.interpreter.tensor(1)()
    del first
    Delegated(model.build(), delegate).run([model.noise(SHAPE)])
    del delegate
    gc.collect()
    np.testing.assert_array_equal(view, -model.values[0])


@pytest.mark.parametrize("early", [True, False], ids=["before litecl", "after litecl"])
def test_a_programs_own_allocations_are_used_and_left_alone(early):
    own, real = np.ones((2, *SHAPE), np.float32), Partition.prepare

    def prepare(self, context, interrupted):
        """Does what SetCustomAllocationForTensor does, which Python cannot call."""
        if not early:
            real(self, context, interrupted)
        for index in (0, 1):
            context.point_at(index, own[index].ctypes.data)
        real(self, context, interrupted)

    with mock.patch.object(Partition, "prepare", prepare):
        interpreter = Delegated(negation().build()).interpreter
        interpreter.allocate_tensors()
    own[0] = 3
    interpreter.invoke()
    del interpreter
    assert (own[1] == -3).all()


def test_a_write_between_a_resize_and_its_allocation_is_neither_an_overflow_nor_lost():
    model = negation()
    delegated = check(model)
    interpreter, values = delegated.interpreter, model.noise((4096, 256))
    interpreter.resize_tensor_input(0, values.shape)
    interpreter.set_tensor(0, values)
    interpreter.allocate_tensors()
    interpreter.invoke()
    np.testing.assert_array_equal(interpreter.get_tensor(1), -values)


def test_without_spare_address_space_tensors_are_copied(copied):
    with mock.patch.object(host_memory, "allocate", lambda size, _=0, real=host_memory.allocate: real(size)):
        check(negation())
    assert copied == [4 * 64 * 256] * 2
