"""Lets the async client go through rows whose reading blocks."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


async def read_on_thread(rows: Iterator[T]) -> AsyncIterator[T]:
    while chunk := await asyncio.to_thread(tuple, islice(rows, 200)):
        for row in chunk:
            yield row
