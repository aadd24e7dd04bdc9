"""Asks entities for their locks. `acquisition` says in what order, and takes the answers."""

from collections.abc import Callable

from streamshard.wire import messages
from streamshard.wire.journal import Section
from streamshard.wire.messages import Caller, LockRequest

_MOST_COPIES = 8


def ask(
    tell: Callable[[str, str, bytes], None], holder: Caller, section: Section, places: range, format: int
) -> None:
    """In format 1 a single request travels from entity to entity, and the last one answers."""
    entities, is_transaction = section.entities, section.is_transaction
    if format < 2:
        requests = [LockRequest(holder, entities, 0, is_transaction)]
    else:
        may_wait, wants_copy = len(places) == 1, is_transaction and len(entities) <= _MOST_COPIES
        requests = [
            LockRequest(holder, [entities[n]], 0, is_transaction, n, may_wait, wants_copy) for n in places
        ]
    for request in requests:
        first = request.entities[0]
        tell(first.type_name, first.key, messages.LOCK_REQUEST.encode(request, format))
