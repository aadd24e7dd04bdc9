"""The input of what is paused. It stays in Kafka, and only the questions in it are answered meanwhile."""

from collections.abc import Sequence

import msgspec

from streamshard.engine.environment import Environment
from streamshard.errors import InvalidValue
from streamshard.wire import items, messages, windows
from streamshard.wire.limits import decode_key
from streamshard.wire.options import parse_options
from streamshard.wire.records import Incoming, headers_of

_QUESTIONS = {messages.READ, messages.STATUS, messages.HISTORY, messages.LIST, items.QUERY, windows.QUERY}
_MOST_BYTES = 20_000


class _Named(msgspec.Struct):
    op: str


def paused_topics(env: Environment) -> dict[str, bool]:
    """With whether each is an inbox, and so may hold questions."""
    pauses, app = env.pauses, env.app
    sources = [topic for topic in app.sources if pauses.covers(topic)]
    inboxes = [env.topics.inbox(name) for name in app.types if pauses.covers(name)]
    return dict.fromkeys(inboxes, True) | dict.fromkeys(
        [*sources, *[env.topics.redriven] * bool(sources)], False
    )


def questions_in(records: Sequence[Incoming]) -> list[Incoming]:
    """They are read again after the pause, so only those whose whole effect is an answer."""
    return [record for record in records if b'"$' in (record.value() or b"") and _is_question(record)]


def _is_question(record: Incoming) -> bool:
    value = record.value() or b""
    try:
        decode_key(record.key())
        options = parse_options(headers_of(record) or [])
        is_plain = options.reply is not None and options.at_ms is None and options.caller is None
        return (
            is_plain and len(value) < _MOST_BYTES and msgspec.json.decode(value, type=_Named).op in _QUESTIONS
        )
    except (InvalidValue, msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return False
