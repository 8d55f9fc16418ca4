"""A DeviceInfo as JSON, so that a user's device can be emulated elsewhere."""

from __future__ import annotations

import json
import types
import typing
from dataclasses import asdict, fields, is_dataclass
from pathlib import Path
from typing import Any, Literal

from litecl.device.info import DeviceInfo

FORMAT = 1


def to_json(device: DeviceInfo) -> dict[str, Any]:
    return {"format": FORMAT, **asdict(device), "extensions": sorted(device.extensions)}


def read_profile(path: Path) -> DeviceInfo:
    """From one profile, or from all that `litecl devices --json` printed. Raises ValueError."""
    try:
        data = json.loads(path.read_bytes())
        if "devices" in data:
            data = max(data["devices"], key=lambda entry: bool(entry["selected"]))["profile"]
        if data["format"] > FORMAT:
            raise ValueError(f"its format, {data['format']}, needs a later litecl")
        device: DeviceInfo = _convert(data, DeviceInfo, "the profile")
    except OSError as error:
        raise ValueError(f"it cannot be read: {error.strerror}") from None
    except (KeyError, TypeError, json.JSONDecodeError) as error:
        raise ValueError(f"it is not what `litecl devices --json` prints ({error})") from None
    if min(device.compute_units, device.max_group_size, device.base_alignment, device.max_allocation) < 1:
        raise ValueError("it has no compute unit, group size, alignment or memory")
    return device


def _convert(value: Any, hint: Any, name: str) -> Any:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        return None if value is None else _convert(value, parts[0], name)
    if isinstance(hint, type) and is_dataclass(hint):
        hints = typing.get_type_hints(hint)
        given = (field.name for field in fields(hint) if field.name in value)
        return hint(**{key: _convert(value[key], hints[key], key) for key in given})
    if origin is frozenset or (origin is tuple and len(value) == len(parts)):
        return origin(_convert(item, parts[0], name) for item in value)
    if value in parts if origin is Literal else type(value) is hint and not (hint is int and value < 0):
        return value
    raise ValueError(f"{name} cannot be {value!r}")
