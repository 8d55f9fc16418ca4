"""Writes docs/operators.md from the operators' declarations: `python tools/operator_table.py`."""

from pathlib import Path

from litecl.host.operators import OPERATORS
from litecl.host.operators.quantised.forms import FORMS

PAGE = Path(__file__).resolve().parents[1] / "docs" / "operators.md"

_TEMPLATE = """\
# Operators

<!-- Written by tools/operator_table.py. Change the declarations or that script, then run it. -->

litecl runs these {count} operators. Types are those of the data inputs; shapes, axes and paddings are
integers. `litecl explain MODEL` shows what becomes of each node of a model.

| Operator | Types | Quantised | Notes |
|---|---|---|---|
{rows}

## Other operators

Any other node is declined with a reason and runs on the CPU, so a model can split into several
partitions, each with a copy in and a copy out. A small island of supported nodes between declined ones
stays on the CPU too; `min_partition_nodes` and `max_partitions` change that. With `fallback=error`, a
declined operator is an error instead. A custom operator that neither litecl nor the host knows fails in
`allocate_tensors`.

## Limits on every operator

A node is declined when:

- a data input has a type that its row does not list, or no elements;
- an input that decides a shape is computed at run time rather than from constants;
- its fused activation is none of RELU, RELU_N1_TO_1 and RELU6;
- one of its tensors has too many elements for a 32-bit index (about 2^31).

Any batch size works. Shapes are compiled in, so each new input shape compiles a new program, which is
then cached.
"""


def _names(types) -> str:
    return ", ".join(dtype.name for dtype in types)


def render() -> str:
    rows = []
    for operator in sorted(OPERATORS.values(), key=lambda operator: (operator.custom, operator.name)):
        name = f"`{operator.name}`" + (" (custom)" if operator.custom else "")
        form = FORMS.get(operator.name)
        quantised = _names(form.types) if form else "as stored" * operator.raw
        notes = ". ".join(filter(None, (operator.notes, form and form.notes)))
        cells = (name, _names(operator.types), quantised, notes)
        rows.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return _TEMPLATE.format(count=len(rows), rows="\n".join(rows))


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
