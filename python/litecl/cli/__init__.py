"""The command line."""

from typing import NoReturn


def main() -> NoReturn:
    from litecl.cli import app  # loads PyOpenCL, which `models` and `accuracy` do not need

    raise SystemExit(app.run())
