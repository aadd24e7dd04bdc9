"""What a shard says of itself beside its offset on the shards topic, where anyone can read it cheaply."""

import msgspec


class ShardNote(msgspec.Struct, omit_defaults=True):
    version: int
    epoch: int
    region: str
    busy: bool = False
    """Work is ready, running or waiting for a retry."""
    next_due_ms: int | None = None
    entities: int = 0
    dead_letters: int = 0
    """Since the app was created."""
    kept_workflows: int = 0
    suspended_workflows: int = 0
    pauses: int = 0
    """How many of the catalog's pause entries it runs under."""

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def decode(cls, note: str) -> "ShardNote | None":
        try:
            return msgspec.json.decode(note, type=cls)
        except msgspec.DecodeError:
            return None
