"""One model under one delegate, and what the delegate made of it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer

from litecl.cli import models
from litecl.cli.output import cause, counted
from litecl.errors import LiteclError
from litecl.graph.tensor import Array
from litecl.host.delegate import LoadedDelegate
from litecl.host.partition import Partition, Prepared

Given = Mapping[str, str]  # the delegate options that were given as flags
Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A .tflite file.", show_default=False)]

_STDERR = 2


class Trial:
    def __init__(self, model: Path, given: Given, *, rest_on_reference: bool = False) -> None:
        delegate = LoadedDelegate(given)
        self.interpreter = models.delegated(model, delegate, rest_on_reference=rest_on_reference)
        inside = delegate._delegate
        self.engine = inside.engine
        self.options = inside.engine.options
        self.device = inside.engine.device.info
        self.reports = list(inside.reports)
        self.declined = [refusal for report in self.reports for refusal in report.declined]
        self.nodes = sum(report.nodes for report in self.reports)
        self.delegated_nodes = self.nodes - len(self.declined)

    @property
    def partitions(self) -> list[Partition]:
        return [part for report in self.reports for _, part in sorted(report.partitions.items())]

    @property
    def prepared(self) -> list[Prepared]:
        """Of the partitions that the host has reached."""
        return [part.prepared for part in self.partitions if part.prepared]

    def build(self, inputs: Sequence[Array]) -> None:
        """Compiles the main subgraph for the shapes of `inputs`."""
        run = models.runner(self.interpreter, inputs)
        if len(self.prepared) < len(self.partitions):  # behind a dynamic tensor, hosts prepare in invoke
            run(inputs)

    def facts(self) -> dict[str, object]:
        return {"device": self.device.name, "nodes": self.nodes, "delegated_nodes": self.delegated_nodes}

    def text(self) -> list[str]:
        emulated = f", deciding as for {self.options.emulate.name}" if self.options.emulate else ""
        share = f"{self.delegated_nodes:,} of {counted(self.nodes, 'node')}"
        return [
            f"Device: {self.device.name} ({self.device.platform}){emulated}",
            f"Delegated: {share}" + ("" if self.delegated_nodes else ". Nothing was delegated."),
        ]


def require_model(model: Path) -> None:
    """Refuses a file that the host cannot load, before any device is opened."""
    model.open("rb").close()
    with _muted():
        try:
            interpreter = models.xnnpack(model)
        except (ValueError, RuntimeError) as error:
            raise LiteclError(f"{model} cannot be loaded as a .tflite model: {cause(error)}") from None
        # XNNPACK announces itself once in a process, so let that be here.
        with contextlib.suppress(RuntimeError):  # litecl may run what the host alone cannot
            interpreter.allocate_tensors()


@contextlib.contextmanager
def _muted() -> Iterator[None]:
    """The host logs from C++, and has no switch for it."""
    saved = os.dup(_STDERR)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), _STDERR)
        yield
    finally:
        os.dup2(saved, _STDERR)
        os.close(saved)
