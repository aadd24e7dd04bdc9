"""Stores in RocksDB: one database for each shard, all within one budget of memory and open files.

There is no write-ahead log. Kafka is the log, and a store that loses its latest writes replays them.
"""

import contextlib
import shutil
from collections.abc import Callable
from pathlib import Path

import rocksdict

from streamshard.errors import StoreError
from streamshard.store import open_files
from streamshard.store.protocol import TABLES, Writes

_PREFIX = "shard-"
_MOST_BUFFER_BYTES = 16 << 20


class RocksStore:
    """rocksdict raises bare `Exception`s."""

    def __init__(self, path: Path, options: rocksdict.Options) -> None:
        self._path = path
        self._writing = rocksdict.WriteOptions()
        self._writing.disable_wal = True  # type: ignore[assignment,method-assign]
        try:
            path.mkdir(parents=True, exist_ok=True)
            # Without the column family's options, a database that exists gets a block cache of its own.
            self._db = rocksdict.Rdict(str(path), options, column_families={"default": options})
        except Exception as error:
            raise self._failure("opened", error) from None
        self._get: Callable[[bytes], bytes | None] = self._db.get

    def get(self, key: bytes, /) -> bytes | None:
        try:
            return self._get(key)
        except Exception as error:
            raise self._failure("read", error) from None

    def scan(self, start: bytes, stop: bytes, limit: int, reverse: bool = False) -> list[tuple[bytes, bytes]]:
        found: list[tuple[bytes, bytes]] = []
        # The bound keeps the iterator from wading through deleted keys beyond it.
        bounded = rocksdict.ReadOptions()
        bounded.set_iterate_upper_bound(stop)
        cursor = None
        try:
            cursor = self._db.iter(bounded)
            cursor.seek(start)
            # rocksdict ignores a lower bound, so a scan backwards ends at the first key that is in range.
            last_key = cursor.key() if reverse and cursor.valid() else None
            if last_key is not None:
                cursor.seek_to_last()
            while limit and cursor.valid():
                found.append((key := cursor.key(), cursor.value()))
                if not (limit := limit - 1) or key == last_key:
                    break
                cursor.prev() if reverse else cursor.next()
            cursor.status()
        except Exception as error:
            raise self._failure("read", error) from None
        finally:
            # An iterator that a traceback keeps alive would keep the database locked.
            del cursor
        return found

    def write(self, writes: Writes) -> None:
        batch = rocksdict.WriteBatch(raw_mode=True)
        put = batch.put
        try:
            for prefix, changes in writes:
                for key, value in changes.items():
                    if value is None:
                        batch.delete(prefix + key)
                    else:
                        put(prefix + key, value)
            self._db.write(batch, self._writing)
        except Exception as error:
            raise self._failure("written", error) from None

    def flush(self) -> None:
        try:
            self._db.flush(False)
        except Exception as error:
            raise self._failure("written", error) from None

    def purge(self, age_s: float) -> None:
        seconds = str(max(int(age_s), 1))
        try:
            self._db.set_options({"ttl": seconds, "periodic_compaction_seconds": seconds})
        except Exception as error:
            raise self._failure("written", error) from None
        self.flush()

    def close(self) -> None:
        with contextlib.suppress(Exception):
            self._db.close()

    def _failure(self, verb: str, error: Exception) -> StoreError:
        return StoreError(f"The store {self._path} could not be {verb}: {error}")


class RocksStores:
    def __init__(self, directory: Path, budget_bytes: int, most_open: int = 1) -> None:
        self._directory = directory
        self._options = _options(budget_bytes, most_open)

    def path(self, shard: int) -> Path:
        return self._directory / ("tables" if shard == TABLES else f"{_PREFIX}{shard}")

    def open(self, shard: int) -> RocksStore:
        return RocksStore(self.path(shard), self._options)

    def remove(self, shard: int) -> None:
        # Renamed first, so that a crash on the way leaves no store with some of its files missing.
        path, doomed = self.path(shard), self._directory / f"removed-{shard}"
        try:
            shutil.rmtree(doomed, ignore_errors=True)
            if path.exists():
                path.rename(doomed)
                shutil.rmtree(doomed) if doomed.is_dir() else doomed.unlink()
        except OSError as error:
            raise StoreError(f"The store {path} could not be removed: {error}") from None

    def shards(self) -> list[int]:
        names = (path.name.removeprefix(_PREFIX) for path in self._directory.glob(f"{_PREFIX}*"))
        return sorted(int(name) for name in names if name.isdecimal())


def _options(budget_bytes: int, most_open: int) -> rocksdict.Options:
    table = rocksdict.BlockBasedOptions()
    table.set_block_cache(rocksdict.Cache(budget_bytes // 2))
    table.set_bloom_filter(10, False)
    table.set_cache_index_and_filter_blocks(True)
    table.set_pin_l0_filter_and_index_blocks_in_cache(True)
    options = rocksdict.Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_block_based_table_factory(table)
    options.set_write_buffer_manager(rocksdict.WriteBufferManager(budget_bytes // 2, False))
    buffer_bytes = max(min(budget_bytes // 8, _MOST_BUFFER_BYTES), 1 << 16)
    options.set_write_buffer_size(buffer_bytes)
    # Even an empty buffer has a block and a filter. Were those over the budget, each write would flush.
    empty_bytes = budget_bytes // 16 // most_open
    options.set_arena_block_size(max(min(empty_bytes, 1 << 16), 1 << 12))
    options.set_memtable_whole_key_filtering(True)
    options.set_memtable_prefix_bloom_ratio(min(empty_bytes / buffer_bytes, 0.01))
    options.set_compression_type(rocksdict.DBCompressionType.lz4())
    # RocksDB takes ten off for its other files, and rounds the rest up for each part of its cache.
    options.set_max_open_files(open_files.tables_for_each(most_open) + 10)
    options.set_table_cache_num_shard_bits(0)
    # A manifest names the first and the last key of every file that it has known, so none is added to.
    options.set_max_manifest_file_size(1)
    options.set_keep_log_file_num(2)
    options.set_stats_dump_period_sec(0)
    return options
