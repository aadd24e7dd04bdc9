"""Parquet files, through pyarrow. Only the columns that are needed are read."""

import importlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from streamshard.errors import ConfigurationError, InvalidData, StreamshardError
from streamshard.files.records import Record, Records
from streamshard.files.source import Source

MAGIC = b"PAR1"
_BATCH_ROWS = 256


def open_parquet(source: Source) -> Records:
    with _opened(source) as (_, file):
        return Records("Parquet", "record", file.schema_arrow.names, partial(_read, source))


def _read(source: Source, columns: Sequence[str]) -> Iterator[Record]:
    number = 0
    with _opened(source) as (arrow, file):
        for batch in file.iter_batches(_BATCH_ROWS, columns=list(dict.fromkeys(columns)), use_threads=False):
            lists = [_values(arrow, column) for column in batch.columns]
            names = batch.schema.names
            for cells in zip(*lists, strict=True):
                number += 1
                yield number, dict(zip(names, cells, strict=True)), None


def _values(arrow: Any, column: Any) -> list[Any]:
    # Python's times end at microseconds, and pandas writes nanoseconds.
    if arrow.types.is_timestamp(column.type):
        column = column.cast(arrow.timestamp("us", column.type.tz), safe=False)
    values: list[Any] = column.to_pylist()
    if arrow.types.is_map(column.type):
        return [None if pairs is None else dict(pairs) for pairs in values]
    return values


@contextmanager
def _opened(source: Source) -> Iterator[tuple[Any, Any]]:
    try:
        arrow = importlib.import_module("pyarrow")
        parquet = importlib.import_module("pyarrow.parquet")
    except ImportError:
        raise ConfigurationError(
            f"{source.name} is Parquet, which needs an extra: pip install 'streamshard[parquet]'"
        ) from None
    with source.open() as stream:
        try:
            yield (
                arrow,
                parquet.ParquetFile(
                    stream, buffer_size=256 * 1024, pre_buffer=False, page_checksum_verification=True
                ),
            )
        except StreamshardError:
            raise
        except (arrow.ArrowException, OSError, ValueError, OverflowError) as error:
            raise InvalidData(
                f"{source.name} cannot be read as Parquet, and may be cut off: {str(error)[:200]!r}."
            ) from None
