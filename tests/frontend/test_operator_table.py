"""Checks that the documented operator table matches the declarations."""

import re
import runpy
from pathlib import Path

from litecl.frontend.operators import OPERATORS

ROOT = Path(__file__).parents[2]


def test_the_page_is_current():
    tool = runpy.run_path(str(ROOT / "tools" / "operator_table.py"))
    assert tool["PAGE"].read_text(encoding="utf-8") == tool["render"](), "run tools/operator_table.py"


def test_the_readme_counts_the_builtin_operators():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    counts = re.findall(r"(\d+)\s+of\s+TFLite's\s+\d+\s+builtin", readme)
    assert set(map(int, counts)) == {sum(not operator.custom for operator in OPERATORS.values())}
