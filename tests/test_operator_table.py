"""The documented operator table is the declared one."""

import runpy
from pathlib import Path


def test_the_page_is_current():
    tool = runpy.run_path(str(Path(__file__).parents[1] / "tools" / "operator_table.py"))
    assert tool["PAGE"].read_text(encoding="utf-8") == tool["render"](), "run tools/operator_table.py"
