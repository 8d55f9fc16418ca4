"""The object behind a TfLiteDelegate."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from litecl._shim import Context, NativeDelegate
from litecl.reporting import Report
from litecl.runtime import forks
from litecl.runtime.loader import start_drivers
from litecl.runtime.threads import Background

if TYPE_CHECKING:
    from litecl.host.claim import Claim, Outcome

_MOST_UNCLAIMED = (
    16384  # more than any model has subgraphs, yet a delegate may serve interpreters without end
)

_by_address: WeakValueDictionary[int, Delegate] = WeakValueDictionary()


class Delegate:
    def __init__(self, options: Mapping[str, object]) -> None:
        forks.require_own_drivers()
        # A GPU's driver takes as long to start and to open a device as Python takes to import litecl.
        # So each import comes as late as it can, while another thread waits for the driver.
        drivers = Background(start_drivers)
        from litecl.options import parse_options
        from litecl.runtime.engine import Engine

        try:
            parsed = parse_options(options)
        except ValueError:
            drivers.wait()  # a C program may now exit, and would unload a driver as it starts
            raise
        engine = Background(lambda: Engine(parsed))
        from litecl.host.claim import Claim

        self._claim = Claim
        self.engine = engine.result()
        # By the address of the subgraph. Partitions keep theirs alive; of a subgraph that has none, the
        # host never says when it goes.
        self._outcomes: WeakValueDictionary[int, Outcome] = WeakValueDictionary()
        self._unclaimed: dict[int, Outcome] = {}
        self._lock = threading.Lock()

    @property
    def reports(self) -> list[Outcome]:
        with self._lock:
            return list(self._outcomes.values())

    def serve_at(self, address: int) -> None:
        _by_address[address] = self

    def report(self) -> list[Report]:
        device = self.engine.device
        return [
            Report(
                device=device.info.name,
                device_index=device.index,
                nodes=outcome.nodes,
                delegated_nodes=outcome.nodes - len(outcome.declined),
                partitions=len(outcome.partitions),
                declined=tuple(outcome.declined),
            )
            for outcome in self.reports
        ]

    def claim(self, context: Context) -> Claim:
        """Called by the host once for each subgraph."""
        forks.require_own_drivers()
        claim = self._claim(context, self.engine)
        with self._lock:
            self._outcomes.pop(context.address, None)  # so that the new one comes last
            self._unclaimed.pop(context.address, None)
            self._outcomes[context.address] = claim.report
            if not claim.nodes:
                self._unclaimed[context.address] = claim.report
            if len(self._unclaimed) > _MOST_UNCLAIMED:
                del self._unclaimed[next(iter(self._unclaimed))]
        return claim


class LoadedDelegate:
    """Stands in for what a host's own `load_delegate` returns, so that litecl need not import a host."""

    def __init__(self, options: Mapping[str, object]) -> None:
        self._delegate = Delegate(options)
        self._native = NativeDelegate(self._delegate)

    def _get_native_delegate_pointer(self) -> int:
        return self._native.address


def behind(delegate: object) -> Delegate:
    """Of whatever a host takes as a delegate."""
    address = getattr(delegate, "_get_native_delegate_pointer", lambda: 0)()
    if found := _by_address.get(address):
        return found
    raise ValueError(f"{delegate!r} is not a litecl delegate")
