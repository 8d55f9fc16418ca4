"""Reads and writes the cache's files. One that is lost, torn or unwritable only costs a rebuild."""

from __future__ import annotations

import contextlib
import hashlib
import logging
import os
import re
import stat
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal, get_args

_log = logging.getLogger("litecl")

Kind = Literal["programs", "plans"]

MOST_BYTES = 1 << 30  # of all entries together
_DIGEST_BYTES = 32
_ENTRY = re.compile(r"[0-9a-f]{64}\.bin")
_PARTIAL = re.compile(r"[0-9a-f]{16}\.partial")
_ABANDONED_SECONDS = 3600
_watchers: dict[object, list[OSError]] = {}


@contextlib.contextmanager
def failed_writes() -> Iterator[list[OSError]]:
    """Collects the errors of the writes that fail in this context, which are otherwise only logged."""
    token = object()
    try:
        yield _watchers.setdefault(token, [])
    finally:
        del _watchers[token]


def entry(cache_dir: Path, kind: Kind, key: str) -> Path:
    return cache_dir / kind / f"{hashlib.sha256(key.encode()).hexdigest()}.bin"


def read(path: Path) -> bytes | None:
    try:
        with path.open("rb") as file:
            facts = os.fstat(file.fileno())
            # An entry is code for a device that may be the CPU, so it must be nobody else's.
            if facts.st_uid not in (0, os.geteuid()) or facts.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
                _log.info("ignoring %s, which another user may have written", path)
                return None
            digest, payload = file.read(_DIGEST_BYTES), file.read()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # the least recently used go first
    return payload if _digest(path, payload) == digest else None  # drivers crash on torn binaries


def write(path: Path, payload: bytes) -> None:
    write_all({path: payload})


def write_all(payloads: Mapping[Path, bytes]) -> None:
    """Writes entries of one cache, and then trims it."""
    for path, payload in payloads.items():
        if _DIGEST_BYTES + len(payload) <= MOST_BYTES:
            replace(path, _digest(path, payload) + payload)
    _trim(next(iter(payloads)).parent.parent)


def _digest(path: Path, payload: bytes) -> bytes:
    """Hashes the name with the payload, so that an entry is valid only under its own key."""
    return hashlib.sha256(path.name.encode() + payload).digest()


def _trim(cache_dir: Path) -> None:
    """Deletes the least recently used entries past the size limit. It leaves alone the user's own files."""
    entries = []
    for file in (file for kind in get_args(Kind) for file in _listing(cache_dir / kind)):
        with contextlib.suppress(OSError):  # another process may be trimming too
            facts = file.stat()
            if _ENTRY.fullmatch(file.name):
                entries.append((facts.st_mtime_ns, facts.st_size, file.path))
            elif _PARTIAL.fullmatch(file.name) and facts.st_mtime < time.time() - _ABANDONED_SECONDS:
                Path(file).unlink()
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > MOST_BYTES:
            with contextlib.suppress(OSError):
                Path(path).unlink()


def _listing(folder: Path) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []


def replace(path: Path, content: bytes) -> None:
    """Writes a file atomically: readers see the old content or the new, never a part."""
    partial = path.with_name(f"{os.urandom(8).hex()}.partial")
    try:
        path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        partial.touch(mode=0o600, exist_ok=False)
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:
        _log.info("cannot write to the cache: %s", error)
        for failures in _watchers.values():
            failures.append(error)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
