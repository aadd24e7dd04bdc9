"""What the catalog holds of an app's move to a later format. `region.format_switch` makes the move."""

from streamshard.catalog.catalog import Catalog
from streamshard.catalog.entries import BARRIER, Upgrade
from streamshard.codec import Schema
from streamshard.codec.avro import avsc
from streamshard.errors import Unavailable
from streamshard.wire import formats

ANNOUNCED = Upgrade(formats.LATEST, "announced")
CLEARED = Upgrade(formats.LATEST, "cleared")
DONE = Upgrade(formats.LATEST, "done")


def require_format(catalog: Catalog, version: int, feature: str) -> None:
    """For a client or a command. Raises `Unavailable` until every region can read what `feature` writes."""
    if catalog.format < version:
        catalog.refresh()
    if catalog.format < version:
        raise Unavailable(not_yet(catalog.topics.app, catalog.format, feature))


def not_yet(app_name: str, current: int, feature: str) -> str:
    return (
        f"{feature} needs a later format than {current}, which {app_name} is stored in. It rises once "
        "every role runs this release, and no other. `streamshard status` says what it waits for."
    )


def barriers(catalog: Catalog) -> list[Schema]:
    """Schemas that stop a region of format 1 before it joins its group, with the advice to upgrade.

    That code reviews every schema of its entities' state that has their version, and refuses one whose
    format it does not know. No data is ever written with these.
    """
    states = [schema.about for schema in catalog.schemas.values() if schema.about.get("kind") == "state"]
    return [
        Schema(
            {
                "type": "record",
                "name": f"app_was_upgraded_{index}",
                "fields": [],
                avsc.ABOUT: {"kind": "state", "type": type_name, "version": version, BARRIER: "yes"},
                avsc.FORMAT: formats.LATEST,
            }
        )
        for index, (type_name, version) in enumerate(
            dict.fromkeys((about.get("type", ""), about.get("version", "1")) for about in states)
        )
    ]


def unsealed(catalog: Catalog, role: str, shards: int) -> set[int]:
    """The role's shards that earlier code could still start, as far as the catalog knows."""
    steps = (each for each in catalog.upgrades if (each.format, each.role) == (formats.LATEST, role))
    return set(range(shards)).difference(*(each.shards for each in steps))
