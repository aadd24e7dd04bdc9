"""Avro's primitives. A reader takes bytes and a position, and returns a value and the next position.

Reading past the end raises IndexError, or leaves a position past the end for `check_end` to find.
"""

import struct
from datetime import UTC, datetime, timedelta

from streamshard.codec.types.faults import Fault, show

MIN_INT = -(2**63)
MAX_INT = 2**63 - 1
MARKER = b"\xc3\x01"
PREFIX_SIZE = 10
FLOAT = struct.Struct("<f")
DOUBLE = struct.Struct("<d")

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_from_seconds = datetime.fromtimestamp

ONE_BYTE_LONGS = [(n >> 1) ^ -(n & 1) for n in range(128)]

_CONTINUED = [bytes((n & 127 | 128, n >> 7 | 128)) for n in range(16384)]
_LAST = [bytes((n,) if n < 128 else (n & 127 | 128, n >> 7)) for n in range(16384)]

SMALL_LONGS = _LAST[::2] + _LAST[::-2]
"""The encodings of -8,192 to 8,191, each at that index."""


def out_of_range(value: int) -> Fault:
    return Fault(f"{show(value)} does not fit in 64 bits; use Decimal for larger numbers")


def long_bytes(value: int) -> bytes:
    """Encodes 14 bits at a time, by table."""
    n = value + value if value >= 0 else ~(value + value)
    if n < 0x4000:
        return _LAST[n]
    if n < 0x10000000:
        return _CONTINUED[n & 16383] + _LAST[n >> 14]
    head = _CONTINUED[n & 16383] + _CONTINUED[n >> 14 & 16383]
    n >>= 28
    if n < 0x4000:
        return head + _LAST[n]
    if n < 0x10000000:
        return head + _CONTINUED[n & 16383] + _LAST[n >> 14]
    if n >> 36:
        raise out_of_range(value)
    return head + _CONTINUED[n & 16383] + _CONTINUED[n >> 14 & 16383] + _LAST[n >> 28]


def read_long(data: bytes, at: int) -> tuple[int, int]:
    byte = data[at]
    n = byte & 127
    shift = 7
    while byte > 127:
        at += 1
        byte = data[at]
        if shift == 63 and byte > 1:
            raise Fault("a number is longer than 64 bits")
        n |= (byte & 127) << shift
        shift += 7
    return (n >> 1) ^ -(n & 1), at + 1


def time_bytes(value: datetime) -> bytes:
    """Microseconds since 1970. They take eight bytes from 1979 to 3111, so those years are spelled out."""
    n = 2 * ((value - _EPOCH) // _MICROSECOND)
    if not 0x2000000000000 <= n < 0x100000000000000:
        return long_bytes(n >> 1)
    low, high = n & 0xFFFFFFF, n >> 28
    return _CONTINUED[low & 16383] + _CONTINUED[low >> 14] + _CONTINUED[high & 16383] + _LAST[high >> 14]


def read_time(data: bytes, at: int) -> tuple[datetime, int]:
    try:
        a, b, c, d, e, f, g, h = data[at : at + 8]
    except ValueError:
        pass
    else:
        if a & b & c & d & e & f & g > 127 and h < 15 and not a & 1:
            # Until 2103 a float holds the seconds to a quarter of a microsecond. The constants take
            # away each byte's continuation bit.
            low, high = a + b * 128 + c * 16384 + d * 2097152, e + f * 128 + g * 16384 + h * 2097152
            return _from_seconds(((high - 2113664) * 268435456.0 + (low - 270549120)) / 2e6, UTC), at + 8
    micros, at = read_long(data, at)
    return _EPOCH + _MICROSECOND * micros, at


def read_size(data: bytes, at: int) -> tuple[int, int]:
    size, at = read_long(data, at)
    if not 0 <= size <= len(data) - at:
        raise Fault(f"the data is truncated, or a length of {size} is wrong")
    return size, at


def read_count(data: bytes, at: int) -> tuple[int, int]:
    """The number of items in an array's or a map's next block. Each of ours takes a byte at least."""
    if not data[at]:
        return 0, at + 1
    count, at = read_long(data, at)
    if count < 0:
        count = -count
        _, at = read_size(data, at)
    if not 0 < count <= len(data) - at:
        raise Fault(f"the data is truncated, or a count of {count} is wrong")
    return count, at


def read_bytes(data: bytes, at: int) -> tuple[bytes, int]:
    size, at = read_size(data, at)
    return data[at : at + size], at + size


def read_text(data: bytes, at: int) -> tuple[str, int]:
    size, at = read_size(data, at)
    return data[at : at + size].decode(), at + size


def read_double(data: bytes, at: int) -> tuple[float, int]:
    if at + 8 > len(data):
        raise IndexError
    return DOUBLE.unpack_from(data, at)[0], at + 8


def read_bool(data: bytes, at: int) -> tuple[bool, int]:
    if data[at] > 1:
        raise Fault(f"{data[at]} is not a boolean")
    return data[at] == 1, at + 1


def read_index(data: bytes, at: int, count: int) -> tuple[int, int]:
    index, at = read_long(data, at)
    if not 0 <= index < count:
        raise no_such_choice(index)
    return index, at


def no_such_choice(index: int) -> Fault:
    return Fault(f"the schema has no enum member or union branch number {index}")


def check_end(data: bytes, at: int) -> None:
    if at > len(data):
        raise IndexError
    if at < len(data):
        raise Fault(f"there are trailing bytes ({len(data) - at})")
