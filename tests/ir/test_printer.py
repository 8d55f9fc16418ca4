"""Checks the text that the IR printer writes."""

import numpy as np

from litecl.ir import elementwise as ew
from litecl.ir import views
from litecl.ir.printer import format_graph
from litecl.ir.tensor import FLOAT32, Graph, constant, placeholder


def test_each_tensor_is_a_line_with_its_type_operands_and_name():
    x = placeholder((2, 3), FLOAT32)
    y = views.reshape(ew.multiply(x, 0.5), (6,))
    assert format_graph(Graph((x,), (y, x), {x: "pixels"})).splitlines() == [
        "%0: float32[2, 3] = input  # 'pixels'",
        "%1: float32[2, 3] = multiply(%0, 0.5)",
        "%2: float32[6] = reshape(%1)",
        "return %2, %0",
    ]


def test_a_folded_constant_is_one_line_and_notes_follow_names():
    x, folded = placeholder((3,), FLOAT32), ew.exp(constant(np.arange(3), FLOAT32))
    y = ew.add(x, folded)
    text = format_graph(Graph((x,), (y,), {y: "sum"}), {y: "a note"}.get)
    assert text.splitlines()[1:3] == [
        "%1: float32[3] = constant",
        "%2: float32[3] = add(%0, %1)  # 'sum', a note",
    ]


def test_a_name_cannot_add_a_line():
    x = placeholder((), FLOAT32)
    assert len(format_graph(Graph((x,), (x,), {x: "a\nreturn\x1b"})).splitlines()) == 2
