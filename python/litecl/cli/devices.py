"""Implements `litecl devices`, which lists and probes the OpenCL devices."""

from __future__ import annotations

from litecl.cli.output import Outcome, table
from litecl.devtools.session import GivenOptions
from litecl.errors import LiteclError, OptionError
from litecl.opencl.drivers import list_devices
from litecl.opencl.selection import choose_device, open_device
from litecl.options import parse_options
from litecl.target.profile_file import to_json


def devices(given: GivenOptions) -> Outcome:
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
    for index, listed in enumerate(infos):
        try:  # opening a device probes it, which can add to what its driver reports
            info, problem = open_device(index, options.cache_dir).info, None
        except LiteclError as error:
            info, problem = listed, str(error)
        selected = index == chosen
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
