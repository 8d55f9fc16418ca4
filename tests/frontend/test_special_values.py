"""Sweeps the operators with special values. Only what docs/special-values.md lists may differ."""

import functools

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from cases.special import FAMILIES, INF, MAX, NAN, NOT_SWEPT, Sweep
from litecl.autotune.tuner import stored_key
from litecl.frontend.operators import OPERATORS
from support import layers
from support.builder import Model
from support.oracle import TARGETS, Delegated, compile_only, reference_of, run
from support.variants import choosing, problem_of

_TINY = np.finfo(np.float32).tiny
_ELEMENTWISE = ("unary", "conversions", "arithmetic", "binary")
_NEVER_FOLDED = ("products", "recurrences")


@functools.cache
def _sweep(family, folded=False):
    FAMILIES[family](model := Sweep(folded))
    return model


def _by_tensor(model, results):
    return {tensor.index: result for tensor, result in zip(model.outputs, results, strict=True)}


def _arg_extreme(probe, wanted, got):
    x = probe.inputs[0]
    if x.dtype != np.float32 or probe.inputs[1] != 1 or x.shape[1] < 8:
        return wanted
    vectors = np.isnan(x[:, : x.shape[1] // 4 * 4])
    listed = vectors[:, 0::4].all(1) | vectors[:, 2::4].all(1)
    extremes = (np.fmax if probe.name == "ARG_MAX" else np.fmin).reduce(x, 1, keepdims=True)
    return np.where(listed, (x == extremes).argmax(1), wanted)


def _quantize(probe, wanted, got):
    x, limits = probe.inputs[0], np.iinfo(wanted.dtype)
    ends = np.where(np.isnan(x), 0, np.where(x > 0, limits.max, limits.min))
    return np.where(np.abs(x) < 2**31 * probe.options["quantization"].scale, wanted, ends)


def _power(probe, wanted, got):
    if wanted.dtype.kind == "f":
        return wanted
    base, exponent = probe.inputs
    return np.where(np.abs(base.astype(float) ** exponent) < 2**31, wanted, base**exponent)


def _shift(probe, wanted, got):
    x, count = probe.inputs
    return np.where(count % 32 == count, wanted, x << count % 32)


def _resize(probe, wanted, got):
    return np.where(np.isfinite(wanted) | np.isfinite(got), wanted, got)


def _transform(probe, wanted, got):
    return np.where(np.isfinite(got), NAN, got)  # each of its matrices holds a NaN or an infinity


# The listed differences. Each function turns the reference's result into the one that litecl must give.
_LISTED = {
    "ARG_MAX": _arg_extreme,
    "ARG_MIN": _arg_extreme,
    "QUANTIZE": _quantize,
    "POW": _power,
    "STABLEHLO_SHIFT_LEFT": _shift,
    "RESIZE_BILINEAR": _resize,
    "RFFT2D": _transform,
}


def _agrees(family, probe, got, wanted):
    """Returns whether each element of `got` agrees with `wanted`."""
    if wanted.dtype.kind != "f":
        return got == wanted
    relative = 1e-2 if got.dtype == np.float16 else 1e-4
    cancels = family in _NEVER_FOLDED or probe.name in ("RESIZE_BILINEAR", "Convolution2DTransposeBias")
    same = np.isclose(got.astype(float), wanted, relative, 1e-4 if cancels else _TINY, equal_nan=True)
    if family in (*_ELEMENTWISE, "movers") and (probe.name, got.dtype) != ("MUL", np.float16):
        same &= (wanted != 0) | (np.signbit(got) == np.signbit(wanted))
    return same


def _may_be_flushed(x):
    if x.dtype.kind == "c":
        return _may_be_flushed(x.real) | _may_be_flushed(x.imag)
    return (x != 0) & (np.abs(x) < _TINY) & (x.dtype == np.float32)


def test_every_operator_is_swept():
    swept = set().union(*(_sweep(family).operators for family in FAMILIES))
    assert swept | NOT_SWEPT == {operator.name for operator in OPERATORS.values()}


@pytest.mark.parametrize(
    ("family", "target"),
    [(x, target) for x in FAMILIES for target in (*TARGETS, *["folded"] * (x not in _NEVER_FOLDED))],
)
@np.errstate(all="ignore")
def test_only_the_listed_results_differ(family, target):
    fed, model = _sweep(family), _sweep(family, target == "folded")
    host = Interpreter(model_content=fed.build()) if fed.has_custom_operator else reference_of(fed.build())
    references = _by_tensor(fed, run(host, fed.values))
    delegated = Delegated(model.build(), fallback="error", **TARGETS.get(target, {}))
    results, wrong = _by_tensor(model, delegated.run(model.values)), []
    for probe in fed.probes:
        for number, tensor in enumerate(x for x in probe.outputs if x.index in results):
            got, wanted = results[tensor.index], references[tensor.index]
            if got.dtype.kind == "c":
                got, wanted = got.view(np.float32), wanted.view(np.float32)
            if probe.name == "MaxPoolingWithArgmax2D" and number:
                got, wanted = got.view(np.int32), wanted.view(np.int32)
            assert got.shape == wanted.shape
            if probe.name in _LISTED:
                wanted = _LISTED[probe.name](probe, wanted, got)
            same = _agrees(family, probe, got, wanted)
            if family in _ELEMENTWISE and target != "folded":
                for x in probe.inputs:
                    same |= _may_be_flushed(x).repeat(same.shape[-1] // x.shape[-1], -1)
            if not same.all():
                places = np.argwhere(~same)[:3].tolist()
                wrong.append(f"{tensor.name} at {places}: {got[~same][:3]}, not {wanted[~same][:3]}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("target", TARGETS)
def test_the_other_listed_results(target):
    model, lowest = Model(), -(2**31)
    for name in ("DIV", "FLOOR_DIV", "FLOOR_MOD"):
        options = {"fused_activation_function": "NONE"} if name == "DIV" else {}
        model.op(name, model.feed([lowest]), model.feed([-1]), **options)
    filters = model.constant(np.float32([INF, *[1] * 8]).reshape(1, 3, 3, 1))
    layers.conv(model, model.feed(np.ones((1, 2, 2, 1), np.float32)), filters)
    window = layers.window_options("VALID", (1, 1), "NONE") | {"stride_d": 1, "dilation_w_factor": 2}
    x, filters = model.feed(np.full((1,) * 5, INF, np.float32)), np.ones((1, 1, 2, 1, 1), np.float32)
    model.op("CONV_3D_TRANSPOSE", [1, 1, 1, 3, 1], filters, x, dtype="float32", **window)
    model.op("SUM", model.feed([MAX, MAX, -MAX]), [0], keep_dims=False)
    results = Delegated(model.build(), fallback="error", **TARGETS[target]).run(model.values)
    *divisions, padded, dilated, total = results
    np.testing.assert_array_equal(divisions, [[lowest], [lowest], [0]])
    np.testing.assert_array_equal(padded.ravel(), [NAN, NAN, NAN, MAX])
    np.testing.assert_array_equal(dilated.ravel(), [MAX, NAN, MAX])
    assert total in (MAX, INF)


def test_winograd_keeps_a_nan_within_the_tiles_that_read_it():
    def layer(model):
        layers.conv(model, model.input((1, 12, 12, 20)), (24, 3, 3, 20))

    layer(model := Model())
    model.values[0][0, 5, 5, 0] = NAN
    with choosing({problem_of(layer, emulate="nvidia").key: "winograd()"}):
        delegated = Delegated(model.build(), emulate="nvidia")
        [got] = delegated.run(model.values)
    [wanted] = run(reference_of(model.build()), model.values)
    assert delegated.steps[-1].kernel == "winograd()" and np.isnan(got[np.isnan(wanted)]).all()
    got[:, 4:8, 4:8] = wanted[:, 4:8, 4:8]
    np.testing.assert_allclose(got, wanted, atol=1e-3)


@pytest.mark.parametrize("biases", [(1, 1, 1), (0, 0, 0), (1, 0, 1)])
def test_merged_projections_saturate_without_another_step(biases):
    model = Model()
    x = model.input((40, 32))
    sides = []
    for number, biased in enumerate(biases):
        matrix = model.noise((32, 32)) / 8
        matrix[:, 0] = 0 if number < 2 else 8  # only the values overflow
        bias = model.noise((32,)) if biased else None
        side = model.op("FULLY_CONNECTED", x, matrix, bias, fused_activation_function="NONE")
        sides.append(model.op("RESHAPE", side, [1, 40, 32]))
    layers.attend(model, *sides)
    model.values[0][7, 0] = 1e38
    delegated = Delegated(model.build(), emulate="nvidia")
    [got], [wanted] = delegated.run(model.values), run(reference_of(model.build()), model.values)
    np.testing.assert_allclose(got, wanted, rtol=2e-2)
    kernels = [step.kernel.partition("(")[0] for step in delegated.steps]
    if delegated.delegate._delegate.engine.target_device.tensor_cores:
        assert kernels[1:] == ["attention"]


def test_the_treatment_of_special_values_is_no_part_of_a_stored_tuning_key():
    model = Model()
    x = model.input((1, 4, 4, 2))
    x = layers.conv(model, x, model.input((5, 1, 1, 2)), "input", activation="RELU")
    x = layers.add(model, model.op("SIGN", layers.pool(model, "AVERAGE_POOL_2D", x, (2, 2))), x)
    model.op("ARG_MAX", x, 3, dtype="int32", output_type="INT32")
    delegated = compile_only(model)
    [partition] = delegated.reports[0].partitions.values()
    graph = partition.prepared.graph
    assert (
        graph.key != stored_key(graph) == "d8c0c958ade9e156cc9b8fb7c8b22c716c89d632208d6f1f0cb2039274ea3785"
    )
