"""Tests stored plans: a warm start gives what a cold one does, without the compiler."""

import dataclasses
import logging
from unittest import mock

import numpy as np
import pytest
from msgspec import msgpack

from cases import CASES, model_of
from litecl import engine
from litecl.cache import plan_cache, plan_format, store
from litecl.ir.elementwise import Map
from litecl.ir.tensor import Graph, constant, topological
from litecl.plan import Weight
from litecl.target.features import merging_of
from support import zoo
from support.builder import Model
from support.graphs import classifier, one_node
from support.layers import conv
from support.oracle import TARGETS, check, compile_only
from support.process import run_python
from support.products import product


@pytest.fixture
def planned(stored_plans, tmp_path):
    """Returns a function that gives a model to a new delegate, and says whether the compiler ran."""

    def run(model, how=compile_only, **options):
        with mock.patch.object(engine, "compile_graph", wraps=engine.compile_graph) as compile_graph:
            run.delegated = how(model, cache_dir=tmp_path, **options)
        return compile_graph.called

    return run


def prepared(delegated):
    return [part.prepared for part in delegated.reports[0].partitions.values()]


def assert_survives(part):
    plan = part.executable.plan
    twin = plan_format.decode(plan_format.encode(plan, part.graph), part.graph)
    assert comparable(twin) == comparable(plan)
    weights = [{x.key: x for x in each.arguments if isinstance(x, Weight)} for each in (plan, twin)]
    for key, weight in weights[0].items():
        np.testing.assert_array_equal(
            weights[1][key].tensor.evaluate(), weight.tensor.evaluate(), strict=True
        )


def comparable(value):
    """Replaces each weight with its key, since tensors are equal only if they are one object."""
    if isinstance(value, Weight):
        return value.key
    if dataclasses.is_dataclass(value):
        return type(value), [comparable(getattr(value, field.name)) for field in dataclasses.fields(value)]
    return type(value), list(map(comparable, value)) if isinstance(value, tuple) else value


@pytest.mark.parametrize("operator", list(CASES)[::4])
def test_the_plans_of_operators_survive(operator):
    delegated = compile_only(model_of(operator), emulate="nvidia")  # which owns the constants
    for part in prepared(delegated):
        assert_survives(part)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mobilenet_v2_f32", {"emulate": "nvidia"}),
        ("mobilenet_v2_f32", {"emulate": "nvidia", "precision": "fp16"}),
        ("mobilenet_v2_i8", {"emulate": "nvidia"}),
        ("face_det_full_sparse_f16", {"emulate": "adreno-640", "precision": "fp16"}),
        ("style_transfer_f16", {"emulate": "mali-g610"}),
        ("tiny_kws_dr", {}),
    ],
)
def test_the_plans_of_real_models_survive(name, options, tmp_path):
    model = mock.Mock(build=zoo.model_path(name, tmp_path).read_bytes)
    with mock.patch.object(engine, "merging_of", return_value=engine.Merging.MEGAKERNEL):
        delegated = compile_only(model, **options)
    [part] = prepared(delegated)
    assert_survives(part)


def winograd():
    model = Model()
    conv(model, model.input((1, 24, 24, 64)), (64, 3, 3, 64))
    return model


def quantised():
    model = Model()
    product(model, "CONV_2D", "int8", (1, 3, 4, 7), (5, 3, 3, 7))
    return model


@pytest.mark.parametrize(
    ("model", "options"),
    [
        *((classifier, target) for target in TARGETS.values()),
        (quantised, {}),
        (winograd, {"emulate": "mali-g610", "precision": "fp16"}),
    ],
)
def test_a_stored_plan_gives_right_results(model, options, planned):
    assert [planned(model(), check, **options) for _ in range(2)] == [True, False]


def test_whatever_changes_a_plan_has_one_of_its_own(planned):
    other_weights = Model(1)
    conv(other_weights, other_weights.input((1, 2, 2, 3)), (4, 1, 1, 3))
    model = Model(0)
    conv(model, model.input((1, 2, 2, 3)), (4, 1, 1, 3))
    assert planned(model)
    assert not planned(model, fallback="error", max_partitions=3)
    assert planned(other_weights)
    for options in ({"precision": "mixed"}, {"storage": "buffer"}, {"emulate": "amd"}, {"emulate": "apple"}):
        assert planned(model, **options)
    with mock.patch.object(engine, "merging_of", lambda x: engine.Merging((merging_of(x) + 1) % 3)):
        assert planned(model, emulate="amd")
    with mock.patch.object(plan_cache, "_SOURCES_AT_START", "another release"):
        assert planned(model)


def test_steps_have_the_names_of_the_model_at_hand(planned):
    for name in ("first", "second", "first"):
        model = Model()
        model.op("TANH", model.input((3, 5)), outputs=[model.tensor((3, 5), name=name)])
        planned(model)
        assert [step.tensor for step in planned.delegated.steps] == [name]


def test_nothing_is_stored_once_litecl_has_been_upgraded_under_the_process(planned):
    with mock.patch.object(plan_cache, "_sources", return_value="another release"):
        assert [planned(one_node()) for _ in range(2)] == [True, True]


@pytest.mark.parametrize(
    "op",
    [
        ["_NewOp", "os", "system", "true"],
        ["_NewOp", "litecl.__main__", "main", {}],
        ["_NewOp", "litecl.ir.tensor", "Graph", {}],
        ["_NewOp", "litecl.ir.views", "Take", {"axis": "first"}],
        ["_GlobalOp", "litecl.ir.tensor", "np"],
        ["_GlobalOp", "litecl.ir.missing", "add"],
        ["_OpOfTensor", "missing"],
        ["_Values", b"odd"],
        [],
    ],
)
def test_a_file_that_is_no_plan_is_replaced(op, planned, tmp_path):
    planned(one_node())
    [path] = (tmp_path / "plans").iterdir()
    _, plan = msgpack.decode(store.read(path))
    store.write(path, msgpack.encode([[[[], [1], "<f4", op]], plan]))
    assert [planned(one_node()) for _ in range(2)] == [True, False]


def test_a_plan_that_has_no_stored_form_is_used_and_not_stored(stored_plans, tmp_path, caplog):
    delegated = compile_only(classifier(), cache_dir="off")
    [part] = prepared(delegated)
    source = next(x for x in topological(part.graph.outputs) if x.is_constant)
    stranger = Weight(Map("halve", "{0} / 2", lambda x: x / 2)(source), source.dtype)
    first, *others = part.executable.plan.launches
    launches = (dataclasses.replace(first, arguments=(stranger,)), *others)
    plan = dataclasses.replace(part.executable.plan, launches=launches)
    with caplog.at_level(logging.INFO, "litecl"):
        plan_cache.save(plan_cache.path_for(tmp_path, part.graph), plan, part.graph)
    assert "not stored" in caplog.text
    assert not list(tmp_path.iterdir())


def test_a_plan_is_refused_for_a_graph_that_lacks_its_weights():
    delegated = compile_only(classifier())
    [part] = prepared(delegated)
    with pytest.raises(ValueError, match="KeyError"):
        plan_format.decode(plan_format.encode(part.executable.plan, part.graph), Graph((), (constant(1),)))


def test_a_warm_start_imports_no_compiler(tmp_path):
    code = """
        import sys, litecl, numpy as np
        from ai_edge_litert.interpreter import Interpreter
        delegate = litecl.load_delegate(cache_dir=sys.argv[1], fallback="error")
        interpreter = Interpreter(sys.argv[2], experimental_delegates=[delegate])
        interpreter.allocate_tensors()
        interpreter.set_tensor(0, np.ones((1, 9, 7, 3), np.float32))
        interpreter.invoke()
        print(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).tobytes().hex())
        print(*sys.modules)
    """
    path = tmp_path / "model.tflite"
    path.write_bytes(classifier().build())
    cold, warm = (run_python(code, tmp_path, path, PYTHONHASHSEED=seed).stdout.split() for seed in (1, 2))
    compiler = {"jinja2", "litecl.compiler.pipeline", "litecl.kernels", "litecl.codegen"}
    assert cold[0] == warm[0]
    assert compiler <= set(cold)
    assert not compiler & set(warm)
