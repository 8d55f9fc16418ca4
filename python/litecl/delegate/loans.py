"""Points the host's tensors at the memory that the device reads and writes, which spares a copy each way."""

from __future__ import annotations

from collections.abc import Iterable

from litecl._shim import Context
from litecl.runtime.copy_pool import copy
from litecl.runtime.transfers import HostSlot


class Loans:
    """Records which of a subgraph's tensors lie in one partition's slots, and keeps that memory alive.

    A program or the host may give such a tensor other memory at any time. So each use checks its address.
    """

    def __init__(self) -> None:
        self._slots: dict[int, HostSlot] = {}
        self._contents: dict[int, bytes | memoryview] = {}  # of inputs, from when they were taken back
        self._lenders: list[HostSlot] = []  # in which those may still lie

    def lend(self, context: Context, slots: Iterable[tuple[int, HostSlot]], keep_contents: bool) -> None:
        """Moves those of the tensors that lie in the host's arena. Call this only from `prepare`."""
        for index, slot in slots:
            if slot.room and context.in_arena(index):
                if keep_contents and all(x.address != slot.address for x in self._lenders):
                    data = memoryview(self._contents.get(index) or context.data(index))[: len(slot.view)]
                    copy(slot.view[: len(data)], data)
                self._slots[index] = slot
                context.point_at(index, slot.address)

    def forget_contents(self) -> None:
        self._contents.clear()
        self._lenders.clear()

    def secure_contents(self) -> None:
        """Copies the contents out of their slots, which others may then use."""
        self._contents = {index: bytes(content) for index, content in self._contents.items()}
        self._lenders.clear()

    def take_back(self, context: Context, keeping: Iterable[int] = ()) -> None:
        """Returns the tensors to the arena. The next `lend` restores the contents of those in `keeping`."""
        for index in keeping:
            if self._is_lent(context, index):
                self._contents[index] = context.data(index)[: self._slots[index].room]
                self._lenders.append(self._slots[index])
        for index in list(self._slots):
            if self._is_lent(context, index):
                context.return_to_arena(index)
            del self._slots[index]

    def data(self, context: Context, index: int) -> memoryview:
        """Returns a tensor's bytes. For one that is lent, that is its slot's own view."""
        slot = self._slots.get(index)
        return slot.view if slot and context.data_address(index) == slot.address else context.data(index)

    def _is_lent(self, context: Context, index: int) -> bool:
        return index in self._slots and context.data_address(index) == self._slots[index].address
