"""Fetches data files from other projects' wheels, without installing those."""

from __future__ import annotations

import hashlib
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from litecl.cache import store
from litecl.devtools.text import say
from litecl.errors import LiteclError

# One fixed wheel serves every machine and Python, since only data is read from it.
_PIP_DOWNLOAD = (
    *("-m", "pip", "download", "--no-deps", "--only-binary=:all:", "--no-input"),
    *("--disable-pip-version-check", "--retries=2"),
    *("--platform=manylinux2014_x86_64", "--python-version=3.11", "--implementation=cp", "--abi=cp311"),
)


@dataclass(frozen=True)
class Asset:
    requirement: str
    member: str
    sha256: str

    def fetch(self, cache_dir: Path | None, scratch: Path) -> Path:
        """Returns the file's path in the cache, or downloads it into `scratch` and any writable cache."""
        name = PurePosixPath(self.member).name
        cached = cache_dir and cache_dir / "demo" / name
        if cached and self._is_at(cached):
            return cached
        content = self._download()
        if cached:
            store.replace(cached, content)
        (scratch / name).write_bytes(content)
        return scratch / name

    def _matches(self, content: bytes) -> bool:
        return hashlib.sha256(content).hexdigest() == self.sha256

    def _is_at(self, path: Path) -> bool:
        try:
            return self._matches(path.read_bytes())
        except OSError:
            return False

    def _download(self) -> bytes:
        if sys.stderr.isatty():
            say(f"downloading {self.requirement} for {self.member}")
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, *_PIP_DOWNLOAD, "--dest", folder, self.requirement]
            pip = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
            if pip.returncode:
                raise LiteclError(f"could not download {self.requirement}: {_diagnosis(pip.stderr)}")
            try:
                with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
                    content = wheel.read(self.member)
            except (StopIteration, KeyError, zipfile.BadZipFile):
                raise LiteclError(f"the download of {self.requirement} holds no {self.member}") from None
        if not self._matches(content):
            raise LiteclError(f"{self.member} from {self.requirement} does not have the expected checksum")
        return content


# These are the files of `litecl demo`.
SEGMENTER = Asset(
    "mediapipe==0.10.14",
    "mediapipe/modules/selfie_segmentation/selfie_segmentation.tflite",
    "9ee168ec7c8f2a16c56fe8e1cfbc514974cbbb7e434051b455635f1bd1462f5c",
)
PORTRAIT = Asset(
    "scikit-image==0.24.0",
    "skimage/data/astronaut.png",
    "88431cd9653ccd539741b555fb0a46b61558b301d4110412b5bc28b5e3ea6cb5",
)


def _diagnosis(log: str) -> str:
    if "No module named pip" in log:
        return f"this Python has no pip; add it with `{sys.executable} -m ensurepip` or `uv pip install pip`"
    last = log.strip().rpartition("\n")[2].removeprefix("ERROR: ")
    return f"check the network and pip's index settings (pip said: {last})"
