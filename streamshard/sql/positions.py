"""How far each partition has been written, kept in the same database as the rows.

A transaction that writes a partition's rows first updates that partition's position, and goes on only if it
is still the owner. So rows and position move together, and a former owner writes nothing.
"""

from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, fields

import sqlalchemy as sa

from streamshard.errors import NeedsNewerCode, StreamshardError
from streamshard.wire.records import Partition

VERSION = 1


class Fenced(StreamshardError):
    """What a follower knows of its positions is out of date."""


@dataclass
class Position:
    topic: str
    partition: int
    topic_id: str
    shards: int
    era: str = ""
    epoch: int = 0
    """Of the owner's shard. Within an era, an earlier epoch cannot claim the position."""
    layout: str = ""
    """The fingerprint of the state's schema in the code that last wrote a mirror's rows."""
    next_offset: int | None = None
    """None while a mirror's partition has yet to be filled."""
    at_ms: int = 0
    """Every record from before this time has been written."""
    has_rows: bool = False
    owner: str = ""
    version: int = VERSION


class Positions:
    def __init__(self, table_name: str, schema: str | None) -> None:
        self._name = table_name
        self._table = table = sa.Table(
            "streamshard_positions",
            sa.MetaData(),
            sa.Column("table_name", sa.Text, primary_key=True),
            sa.Column("topic", sa.Text, primary_key=True),
            sa.Column("partition", sa.Integer, primary_key=True, autoincrement=False),
            sa.Column("topic_id", sa.Text, nullable=False),
            sa.Column("shards", sa.Integer, nullable=False),
            sa.Column("era", sa.Text, nullable=False),
            sa.Column("epoch", sa.BigInteger, nullable=False),
            sa.Column("layout", sa.Text, nullable=False),
            sa.Column("next_offset", sa.BigInteger),
            sa.Column("at_ms", sa.BigInteger, nullable=False),
            sa.Column("has_rows", sa.Boolean, nullable=False),
            sa.Column("owner", sa.Text, nullable=False),
            sa.Column("version", sa.Integer, nullable=False),
            schema=schema,
        )
        self._is_ours = table.c.table_name == table_name

    def create(self, connection: sa.Connection) -> None:
        self._table.create(connection, checkfirst=True)

    def read(self, connection: sa.Connection, *, lock: bool = False) -> dict[Partition, Position]:
        """With `lock`, it waits for the transactions that are writing, and holds off later ones."""
        table = self._table
        query = sa.select(*(table.c[field.name] for field in fields(Position))).where(self._is_ours)
        query = query.order_by(table.c.topic, table.c.partition)
        found = [Position(*row) for row in connection.execute(query.with_for_update() if lock else query)]
        if any(position.version > VERSION for position in found):
            raise NeedsNewerCode("A later release of streamshard has written this table. Upgrade this one.")
        return {(position.topic, position.partition): position for position in found}

    def put(self, connection: sa.Connection, positions: Collection[Position]) -> None:
        """Whoever their owners were."""
        table = self._table
        for position in positions:
            values = asdict(position)
            if not connection.execute(table.update().where(self._of([position])).values(values)).rowcount:
                connection.execute(table.insert().values(table_name=self._name, **values))

    def delete(self, connection: sa.Connection, positions: Collection[Position]) -> None:
        if positions:
            connection.execute(self._table.delete().where(self._of(positions)))

    def hold(self, connection: sa.Connection, positions: Collection[Position], owner: str) -> None:
        """Locks these positions, in the order that everyone uses. Raises `Fenced` unless they are ours."""
        table = self._table
        query = sa.select(table.c.owner).where(self._of(positions)).order_by(table.c.topic, table.c.partition)
        if connection.scalars(query.with_for_update()).all() != [owner] * len(positions):
            raise Fenced

    def advance(self, connection: sa.Connection, positions: Collection[Position]) -> None:
        """For those that are held."""
        table, names = self._table, ("next_offset", "at_ms", "has_rows", "layout")
        is_it = table.c.topic == sa.bindparam("its_topic"), table.c.partition == sa.bindparam("its_partition")
        connection.execute(
            table.update().where(self._is_ours, *is_it),
            [
                {"its_topic": p.topic, "its_partition": p.partition, **{n: getattr(p, n) for n in names}}
                for p in positions
            ],
        )

    def has_rows(self, connection: sa.Connection) -> bool:
        """Whether rows were written, and not all deleted again."""
        query = sa.select(1).where(self._is_ours, self._table.c.has_rows).limit(1)
        return connection.execute(query).first() is not None

    def note_no_rows(self, connection: sa.Connection) -> None:
        table = self._table
        connection.execute(table.update().where(self._is_ours, table.c.has_rows).values(has_rows=False))

    def _of(self, positions: Iterable[Position]) -> sa.ColumnElement[bool]:
        numbers: dict[str, list[int]] = {}
        for position in positions:
            numbers.setdefault(position.topic, []).append(position.partition)
        columns = self._table.c
        each = [sa.and_(columns.topic == topic, columns.partition.in_(ns)) for topic, ns in numbers.items()]
        return sa.and_(self._is_ours, sa.or_(sa.false(), *each))
