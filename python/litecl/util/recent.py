"""Keeps the values of the keys that were used last."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Recent(Generic[K, V]):
    """Makes each value once. While one thread makes a value, others can get or make other ones."""

    def __init__(self, room: int, size: Callable[[V], int] = lambda _: 1) -> None:
        """It drops the oldest values while their sizes add up to more than `room`."""
        self._room, self._size = room, size
        self._lock = threading.RLock()  # garbage collection may run a finaliser while it is held
        self._making: dict[K, threading.RLock] = {}
        self._values: OrderedDict[K, V] = OrderedDict()
        self._sizes: dict[K, int] = {}

    def get(self, key: K, make: Callable[[K], V]) -> V:
        try:
            self._values.move_to_end(key)
            return self._values[key]
        except KeyError:
            pass
        with self._making.setdefault(key, threading.RLock()):
            try:
                with self._lock:
                    if key in self._values:
                        return self._values[key]
                self._add(key, value := make(key))
                return value
            finally:
                self._making.pop(key, None)

    def _add(self, key: K, value: V) -> None:
        with self._lock:
            self._sizes[key], self._values[key] = self._size(value), value
            excess = sum(self._sizes.values()) - self._room
            while excess > 0 and len(self._values) > 1:
                excess -= self._sizes.pop(self._values.popitem(last=False)[0])
