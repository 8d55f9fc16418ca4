"""Writes and reads a DeviceInfo as JSON, so that a user's device can be emulated elsewhere."""

from __future__ import annotations

import json
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

import msgspec

from litecl.target.info import DeviceInfo, ImageLimits
from litecl.util.stored import stored_attributes

FORMAT = 1


def to_json(device: DeviceInfo) -> dict[str, Any]:
    return {"format": FORMAT, **_stored(device)}


def _stored(value: Any) -> Any:
    if is_dataclass(value):
        return {name: _stored(getattr(value, ours)) for ours, name in stored_attributes(type(value)).items()}
    return sorted(value) if isinstance(value, frozenset) else value


def read_profile(path: Path) -> DeviceInfo:
    """Reads a profile, or the selected device in the output of `litecl devices --json`. Raises ValueError."""
    try:
        data = json.loads(path.read_bytes())
        if "devices" in data:
            data = max(data["devices"], key=lambda entry: bool(entry["selected"]))["profile"]
        if data["format"] > FORMAT:
            raise ValueError(f"its format, {data['format']}, needs a later litecl")
        fields = _fields(data, DeviceInfo)
        if isinstance(fields.get("images"), dict):
            fields["images"] = _fields(fields["images"], ImageLimits)
        device = msgspec.convert(fields, DeviceInfo)
    except OSError as error:
        raise ValueError(f"it cannot be read: {error.strerror}") from None
    except (KeyError, TypeError, json.JSONDecodeError, msgspec.ValidationError) as error:
        raise ValueError(f"it is not what `litecl devices --json` prints ({error})") from None
    if min(device.compute_units, device.max_group_size, device.base_alignment, device.max_allocation) < 1:
        raise ValueError("it has no compute unit, group size, alignment or memory")
    return device


def _fields(data: dict[str, Any], kind: type) -> dict[str, Any]:
    """Returns the stored fields of `kind` by their Python names. None of them may be negative."""
    fields = {}
    for ours, name in stored_attributes(kind).items():
        if name in data:
            value = fields[ours] = data[name]
            if any(isinstance(x, int) and x < 0 for x in (value if isinstance(value, list) else [value])):
                raise ValueError(f"{name} cannot be {value!r}")
    return fields
