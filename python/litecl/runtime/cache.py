"""A folder of files that may be lost, torn or unwritable at the price of a rebuild."""

from __future__ import annotations

import contextlib
import hashlib
import logging
import tempfile
from pathlib import Path

_log = logging.getLogger("litecl")
_DIGEST_BYTES = 32


def read(path: Path) -> bytes | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    digest, payload = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    return payload if hashlib.sha256(payload).digest() == digest else None  # drivers crash on torn binaries


def write(path: Path, payload: bytes) -> None:
    replace(path, hashlib.sha256(payload).digest() + payload)


def replace(path: Path, content: bytes) -> None:
    """Readers see the old file or the new one, never a part."""
    partial = None
    try:
        path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".partial", delete=False) as file:
            partial = Path(file.name)
            file.write(content)
        partial.replace(path)
    except OSError as error:
        _log.info("cannot write to the cache: %s", error)
    finally:
        with contextlib.suppress(OSError):
            if partial:
                partial.unlink(missing_ok=True)
