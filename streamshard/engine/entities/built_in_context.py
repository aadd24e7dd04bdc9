"""`self.ctx` of the entity types that streamshard itself adds to an app."""

from streamshard.engine.entities.context import Context
from streamshard.engine.environment import RECORD_OVERHEAD_BYTES
from streamshard.errors import TryLater
from streamshard.model.app import App


class BuiltInContext(Context):
    __slots__ = ()

    @property
    def app(self) -> App:
        return self._env.app

    @property
    def shard(self) -> int:
        return self._env.partition_for(self.key, self._env.app.shards)

    @property
    def wall_ms(self) -> int:
        return self._clock.wall_ms

    def require_format(self, what: str) -> None:
        if self._env.format < 2:
            raise TryLater(f"{what} wait until every region runs this release.")

    def tell(self, type_name: str, key: str, value: bytes) -> None:
        env, writes = self._env, self.writes
        partition = env.partition_for(key, env.app.shards)
        writes.records.append((env.topics.inbox(type_name), value, key.encode(), partition, None))
        writes.size += len(value) + RECORD_OVERHEAD_BYTES
