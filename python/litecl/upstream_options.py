"""Translates the options of TFLite's GPU delegate into litecl's own."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from litecl.errors import OptionError

_AUTO, _PRECISION, _LATENCY, _MEMORY = range(4)
_PRIORITIES = ("inference_priority1", "inference_priority2", "inference_priority3")
_SECOND_CHOICE = {_PRECISION: _LATENCY, _LATENCY: _MEMORY, _MEMORY: _PRECISION}
_QUANTISED, _OPENCL_ONLY, _SERIALISED = 1, 2, 8


def _integer(accepts: Callable[[int], bool], advice: str) -> Callable[[str], int]:
    def parse(text: str) -> int:
        try:
            number = float({"true": "1", "false": "0"}.get(text.lower(), text))
        except ValueError:
            raise ValueError(advice) from None
        if not (number.is_integer() and accepts(int(number))):
            raise ValueError(advice)
        return int(number)

    return parse


PARSERS: dict[str, Callable[[str], int | str]] = {
    "is_precision_loss_allowed": _integer(
        range(-1, 2).__contains__, "use 0, 1, or -1 to go by the priorities"
    ),
    "inference_preference": _integer(
        range(3).__contains__, "use 0 (single answer), 1 (sustained speed) or 2 (balanced)"
    ),
    **dict.fromkeys(
        _PRIORITIES, _integer(range(4).__contains__, "use 0 (auto), 1 (precision), 2 (latency) or 3 (memory)")
    ),
    "max_delegated_partitions": _integer(lambda _: True, "use a whole number"),
    "experimental_flags": _integer(
        lambda flags: not flags & ~(_QUANTISED | _OPENCL_ONLY | _SERIALISED),
        "use a sum of 1 (quantised models), 2 (OpenCL only) and 8 (serialisation); 4 needs OpenGL",
    ),
    "serialization_dir": str,
    "model_token": str,  # needs no counterpart, since the cache knows a model by its content
}


def translate(given: Mapping[str, int | str]) -> dict[str, str]:
    """Returns litecl's options, as text, for the GPU delegate's parsed ones. It adds no defaults."""
    numbers = {key: value for key, value in given.items() if isinstance(value, int)}
    options = {}
    if order := _order(numbers):
        options["precision"] = ("fp32", "mixed", "fp16")[order.index(_PRECISION)]
        if order.index(_MEMORY) < order.index(_LATENCY):
            options["storage"] = "smallest"
    if "inference_preference" in numbers:
        options["tuning"] = "full" if numbers["inference_preference"] else "fast"
    if "max_delegated_partitions" in numbers:
        options["max_partitions"] = str(max(numbers["max_delegated_partitions"], 1))
    if "experimental_flags" in numbers:
        options["quantised"] = "on" if numbers["experimental_flags"] & _QUANTISED else "off"
    if "serialization_dir" in given:
        options["cache_dir"] = str(given["serialization_dir"])
    return options


def _order(numbers: Mapping[str, int]) -> list[int] | None:
    """Returns precision, latency and memory in order of priority, or None if no option ranks them."""
    if (loss := numbers.get("is_precision_loss_allowed", -1)) >= 0:
        first, second, third = _LATENCY if loss else _PRECISION, _AUTO, _AUTO
    elif numbers.keys() & _PRIORITIES:
        first, second, third = map(numbers.get, _PRIORITIES, (_PRECISION, _AUTO, _AUTO))
    else:
        return None
    named = [priority for priority in (first, second, third) if priority]
    if not first or (third and not second) or len(set(named)) < len(named):
        raise OptionError(
            f"inference_priority1 to 3 cannot be {first}, {second}, {third}: "
            "the first cannot be 0 (auto), only 0 may follow a 0, and no other may be repeated"
        )
    second = second or _SECOND_CHOICE[first]
    return [first, second, *_SECOND_CHOICE.keys() - {first, second}]
