"""Tests options from arguments and from the environment."""

import dataclasses
from pathlib import Path

import pytest
from ai_edge_litert.interpreter import load_delegate

import litecl
from litecl.options import Options, default_cache_dir, parse_options
from litecl.target.profiles import PROFILES


def test_the_defaults(monkeypatch):
    monkeypatch.delenv("LITECL_DEVICE", raising=False)
    options = parse_options({})
    assert (options.device, options.precision, options.tuning) == ("auto", "fp32", "fast")
    assert (options.storage, options.emulate, options.fallback) == ("auto", None, "cpu")
    assert options.cache_dir == default_cache_dir()


@pytest.mark.parametrize(
    ("key", "given", "value"),
    [
        ("FallBack", " ERROR ", "error"),
        ("device", 1, "1"),
        ("device", "GeForce", "geforce"),
        ("emulate", "NVIDIA", PROFILES["nvidia"]),
        ("emulate", None, None),
        ("cache_dir", False, None),
        ("cache_dir", "OFF", None),
        ("cache_dir", Path("/Some/Folder"), Path("/Some/Folder")),
        ("cache_dir", "~/Programs", Path.home() / "Programs"),
        ("max_partitions", 3, 3),
        ("max_partitions", "2.0", 2),
        ("min_partition_nodes", "auto", None),
    ],
)
def test_values_may_have_any_type_and_case(key, given, value):
    assert getattr(parse_options({key: given}), key.lower()) == value


def test_an_argument_overrides_the_environment(monkeypatch):
    monkeypatch.setenv("LITECL_FALLBACK", "Error")
    monkeypatch.setenv("LITECL_MAX_PARTITIONS", "nonsense")
    monkeypatch.setenv("LITECL_PRECISION", "")
    options = parse_options({"max_partitions": 2})
    assert (options.fallback, options.max_partitions, options.precision) == ("error", 2, "fp32")


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("LITECL_FALLBACK", "maybe")
    with pytest.raises(ValueError, match="LITECL_FALLBACK cannot be 'maybe'"):
        parse_options({})


@pytest.mark.parametrize(
    "load",
    [
        pytest.param(lambda options: litecl.load_delegate(**options), id="litecl"),
        pytest.param(lambda options: load_delegate(litecl.library_path(), options), id="host"),
    ],
)
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"presicion": "fp32"}, ["presicion", *(field.name for field in dataclasses.fields(Options))]),
        ({"precision": "fp64"}, ["precision", "fp64", "fp32"]),
        ({"fallback": "gpu"}, ["cpu, error"]),
        ({"emulate": "abacus"}, ["nvidia"]),
        ({"device": "abacus"}, ["abacus", "auto", "0: "]),
        ({"device": 99}, ["99", "0: "]),
        *(({"max_partitions": bad}, ["whole number"]) for bad in (-1, 1.5, "many", "nan", "inf")),
    ],
)
def test_a_refusal_names_what_is_valid(load, options, words):
    with pytest.raises(ValueError) as refusal:
        load(options)
    assert [word for word in words if word not in str(refusal.value)] == []
