"""Recognises a language model's signatures, and says what each of their inputs is given in a step.

A step is int32 values: its first position, and then its tokens.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from litecl.api.host import Host
from litecl.api.signature import Entry, Port
from litecl.ir import elementwise as ew
from litecl.ir import views
from litecl.ir.tensor import BOOL, INT32, Tensor, limits
from litecl.llm.outline import Outline, Signature

_log = logging.getLogger("litecl")

MAIN = "prefill_decode"
_IDS, _POSITIONS = ("tokens", "token_ids"), ("input_pos", "positions")
_MASKS, _PARAMETERS = ("mask", "attn_mask"), "param_tensor"
_EMBEDDERS = {
    "embeddings": "embedder",
    "per_layer_embeddings": "per_layer_embedder",
}  # by the input they feed
_HIDDEN = 0.7  # times the lowest number of a mask's type, which leaves room for a score


class Call(NamedTuple):
    """Names a signature of one of the file's models."""

    host: Host
    entry: Entry

    def port(self, names: tuple[str, ...]) -> Port | None:
        return next((x for x in self.entry.inputs if x.info.name in names), None)


class Stage:
    """Describes a signature that takes some tokens at once: `decode`, or one of those that prefill."""

    def __init__(self, call: Call, hosts: Mapping[str, Host], model: str) -> None:
        """Raises ValueError if it has an input that no step can fill."""
        self.call, self.name = call, call.entry.name
        positions, mask = call.port(_POSITIONS), call.port(_MASKS)
        if not (positions and positions.declared):
            raise ValueError(f"{model} is no language model: its signature {self.name} has no input_pos")
        self.length = positions.declared[-1]
        outputs = {x.info.name: x for x in call.entry.outputs}
        self.states = {
            x.info.name: (x, outputs[x.info.name]) for x in call.entry.inputs if x.info.name in outputs
        }
        self.logits = outputs.get("logits")
        self.keys = mask.declared[-1] if mask and mask.declared else None
        self.embedders: dict[str, Call] = {}
        for name in (x.info.name for x in call.entry.inputs):
            if name in _EMBEDDERS:
                self.embedders[name] = self._embedder(hosts.get(_EMBEDDERS[name]), name, model)
            elif name not in (*self.states, *_IDS, *_POSITIONS, *_MASKS, _PARAMETERS):
                raise ValueError(
                    f"litecl cannot drive {model}: it has no value for the input {name!r} of {self.name}"
                )

    def _embedder(self, host: Host | None, name: str, model: str) -> Call:
        for call in (Call(host, entry) for entry in host.entries.values()) if host else ():
            ids, entry = call.port(_IDS), call.entry
            if ids and ids.declared[-1:] == (self.length,) and len(entry.inputs) == len(entry.outputs) == 1:
                return call
        raise ValueError(f"{model} lacks the embedder that makes the {name} of its signature {self.name}")

    def inputs(self, step: Tensor, keys: int, embed: Callable[[Call, Tensor], Tensor]) -> dict[int, Tensor]:
        """Returns all inputs but the states, by their tensors' indices, for caches of `keys` positions."""
        first, ids = views.part(step, 0, 0, 1), views.part(step, 0, 1, step.size)
        positions = ew.add(views.positions((self.length,), 0), first) if self.length > 1 else first
        found = {}
        for port in self.call.entry.inputs:
            name, shape, dtype = port.info.name, port.declared, port.info.dtype
            if name in _IDS or name in _POSITIONS:
                value = ids if name in _IDS else positions
            elif name in _MASKS:
                shape = (*shape[:-1], keys)
                value = ew.less_equal(views.positions((keys,), 0), views.reshape(positions, (self.length, 1)))
                if dtype != BOOL:
                    value = ew.select(value, views.full((), 0, dtype), _HIDDEN * limits(dtype)[0])
                value = views.broadcast(value, shape)
            elif name == _PARAMETERS:
                end = ew.add(first, self.length)
                value = views.concat([first, end, end, views.full((shape[-1] - 3,), 0, INT32)], 0)
            elif call := self.embedders.get(name):
                [ids_port] = call.entry.inputs
                value = embed(call, views.reshape(ew.cast(ids, ids_port.info.dtype), ids_port.declared))
            else:
                continue
            found[port.index] = views.reshape(ew.cast(value, dtype), shape)
        return found


def outline_of(stages: Sequence[Stage], keys: int, is_positional: bool, state_bytes: list[int]) -> Outline:
    signatures, logits = [Signature(x.name, x.length) for x in stages if x.length <= keys], stages[0].logits
    assert logits
    return Outline(signatures, keys, is_positional, state_bytes, logits.declared[-1], logits.info.dtype)


def stages_of(hosts: Mapping[str, Host], model: str) -> list[Stage]:
    """Returns `decode`, and then the signatures that prefill, shortest first."""
    host = hosts[MAIN]
    if "decode" not in host.entries:
        names = ", ".join(filter(None, host.entries))
        others = f", only {names}" if names else ""
        raise ValueError(f"{model} is no language model: it has no signature called decode{others}")
    decode = Stage(Call(host, host.entries["decode"]), hosts, model)
    if not (decode.logits and decode.logits.declared and decode.states and decode.length == 1):
        raise ValueError(
            f"{model} is no language model: its decode does not turn one token and a cache into logits"
        )
    prefills = []
    for entry in host.entries.values():
        if entry.name.startswith("prefill"):
            try:
                prefills.append(Stage(Call(host, entry), hosts, model))
            except ValueError as reason:  # such as one that takes pictures
                _log.info("%s, so that signature is not used", reason)
    shapes = {name: port.declared for name, (port, _) in decode.states.items()}
    usable = (x for x in prefills if {name: port.declared for name, (port, _) in x.states.items()} == shapes)
    return [decode, *sorted((x for x in usable if x.length > 1), key=lambda x: x.length)]
