"""`litecl path`"""

from __future__ import annotations

import litecl
from litecl.cli.output import Outcome
from litecl.cli.trial import Given


def path(given: Given) -> Outcome:
    """Print the library that a host loads as an external delegate."""
    return Outcome({"path": litecl.library_path()}, [litecl.library_path()])
