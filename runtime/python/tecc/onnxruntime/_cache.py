"""What sessions keep between processes. An entry is a folder, which appears whole or not at all."""

import fcntl
import hashlib
import json
import os
import re
import shutil
import stat
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from tecc._errors import Error

T = TypeVar("T")

MOST_BYTES = 20_000_000_000
# $TECC_CACHE is read as tecc-compile reads it.
_ON, _OFF = ("", "1", "on", "yes", "true"), ("0", "off", "no", "false", "none")
_KEY = re.compile("[0-9a-f]{64}")
_UNREADABLE = (OSError, ValueError, Error)


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _folder() -> Path | None:
    setting = os.environ.get("TECC_CACHE", "")
    if setting.lower() in _OFF:
        return None
    if setting.lower() not in _ON:
        return Path(setting).expanduser().absolute() / "sessions"
    caches = Path(os.environ.get("XDG_CACHE_HOME", ""))
    if not caches.is_absolute():
        caches = Path(os.environ.get("HOME", ""), ".cache")
    return caches / "tecc/sessions" if caches.is_absolute() else None


def _check_private(*paths: Path) -> None:
    """Entries become code, so nobody but the user and root may have had a say in them."""
    for path in paths:
        status = path.stat()
        if status.st_uid not in (0, os.geteuid()) or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise PermissionError(f"other users can write to {path}")


def _check_folder(folder: Path) -> None:
    _check_private(folder)
    if not folder.parent.stat().st_mode & stat.S_ISVTX:  # or else others could swap the folder
        _check_private(folder.parent)


def _open(entry: Path, load: Callable[[Path], T]) -> T:
    _check_folder(entry.parent)
    _check_private(entry, *entry.iterdir())
    loaded = load(entry)
    with suppress(OSError):  # the cache may be read-only
        os.utime(entry)
    return loaded


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The system lets go of the lock when its process dies."""
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # which a forked child's copy would otherwise keep


def _store(entry: Path, make: Callable[[Path], None]) -> None:
    """The caller holds the lock, so any other draft is that of a process that was killed."""
    for stale in [entry, *entry.parent.glob(f"{entry.name}.draft-*")]:
        shutil.rmtree(stale, ignore_errors=True)
    draft = Path(tempfile.mkdtemp(prefix=f"{entry.name}.draft-", dir=entry.parent))
    try:
        make(draft)
        for path in draft.iterdir():
            path.chmod(path.stat().st_mode & 0o755)
            with path.open("rb") as file:
                os.fsync(file.fileno())
        draft.chmod(0o755)
        draft.rename(entry)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _trim(folder: Path) -> None:
    """Removes the entries that went unused longest, but never the latest."""
    with suppress(OSError):  # another process may be removing the same ones
        entries = [path for path in folder.iterdir() if _KEY.fullmatch(path.name)]
        entries.sort(key=lambda entry: entry.stat().st_mtime_ns, reverse=True)
        total = 0
        for entry in entries:
            total += sum(path.stat().st_size for path in entry.iterdir())
            if total > MOST_BYTES and entry != entries[0]:
                shutil.rmtree(entry)
                entry.with_suffix(".lock").unlink(missing_ok=True)


def _is_writable(folder: Path) -> bool:
    try:
        folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        folder.mkdir(0o700, exist_ok=True)  # the libraries hold the weights
        _check_folder(folder)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        warnings.warn(f"tecc cannot keep this model in {folder}: {error}", stacklevel=2)
        return False
    return True


def cached(key: str, make: Callable[[Path], None], load: Callable[[Path], T]) -> T:
    """Loads the entry `key`. If it is missing or damaged, `make` first fills an empty folder."""
    if folder := _folder():
        entry = folder / key
        with suppress(*_UNREADABLE):
            return _open(entry, load)
        if _is_writable(folder):
            with _locked(entry.with_suffix(".lock")):
                with suppress(*_UNREADABLE):  # another process may have made it meanwhile
                    return _open(entry, load)
                _store(entry, make)
                loaded = _open(entry, load)
            _trim(folder)
            return loaded
    with tempfile.TemporaryDirectory(prefix="tecc-") as scratch:
        make(Path(scratch))
        return load(Path(scratch))
