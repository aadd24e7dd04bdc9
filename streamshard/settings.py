"""Every setting, with its default.

`streamshard.config` goes by these declarations. A float is a duration in seconds, and an int named `*_bytes`
is a size. A number must be positive, unless its default is 0 or its metadata has a `min`; it may have a
`max`. A field with `repr=False` may hold secrets.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Settings:
    brokers: str = "localhost:9092"
    kafka: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """librdkafka properties, for every client. All are text, but `oauth_cb` may be a function."""
    schema_registry: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Properties of Confluent's registry client, such as `url`."""

    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["text", "json"] = "text"

    create_topics: bool = True
    replication: int | None = field(default=None, metadata={"max": 32_767})
    """For the topics that we create. None takes three, or as many as the cluster has brokers for."""
    keep_input: float = field(default=7 * 86_400, metadata={"min": 0})
    """How old a processed message, or a dead letter that was dealt with, must be for regions to delete it."""
    erase_within: float = field(default=30 * 86_400, metadata={"min": 1})
    """How long the old bytes of an erased entity may stay in the app's topics and the local stores."""

    state_dir: str = ".streamshard"
    keep_files: float = field(default=3_600, metadata={"min": 0})
    """How long the store of a shard that left is kept."""
    skip_missing_input: bool = False
    """Go on when input was deleted before it was processed."""
    close_windows: bool = False
    """A backfill: no record is late, and once the sources have ended, every window closes."""

    max_format: int = field(default=2, metadata={"max": 2})
    """1 keeps an app in that stored format, so that the release before this one can still run it."""

    role: str = ""
    min_regions: int = 1
    standby: bool = False
    assignor: str = "cooperative-sticky"
    session_timeout: float = field(default=6, metadata={"min": 0.1, "max": 3_600})
    transaction_timeout: float = field(default=30, metadata={"min": 1})
    handoff_timeout: float = field(default=1, metadata={"min": 0})
    """How long a handoff waits for async operations and background tasks."""
    shard_backoff: float = 1
    """The first wait before a shard that failed starts again. It doubles, up to 30 times this."""
    restore_timeout: float = 60
    """How long a restore may make no progress."""
    snapshot_every: int = 1_000

    max_active: int = 100_000
    """Entities and workflows in memory."""
    active_bytes: int = 128 << 20
    """An estimate of their memory."""
    store_bytes: int = 128 << 20
    """RocksDB's block cache and write buffers, for all shards."""
    max_tasks: int = 10_000
    """Async operations and workflow steps in flight."""
    task_bytes: int = 128 << 20
    """An estimate of their memory: their messages, their entities or workflows, and their results."""

    slow_operation: float = 1
    hang_timeout: float = 120
    """A region that is stuck in one operation for this long exits."""
    restart_backoff: float = 10
    """Before a remembered entity that failed starts again."""
    remember_batch: int | None = None
    """Remembered entities that a shard restarts in each interval. None restarts them all at once."""
    remember_interval: float = 1

    http: str | None = None
    """HOST:PORT for the HTTP API, the dashboard, the probes and the metrics."""
    http_token: str | None = field(default=None, repr=False)
    """The bearer token. Any address but loopback needs one."""
    http_auth: bool = True
    """False lets such an address go without."""
    http_hosts: tuple[str, ...] = ()
    """Host names under which browsers and reverse proxies reach the port."""
    http_body_bytes: int = 1_000_000
    http_max_requests: int = 10_000
    """Requests in progress in one process. Further ones get 503."""
