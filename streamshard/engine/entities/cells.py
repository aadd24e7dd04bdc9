"""Loads entities into memory and writes their state back."""

from collections.abc import Callable
from typing import Any

from streamshard.engine.entities.cell import Cell
from streamshard.engine.entities.context import Context
from streamshard.engine.entities.states import Life
from streamshard.engine.site import Site
from streamshard.engine.state.activations import ActivationCache
from streamshard.model.entity_type import EntityType
from streamshard.wire import keys, stored

_CODEC_PREFIX = "_streamshard_"


class Cells:
    def __init__(self, site: Site, entity_type: EntityType, release: Callable[[Cell], bool]) -> None:
        self.site = site
        self.type = entity_type
        self.codec = entity_type.state
        self.table = site.table(entity_type.name)
        self.residents = ActivationCache(site.env.active, release)
        self.context = Context(site, entity_type.name, site.outbox.records, site.env.budget)
        """Shared by the entities whose code runs on the polling thread, one at a time."""
        self.can_be_plain = entity_type.ttl_ms is None and not site.env.app.middlewares

    def owner(self, key: bytes) -> bytes:
        return keys.owner(self.type.name, key)

    def get(self, key: bytes) -> Cell:
        """For a key that is known to be valid and ours."""
        cell = self.residents.touched.get(key) or self.touch(key)
        return cell or self.add(key, key.decode())

    def touch(self, key: bytes) -> Cell | None:
        cell = self.residents.touch(key, self.site.stamp)
        if cell is not None:
            self.site.env.budget.add(cell.size)
        return cell

    def add(self, key: bytes, name: str) -> Cell:
        site = self.site
        cell = Cell(key, name, site.stamp)
        if site.counts.get("$gates"):
            cell.gate = site.ledger.read(keys.GATE + self.owner(key), stored.GATE)
        if self.type.remember and site.ledger.get(keys.REMEMBERED + self.owner(key)) is not None:
            cell.is_remembered, cell.life = True, Life.REMEMBERED
        self.residents.add(cell)
        return cell

    def has_gate(self, key: bytes) -> bool:
        return self.site.ledger.get(keys.GATE + self.owner(key)) is not None

    def refresh(self, cell: Cell) -> None:
        is_settled = cell.life is Life.ACTIVE and cell.is_remembered == self.type.remember
        cell.is_plain = is_settled and cell.gate is None and self.can_be_plain

    def load(self, cell: Cell) -> None:
        """Raises `InvalidData` or `NeedsNewerCode`, and then changes nothing."""
        data = self.table.get(cell.key)
        is_stored = data is not None
        if cell.gate is not None and (tentative := cell.gate.tentative) is not None and tentative.changed:
            data = tentative.state
        if data is None:
            cell.entity = self.codec.new(self.context)
        else:
            cell.entity = self.codec.load(data, self.context, self.site.env.directory)
            self.residents.resize(cell, len(data))
            self.site.env.budget.add(len(data))
        cell.exists, cell.is_stored = data is not None, is_stored

    def unload(self, cell: Cell) -> None:
        self.write(cell)
        cell.entity = None

    def copy(self, entity: Any, context: Context) -> Any:
        """The same state in new objects, and the same private attributes."""
        twin = self.codec.load(self.codec.dump(entity), context, self.site.env.directory)
        _copy_private(entity, twin)
        return twin

    def reload(self, cell: Cell, private_from: Any = None) -> None:
        """Takes up state that was written past an entity in memory."""
        if (old := cell.entity) is not None:
            self.load(cell)
            _copy_private(private_from or old, cell.entity)

    def committed(self, cell: Cell) -> bytes | None:
        """The state that anyone may see once the open batch commits."""
        self.write(cell)
        return self.table.get(cell.key)

    def write(self, cell: Cell) -> None:
        if cell.is_dirty:
            self._store(cell, self.codec.dump(cell.entity), cell.is_stored)

    def replace(self, cell: Cell, data: bytes | None) -> None:
        """Stores state, or deletes it, without looking at the entity in memory."""
        was_stored = cell.is_stored if cell.entity is not None else self.table.get(cell.key) is not None
        if data is not None or was_stored:
            self._store(cell, data, was_stored)
        cell.is_dirty = False

    def _store(self, cell: Cell, data: bytes | None, was_stored: bool) -> None:
        self.table.open[cell.key] = data
        cell.is_dirty, cell.is_stored = False, data is not None
        self.site.counts[self.type.name] += cell.is_stored - was_stored
        self.residents.resize(cell, len(data or b""))

    def flush(self) -> None:
        # This runs for every entity that a batch touches, so `write` is spelled out.
        residents, changes, dump, created = self.residents, self.table.open, self.codec.dump, 0
        for key, cell in residents.touched.items():
            if cell.is_dirty:
                data = changes[key] = dump(cell.entity)
                cell.is_dirty = False
                if not cell.is_stored:
                    cell.is_stored = True
                    created += 1
                if len(data) != cell.size:
                    residents.resize(cell, len(data))
            elif cell.entity is None and cell.task is None:
                residents.remove(cell)
        residents.touched.clear()
        self.site.counts[self.type.name] += created


def _copy_private(source: Any, target: Any) -> None:
    """`target` has just been loaded, so it has the fewest attributes that an entity can have."""
    given, taken = source.__dict__, target.__dict__
    if len(given) != len(taken):
        for name, value in given.items():
            if name[0] == "_" and not name.startswith(_CODEC_PREFIX):
                taken[name] = value
