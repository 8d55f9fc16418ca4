"""Collects the statements of one generated function."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

_NAME = re.compile(r"\b[iv]\d+\b")
# A fused multiply-add rounds differently from the CPU's two operations, which can flip a quantised result.
_NO_CONTRACTION = "  #pragma OPENCL FP_CONTRACT OFF"


class Block:
    """Holds a function's statements. It reuses equal expressions that are in scope, and drops unused ones."""

    def __init__(self) -> None:
        self.names: ChainMap[Hashable, str] = ChainMap()
        self._lines: list[tuple[str | None, str]] = []
        self._count = 0

    def line(self, text: str, defines: str | None = None) -> None:
        self._lines.append((defines, "  " * len(self.names.maps) + text))

    def variable(self, type_name: object, start: str | None = None) -> str:
        name = self._fresh("v")
        self.line(f"{type_name} {name} = {start};" if start else f"{type_name} {name};")
        return name

    def let(self, type_name: object, expression: str) -> str:
        if expression.isidentifier():
            return expression
        key = (str(type_name), expression)
        if key not in self.names:
            self.names[key] = name = self._fresh("i" if type_name == "int" else "v")
            self.line(f"const {type_name} {name} = {expression};", defines=name)
        return self.names[key]

    @contextmanager
    def scope(self, header: str) -> Iterator[None]:
        self.line(f"{header} {{")
        self.names = self.names.new_child()
        yield
        self.names = self.names.parents
        self.line("}")

    def function(self, signature: str) -> str:
        kept: list[str] = []
        used: set[str] = set()
        for defines, text in reversed(self._lines):
            if defines is None or defines in used:
                kept.append(text)
                used.update(_NAME.findall(text))
        return "\n".join([f"INLINE {signature} {{", _NO_CONTRACTION, *reversed(kept), "}"])

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"
