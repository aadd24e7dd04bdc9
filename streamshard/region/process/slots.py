"""A region's place in a state directory: its identity and its stores.

    <state_dir>/<app>/[<role>.]slot-<n>/{lock, identity.json, stores/}

A slot is held by a lock that the system releases when its last holder dies, so none is ever stale.
"""

import itertools
import logging
import os
import re
import secrets
import sys
import weakref
from pathlib import Path
from typing import Self, TypeAlias

import msgspec

from streamshard.errors import ConfigurationError

log = logging.getLogger("streamshard.region")

StateDir: TypeAlias = str | os.PathLike[str]

_VERSION = 1
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
_SLOT = re.compile(r"(?:(?P<role>[A-Za-z0-9_-]+)\.)?slot-(?P<number>0|[1-9][0-9]*)")


class SlotInUse(ConfigurationError):
    """Another process holds the slot."""


class _Identity(msgspec.Struct):
    version: int
    name: str = ""


class Slot:
    """It owns `lock_fd`. A child process that is given the descriptor holds the slot too."""

    def __init__(self, name: str, number: int, directory: Path, lock_fd: int) -> None:
        self.name = name
        self.number = number
        self.directory = directory
        """Where the region keeps its stores."""
        self.lock_fd = lock_fd
        os.set_inheritable(lock_fd, False)
        _held.add(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self in _held:
            _held.discard(self)
            os.close(self.lock_fd)


def claim(state_dir: StateDir, app_name: str, role: str = "") -> Slot:
    """The first slot that is free, which is made if need be."""
    numbers = itertools.count()
    while True:
        try:
            return claim_number(state_dir, app_name, role, next(numbers))
        except SlotInUse:
            continue


def claim_number(state_dir: StateDir, app_name: str, role: str, number: int) -> Slot:
    """Raises `SlotInUse` at once if it is held."""
    home = Path(state_dir).absolute() / app_name / (f"{role}.slot-{number}" if role else f"slot-{number}")
    try:
        (home / "stores").mkdir(parents=True, exist_ok=True)
        lock_fd = os.open(home / "lock", os.O_RDWR | os.O_CREAT, 0o666)
        try:
            if not _try_lock(lock_fd):
                raise SlotInUse(f"A running region holds {home}. Stop it first.")
            return Slot(_name(home / "identity.json", number), number, home / "stores", lock_fd)
        except BaseException:
            os.close(lock_fd)
            raise
    except OSError as error:
        raise _unusable(state_dir, error) from None


def existing(state_dir: StateDir, app_name: str) -> list[tuple[str, int]]:
    """The role and the number of each slot, held or not."""
    try:
        names = os.listdir(Path(state_dir) / app_name)
    except FileNotFoundError:
        return []
    except OSError as error:
        raise _unusable(state_dir, error) from None
    return sorted(
        (found["role"] or "", int(found["number"])) for found in map(_SLOT.fullmatch, names) if found
    )


def _unusable(state_dir: StateDir, error: OSError) -> ConfigurationError:
    return ConfigurationError(
        f"The state directory {state_dir} cannot be used: {error.strerror}. "
        "Give --state-dir a directory on a local disk that this user may write to."
    )


def _name(path: Path, number: int) -> str:
    try:
        stored = msgspec.json.decode(path.read_bytes(), type=_Identity)
    except FileNotFoundError:
        return _new_name(path, number)
    except (msgspec.DecodeError, UnicodeDecodeError):
        stored = _Identity(_VERSION)
    if stored.version > _VERSION:
        raise ConfigurationError(
            f"{path} is in format {stored.version}; this release reads {_VERSION}. "
            "Upgrade streamshard, or use another --state-dir."
        )
    if _NAME.fullmatch(stored.name):
        return stored.name
    # No guarantee rests on the name: under a new one, the region only waits out the old one's session.
    log.warning("%s is damaged, so this region takes a new identity.", path)
    return _new_name(path, number)


def _new_name(path: Path, number: int) -> str:
    name, draft = f"r{number}-{secrets.token_hex(5)}", path.with_suffix(".new")
    with draft.open("wb") as file:
        file.write(msgspec.json.encode(_Identity(_VERSION, name)) + b"\n")
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    return name


_held: weakref.WeakSet[Slot] = weakref.WeakSet()

if sys.platform == "win32":
    import msvcrt

    def _try_lock(fd: int) -> bool:
        try:
            msvcrt.locking(fd, msvcrt.LK_NBLCK, 1)
        except PermissionError:
            return False
        return True

else:
    import fcntl

    def _try_lock(fd: int) -> bool:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def _let_go() -> None:
        for slot in list(_held):
            slot.close()

    # A process pool that an app forks could outlive its region, and would keep the slot from its successor.
    os.register_at_fork(after_in_child=_let_go)
