"""Pausing and resuming an app, or one of its types. It needs no region.

A region reads the catalog after it is given a shard and before it starts it. So a role that has no member
is paused as soon as the entry is published.
"""

import getpass
import socket

from streamshard.catalog.catalog import Catalog
from streamshard.catalog.entries import FORMAT
from streamshard.catalog.upgrade import require_format
from streamshard.clock import Clock
from streamshard.errors import ConfigurationError, Unavailable
from streamshard.kafka.protocol import Admin
from streamshard.wire.notes import ShardNote
from streamshard.wire.pauses import OPERATOR, WHOLE_APP, Hold, Pause

_OFFSETS_TIMEOUT_S = 1.0
_POLL_S = 0.05


def local_user() -> str:
    """As `name@host`. It is what this machine says, and no proof."""
    try:
        return f"{getpass.getuser()}@{socket.gethostname()}"
    except (KeyError, OSError):  # A container's user may have no name.
        return socket.gethostname()


def pause(
    catalog: Catalog, now_ms: int, name: str | None = None, holder: str = OPERATOR, by: str | None = None
) -> None:
    """Returns once the pause is durable. `wait` says when it has taken effect."""
    require_format(catalog, 2, "Pausing")
    catalog.refresh()
    hold = Hold(name or WHOLE_APP, holder, by or local_user(), now_ms)
    if not any((each.name, each.holder) == (hold.name, holder) for each in catalog.pauses.holds):
        catalog.publish([Pause(FORMAT, catalog.pauses.count, True, hold)])


def resume(
    catalog: Catalog, now_ms: int, name: str | None = None, holder: str = OPERATOR, by: str | None = None
) -> None:
    """Without a name, it lifts all that the holder has paused."""
    catalog.refresh()
    held = {each.name for each in catalog.pauses.holds if each.holder == holder}
    if name and WHOLE_APP in held:
        raise ConfigurationError(
            f"All of {catalog.topics.app} is paused, so {name} cannot resume alone. Resume the app."
        )
    if held if name is None else name in held:
        hold = Hold(name or WHOLE_APP, holder, by or local_user(), now_ms)
        catalog.publish([Pause(FORMAT, catalog.pauses.count, False, hold)])


def lagging(admin: Admin, catalog: Catalog) -> list[tuple[str, int]]:
    """The shards, with their roles, that may still run as they did before the catalog's latest entry."""
    topics, count = catalog.topics, catalog.pauses.count
    leases = [(topics.shards, number) for number in range(catalog.shards)]
    found = []
    for role in catalog.roles if count else ():
        if not admin.group_members(topics.group(role)):
            continue
        try:
            offsets = admin.group_offsets(topics.group(role), leases, _OFFSETS_TIMEOUT_S)
        except Unavailable:
            offsets = {}
        notes = {lease: ShardNote.decode(offset.note) for lease, offset in offsets.items()}
        found += [
            (role, lease[1]) for lease in leases if (note := notes.get(lease)) is None or note.pauses < count
        ]
    return found


def wait(admin: Admin, clock: Clock, catalog: Catalog, timeout_s: float) -> None:
    """Returns once every shard has stopped its tasks, has committed, and runs under the latest entry."""
    deadline_s = clock.monotonic_s() + timeout_s
    while shards := lagging(admin, catalog):
        if clock.monotonic_s() >= deadline_s:
            named = ", ".join(f"{role} {number}".strip() for role, number in shards[:20])
            raise Unavailable(
                f"The change is stored, but after {timeout_s:g} s these shards have not followed: {named}. "
                "They do before they run again. `streamshard status` says what they wait for."
            )
        clock.sleep(_POLL_S)
