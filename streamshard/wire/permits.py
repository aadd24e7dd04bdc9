"""The message by which a limit lets one attempt start. It goes to the topic of the entity or the run."""

import msgspec

PREFIX = b'{"op":"$permit",'


class Grant(msgspec.Struct, frozen=True):
    limit: str
    number: int
    """No other grant of the limit has it."""
    session: str
    """The start of the shard that may use it. Any other gives it back."""
    owner: str
    """The stored key of the entity or the run."""
    step: str
    """Empty for an entity's operation."""
    start_ms: int
    """The attempt must not start earlier."""
    wait_ms: int
    """How far off that was, which bounds the wait of a region whose clock is behind."""


class _Message(msgspec.Struct):
    op: str
    args: Grant


_DECODER = msgspec.json.Decoder(_Message)


def encode(grant: Grant) -> bytes:
    return msgspec.json.encode(_Message("$permit", grant))


def decode(value: bytes) -> Grant | None:
    try:
        return _DECODER.decode(value).args
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
