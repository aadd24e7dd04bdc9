"""`streamshard replay`."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from streamshard.catalog.fitting import fitted
from streamshard.catalog.setup import disagreements
from streamshard.cli.common.apps import load_app
from streamshard.cli.common.frame import Invocation, common, examples
from streamshard.cli.common.output import counted, note
from streamshard.cli.common.progress import Progress
from streamshard.errors import ConfigurationError, StoreError, StreamshardError
from streamshard.region.layout import Layout
from streamshard.region.process import slots
from streamshard.region.restore import rebuild
from streamshard.region.restore.offset_snapshot import OffsetSnapshot
from streamshard.region.restore.replica import Replica
from streamshard.store.rocks import RocksStores

_SHOWN = 10


@click.command(
    epilog=examples("streamshard replay bank:app", "streamshard replay bank:app --state-dir /data --verify")
)
@click.argument("app")
@click.option("--verify", is_flag=True, help="Compare the local stores with a rebuild, and change nothing.")
@common(
    prints=True, settings={"state_dir": "Where local stores are kept.", "role": "Only this role's stores."}
)
def replay(invocation: Invocation, app: str, verify: bool) -> None:
    """Rebuild local stores from the changelogs.

    Each slot in the state directory gets its shards again, and shards that none has go to the first.
    A store is replaced only once its successor is whole. Stop this directory's regions first.
    """
    loaded, settings = load_app(app), invocation.settings
    if settings.role:
        loaded.check_role(settings.role)
    catalog = invocation.catalog(loaded)
    if said := disagreements(catalog, loaded):
        raise ConfigurationError("\n".join(said))
    loaded = fitted(loaded, catalog)
    rows: list[dict[str, Any]] = []
    for role in [role for role in loaded.roles if settings.role in ("", role)]:
        numbers = [number for r, number in slots.existing(settings.state_dir, loaded.name) if r == role]
        held = [
            invocation.opened.enter_context(slots.claim_number(settings.state_dir, loaded.name, role, number))
            for number in numbers or ([] if verify else [0])
        ]
        layout = Layout(loaded, role)
        shards = {slot: _stores(invocation, slot.directory).shards() for slot in held}
        if not verify:
            shards[held[0]] += sorted(set(range(layout.shards)).difference(*shards.values()))
        for slot, numbers in shards.items():
            rows += _replay_slot(invocation, layout, slot, [n for n in numbers if n < layout.shards], verify)
    if not rows:
        raise ConfigurationError(f"{settings.state_dir} has no stores of {loaded.name}. Check --state-dir.")
    invocation.print_rows(rows, [name for name in rows[0] if name != "role" or any(loaded.roles)])
    if wrong := sum(bool(row.get("differences")) for row in rows):
        raise StreamshardError(
            f"{counted(wrong, 'store')} and the changelogs differ. Replay without --verify."
        )
    note(f"{'Verified' if verify else 'Rebuilt'} {counted(len(rows), 'store')}.")


def _stores(invocation: Invocation, directory: Path, most_open: int = 1) -> RocksStores:
    return RocksStores(directory, invocation.settings.store_bytes, most_open)


def _replay_slot(
    invocation: Invocation, layout: Layout, slot: slots.Slot, shards: list[int], verify: bool
) -> Iterator[dict[str, Any]]:
    target = rebuild.fetch_snapshot(invocation.kafka, invocation.clock, layout, shards)
    local = _stores(invocation, slot.directory)
    for leftover in slot.directory.glob("replay-*"):
        shutil.rmtree(leftover, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix="replay-", dir=slot.directory) as scratch:
        rebuilt, copies = (
            _stores(invocation, Path(scratch, "rebuilt"), len(shards)),
            _stores(invocation, Path(scratch, "copy"), len(shards)),
        )
        if verify:
            # A store may rightly be behind, so a copy of it is brought to the same offsets.
            for shard in shards:
                shutil.copytree(local.path(shard), copies.path(shard))
                copies.open(shard).close()
            _catch_up(invocation, copies, layout, target, shards, "Catching up")
        else:
            for shard in local.shards():
                _refuse_last_copy(invocation, local, layout, target, shard)
        _catch_up(invocation, rebuilt, layout, target, shards, "Replaying")
        for shard in shards:
            with closing(rebuilt.open(shard)) as store:
                entities = sum(1 for _ in rebuild.contents(store, b"\xff"))
                row = {"role": layout.role, "slot": slot.number, "shard": shard, "entities": entities}
                if verify:
                    with closing(copies.open(shard)) as copy:
                        row["differences"] = _report(shard, rebuild.differences(copy, store))
            if not verify:
                local.remove(shard)
                rebuilt.path(shard).rename(local.path(shard))
            yield row


def _refuse_last_copy(
    invocation: Invocation, stores: RocksStores, layout: Layout, target: OffsetSnapshot, shard: int
) -> None:
    """Raises `DataLoss` for a store that holds what Kafka no longer does."""
    try:
        with closing(Replica(stores, invocation.clock, layout, shard)) as replica:
            replica.check(target, is_reading=False)
    except StoreError:
        return


def _catch_up(
    invocation: Invocation,
    stores: RocksStores,
    layout: Layout,
    target: OffsetSnapshot,
    shards: list[int],
    doing: str,
) -> None:
    with Progress(doing, unit="offsets") as progress:
        timeout_s = invocation.settings.restore_timeout
        rebuild.catch_up(
            invocation.kafka, invocation.clock, stores, layout, target, shards, timeout_s, progress.update
        )


def _report(shard: int, differences: Iterator[tuple[bytes, str]]) -> int:
    count = 0
    for count, (key, how) in enumerate(differences, 1):
        if count <= _SHOWN:
            name, _, entity = key[1:].decode(errors="replace").partition("\0")
            what = f"{name} {entity!r}" if key.startswith(b"\xff") else f"The engine's record {key!r}"
            note(f"Shard {shard}: {what} {how}.")
    return count
