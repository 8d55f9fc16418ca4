"""Gives classes and their fields the names under which users' files store them.

Tuning results spell out operations and kernel variants, and profiles the facts of a device. Every release
must read those files, so a stored name never changes, whatever becomes of the Python one.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T", bound=type)


class _Field(NamedTuple):
    attribute: str
    stored_name: str
    default: object


_CLASSES: dict[type, tuple[str, list[_Field]]] = {}


def stored_as(name: str, fields: str = "") -> Callable[[T], T]:
    """Declares the stored name of a dataclass or a NamedTuple, and which of its fields are stored.

    `fields` lists them in their stored order. After a rename, write `new=old` to keep the stored name.
    """

    def declare(kind: T) -> T:
        defaults = _defaults(kind)
        pairs = ((words[0], words[-1]) for words in (field.split("=") for field in fields.split()))
        _CLASSES[kind] = name, [_Field(ours, theirs, defaults[ours]) for ours, theirs in pairs]
        return kind

    return declare


def _defaults(kind: Any) -> dict[str, object]:
    if dataclasses.is_dataclass(kind):
        return {field.name: field.default for field in dataclasses.fields(kind)}
    return dict.fromkeys(kind._fields, dataclasses.MISSING) | dict(kind._field_defaults)


def stored_name(value: object) -> str:
    return _CLASSES[type(value)][0]


def stored_attributes(kind: type) -> dict[str, str]:
    """Returns the stored name of each stored field, by its Python name."""
    return {field.attribute: field.stored_name for field in _CLASSES[kind][1]}


def settings(value: object) -> Iterator[tuple[str, object]]:
    """Yields the stored fields that are not at their defaults, so that a new field changes no old key."""
    for attribute, name, default in _CLASSES[type(value)][1]:
        if (setting := getattr(value, attribute)) != default:
            yield name, setting


def stored_text(value: object) -> str:
    """Returns what `repr` would if every class and field had its stored name."""
    if not (declared := _CLASSES.get(type(value))):
        return repr(value)
    name, fields = declared
    return (
        f"{name}({', '.join(f'{x.stored_name}={stored_text(getattr(value, x.attribute))}' for x in fields)})"
    )
