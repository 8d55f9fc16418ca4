"""Makes the device under test move data as another kind of device would, or run megakernels."""

import contextlib
from unittest import mock

import pyopencl as cl

from litecl import engine
from litecl.codegen import megakernel
from litecl.options import parse_options
from litecl.runtime import transfers
from litecl.runtime.allocation import packed
from litecl.target.features import Merging

MIRRORS = {"shared": transfers.SharedMirror, "pinned": transfers.PinnedMirror}


def mirrored(way):
    """Returns a context in which new executables share the host's memory, or copy to and from it."""
    return mock.patch.multiple(transfers, SharedMirror=MIRRORS[way], PinnedMirror=MIRRORS[way])


@contextlib.contextmanager
def only_ports_cross_the_bus(model, inputs):
    """Asserts that a `litecl.Model` is sent just the `inputs`, one a run, and returns none of its state."""
    sent, received, copy = [], [], cl.enqueue_copy

    def recorded(queue, destination, source, **details):
        if not isinstance(source, cl.Buffer):
            sent.append(source.nbytes)
        elif not isinstance(destination, cl.Buffer):
            received.append((start := details.get("src_offset", 0), start + destination.nbytes))
        return copy(queue, destination, source, **details)

    with mock.patch.object(cl, "enqueue_copy", recorded):
        yield
    held = [x.place for x in model._host.state.saved().values()]  # in each run's output
    assert held and received and sent == [packed([x.nbytes], model._lanes.device.info)[1] for x in inputs]
    assert not any(start < x.end and x.start < end for start, end in received for x in held)


def on_a_cpu():
    return engine.choose_device(parse_options({}).device, None).info.is_cpu


@contextlib.contextmanager
def megakernels(polls=None):
    """Makes `emulate=nvidia` give megakernels on any device. With 0 `polls`, each times out."""
    if polls is None:  # A CPU polls far faster than a GPU, and its threads can lose their cores.
        polls = 1 << 30 if on_a_cpu() else megakernel.MOST_POLLS
    with (
        mock.patch.object(engine, "merging_of", return_value=Merging.MEGAKERNEL),
        mock.patch.object(megakernel, "MOST_POLLS", polls),
    ):
        yield
