"""`litecl check` passes only after a real comparison, and fails only for what litecl computed."""

import itertools

import numpy as np
import pytest
from PIL import Image

from litecl.devtools import ranking
from litecl.devtools.accuracy import FP32_BOUND, HALF_BOUND, relative_error
from litecl.devtools.agreement import measure
from litecl.devtools.comparison import _uninformative
from litecl.devtools.inputs import calls_for, main_call
from litecl.errors import LiteclError
from litecl.runtime.executable import Executable
from support.builder import Model, Quantization
from support.command_line import assert_refused, facts
from support.layers import add, conv, on_cpu


@pytest.fixture
def spoil(monkeypatch):
    """Installs a function that alters the device's first output after each run, given that run's number."""

    def install(change, real=Executable.run):
        runs = itertools.count(1)

        def run(self, inputs, outputs, transfers):
            real(self, inputs, outputs := list(outputs), transfers)
            change(np.frombuffer(outputs[0], "f"), next(runs))

        monkeypatch.setattr(Executable, "run", run)

    return install


def dynamic_range_layer(model, x):
    weights = model.constant(model.noise((20, x.shape[1]), "int8"), quantization=Quantization(0.01))
    return model.op("FULLY_CONNECTED", x, weights, None, shape=(x.shape[0], 20), keep_num_dims=False)


def test_a_dynamic_range_layer_on_the_cpu_is_not_litecls_fault(litecl, save):
    model = Model()
    model.op("TANH", dynamic_range_layer(model, model.input((4, 128))))
    found = facts(litecl("check", save(model), "--quantised", "off", "--json"))
    assert (found["delegated_nodes"], found["oracle"], found["conclusive"]) == (1, "reference kernels", True)
    assert found["outputs"][0]["bound"] == FP32_BOUND


def test_an_error_that_the_cpus_rounding_magnifies_is_inconclusive(litecl, save, spoil):
    model = Model()
    dynamic_range_layer(model, model.op("TANH", model.input((4, 128))))
    spoil(lambda values, _: np.multiply(values[::2], 1.003, out=values[::2]))
    found = facts(litecl("check", save(model), "--quantised", "off", "--json"))
    assert (found["conclusive"], found["outputs"][0]["bound"]) == (False, HALF_BOUND)


def test_random_numbers_on_the_cpu_are_not_litecls_fault(litecl, save):
    model = Model()
    model.op("TANH", model.op("RANDOM_UNIFORM", [2, 8], dtype="float32", shape=(2, 8)))
    assert facts(litecl("check", save(model), "--json"))["conclusive"]


def long_filter(taps):
    model = Model()
    x = model.input((1, 1, 1, 1), name="audio", shapeSignature=[1, 1, -1, 1])
    conv(model, x, (4, 1, taps, 1), padding="VALID", stride=(1, 64))
    return model


def save_as_declared(model, folder):
    (path := folder / "model.tflite").write_bytes(model.build(infer_shapes=False))
    return path


@pytest.mark.parametrize("command", [["check"], ["bench", "--seconds", 0.01], ["explain"], ["compile"]])
def test_a_free_axis_gets_an_extent_that_works(litecl, tmp_path, command):
    path = save_as_declared(long_filter(200), tmp_path)
    found = facts(litecl(*command, path, "--json"))
    assert ([x["shape"] for x in found["inputs"]], found["delegated_nodes"]) == ([[1, 1, 224, 1]], 1)


def test_it_asks_for_a_shape_that_it_cannot_find(litecl, tmp_path):
    model = Model()
    model.op("RESHAPE", model.input((1, 1), name="x", shapeSignature=[1, -1]), [7, 11], shape=(7, 11))
    path = save_as_declared(model, tmp_path)
    assert_refused(litecl("check", path), "--shape or --input is needed: the model has free axes (x=1x?)")
    assert_refused(litecl("check", path, "--shape", "1x5"), "the shapes are at fault")
    assert "Input x: 1x77 float32, noise" in litecl("check", path, "--shape", "1x77").stdout


def test_free_axes_follow_a_picture_and_each_other(save, tmp_path):
    model = Model()
    add(model, *(model.input((1, 1, 1, 3), name=x, shapeSignature=[-1, -1, -1, 3]) for x in "ab"))
    path, picture = save(model), tmp_path / "picture.png"
    Image.new("RGB", (30, 20)).save(picture)
    for call, shape in (
        (calls_for(path, None, None, picture)[0], (1, 20, 30, 3)),
        (main_call(path, [str(picture)], None), (1, 20, 30, 3)),
        (main_call(path, None, ["b=2x5x7x3"]), (2, 5, 7, 3)),
        (main_call(path, None, None), (1, 64, 64, 3)),
    ):
        assert [x.shape for x in call.values] == [shape] * 2


def test_every_signature_is_compared(litecl, save, spoil):
    model = Model()
    model.op("TANH", model.input([1, 5]))
    model.signature("first", model)
    model.signature("second", other := model.subgraph())
    other.op("TANH", other.input([2, 7]))
    path = save(model)
    spoil(lambda values, _: values.fill(2) if values.size == 21 else None)
    found = facts(litecl("check", path, "--shape", "second.x0=3x7", "--json"), 1)
    assert [(x["signature"], x["ok"]) for x in found["outputs"]] == [("first", True), ("second", False)]
    assert (found["divergence"]["subgraph"], found["divergence"]["operator"]) == (1, "TANH")
    assert "litecl is at fault" in found["verdict"]
    assert facts(litecl("check", path, "--signature", "second", "--json"))["signatures"] == ["second"]
    assert_refused(litecl("check", path, "--signature", "third"), "the model has first, second")


def with_variable_tensor(model):
    model.op("TANH", add(model, model.input([1, 5]), model.tensor([1, 5], variable=True)))


def with_resource(model):
    handle = model.op("VAR_HANDLE", outputs=[model.tensor((), "resource")], shared_name="state")[0]
    x = model.input([1, 5])
    model.op("ASSIGN_VARIABLE", handle, x, outputs=[])
    model.output(model.op("TANH", x))


@pytest.mark.parametrize("build", [with_variable_tensor, with_resource])
def test_a_model_with_state_takes_several_steps(litecl, save, spoil, build):
    build(model := Model())
    spoil(lambda values, run: values.fill(2) if run == 3 else None)
    found = facts(litecl("check", save(model), "--json"), 1)
    assert (found["steps"], found["outputs"][0]["step"]) == (8, 3)


def detections(rows):
    """Returns ranked rows, each with a box in pixels, a score and a class."""
    random = np.random.default_rng(0)
    scores = np.sort(random.uniform(0.01, 0.2, rows))[::-1]
    columns = [random.uniform(100, 640, (rows, 4)), scores, random.integers(1, 80, rows)]
    return np.column_stack(columns).astype("f")[None]


@pytest.mark.parametrize(
    ("rows", "transposed", "part"),
    [(100, False, "[:, :, 4]"), (100, True, "[:, 4]"), (1, False, "[:, :, 4]")],
)
def test_large_columns_do_not_swamp_the_scores(rows, transposed, part):
    expected = detections(rows)
    wrong, close = expected + np.float32([0, 0, 0, 0, 0.1, 0]), expected * np.float32(1.002)
    if transposed:
        expected, wrong, close = (x.transpose(0, 2, 1) for x in (expected, wrong, close))
    found = measure(wrong, expected, None, HALF_BOUND)
    assert relative_error(wrong, expected) < 1e-3 and (found.ok, found.part) == (False, part)
    assert measure(close, expected, None, HALF_BOUND).ok


def test_large_values_do_not_swamp_scores_in_the_same_row():
    expected = detections(100)[:, :, :5].reshape(1, -1)
    assert not measure(np.where(expected < 1, 2 * expected, expected), expected, None, HALF_BOUND).ok


def test_a_value_that_cancels_is_not_judged_by_its_own_size():
    expected = np.random.default_rng(0).normal(0, 10, (1, 100)).astype("f")
    expected[0, 7] = 1e-4
    assert measure(expected + np.float32(1e-5), expected, None, FP32_BOUND).ok


def test_check_judges_by_columns(litecl, save, spoil, tmp_path):
    model = Model()
    model.op("ABS", model.input([1, 50, 6]))
    np.save(file := tmp_path / "rows.npy", detections(50))
    spoil(lambda values, _: values[4::6].fill(0.1))
    found = facts(litecl("check", save(model), "--input", file, "--precision", "fp16", "--json"), 1)
    assert (found["outputs"][0]["part"], found["divergence"]["operator"]) == ("[:, :, 4]", "ABS")


def test_only_rows_that_nearly_tie_may_change_places():
    expected = detections(20)
    expected[0, 6, 4] = expected[0, 5, 4] * 0.9999

    def agrees(first, second):
        output = expected * np.float32([1, 1, 1, 1, 1.00001, 1])
        output[0, [first, second], :4] = output[0, [second, first], :4]
        output[0, [first, second], 5] = output[0, [second, first], 5]
        [output] = ranking.aligned([output], [expected], 1e-3)
        return measure(output, expected, None, 1e-3).ok

    assert agrees(5, 6) and not agrees(2, 15)


@pytest.mark.parametrize(("value", "seen"), [(0, "all zero"), (1, "constant"), (np.nan, "all NaN")])
def test_outputs_that_tell_nothing_make_it_inconclusive(litecl, save, tmp_path, value, seen):
    model = Model()
    model.op("NEG", model.input([1, 5]))
    np.save(file := tmp_path / "x.npy", np.full((1, 5), value, "f"))
    found = facts(litecl("check", save(model), "--input", file, "--json"))
    assert (found["ok"], found["conclusive"], found["outputs"][0]["uninformative"]) == (True, False, seen)


def test_an_output_that_turns_to_nans_at_a_later_step_tells_nothing():
    steps = [np.array([1.0, 2.0]), np.array([3.0, np.nan]), np.full(2, np.nan)]
    assert (_uninformative(steps[:2]), _uninformative(steps)) == (None, "all NaN at step 3")


def test_an_output_from_the_cpu_alone_does_not_make_it_conclusive(litecl, save):
    model = Model()
    x = model.input([1, 5])
    model.output(on_cpu(model, x), model.op("RELU", model.op("NEG", x)))
    found = facts(litecl("check", save(model), "--json"))
    assert ([x["delegated"] for x in found["outputs"]], found["conclusive"]) == ([False, True], False)


def test_a_decline_names_its_subgraph(litecl, save):
    model = Model()
    on_cpu(model, model.input([5]))
    model.signature("first", model)
    model.signature("second", other := model.subgraph())
    on_cpu(other, other.input([5]))
    for command in ("check", "explain"):
        text = litecl(command, save(model)).stdout
        assert "of subgraph 0" in text and "of subgraph 1" in text
    assert not facts(litecl("check", save(model), "--json"))["conclusive"]


def test_a_failed_run_names_who_is_at_fault(litecl, save, spoil, tmp_path):
    def fail(*_):
        raise LiteclError("the device is lost")

    model = Model()
    model.op("GATHER", model.noise((4, 3)), model.integers(0, 4, [2]), axis=0)
    np.save(file := tmp_path / "ids.npy", [1, 9])
    assert_refused(litecl("check", save(model), "--input", file), f"the values in {file} are at fault")
    spoil(fail)
    assert_refused(litecl("check", save(model)), "litecl is at fault")
    broken = Model()
    broken.op("GATHER", broken.noise((4, 3)), add(broken, broken.integers(0, 4, [2]), 10), axis=0)
    assert_refused(litecl("check", save(broken)), "the model is at fault")
