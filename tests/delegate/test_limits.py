"""What the device cannot do runs on the CPU, or under `fallback=error` fails with the cause."""

import dataclasses
import re
from functools import partial
from unittest import mock

import pytest

import litecl
from cases.recurrent import lstm
from litecl import engine
from litecl.opencl.programs import Programs
from support import environment, oracle
from support.builder import Model
from support.devices import emulating
from support.graphs import classifier, one_node
from support.layers import add, conv, pool
from support.oracle import Delegated, check, check_on_cpu
from support.process import run_python
from support.variants import spoiling


def outer_sum(extent):
    """Returns a model whose intermediate tensor has `extent` squared elements."""
    model = Model()
    x = model.input((extent, 1))
    model.op("SUM", add(model, x, model.op("RESHAPE", x, [1, -1])), [1], keep_dims=False)
    return model


def test_a_tensor_past_32_bit_indices_stays_on_the_cpu():
    declined = Delegated(outer_sum(50_000).build(infer_shapes=False)).declined
    assert "ADD" in [refusal.operator for refusal in declined if "32-bit" in refusal.reason]


def test_a_resize_past_32_bit_indices_is_no_limit_for_what_is_never_stored():
    [plan] = plans_after_resize(outer_sum(3), (50_000, 1))
    assert plan.launches


def test_a_pool_may_have_more_windows_than_32_bits_count():
    model = Model()
    pool(model, "MAX_POOL_2D", model.input((1, 20, 20, 512)), (13, 13))
    [plan] = plans_after_resize(model, (64, 20, 20, 512))
    assert plan.launches


@pytest.mark.parametrize("reduced", [False, True], ids=["stored", "counted"])
def test_a_kernel_never_counts_past_32_bits(reduced):
    model = Model()
    x = model.input((3, 1), "int8")
    y = model.op("MAXIMUM", x, model.op("RESHAPE", x, [1, -1]))
    if reduced:
        model.op("REDUCE_MAX", y, [0, 1], keep_dims=False)
    with pytest.raises(RuntimeError, match="limit of 32-bit indices"):
        plans_after_resize(model, (50_000, 1))


def plans_after_resize(model, shape):
    with mock.patch.object(engine, "Executable", lambda plan, *_: oracle.unbuilt(plan)):
        delegated = Delegated(model.build(), fallback="error")
        delegated.interpreter.resize_tensor_input(0, shape)
        delegated.interpreter.allocate_tensors()
    return delegated.plans


@pytest.mark.parametrize(
    ("limit", "size", "filters", "words"),
    [
        ("max_allocation", 64, 8, r"a tensor has 131,072 bytes, and the device's limit is 100,000"),
        ("max_allocation", 1, 256, r"a tensor has 262,144 bytes"),
        ("max_allocation", 48, 8, r"needs a buffer of \d+ bytes"),
        ("global_memory", 1, 256, r"needs [\d,]+ bytes of memory, and .* has 100,000"),
    ],
)
def test_a_model_past_the_devices_limits_runs_on_the_cpu_and_is_not_built(limit, size, filters, words):
    model, opened = Model(), litecl.load_delegate()._delegate.engine.device
    x = model.input((1, size, size, filters))
    for _ in range(2):  # The outputs share a buffer.
        conv(model, x, (filters, 1, 1, filters))
    with mock.patch.object(opened, "info", dataclasses.replace(opened.info, **{limit: 100_000})):
        with mock.patch.object(Programs, "_build") as build:
            delegated = check_on_cpu(model)
            with pytest.raises(RuntimeError, match=words):
                Delegated(model.build(), fallback="error").interpreter.allocate_tensors()
        build.assert_not_called()
        assert re.search(words, delegated.declined[0].reason)
        check(one_node(), delegate=delegated.delegate)


def test_an_lstm_past_the_local_memory_is_declined():
    model = Model()
    lstm(model, "LSTM", model.input((1, 3)), 1, 256)
    model.op("TANH", model.input((3,)))
    assert "local memory" in check(model, declined={"LSTM"}, emulate="powervr").declined[0].reason


def test_without_64_bit_integers_only_the_nodes_that_need_them_are_declined():
    model = Model()
    model.op("ARG_MAX", model.op("TANH", model.input((3, 5))), 1, dtype="int32", output_type="INT32")
    model.op("NEG", model.input((3,), "int64"))
    with emulating("apple", int64=False) as options:
        delegated = check(model, declined={"ARG_MAX", "NEG"}, **options)
    assert not re.search(r"\bu?long\d*\b", re.sub("//.*", "", delegated.plans[0].source))


def test_few_arguments_and_little_local_memory_lead_to_other_kernels():
    model = Model()
    model.op("CONCATENATION", *(model.input((2, 4)) for _ in range(40)), axis=1)
    model.op("ADD_N", *(model.input((2, 4)) for _ in range(40)))
    model.op("SOFTMAX", conv(model, model.input((1, 4, 4, 32)), (600, 1, 1, 32)), beta=1)
    model.op("MEAN", model.feed(model.noise((2, 4000)) + 1), [1], keep_dims=False)
    with emulating("intel", argument_bytes=256, local_memory=64) as options:
        check(model, **options)


@pytest.mark.parametrize("owner", ["allocation import Memory", "transfers import Transfers"])
def test_an_allocation_that_the_driver_refuses(owner):
    code = f"""
        import resource
        from support.builder import Model
        from support.oracle import check

        model = Model()
        model.op("SOFTMAX", model.op("CUMSUM", model.input((3, 2)), 1), beta=1)
        delegated = check(model, fallback="error")
        delegated.interpreter.resize_tensor_input(0, [1 << 23, 2])
        with open("/proc/self/statm") as pages:
            used = int(pages.read().split()[0]) * resource.getpagesize()

        from litecl.runtime.{owner} as Owner
        allocate = Owner.__init__

        def with_no_room(*arguments):
            before = resource.getrlimit(resource.RLIMIT_AS)
            resource.setrlimit(resource.RLIMIT_AS, (used, before[1]))
            try:
                allocate(*arguments)
            finally:
                resource.setrlimit(resource.RLIMIT_AS, before)

        Owner.__init__ = with_no_room
        try:
            delegated.interpreter.allocate_tensors()
            delegated.interpreter.invoke()
        except RuntimeError as error:
            print(error)
        Owner.__init__ = allocate
        print(delegated.run(model.values)[0].shape)
    """
    output = run_python(code, LITECL_DEVICE=environment.intel()).stdout
    assert re.search("ran out of memory and could not set up the model|the host has no room", output)
    assert output.endswith("(3, 2)\n")


def test_a_failed_build_gives_the_compilers_complaint_and_can_be_retried():
    model, spoiled = classifier(), partial(spoiling, "const int group", "no_such_type group")
    delegated = Delegated(model.build(), fallback="error")
    with spoiled(), pytest.raises(RuntimeError, match=r"could not compile a program: .*no_such_type"):
        delegated.interpreter.allocate_tensors()
    assert delegated.run(model.values)[0].sum() == pytest.approx(1)
    with spoiled():
        assert "no_such_type" in check_on_cpu(model).declined[0].reason
