"""The disk cache: compiled kernels, tuning results and measured times. Whatever goes wrong in it is only a miss."""

import hashlib
import os
import time
import warnings
from contextlib import suppress
from pathlib import Path

from nnkit.errors import BackendWarning

LIMIT = 256 << 20
"""Bytes for each kind. Past it, the entries that were used longest ago go."""

_SUFFIX = ".entry"
_DIGEST_SIZE = 32
_BLOCK = 4096
_HOUR = 3600

_room: dict[Path, int] = {}
"""For each folder, the bytes that this process may add before it must look at the folder's size again."""

_warned: set[Path] = set()


class Cache:
    """Bytes by key, in the folder `root/kind`. Any number of threads and processes may share it.

    The key must cover all that the bytes depend on: source, target or device, and library versions. That is what lets
    upgrades and different machines share a folder.
    """

    def __init__(self, root: str | os.PathLike[str], kind: str, limit: int = LIMIT) -> None:
        self.folder = Path(root, kind)
        self.limit = limit

    def get(self, key: str) -> bytes | None:
        name = _name(key)
        path = os.path.join(self.folder, name)
        try:
            with open(path, "rb") as file:
                status = os.fstat(file.fileno())
                # Entries hold native code, so another user's are not to be trusted.
                if os.name == "posix" and status.st_uid not in (os.geteuid(), 0):
                    return None
                digest, data = file.read(_DIGEST_SIZE), file.read()
        except OSError:
            return None
        if digest != _digest(name, data):
            return None
        if time.time() - status.st_mtime > _HOUR:
            with suppress(OSError):
                os.utime(path)
        return data

    def put(self, key: str, data: bytes) -> None:
        """If the disk will not take it, warns once and carries on."""
        try:
            self._make_room(len(data) + _BLOCK)
            self._write(_name(key), data)
        except OSError as error:
            if self.folder not in _warned:
                _warned.add(self.folder)
                cure = "Set cache_dir to a folder that has room and that you may write to."
                message = f"cannot write to the cache in {self.folder} ({error.strerror}), so starts will be slow."
                warnings.warn(f"{message} {cure}", BackendWarning, stacklevel=2)

    def _write(self, name: str, data: bytes) -> None:
        for folder in (self.folder.parent, self.folder):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        # A draft that a kill leaves behind has the suffix of an entry, and so is evicted like one.
        draft = self.folder / f"draft-{os.urandom(8).hex()}{_SUFFIX}"
        try:
            with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(_digest(name, data) + data)
            with suppress(FileNotFoundError):  # someone has just emptied the cache
                os.replace(draft, self.folder / name)
        finally:
            draft.unlink(missing_ok=True)

    def _make_room(self, size: int) -> None:
        _room[self.folder] = room = _room.get(self.folder, 0) - size
        if room >= 0:
            return
        _room[self.folder] = slack = self.limit // 16
        entries = []
        for path in self.folder.glob(f"*{_SUFFIX}"):
            with suppress(FileNotFoundError):
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size + _BLOCK, path))
        for _, taken, path in sorted(entries, reverse=True):
            size += taken
            if size + slack > self.limit:
                path.unlink(missing_ok=True)


def _name(key: str) -> str:
    return hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest() + _SUFFIX


def _digest(name: str, data: bytes) -> bytes:
    """It covers the name, so that one entry can never pass for another."""
    return hashlib.sha256(name.encode() + data).digest()
