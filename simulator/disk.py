"""A region's disk: it outlives its processes, and it can fail, lose writes, or be swapped for an old copy."""

from collections.abc import Callable
from random import Random

from streamshard.store.protocol import Writes
from streamshard.testing.store import MemoryStore, MemoryStores

Contents = dict[bytes, bytes]
Undo = dict[bytes, bytes | None]


class Disk:
    def __init__(self) -> None:
        self.stores = MemoryStores()
        self.unflushed: dict[int, list[Undo]] = {}
        """For each shard, how to take back each write since its last flush."""
        self._backup: dict[int, Contents] | None = None

    def lose_unflushed(self, random: Random) -> bool:
        """As in a power cut. Says whether anything was lost."""
        is_lost = False
        for shard, undos in self.unflushed.items():
            contents = self.stores.contents[shard]
            for undo in reversed(undos[random.randint(0, len(undos)) :]):
                is_lost = True
                for key, value in undo.items():
                    contents.pop(key, None) if value is None else contents.update({key: value})
        self.unflushed.clear()
        return is_lost

    def back_up(self) -> None:
        self._backup = {shard: dict(contents) for shard, contents in self.stores.contents.items()}

    def restore_backup(self) -> bool:
        if not self._backup:
            return False
        self.stores.contents = {shard: dict(contents) for shard, contents in self._backup.items()}
        self.unflushed.clear()
        return True

    def wipe(self) -> None:
        self.stores.contents = {}
        self.unflushed.clear()


class Mount:
    """One process's `Stores`. `point` is told of each step, and may fail it, pause it or kill the process."""

    def __init__(
        self, disk: Disk, point: Callable[[str], None], witness: Callable[[int, bytes, bytes], None]
    ) -> None:
        self.disk = disk
        self.point = point
        self.witness = witness
        self.opened: set[int] = set()

    def open(self, shard: int) -> "MountedStore":
        self.point("before store.open")
        self._require_closed(shard)
        self.opened.add(shard)
        return MountedStore(self, shard, self.disk.stores.open(shard))

    def remove(self, shard: int) -> None:
        self.point("before store.remove")
        self._require_closed(shard)
        self.disk.stores.remove(shard)
        self.disk.unflushed.pop(shard, None)

    def shards(self) -> list[int]:
        return self.disk.stores.shards()

    def _require_closed(self, shard: int) -> None:
        if shard in self.opened:
            raise AssertionError(f"The store of shard {shard} is open, so RocksDB would hold its lock.")


class MountedStore:
    def __init__(self, mount: Mount, shard: int, store: MemoryStore) -> None:
        self._mount = mount
        self._shard = shard
        self._store = store
        self._is_closed = False

    def get(self, key: bytes, /) -> bytes | None:
        self._mount.point("before store.get")
        return self._store.get(key)

    def scan(self, start: bytes, stop: bytes, limit: int, reverse: bool = False) -> list[tuple[bytes, bytes]]:
        self._mount.point("before store.scan")
        return self._store.scan(start, stop, limit, reverse)

    def write(self, writes: Writes) -> None:
        mount, get = self._mount, self._store.get
        mount.point("before store.write")
        changes = {prefix + key: value for prefix, each in writes for key, value in each.items()}
        undo = {key: get(key) for key in changes}
        self._store.write([(b"", changes)])
        mount.disk.unflushed.setdefault(self._shard, []).append(undo)
        for key, value in changes.items():
            if value is not None:
                mount.witness(self._shard, key, value)
        mount.point("after store.write")

    def flush(self) -> None:
        self._mount.point("before store.flush")
        self._store.flush()
        self._mount.disk.unflushed.pop(self._shard, None)

    def purge(self, age_s: float) -> None:
        self.flush()

    def close(self) -> None:
        if not self._is_closed:
            self._mount.point("closing a store")
            self._is_closed = True
            self._store.close()
            self._mount.opened.remove(self._shard)
            self._mount.disk.unflushed.pop(self._shard, None)
