"""Runs a partition on the device at one set of input shapes, with the fastest plan that has been built."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from litecl._shim import Context
from litecl.delegate.loans import Loans
from litecl.delegate.shapes import Shaped
from litecl.errors import LiteclError
from litecl.runtime.executable import Executable
from litecl.runtime.padded import PaddedTransfers
from litecl.runtime.transfers import Transfers


class Prepared:
    def __init__(self, shaped: Shaped, executable: Executable) -> None:
        self.shaped, self.executable = shaped, executable
        self.graph, self.sent, self.received = (
            shaped.imported.graph,
            shaped.imported.sent,
            shaped.imported.received,
        )
        self._faults = [(memoryview(bytearray(1)), message) for message in shaped.imported.faults]
        self._specialised: Executable | None = None
        self._may_specialise = bool(shaped.padding)

    @cached_property
    def transfers(self) -> Transfers:
        whole, padding = self.executable.transfers, self.shaped.padding
        if not padding:
            return whole
        return PaddedTransfers(whole, padding.dense() if self._specialised else padding)

    def replace(self, executable: Executable) -> None:
        """Goes on with an executable of the same graph, and no other."""
        self.executable, self._specialised, self._may_specialise = (
            self.executable.hand_over(executable),
            None,
            False,
        )
        vars(self).pop("transfers", None)

    def run(self, context: Context, loans: Loans) -> None:
        if successor := self.executable.successor:
            self.executable = self.executable.hand_over(successor)
        if self._may_specialise and (specialised := self.shaped.specialised):
            self._specialised, self._may_specialise = specialised, False
            vars(self).pop("transfers", None)
        if (executable := self._specialised or self.executable).plan.launches:
            inputs = [loans.data(context, index) for index in self.sent]
            executable.run(inputs, self._destinations(context, loans), self.transfers)
        for flag, message in self._faults:
            if flag[0]:
                raise LiteclError(message)
        for index, content in self.shaped.constant_results.items():
            context.data(index)[:] = content

    def _destinations(self, context: Context, loans: Loans) -> Iterator[memoryview]:
        yield from (loans.data(context, index) for index in self.received)
        yield from (flag for flag, _ in self._faults)
