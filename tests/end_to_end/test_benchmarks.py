"""Tests that the scripts in benchmarks/ run and reach the right verdicts. Their timings are not checked."""

import fcntl
import importlib
import json
import logging
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from cases.recurrent import lstm
from litecl.engine import Engine
from litecl.errors import MegakernelTimeout
from litecl.runtime.executable import Executable
from litecl.target.features import Merging
from support import zoo
from support.builder import Model
from support.layers import conv

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def script(name, *arguments):
    command = [sys.executable, BENCHMARKS / f"{name}.py", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def imported(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module


@pytest.fixture
def layer(save):
    model = Model()
    conv(model, model.input((1, 8, 8, 4)), (8, 3, 3, 4))
    return save(model)


def test_compare_covers_several_precisions(layer, tmp_path):
    flags = ["--precision", "fp32,mixed", "--peers", "xnnpack", "--cold", "first", "--seconds", 0.01]
    text = script("compare", tmp_path, *flags, "--oracles", tmp_path / "kept", "--output", tmp_path / "out")
    assert text.strip() == (tmp_path / "out.md").read_text().strip() and "mixed" in text
    report = json.loads((tmp_path / "out.json").read_text())
    first, second = (report["precisions"][name]["models"]["model"] for name in ("fp32", "mixed"))
    assert report["models"]["model"] == first and first["xnnpack"] == second["xnnpack"]
    assert first["litecl"]["error"] < 1e-5 < second["litecl"]["error"]
    assert first["litecl"]["cold_first_result_s"] and not second["litecl"]["cold_first_result_s"]
    assert second["litecl"]["model"]["same_bits"] and "Model.run on float models" in text
    assert len(list((tmp_path / "kept").iterdir())) == 1


def test_portable_checks_each_plan_and_leaves_out_no_failure(layer, imported, tmp_path):
    flags = ["--profiles", "amd", "--peers", "--seconds", 0.01, "--output", tmp_path / "out"]
    assert "amd, device time over own" in script("portable", tmp_path, *flags)
    row = json.loads((tmp_path / "out.json").read_text())["fp32"]["model"]
    assert list(row) == ["amd", "litecl"] and all(x["within_bound"] and x["device_ms"] for x in row.values())

    def timed(ms, **more):
        return {"median_ms": ms, "device_ms": ms, "whole": True, **more}

    first = {"litert-gpu": timed(8), "litecl": timed(1), "amd": timed(4, within_bound=False)}
    table = imported("portable").table
    assert "4.000 OUT OF BOUND | 2.00 | 4.00" in table({"a": first}, ["amd"])
    failed = table({"a": first, "b": first | {"amd": {"failure": "!"}}}, ["amd"])
    assert failed.splitlines()[-1].strip("| ") == "Geometric mean"


def test_means_leave_out_no_failure(imported, tmp_path):
    def timed(**times):
        return {name: {"median_ms": t, "whole": True} if t else {"failure": "!"} for name, t in times.items()}

    models = {
        "a": timed(litecl=1, xnnpack=2, torch=0.5, **{"litert-gpu": 3}),
        "b": timed(litecl=1, xnnpack=8, **{"litert-gpu": None}),
    }
    imported("results").write({"fp32": models}, ["b"], "none", tmp_path / "out")
    report = json.loads((tmp_path / "out.json").read_text())
    assert report["geometric_mean_speed_up"] == pytest.approx({"xnnpack": 4, "torch": 0.5})
    assert report["float_geometric_mean_speed_up"] == pytest.approx(
        {"xnnpack": 2, "litert-gpu": 3, "torch": 0.5}
    )


def test_race_checks_fp16_against_fp32_at_another_batch(layer, tmp_path):
    flags = ["--models", "model=none:3x8x8x4", "--modes", "--seconds", 0.01, "--output", tmp_path / "out"]
    assert script("race", layer.parent, *flags).strip() == (tmp_path / "out.md").read_text().strip()
    parts = json.loads((tmp_path / "out.json").read_text())["precisions"]
    half, single = (parts[name]["models"]["model"]["litecl"] for name in ("fp16", "fp32"))
    assert 0 < half["error"] < 1e-2 and single["resident_ms"] > 0 and single["back_to_back_ms"] > 0


def test_race_takes_the_faster_mode_and_leaves_out_no_failure(imported, tmp_path):
    def timed(*pairs):
        return {
            name: {"resident_ms": x[0], "back_to_back_ms": x[1], "within_bound": True}
            if x
            else {"failure": "!"}
            for name, x in zip(("litecl", "default", "max-autotune"), pairs, strict=True)
        }

    models = {"a": timed((1, 1), (2, 4), (3, 1)), "b": timed((1, 1), (9, 9), (8, 9))}
    imported("race_results").write(
        {"fp16": models, "fp32": {"a": timed((1, 1), (2, 2), None)}}, tmp_path / "out"
    )
    half, single = json.loads((tmp_path / "out.json").read_text())["precisions"].values()
    assert half["geometric_mean_speed_up"] == pytest.approx({"resident_ms": 4, "back_to_back_ms": 3})
    assert single["speed_up"]["resident_ms"] == {"a": 2} and not single["geometric_mean_speed_up"]


def test_a_turn_lasts_until_its_outermost_exit(imported, tmp_path):
    turn = imported("turns").Turn(tmp_path / "lock")
    with (tmp_path / "lock").open() as other:
        with turn:
            assert turn(lambda: 7)() == 7
            with pytest.raises(BlockingIOError):
                fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_batch_counts_the_work_of_each_size(layer, tmp_path):
    script("batch", layer, "--batches", 1, 3, "--seconds", 0.01, "--output", tmp_path / "out.json")
    rows = json.loads((tmp_path / "out.json").read_text())["batches"]
    assert [row["gflop"] * 1e9 for row in rows] == pytest.approx([n * 2 * 64 * 8 * 36 for n in (1, 3)])


def test_stream_compares_every_frame(layer):
    text = script("stream", layer, "--frames", 50, "--threads", 2, "--seconds", 0.01)
    assert "2 threads" in text and "50 frames: 0 differ" in text


def test_picture_agrees_with_opencv_and_a_peer(save):
    model = Model()
    conv(model, model.input((1, 8, 8, 3)), (4, 1, 1, 3))
    flags = ["--size", 8, 8, "--peer", "xnnpack", "--precision", "fp32", "--seconds", 0.01]
    assert script("picture", save(model), zoo.photos() / "chelsea.png", *flags).count("100.00%") == 3


def test_soak_passes_a_sound_run(layer):
    text = script("soak", layer, "--runs", 40)
    assert "4 threads: 40 inferences" in text and "2 processes: 40 inferences" in text


@pytest.mark.parametrize(
    "fault", ["1 with different outputs, 0 timeouts", "0 with different outputs, 1 timeouts"]
)
def test_soak_notices_one_fault(imported, layer, monkeypatch, capsys, fault):
    real, real_build, calls = Executable.run, Engine.build, iter(range(100))

    def run(self, inputs, outputs, transfers):
        real(self, inputs, outputs := list(outputs), transfers)
        if next(calls) == 20:
            if fault.startswith("0"):
                raise MegakernelTimeout("a work group gave up waiting")
            np.frombuffer(outputs[0], np.uint8)[0] ^= 1

    def build(self, graph, merging, tiered=False):
        """Labels a model's first plan as a megakernel, which a CPU driver would not choose."""
        executable = real_build(self, graph, Merging.NONE)
        if not hasattr(self, "has_built"):
            self.has_built, plan = True, executable.plan
            executable.plan = mock.Mock(**vars(plan) | {"counters": mock.Mock()})
        return executable

    monkeypatch.setattr(Engine, "build", build)
    monkeypatch.setattr(Executable, "run", run)
    monkeypatch.setattr(logging, "basicConfig", lambda **_: None)
    monkeypatch.setattr(sys, "argv", ["soak.py", str(layer), "--runs", "40", "--processes", "0"])
    assert imported("soak").main()
    assert fault in capsys.readouterr().out


def test_scale_compiles_each_form_of_graph(imported, tmp_path):
    scale, path = imported("scale"), tmp_path / "model.tflite"
    for form in scale.FORMS:
        path.write_bytes(scale.built(form, 30))
        nodes, _, memory = scale.compiled(path, path, {"cache_dir": "off"}, build=False)
        assert nodes == pytest.approx(30, abs=2) and memory > 0


def test_start_times_both_engines_cold_and_warm(layer):
    *_, row, mean = script("start", layer, "--peer", "xnnpack", "--repeats", 1).splitlines()
    cold, _, _, final, *_ = figures = [float(x) for x in row.split("|")[2:-1]]
    assert len(figures) == 7 and 0 < cold <= final and mean.startswith("| Geometric mean")


@pytest.mark.parametrize("through", ["interpreter", "Model"])
def test_shapes_counts_the_plans_of_a_range(through, layer):
    flags = ["--inputs", 20, "--compare", 3, "--through", through, "--option", "cache_dir=off"]
    text = script("shapes", layer, 0, 6, *flags)
    assert "20 inputs of 5 extents built 3 plans" in text and "\n| 3 | " in text


def test_sweep_finds_a_models_layers(imported, layer):
    [key], *_ = imported("sweep").model_layers(layer, 2, separate=False)
    assert key.startswith("Conv") and "[2, 10, 10, 4]" in key


def test_the_table_of_public_models_takes_one_with_state(save, tmp_path):
    model = Model()
    lstm(model, "LSTM", model.input((1, 2)), 1, 7)
    save(model)
    (listed := tmp_path / "list.tsv").write_text("model\ttask\torigin\nmodel\tcounting\there\nabsent\t\t\n")
    flags = ["--list", listed, "--peers", "xnnpack", "--seconds", 0.01, "--output", tmp_path / "out"]
    text = script("public_models", tmp_path, *flags)
    assert "| model | 1 of 1 |" in text and "| model | counting | `here` |" in text and "absent" not in text
    found = json.loads((tmp_path / "out.json").read_text())["model"]
    assert (
        found["check"]["steps"] > 1 and found["litecl"]["within_bound"] and found["xnnpack"]["within_bound"]
    )
