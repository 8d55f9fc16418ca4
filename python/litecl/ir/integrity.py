"""Checks that a model's constants still hold the bytes that their digests describe.

Hosts map a model's file into memory, so a copy over that file changes the constants under a live interpreter.
What was made from them is checked before it is stored or shared under those digests.
"""

from __future__ import annotations

from collections.abc import Iterable

from litecl.errors import ModelChanged
from litecl.ir.tensor import Constant, Tensor, topological
from litecl.util.threads import for_each


def require_unchanged(tensors: Iterable[Tensor]) -> None:
    def check(constant: Constant) -> None:
        if not constant.is_intact():
            raise ModelChanged("the model's file has been overwritten since the interpreter was made")

    borrowed = [x.op for x in topological(tensors) if isinstance(x.op, Constant) and x.op.borrowed]
    for_each(check, borrowed, lambda constant: constant.data.nbytes)
