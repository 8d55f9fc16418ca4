"""Declares the delegate's options, with their values and defaults, and parses them."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import platformdirs

from litecl import upstream_options
from litecl.errors import OptionError
from litecl.target.info import DeviceInfo
from litecl.target.profile_file import read_profile
from litecl.target.profiles import PROFILES

STORAGES = (
    "auto",
    "smallest",
    "buffer",
    "image_buffer",
    "texture_2d",
    "single_texture_2d",
    "texture_3d",
    "texture_array",
)

_Texts = dict[str, tuple[str, str]]  # by option name: where it was given, and its text

_OFF = ("off", "none", "false", "no", "0")
_ON = ("auto", "on", "true", "yes", "1")


def _switch(text: str) -> bool:
    if text.lower() not in _ON + _OFF:
        raise ValueError("use on or off")
    return text.lower() in _ON


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"use one of {', '.join(choices)}")
        return text.lower()

    return parse


def _count(text: str) -> int:
    try:
        number = float(text)
    except ValueError:
        number = -1.0
    if number < 0 or not number.is_integer():
        raise ValueError("use a whole number, 0 or more")
    return int(number)


def _automatic_count(text: str) -> int | None:
    return None if text.lower() in ("auto", "none") else _count(text)


def _profile(text: str) -> DeviceInfo | None:
    if text.lower() in _OFF:
        return None
    if text.lower() in PROFILES:
        return PROFILES[text.lower()]
    path = Path(text).expanduser()
    if not path.exists():
        raise ValueError(f"use a file from `litecl devices --json`, or one of {', '.join(PROFILES)}")
    return read_profile(path)


def default_cache_dir() -> Path:
    return platformdirs.user_cache_path("litecl")


def _cache_dir(text: str) -> Path | None:
    if text.lower() in _ON:
        return default_cache_dir()
    return None if text.lower() in _OFF else Path(text).expanduser().absolute()


def _about(parse: Callable[[str], object], help: str) -> dict[str, Any]:
    return {"parse": parse, "help": help}


@dataclass(frozen=True)
class Options:
    """Holds the delegate's options.

    An option that cannot change a plan has `compare=False`, which also keeps it out of a cached plan's key.
    """

    device: str = field(
        default="auto",
        compare=False,
        metadata=_about(str.lower, "auto, an index, part of a name, or gpu:N for worker N."),
    )
    precision: str = field(
        default="fp32",
        metadata=_about(
            _one_of("fp32", "mixed", "fp16"), "fp32; mixed stores halves; fp16 also multiplies them."
        ),
    )
    tuning: str = field(
        default="fast",
        metadata=_about(
            _one_of("fast", "full"), "fast picks by a cost model; full times kernels and remembers them."
        ),
    )
    storage: str = field(
        default="auto", metadata=_about(_one_of(*STORAGES), f"Where tensors live: {', '.join(STORAGES)}.")
    )
    emulate: DeviceInfo | None = field(
        default=None,
        metadata=_about(
            _profile, "Decide as for this profile (a name or a file), and run on the real device."
        ),
    )
    cache_dir: Path | None = field(
        default_factory=default_cache_dir,
        compare=False,
        metadata=_about(_cache_dir, "A folder for plans, compiled programs and tuning results, or off."),
    )
    fallback: str = field(
        default="cpu",
        compare=False,
        metadata=_about(_one_of("cpu", "error"), "For a declined operator: cpu or error."),
    )
    max_partitions: int = field(
        default=0,
        compare=False,
        metadata=_about(_count, "Delegate only this many of the largest partitions; 0 is no limit."),
    )
    min_partition_nodes: int | None = field(
        default=None,
        compare=False,
        metadata=_about(_automatic_count, "Leave partitions with fewer nodes on the CPU."),
    )
    quantised: bool = field(
        default=True, compare=False, metadata=_about(_switch, "off leaves quantised operators on the CPU.")
    )
    compile_workers: int | None = field(
        default=None,
        compare=False,
        metadata=_about(
            _automatic_count, "The most processes to compile in: auto or a number. 0 starts none."
        ),
    )
    dynamic_shapes: bool = field(
        default=True,
        compare=False,
        metadata=_about(_switch, "off compiles a plan for each input shape, and none for a range."),
    )


def parse_options(given: Mapping[str, object]) -> Options:
    """Takes each option from `given`, or else from its LITECL_<NAME> variable, or else from its default."""
    parsers = {option.name: option.metadata["parse"] for option in fields(Options)}
    arguments: _Texts = {}
    for key, value in given.items():
        name = key.strip().lower()
        if name not in parsers and name not in upstream_options.PARSERS:
            raise OptionError(
                f"unknown option {key!r}; the options are {', '.join(parsers)}, "
                f"and the GPU delegate's {', '.join(upstream_options.PARSERS)}"
            )
        arguments[name] = (f"option {name}", str(value))
    names = {name: f"LITECL_{name.upper()}" for name in (*parsers, *upstream_options.PARSERS)}
    variables = {name: (key, os.environ[key]) for name, key in names.items() if os.environ.get(key)}

    texts: _Texts = {}
    for source in (variables, arguments):  # in each, litecl's own key overrides the GPU delegate's
        translated = upstream_options.translate(_parse(source, upstream_options.PARSERS))
        texts |= {name: (f"option {name}", text) for name, text in translated.items()} | source
    return Options(**_parse(texts, parsers))


def _parse(texts: _Texts, parsers: Mapping[str, Callable[[str], Any]]) -> dict[str, Any]:
    values = {}
    for name, (origin, text) in texts.items():
        if name in parsers and text.strip():
            try:
                values[name] = parsers[name](text.strip())
            except ValueError as error:
                raise OptionError(f"{origin} cannot be {text!r}: {error}") from None
    return values
