"""The object behind a TfLiteDelegate."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from typing import TYPE_CHECKING

from litecl._shim import Context, NativeDelegate
from litecl.runtime.loader import start_drivers
from litecl.runtime.threads import Background

if TYPE_CHECKING:
    from litecl.host.claim import Claim, Report

_MOST_REPORTS = 16384  # more than any model has subgraphs, yet a delegate may serve interpreters without end


class Delegate:
    def __init__(self, options: Mapping[str, object]) -> None:
        # A GPU's driver takes as long to start and to open a device as Python takes to import litecl.
        # So each import comes as late as it can, while another thread waits for the driver.
        Background(start_drivers)
        from litecl.options import parse_options
        from litecl.runtime.engine import Engine

        parsed = parse_options(options)
        engine = Background(lambda: Engine(parsed))
        from litecl.host.claim import Claim

        self._claim = Claim
        self.engine = engine.result()
        self.reports: deque[Report] = deque(maxlen=_MOST_REPORTS)

    def claim(self, context: Context) -> Claim:
        """Called by the host once for each subgraph."""
        claim = self._claim(context, self.engine)
        self.reports.append(claim.report)
        return claim


class LoadedDelegate:
    """Stands in for what a host's own `load_delegate` returns, so that litecl need not import a host."""

    def __init__(self, options: Mapping[str, object]) -> None:
        self._delegate = Delegate(options)
        self._native = NativeDelegate(self._delegate)

    def _get_native_delegate_pointer(self) -> int:
        return self._native.address
