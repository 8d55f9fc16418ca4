"""Tests that the options of TFLite's GPU delegate keep their meaning."""

from pathlib import Path

import pytest
from ai_edge_litert.interpreter import Interpreter, load_delegate

import litecl
from litecl.options import parse_options
from support.builder import Model
from support.graphs import classifier, one_node
from support.layers import CPU_ONLY, on_cpu
from support.oracle import check
from support.products import product


def priorities(*values):
    return {f"inference_priority{place}": value for place, value in enumerate(values, 1)}


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({"is_precision_loss_allowed": 0}, {"precision": "fp32"}),
        ({"is_precision_loss_allowed": True}, {"precision": "fp16"}),
        ({"is_precision_loss_allowed": -1}, {}),
        ({"is_precision_loss_allowed": 0, **priorities(2, 3, 1)}, {"precision": "fp32"}),
        ({"is_precision_loss_allowed": -1, **priorities(2, 1)}, {"precision": "mixed"}),
        (priorities(1, 0, 0), {"precision": "fp32"}),
        (priorities(2), {"precision": "fp16"}),
        (priorities(3), {"precision": "mixed", "storage": "smallest"}),
        (priorities(3, 2, 0), {"precision": "fp16", "storage": "smallest"}),
        ({"inference_priority2": 3}, {"precision": "fp32", "storage": "smallest"}),
        ({"inference_preference": 0}, {"tuning": "fast"}),
        ({"inference_preference": "1"}, {"tuning": "full"}),
        ({"Inference_Preference": 2.0}, {"tuning": "full"}),
        ({"max_delegated_partitions": 3}, {"max_partitions": 3}),
        ({"max_delegated_partitions": 0}, {"max_partitions": 1}),
        ({"experimental_flags": 0}, {"quantised": "off"}),
        ({"experimental_flags": 11}, {"quantised": "on"}),
        ({"serialization_dir": "/Some/Folder", "model_token": "Mine"}, {"cache_dir": Path("/Some/Folder")}),
        ({"is_precision_loss_allowed": 1, "precision": "mixed"}, {"precision": "mixed"}),
    ],
)
def test_a_key_has_its_upstream_meaning(given, meant):
    assert vars(parse_options(given)) == vars(parse_options(meant))


def test_arguments_of_either_kind_override_variables_of_either_kind(monkeypatch):
    monkeypatch.setenv("LITECL_PRECISION", "mixed")
    monkeypatch.setenv("LITECL_INFERENCE_PREFERENCE", "1")
    assert parse_options({}).tuning == "full"
    options = parse_options({"is_precision_loss_allowed": 1, "tuning": "fast"})
    assert (options.precision, options.tuning) == ("fp16", "fast")


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"is_precision_loss_allowed": "maybe"}, "use 0, 1"),
        ({"inference_preference": 3}, "sustained speed"),
        ({"max_delegated_partitions": "nan"}, "whole number"),
        ({"experimental_flags": 5}, "OpenGL"),
        ({"experimental_flags": -1}, "a sum of"),
        (priorities(4), "latency"),
        *((priorities(*order), "1 to 3 cannot be") for order in ([0], [2, 2], [2, 0, 1], [1, 3, 3])),
        ({"inference_priority": 1}, "inference_priority1, inference_priority2"),
    ],
)
def test_what_upstream_refuses_is_refused(given, words):
    with pytest.raises(ValueError, match=words):
        parse_options(given)


def test_a_program_written_for_the_gpu_delegate(tmp_path):
    options = {"is_precision_loss_allowed": 1, "serialization_dir": tmp_path, "model_token": "classifier"}
    assert check(classifier(), **options).options.precision == "fp16"
    assert any((tmp_path / "programs").iterdir())


def test_without_the_flag_only_floats_are_delegated():
    model = one_node()
    product(model, "CONV_2D", "int8", (1, 3, 4, 7), (5, 3, 3, 7))
    for flags, declined in ((0, ["CONV_2D"]), (1, [])):
        delegate = load_delegate(litecl.library_path(), {"experimental_flags": flags})
        _interpreter = Interpreter(model_content=model.build(), experimental_delegates=[delegate])
        [report] = litecl.report(delegate)
        assert [x.operator for x in report.declined if "experimental_flags" in x.reason] == declined
        assert report.delegated_nodes == 2 - len(declined)


def test_max_delegated_partitions():
    model = Model()
    model.op("TANH", on_cpu(model, model.op("EXP", model.op("ABS", model.input((3, 5))))))
    assert check(model, declined={CPU_ONLY, "TANH"}, max_delegated_partitions=1).partitions == 1
