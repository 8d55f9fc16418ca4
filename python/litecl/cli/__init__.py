"""Implements the `litecl` command: it parses arguments, and prints tables or JSON."""

from typing import NoReturn


def main() -> NoReturn:
    from litecl.cli import app  # imported late, since it loads PyOpenCL

    raise SystemExit(app.run())
