"""`litecl devices`"""

from __future__ import annotations

from pathlib import Path

from litecl.cli.output import Outcome, table
from litecl.cli.trial import Given
from litecl.device.profile_file import to_json
from litecl.errors import LiteclError, OptionError
from litecl.options import parse_options
from litecl.runtime.drivers import list_devices
from litecl.runtime.selection import choose_device, open_device


def devices(given: Given) -> Outcome:
    """List the OpenCL devices, and show which one the options select."""
    options = parse_options(given)
    infos = [info for _, info in list_devices()]
    chosen, failure = None, None
    try:
        chosen = choose_device(options.device, options.cache_dir).index
    except LiteclError as error:
        if isinstance(error, OptionError) or not infos:
            raise
        failure = str(error)

    entries, rows, problems = [], [], []
    for index, info in enumerate(infos):
        problem, selected = _problem(index, options.cache_dir), index == chosen
        entries.append(
            {
                "index": index,
                "name": info.name,
                "kind": info.kind,
                "compiles": not problem,
                "selected": selected,
                "profile": to_json(info),
            }
        )
        driver = f"{info.platform} {info.driver_version}"
        rows.append((index, info.name, driver, info.kind, "no" if problem else "yes", "yes" * selected))
        problems += [f"{index}: {problem}"] if problem else []
    listing = table(("Index", "Name", "Driver", "Kind", "Compiles", "Selected"), rows)
    return Outcome({"devices": entries}, [listing, *problems], failure)


def _problem(index: int, cache_dir: Path | None) -> str | None:
    try:
        open_device(index, cache_dir)
    except LiteclError as error:
        return str(error)
    return None
