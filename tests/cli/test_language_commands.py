"""Tests `check`, `bench`, `explain` and `compile` on .litertlm files."""

import numpy as np
import pytest

from litecl.devtools.language_reference import LanguageReference
from litecl.llm.decoder import Decoder
from support.command_line import assert_refused, facts
from support.decoder_model import DecoderModel

SMALL = DecoderModel(layers=1)
COMMANDS = ("check", "bench", "explain", "compile")


@pytest.fixture
def small(tmp_path):
    return SMALL.write(tmp_path / "model.litertlm")


@pytest.mark.parametrize(
    "config",
    [SMALL, DecoderModel(weights="int4b32", mask="bool", window=5, separate_embedder=True)],
    ids=["plain", "for GPUs"],
)
def test_check_compares_early_and_late_steps(litecl, tmp_path, config):
    found = facts(litecl("check", config.write(tmp_path / "any name"), "--steps", 6, "--json"))
    assert found["ok"] and found["conclusive"] and not found["declined"]
    assert found["nodes"] == found["delegated_nodes"] > 0
    spans = [(x["name"], x["first_position"], x["last_position"]) for x in found["outputs"]]
    assert spans == [("early", 3, 8), ("late", 42, 47)]
    assert all(0 < x["error"] < x["bound"] and x["same_top_token"] == 6 for x in found["outputs"])


@pytest.mark.parametrize("factor", [1.001, np.nan])
def test_check_finds_one_wrong_step(litecl, small, monkeypatch, factor):
    def spoilt(self, ids, count, right=Decoder.logits):
        logits = np.array(right(self, ids, count))
        logits[-2] *= factor if len(ids) == SMALL.cache else 1
        return logits

    monkeypatch.setattr(Decoder, "logits", spoilt)
    found = facts(litecl("check", small, "--steps", 6, "--json"), status=1)
    early, late = found["outputs"]
    assert early["ok"] and not late["ok"] and late["worst_position"] == 46
    assert "disagrees in the late steps" in found["verdict"]


@pytest.mark.parametrize("lost", [1, 6])
def test_steps_that_the_oracle_cannot_compute_make_check_inconclusive(litecl, small, monkeypatch, lost):
    def spoilt(self, ids, count, right=LanguageReference.logits):
        logits = right(self, ids, count)
        logits[:lost] *= np.nan if len(ids) == SMALL.cache else 1
        return logits

    monkeypatch.setattr(LanguageReference, "logits", spoilt)
    found = facts(litecl("check", small, "--steps", 6, "--json"))
    assert found["ok"] and not found["conclusive"] and f"all NaN in {lost} step" in found["verdict"]
    assert [(x["not_compared"], x["same_top_token"]) for x in found["outputs"]] == [(0, 6), (lost, 6 - lost)]
    assert (found["outputs"][1]["error"] is None) == (lost == 6)


def test_check_takes_no_more_steps_than_the_context_has(litecl, small):
    result = litecl("check", small)
    assert result.returncode == 0 and "0 to 47" in result.stdout and "Passed" in result.stdout


def test_a_model_with_products_on_the_cpu_is_not_blamed_on_litecl(litecl, small):
    found = facts(litecl("check", small, "--steps", 6, "--quantised", "off", "--json"))
    assert found["ok"] and not found["conclusive"] and found["declined"]
    found = facts(litecl("explain", small, "--quantised", "off", "--json"))
    assert not found["signatures"] and found["partitions"] > 2


def test_bench_fits_its_lengths_to_the_context(litecl, small):
    found = facts(litecl("bench", small, "--seconds", 0.01, "--json"))
    assert (found["prompt_tokens"], found["decode_tokens"], found["context_length"]) == (24, 24, 48)
    assert found["prefill_tokens_per_second"] == pytest.approx(24e3 / found["time_to_first_token_ms"])
    assert found["decode_tokens_per_second"] > 0 and found["first_result_ms"] > 0
    assert found["device_bytes"] >= found["weight_bytes"] + found["cache_bytes"] > 0
    assert (
        "tokens a second, over 40" in litecl("bench", small, "--seconds", 0.01, "--prompt-tokens", 40).stdout
    )
    assert_refused(litecl("bench", small, "--prompt-tokens", 40, "--decode-tokens", 9), "a context of 48")


def test_explain_shows_each_signature(litecl, small, tmp_path):
    page, source = tmp_path / "page.html", tmp_path / "source"
    flags = ["--emulate", "nvidia", "--ir", "--html", page, "--source", source]
    found = facts(litecl("explain", small, *flags, "--json"))
    assert {"prefill_8", "decode"} <= set(found["signatures"])
    assert len(found["signatures"]) == len(found["plans"]) == len(found["ir"]) == len(list(source.iterdir()))
    decode = found["plans"][found["signatures"].index("decode")]
    assert "FULLY_CONNECTED" in {node["operator"] for x in decode["kernels"] for node in x["nodes"]}
    assert "runs decode" in page.read_text()


def test_compile_leaves_nothing_to_compile(litecl, small, tmp_path, stored_plans, monkeypatch):
    cache = ["--cache-dir", tmp_path / "cache"]
    found = facts(litecl("compile", small, *cache, "--json"))
    assert found["compiled"] == len(found["signatures"]) >= 2
    monkeypatch.setattr("litecl.compiler.pipeline.compile_graph", lambda *_: pytest.fail("it compiled"))
    assert litecl("bench", small, *cache, "--seconds", 0.01).returncode == 0
    assert_refused(litecl("compile", small, "--cache-dir", "off"), "the cache is off")


@pytest.mark.parametrize("command", COMMANDS)
def test_flags_for_the_other_kind_of_file_are_refused(litecl, small, whole, command):
    assert_refused(litecl(command, small, "--shape", "1x4"), "--shape does not apply to a .litertlm file")
    assert_refused(
        litecl(command, whole, "--context-length", 8), "--context-length does not apply to a .tflite"
    )


@pytest.mark.parametrize("command", COMMANDS)
def test_damaged_files_are_refused(litecl, small, command):
    small.write_bytes(small.read_bytes()[:-100])
    assert_refused(litecl(command, small), "is truncated")
    small.write_text("some text")
    assert_refused(litecl(command, small), "is not a .litertlm")
    small.unlink()
    assert_refused(litecl(command, small), "No such file")
