"""Tests what `litecl bench --profile` counts, and how it reads a megakernel's timestamps."""

import itertools
import json
from collections import defaultdict
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from litecl import engine
from litecl.codegen import megakernel
from litecl.devtools import layer_profile
from litecl.devtools.timeline import from_timestamps
from litecl.devtools.trace import write_trace
from litecl.ir.op_counts import OpCounts
from litecl.plan import Step
from litecl.runtime.executable import Executable
from litecl.runtime.roofline import Roofline
from litecl.target.features import Merging
from support.builder import Model, Quantization
from support.command_line import assert_refused, facts
from support.devices import plans_of
from support.layers import conv

QUICKLY = ("--seconds", 0.01, "--threads", 1)


def counts(model, **options):
    [plan] = plans_of(model, **options)
    return [step.op_counts for launch in plan.launches for step in launch.steps if step.op_counts]


@pytest.mark.parametrize(("precision", "size"), [("fp32", 4), ("mixed", 2)])
def test_a_layer_counts_its_products_and_each_byte_once(precision, size):
    model = Model()
    conv(model, model.input((1, 10, 10, 8)), (16, 3, 3, 8), activation="RELU")
    [op_counts] = counts(model, precision=precision)
    assert op_counts.operations == 100 * 16 * 72 and not op_counts.integers
    assert op_counts.bytes == pytest.approx(800 * 4 + (16 * 72 + 16 + 1600) * size, abs=8)


def test_packed_bytes_count_singly_and_a_look_up_counts_only_its_rows():
    model = Model()
    x = model.input((3, 64), "int8", quantization=Quantization(0.1))
    weights = model.constant(model.noise((8, 64), "int8").clip(-127), quantization=Quantization(0.01))
    model.op("FULLY_CONNECTED", x, weights, None, quantization=Quantization(1.0), keep_num_dims=False)
    [op_counts] = counts(model, emulate="nvidia")
    assert op_counts.operations == 3 * 8 * 64 and op_counts.integers

    model = Model()
    model.op("GATHER", model.noise((1000, 32)), model.integers(0, 1000, [2]), axis=0)
    assert 2 * 64 * 4 <= sum(op_counts.bytes for op_counts in counts(model)) < 1000


@pytest.fixture
def network(save):
    model = Model()
    x = conv(model, model.input((1, 24, 24, 3)), (16, 3, 3, 3))
    for _ in range(4):
        x = conv(model, x, (16, 1, 1, 16))
    for name in ("left", "right"):
        model.op("SOFTMAX", x, beta=len(name), outputs=[model.tensor(x.shape, name=name)])
    return save(model)


def lanes_of(path):
    """Returns each lane's name and spans. It asserts that none overlap, since Perfetto would drop those."""
    events, spans = json.loads(path.read_text())["traceEvents"], defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            spans[event["tid"]].append(event)
    for lane in spans.values():
        assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in itertools.pairwise(lane))
    return [(x["args"]["name"], spans[x["tid"]]) for x in events if x["name"] == "thread_name"]


def test_bench_profiles_each_layer_by_name(litecl, network, tmp_path):
    trace = tmp_path / "trace.json"
    found = facts(litecl("bench", network, *QUICKLY, "--trace", trace, "--json"))["profile"]
    assert min(found["ceilings"][key] for key in ("bytes", "multiply_adds")) > 0
    [partition] = found["partitions"]
    names = [name for layer in partition["layers"] for name in layer["tensors"]]
    assert len(names) == 7 and {"left", "right"} < set(names)
    assert partition["layers"][0]["multiply_adds"] == 24 * 24 * 16 * 27
    for layer in partition["layers"]:
        assert layer["share_of_floor"] == pytest.approx(layer["floor_us"] / layer["time_us"])
    assert {"left", "right"} < {span["name"] for _, spans in lanes_of(trace) for span in spans}

    text = litecl("bench", network, *QUICKLY, "--profile").stdout
    assert "Bound by" in text and "right" in text
    assert "profile" not in facts(litecl("bench", network, *QUICKLY, "--json"))
    assert_refused(litecl("bench", network, "--trace", network), "would replace")
    assert_refused(litecl("bench", network, "--trace", tmp_path / "missing" / "t.json"), "no folder")


@pytest.mark.parametrize("clock", [False, True])
def test_the_layers_of_a_megakernel_are_told_apart(litecl, network, clock):
    """Without a clock on the device, they are timed as separate launches."""

    def timestamps(executable, real=Executable.timestamps):
        rows = real(executable)
        rows[:, 1:] = np.arange(rows[:, 1:].size).reshape(-1, 3) * 100 * clock
        return rows

    with (
        mock.patch.object(engine, "merging_of", return_value=Merging.MEGAKERNEL),
        mock.patch.object(megakernel, "MOST_POLLS", 1 << 30),
        mock.patch.object(Executable, "timestamps", timestamps),
    ):
        found = facts(litecl("bench", network, *QUICKLY, "--profile", "--json", "--emulate", "nvidia"))
    [partition] = found["profile"]["partitions"]
    assert partition["timed"] == ("one launch" if clock else "separated launches")
    assert sum(len(layer["tensors"]) for layer in partition["layers"]) == 7


def test_timestamps_become_layers_roofline_times_and_lanes(tmp_path):
    steps = [
        Step("split", (8,), "gemm_tensor()", 2),
        Step("split", (8,), "gemm_tensor()", 1, OpCounts(3_000_000, 100)),
        Step("chained", (8,), "map", 1, OpCounts(8, 100)),
        Step("left", (8,), "map", 1, OpCounts(8, 2000)),
        Step("right", (8,), "map", 1, OpCounts(8, 100)),
    ]
    plan = SimpleNamespace(
        launches=[SimpleNamespace(steps=steps)],
        counters=SimpleNamespace(first_tasks=(0, 2, 2, 3, 4), tasks=5),
    )
    run = np.array(
        [
            [0, 0, 100, 4000],
            [1, 50, 150, 5000],
            [0, 4100, 5500, 7000],
            [1, 5100, 7500, 11000],
            [0, 7100, 7500, 9000],
        ]
    )
    late = np.array([0, 1, 1, 1]) * 1_798_000_000_000_000_000  # more than a double holds exactly
    timeline = from_timestamps(plan, [run * [1, 9, 9, 9] + late, run + late, run + 2 * late])
    found = layer_profile.profile(timeline, Roofline(1e9, 1e11, 4e12, latency=1), "fp32")
    assert (found.device_us, found.latency_us) == pytest.approx((11, 0.5))
    assert [(layer.tensors, layer.bound_by) for layer in found.layers] == [
        (["split", "chained"], "arithmetic"),
        (["left"], "bytes"),
        (["right"], "latency"),
    ]
    assert [layer.time_us for layer in found.layers] == pytest.approx([7, 4, 2])
    assert [layer.floor_us for layer in found.layers] == pytest.approx([3, 2, 0.5], rel=1e-4)

    write_trace([timeline], tmp_path / "trace.json")
    lanes = lanes_of(tmp_path / "trace.json")
    assert [name for name, _ in lanes] == ["Layers", "Layers", "Work group 0", "Work group 1"]
    assert [(span["name"], span["ts"], span["dur"]) for span in lanes[-1][1]] == [
        ("waiting", 0.05, 0.1),
        ("split", 0.15, 4.85),
        ("waiting", 5.1, 2.4),
        ("left", 7.5, 3.5),
    ]
