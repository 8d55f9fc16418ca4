"""What the device cannot do gives the CPU fallback or an error with the cause, and the process goes on."""

import dataclasses
from unittest import mock

import pytest

import litecl
from litecl.runtime import device, engine
from support import environment
from support.builder import Model
from support.graphs import classifier, one_node
from support.layers import add, conv
from support.oracle import Delegated, check
from support.process import run_python


def outer_sum(extent):
    """Its intermediate is the square of its input in size."""
    model = Model()
    x = model.input((extent, 1))
    model.op("SUM", add(model, x, model.op("RESHAPE", x, [1, -1])), [1], keep_dims=False)
    return model


def test_a_tensor_past_32_bit_indices_stays_on_the_cpu():
    declined = Delegated(outer_sum(50_000).build(infer_shapes=False)).declined
    assert "ADD" in [refusal.operator for refusal in declined if "32-bit" in refusal.reason]


def test_a_resize_past_32_bit_indices_is_an_error_that_can_be_undone():
    model = outer_sum(3)
    delegated = check(model)
    with pytest.raises(RuntimeError, match=r"ADD \(node 1\) cannot run: .* 32-bit indices"):
        delegated.run([model.noise((50_000, 1))])
    assert delegated.run(model.values)[0].shape == (3,)


@pytest.mark.parametrize(
    ("limit", "size", "filters", "words"),
    [
        ("max_allocation", 64, 8, r"needs a buffer of \d+ bytes"),
        ("max_allocation", 1, 256, r"a weight of [\d,]+ bytes, and .* allows 100,000 in one piece"),
        ("global_memory", 1, 256, r"needs [\d,]+ bytes of memory, and .* has 100,000"),
    ],
)
def test_a_model_past_the_devices_limits_is_refused_before_it_is_built(limit, size, filters, words):
    model, opened = Model(), litecl.load_delegate()._delegate.engine.device
    conv(model, model.input((1, size, size, filters)), (filters, 1, 1, filters))
    with mock.patch.object(opened, "info", dataclasses.replace(opened.info, **{limit: 100_000})):
        delegated = Delegated(model.build())
        with mock.patch.object(device, "_build") as build, pytest.raises(RuntimeError, match=words):
            delegated.interpreter.allocate_tensors()
        build.assert_not_called()
        check(one_node(), delegate=delegated.delegate)


def test_an_allocation_that_the_driver_refuses():
    code = """
        import resource
        from support.builder import Model
        from support.oracle import check

        model = Model()
        model.op("EXP", model.input((3, 1)))
        delegated = check(model)
        delegated.interpreter.resize_tensor_input(0, [1 << 24, 1])
        with open("/proc/self/statm") as pages:
            used = int(pages.read().split()[0]) * resource.getpagesize()

        from litecl.runtime.allocation import Memory
        allocate = Memory.__init__

        def with_no_room(*arguments):
            before = resource.getrlimit(resource.RLIMIT_AS)
            resource.setrlimit(resource.RLIMIT_AS, (used, before[1]))
            try:
                allocate(*arguments)
            finally:
                resource.setrlimit(resource.RLIMIT_AS, before)

        Memory.__init__ = with_no_room
        try:
            delegated.interpreter.allocate_tensors()
        except RuntimeError as error:
            print(error)
        Memory.__init__ = allocate
        print(delegated.run(model.values)[0].shape)
    """
    output = run_python(code, LITECL_DEVICE=environment.intel()).stdout
    assert "ran out of memory and could not set up the model" in output
    assert output.endswith("(3, 1)\n")


def test_a_failed_build_gives_the_compilers_complaint_and_can_be_retried():
    model, compile_graph = classifier(), engine.compile_graph
    delegated = Delegated(model.build())

    def spoiled(*arguments):
        plan = compile_graph(*arguments)
        return dataclasses.replace(plan, source=plan.source + "\nno_such_type x;")

    with (
        mock.patch.object(engine, "compile_graph", spoiled),
        pytest.raises(RuntimeError, match=r"could not compile a program: .*no_such_type"),
    ):
        delegated.interpreter.allocate_tensors()
    assert delegated.run(model.values)[0].sum() == pytest.approx(1)
