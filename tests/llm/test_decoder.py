"""Runs seeded language models on the device, against the stock interpreter with their weights as floats."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import litecl
from litecl.devtools.accuracy import bound_for, relative_error
from litecl.devtools.language_reference import LanguageReference
from litecl.errors import LiteclError
from litecl.frontend.operators import OPERATORS
from litecl.llm import stored_graphs
from litecl.llm.steps import DeviceSteps
from support import decoder_model
from support.decoder_model import DecoderModel
from support.transfers import megakernels
from support.variants import family_of

SMALL = DecoderModel(layers=1, prefill=(4, 16))
WIDE = DecoderModel(
    width=192, hidden=192, heads=6, depth=32, kv_heads=6, vocabulary=200, cache=264, prefill=32
)
IDS = np.random.default_rng(0).integers(160, size=264).tolist()
GREEDY = {"temperature": 0, "stop": ()}


@cache
def reference(config):
    return LanguageReference(config.build(), config.embedder())


def greedy(config, prompt, count):
    ids = list(prompt)
    for _ in range(count):
        ids.append(int(reference(config).logits(ids, 1).argmax()))
    return ids[len(prompt) :]


def assert_logits(model, config, precision="fp32"):
    for length in (9, model.context_length):
        got, wanted = model._decoder().logits(IDS[:length], 4), reference(config).logits(IDS[:length], 4)
        assert relative_error(got, wanted) < bound_for(precision)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    with litecl.LanguageModel(SMALL.write(tmp_path_factory.mktemp("small") / "model.litertlm")) as model:
        yield model


@pytest.fixture
def steps():
    """Records the length of each step that runs."""
    lengths, run = [], DeviceSteps.run
    with mock.patch.object(DeviceSteps, "run", lambda *given: lengths.append(given[1].length) or run(*given)):
        yield lengths


@pytest.mark.parametrize(
    ("changes", "options"),
    [
        ({"weights": "int8", "kv_heads": 2, "head_norms": True}, {}),
        ({"weights": "int4b32", "window": 50, "separate_embedder": True}, {"emulate": "nvidia"}),
        ({"weights": "float32", "layers": 1, "mask": "bool"}, {"emulate": "nvidia", "precision": "fp16"}),
        (
            {"weights": "int2", "layers": 1, "k_axis": 3, "v_axis": 2},
            {"emulate": "mali-g610", "storage": "buffer"},
        ),
    ],
)
def test_logits_early_and_late(changes, options, tmp_path):
    config = replace(WIDE, **changes)
    model = litecl.LanguageModel(config.write(tmp_path / "model.litertlm"), **options)
    assert_logits(model, config, options.get("precision", "fp32"))
    decode, _ = model._decoder().build()
    families = [family_of(step.kernel) for launch in decode.launches for step in launch.steps]
    assert families.count("gemv") >= 5 * config.layers + 1
    assert families.count("decode_attention") == config.layers == families.count("update") / 2
    assert all(x.partitions == 1 and not x.declined for x in litecl.report(model))


def _unbuilt(plan, *_):
    return SimpleNamespace(plan=plan, successor=None)


def test_a_megakernel_decodes_in_one_launch(tmp_path):
    with megakernels():
        model = litecl.LanguageModel(WIDE.write(tmp_path / "model.litertlm"), emulate="nvidia")
        assert_logits(model, WIDE)
    assert [len(plan.launches) for plan in model._decoder().build()] == [1, 1]


@pytest.mark.parametrize("profile", ["nvidia", "mali-g610"])
@pytest.mark.parametrize(("weights", "bits"), [("int8", 8), ("int4", 4), ("int4b32", 4.5)])
def test_the_signatures_share_one_packed_copy_of_the_weights(weights, bits, profile, tmp_path):
    config = replace(WIDE, layers=1, width=768, hidden=768, heads=24, kv_heads=24, weights=weights)
    with mock.patch("litecl.engine.Executable", _unbuilt):
        model = litecl.LanguageModel(config.write(tmp_path / "model.litertlm"), emulate=profile)
        assert 1 < model._decoder().weight_bytes / ((7 * 768 + 200) * 768 * bits / 8) < 1.05


@pytest.mark.parametrize(("wanted", "length"), [(None, 52), (18, 20), (3, 8)])
def test_a_placeholder_becomes_a_round_length(wanted, length, tmp_path):
    config = DecoderModel(mask="bool", cache=53, window=7)
    model = litecl.LanguageModel(config.write(tmp_path / "model.litertlm"), context_length=wanted)
    assert model.context_length == (wanted or length)
    assert model._decoder().cache_bytes == 2 * 2 * 2 * 16 * 4 * length
    assert len(model._decoder().graphs()) == 2
    if length > 8:
        assert_logits(model, config)


@pytest.mark.parametrize("length", [1, 2, 5, 17, 38, 44])
def test_prompts_of_any_length_up_to_a_full_context(small, length):
    prompt = IDS[length : 2 * length]
    assert list(small.generate_ids(prompt, max_tokens=9, **GREEDY)) == greedy(
        SMALL, prompt, min(9, 48 - length)
    )


def test_a_prompt_costs_only_the_tokens_that_the_cache_lacks(small, steps):
    answer = list(small.generate_ids(IDS[:21], max_tokens=3, **GREEDY))
    assert steps == [16, 4, 1, 1, 1]
    for prompt, lengths in ((IDS[:21] + answer + IDS[:4], [4, 1]), ([*IDS[:10], 0, 0], [1, 1])):
        steps.clear()
        assert list(small.generate_ids(prompt, max_tokens=1, **GREEDY)) == greedy(SMALL, prompt, 1)
        assert steps == lengths


@pytest.mark.parametrize("ahead", [1, 3])
def test_answers_may_interleave_stop_early_and_come_from_threads(small, ahead):
    def answer(start):
        return small.generate_ids(IDS[start : start + 9], max_tokens=6, **GREEDY)

    wanted = [greedy(SMALL, IDS[start : start + 9], 6) for start in range(3)]
    with mock.patch.object(small._decoder(), "_steps_ahead", ahead), ThreadPoolExecutor(3) as pool:
        next(answer(0))
        assert list(map(list, zip(*zip(*map(answer, range(3)), strict=True), strict=True))) == wanted
        assert list(pool.map(lambda start: list(answer(start)), range(3))) == wanted


def test_a_seed_gives_the_same_answer_whatever_ran_before(small):
    def answer(seed):
        return list(small.generate_ids(IDS[:7], max_tokens=20, temperature=1, seed=seed, stop=()))

    assert answer(1) != answer(2)
    assert answer(1) == answer(1)


def test_a_failure_leaves_no_wrong_cache_behind(small):
    wanted = list(small.generate_ids(IDS[:30], max_tokens=4, **GREEDY))
    with mock.patch.object(DeviceSteps, "run", side_effect=LiteclError("lost")), pytest.raises(LiteclError):
        list(small.generate_ids(IDS[:5] + IDS[:25], max_tokens=4, **GREEDY))
    assert list(small.generate_ids(IDS[:30], max_tokens=4, **GREEDY)) == wanted


@pytest.mark.parametrize(
    "sampling", [GREEDY, {"temperature": 1, "top_k": 5}, {"temperature": 1, "top_p": 0.5}]
)
def test_nans_are_an_error_and_spoil_no_later_answer(sampling, tmp_path):
    real = decoder_model._Signature._embed

    def embed(self, ids):  # gives NaNs for the id 77
        shifted = self.graph.op("SUB", ids, 77, shape=ids.shape)
        zero = decoder_model._reshape(
            self.graph, self.graph.op("CAST", shifted, dtype="float32"), (1, self.length, 1)
        )
        return decoder_model._binary(self.graph, "MUL", real(self, ids), self.graph.op("DIV", zero, zero))

    with mock.patch.object(decoder_model._Signature, "_embed", embed):
        model = litecl.LanguageModel(SMALL.write(tmp_path / "model.litertlm"))
    with pytest.raises(LiteclError, match="NaN after 9 tokens"):
        list(model.generate_ids([9, 8, 7, 77, 4, 5, 6, 7, 8], max_tokens=2, **sampling))
    assert list(model.generate_ids([1, 2], max_tokens=4, **GREEDY)) == greedy(SMALL, [1, 2], 4)


def test_a_cache_that_the_device_cannot_hold_is_refused_at_once(small, tmp_path):
    device = small._decoder()._delegate.engine.device
    with (
        mock.patch.object(device, "info", replace(device.info, global_memory=200_000)),
        pytest.raises(LiteclError, match="cannot hold"),
    ):
        litecl.LanguageModel(replace(SMALL, cache=1024).write(tmp_path / "model.litertlm"))


def test_after_a_timeout_the_answer_goes_on_as_separate_launches(tmp_path, caplog):
    with megakernels(polls=0), caplog.at_level(logging.WARNING, "litecl"):
        model = litecl.LanguageModel(SMALL.write(tmp_path / "model.litertlm"), emulate="nvidia")
        assert list(model.generate_ids(IDS[:17], max_tokens=5, **GREEDY)) == greedy(SMALL, IDS[:17], 5)
    assert "gave up waiting" in caplog.text


@pytest.mark.parametrize(
    "changes", [{"separate_embedder": True}, {"weights": "int4b32", "mask": "bool", "cache": 53}]
)
def test_a_warm_start_needs_no_interpreter(changes, stored_plans, tmp_path):
    config = replace(SMALL, **changes)
    path, options = config.write(tmp_path / "model.litertlm"), {"cache_dir": tmp_path / "cache"}
    with litecl.LanguageModel(path, **options) as cold:
        wanted, graphs = cold._decoder().logits(IDS[:23], 2), cold._decoder().graphs()
    with mock.patch("litecl.api.host.Interpreter", None), mock.patch("litecl.engine.compile_graph", None):
        warm = litecl.LanguageModel(
            path, compile_workers=1, cache_dir=options["cache_dir"].rename(tmp_path / "moved")
        )
        np.testing.assert_array_equal(warm._decoder().logits(IDS[:23], 2), wanted)
        assert [replace(x).key for x in warm._decoder().graphs().values()] == [x.key for x in graphs.values()]
    assert [x.partitions for x in litecl.report(warm)][:3] == [1, 1, 1]
    assert not litecl.LanguageModel(path, quantised="off", cache_dir=tmp_path / "moved")._decoder().graphs()


def test_stored_graphs_belong_to_the_bytes_that_they_were_made_from(stored_plans, tmp_path):
    path, other = SMALL.write(tmp_path / "model.litertlm"), replace(SMALL, seed=1)
    original, changed = path.read_bytes(), other.write(tmp_path / "other.litertlm").read_bytes()

    def overwrite(content):
        with path.open("r+b") as file:
            file.write(content)

    overwritten = litecl.LanguageModel(path, cache_dir=tmp_path / "cache")
    overwrite(changed)
    with pytest.raises(LiteclError, match="overwritten"):
        overwritten._decoder().logits(IDS[:23])
    for config, content in ((other, changed), (SMALL, original)):
        overwrite(content)
        assert_logits(litecl.LanguageModel(path, cache_dir=tmp_path / "cache"), config)


def test_a_cold_start_hashes_the_file_once_to_find_its_graphs_and_once_to_store_them(stored_plans, tmp_path):
    with mock.patch.object(stored_graphs, "_digest", wraps=stored_graphs._digest) as digest:
        model = litecl.LanguageModel(SMALL.write(tmp_path / "model.litertlm"), cache_dir=tmp_path / "cache")
        with mock.patch("litecl.engine.Executable", _unbuilt):
            assert len(model._decoder().build()) > 1
    assert digest.call_count == 2


def test_a_model_with_a_declined_node_runs_through_the_interpreter(tmp_path, caplog):
    with mock.patch.dict(OPERATORS), caplog.at_level(logging.WARNING, "litecl"):
        del OPERATORS["COS", False]
        model = litecl.LanguageModel(SMALL.write(tmp_path / "model.litertlm"))
        for prompt in (IDS[:22], IDS[:6]):
            assert list(model.generate_ids(prompt, max_tokens=3, **GREEDY)) == greedy(SMALL, prompt, 3)
    assert "with its cache on the host" in caplog.text
