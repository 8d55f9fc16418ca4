"""Many layers in one launch. On a CPU driver it is forced, since x86 orders memory as it needs."""

import logging
import threading
from unittest import mock

import numpy as np
import pytest

from cases.recurrent import lstm
from litecl import schedule
from litecl.codegen import tickets
from litecl.device.features import Sharing, sharing_of
from litecl.device.profiles import PROFILES
from litecl.options import parse_options
from litecl.runtime import engine, executable
from litecl.runtime.transfers import DirectTransfers, PinnedTransfers
from support.builder import Model
from support.devices import emulating, plans_of, profile
from support.layers import add, conv, depthwise
from support.oracle import Delegated, check


@pytest.fixture(autouse=True)
def forced():
    # A CPU polls far faster than a GPU, and its threads can lose their cores to other processes.
    polls = (
        1 << 30 if engine.choose_device(parse_options({}).device, None).info.is_cpu else tickets.MOST_POLLS
    )
    with (
        mock.patch.object(engine, "sharing_of", return_value=Sharing.EVERYTHING),
        mock.patch.object(tickets, "MOST_POLLS", polls),
    ):
        yield


def network(side=48):
    """Layers that repeat, run side by side, and follow each other in one tile."""
    model = Model()
    x = conv(model, model.input((1, side, side, 3)), (16, 3, 3, 3), activation="RELU6")
    for _ in range(3):
        x = add(model, x, conv(model, depthwise(model, x, (1, 3, 3, 16), activation="RELU"), (16, 1, 1, 16)))
    conv(model, x, (5, 1, 1, 16))
    model.op("SOFTMAX", conv(model, model.op("MEAN", x, [1, 2], keep_dims=True), (7, 1, 1, 16)), beta=1)
    return model


@pytest.mark.parametrize(
    "units", [132, 2], ids=["a ticket for each tile", "tickets of several tiles, in sections"]
)
def test_one_launch_gives_the_bits_of_separate_ones(units):
    model = network()
    with (
        emulating("nvidia", compute_units=units) as options,
        mock.patch.object(schedule, "_LONGEST_LEVEL_NS", 1e9),
        mock.patch.object(tickets, "_MOST_ENTRIES", min(units + 1, tickets._MOST_ENTRIES)),
    ):
        together = check(model, then=[model.values], **options)
        with mock.patch.object(engine, "sharing_of", return_value=Sharing.LEVELS):
            apart = check(model, **options)
    assert len(together.plans[0].launches) == 1 < len(apart.plans[0].launches)
    for ours, theirs in zip(together.run(model.values), apart.run(model.values), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("transfers", [DirectTransfers, PinnedTransfers])
def test_after_a_timeout_the_inference_is_run_again_from_the_same_state(transfers, caplog):
    model = network()
    lstm(model, "LSTM", model.input((3, 5)), 3, 7)
    with (
        mock.patch.object(tickets, "MOST_POLLS", 0),
        mock.patch.multiple(executable, DirectTransfers=transfers, PinnedTransfers=transfers),
        caplog.at_level(logging.WARNING, "litecl"),
    ):
        delegated = check(model, then=[model.values] * 2, emulate="nvidia")
    assert caplog.text.count("gave up waiting") == 1 and len(delegated.plans[0].launches) > 1


def test_interpreters_in_several_threads_share_the_device():
    if engine.choose_device(parse_options({}).device, None).info.is_cpu:
        pytest.skip("on a CPU driver, waiting groups take the cores from working ones")
    model, results = network(), []
    content = model.build()

    def work():
        delegated = Delegated(content, emulate="nvidia")
        outputs = [delegated.run(model.values)[0].tobytes() for _ in range(5)]
        results.extend(outputs if delegated.plans[0].counters else [])

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(results) == 15 and len(set(results)) == 1


@pytest.mark.parametrize(
    ("side", "options", "merged"),
    [(48, {}, True), (2048, {}, False), (48, {"storage": "texture_2d"}, False)],
    ids=["small layers", "layers that keep the device busy", "images"],
)
def test_when_it_is_chosen(side, options, merged):
    [plan] = plans_of(network(side).build(infer_shapes=False), emulate="nvidia", **options)
    assert bool(plan.counters) == merged == (len(plan.launches) == 1)


def test_only_recent_nvidia_gpus_are_trusted_with_it():
    assert [name for name, device in PROFILES.items() if sharing_of(device) is Sharing.EVERYTHING] == [
        "nvidia"
    ]
    assert sharing_of(profile("nvidia", nvidia_capability=(6, 1))) is Sharing.LEVELS
