"""Makes the device under test move data as another kind of device would, or run megakernels."""

import contextlib
from unittest import mock

from litecl import engine
from litecl.codegen import megakernel
from litecl.options import parse_options
from litecl.runtime import transfers
from litecl.target.features import Merging

MIRRORS = {"shared": transfers.SharedMirror, "pinned": transfers.PinnedMirror}


def mirrored(way):
    """Returns a context in which new executables share the host's memory, or copy to and from it."""
    return mock.patch.multiple(transfers, SharedMirror=MIRRORS[way], PinnedMirror=MIRRORS[way])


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
