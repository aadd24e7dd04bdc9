"""What both clients do to operate an app: pausing, repairs, erasure and `top`. Each function may wait."""

import secrets
from collections.abc import Generator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec

from streamshard.catalog import erasing, pauses
from streamshard.catalog.upgrade import require_format
from streamshard.client import changelogs, runs
from streamshard.client.core import Core, EntityRef, name_of
from streamshard.client.link import Link
from streamshard.client.workflow_requests import DELETE, WorkflowRef, any_name
from streamshard.codec import parse_json
from streamshard.errors import InvalidValue, StreamshardError
from streamshard.model import repairs as arguments
from streamshard.model.durations import to_datetime
from streamshard.model.entity_type import type_of
from streamshard.wire import keys, messages, repairs, replies, top
from streamshard.wire.limits import encode_key
from streamshard.wire.options import Options
from streamshard.wire.pauses import Hold

_ANSWER_S = 3.0
_POLL_S = 0.05
_FEATURES = {repairs.REPAIR: "Repairing", messages.DELETE: "Deleting an entity", repairs.ERASE: "Erasing"}


@dataclass(frozen=True)
class Repaired:
    created: bool
    before: dict[str, Any] | None
    """The fields that were set, in the JSON form. A large value is given by its size."""
    after: dict[str, Any]


@dataclass(frozen=True)
class Erasure:
    existed: bool
    """Whether it had state. The rest is erased either way."""
    deadline: datetime
    """By then no old byte of it is left in the app's topics and stores, unless there are obstacles."""
    obstacles: list[str]


@dataclass(frozen=True)
class RepairRecord:
    at: datetime
    by: str
    action: str
    """`set`, `load`, `delete` or `erase`."""
    type: str
    key: str | None
    """None for an erasure, unless it was asked for by its key."""
    before: dict[str, Any] | None
    after: dict[str, Any] | None
    file: str | None


def set_paused(link: Link, name: str | None, is_paused: bool, by: str | None, timeout_s: float) -> list[Hold]:
    catalog = link.core.catalog
    catalog.refresh()
    if name is not None and name not in catalog.source_placements:
        link.core.make_ready(name)
    (pauses.pause if is_paused else pauses.resume)(catalog, link.clock.now_ms(), name, by=by)
    pauses.wait(link.kafka.admin, link.clock, catalog, timeout_s)
    return list(catalog.pauses.holds)


def message(core: Core, entity: EntityRef, operation: str, by: str | None, **fields: Any) -> bytes:
    """`fields` are `set` and `expect`. With the class they are Python values, and otherwise the JSON form."""
    core.role_of_entity(name_of(entity))
    given = {
        name: _as_json(entity, each, name == "expect") for name, each in fields.items() if each is not None
    }
    value = messages.named(operation, {**given, "by": by or pauses.local_user()})
    arguments.parse_request(operation, parse_json(value)["args"])
    require_format(core.catalog, 2, _FEATURES[operation])
    return value


def deletion(core: Core, of: EntityRef | WorkflowRef, by: str | None) -> tuple[str, bytes]:
    core.make_ready(name := any_name(of))
    is_workflow = core.catalog.placements[name].kind == "workflow"
    return name, DELETE if is_workflow else message(core, name, messages.DELETE, by)


def _as_json(entity: EntityRef, fields: Any, is_expected: bool) -> dict[str, Any]:
    if not isinstance(fields, Mapping):
        raise InvalidValue(
            f"Give the fields as a dict, such as {{'balance': 5}}, not {type(fields).__name__}."
        )
    if isinstance(entity, str):
        return dict(fields)
    codec = type_of(entity).state
    arguments.check_names(codec, fields, is_expected=is_expected)
    converted = {name: codec.plain.codecs[name].to_json(value) for name, value in fields.items()}
    arguments.values_of(codec, converted, is_expected=is_expected)
    return converted


def repaired(reply: bytes) -> Repaired:
    return Repaired(**replies.parse(reply))


def erasure(link: Link, reply: bytes) -> Erasure:
    """The entity is erased by now, so a failure here only leaves the deadline in doubt."""
    result = replies.parse(reply)
    try:
        (catalog := link.core.catalog).refresh()
        obstacles = erasing.meet_deadline(link.kafka.admin, catalog, result["within_ms"], result["at_ms"])
    except StreamshardError as error:
        obstacles = [f"The topics' settings could not be checked. {error}"]
    return Erasure(result["existed"], to_datetime(result["at_ms"] + result["within_ms"]), obstacles)


def repair_records(link: Link, name: str | None, key: str | None) -> Generator[RepairRecord, None, None]:
    """By type, key and time. Erasures come first."""
    if name is not None:
        link.core.role_of_entity(name)
    wanted = None if key is None else encode_key(key)

    def select(engine_key: bytes) -> bytes | None:
        if engine_key.startswith(keys.REPAIR):
            type_name, own_key, place = keys.split_owner(engine_key)
            is_wanted = wanted in (None, own_key)
        elif engine_key.startswith(keys.ERASURE):
            named, _, rest = engine_key[len(keys.ERASURE) :].partition(b"\0")
            type_name, own_key, place = named.decode(), wanted or b"", rest[-8:] + b"\xff" * 8 + rest[:-8]
            is_wanted = wanted is None or rest[:-8] == repairs.entity_digest(type_name, wanted)
        else:
            return None
        if not is_wanted or name not in (None, type_name):
            return None
        return b"%b\0%b\0%b" % (type_name.encode(), own_key, place.hex().encode())

    partitions = runs.engine_partitions(link, "entity", name, key)
    with closing(changelogs.table(link.kafka, link.clock, partitions, select=select)) as table:
        for selected, data in table:
            type_name, _, own_key = selected.rpartition("\0")[0].partition("\0")
            change = repairs.CHANGE.decode(data, link.core.catalog)
            before, after = (
                parse_json(text.encode()) if text else None for text in (change.before, change.after)
            )
            who = change.by, change.action, type_name, own_key or None
            yield RepairRecord(to_datetime(change.at_ms), *who, before, after, change.file or None)


def measure(link: Link, seconds: float, limit: int) -> top.Top:
    if not 0 < seconds <= top.MOST_SECONDS or type(limit) is not int or not 0 < limit <= top.MOST_ROWS:
        raise InvalidValue(
            f"`top` measures for up to {top.MOST_SECONDS} s, and gives 1 to {top.MOST_ROWS} rows."
        )
    admin, topics = link.kafka.admin, link.core.topics
    groups = [admin.group_members(topics.group(role)) for role in link.core.catalog.roles]
    expected = {member.instance_id for group in groups for member in group if member.instance_id}
    partition, token = (topics.replies, secrets.randbelow(link.core.shards)), secrets.token_hex(8).encode()
    question = msgspec.json.encode(top.Question("top", top.Arguments(seconds, limit)))
    answers: dict[str, top.Top] = {}
    with closing(link.kafka.reader()) as reader, closing(link.kafka.producer()) as producer:
        reader.assign(admin.end_offsets([partition]))
        producer.write((topics.queries, question, None, 0, Options(reply=(partition[1], token)).headers()))
        producer.flush(_ANSWER_S)
        deadline_s = link.clock.monotonic_s() + seconds + _ANSWER_S
        while not answers.keys() >= expected and link.clock.monotonic_s() < deadline_s:
            for record in (each for fetched in reader.poll(_POLL_S, 2_000) for each in fetched.records):
                if record.key() == token:
                    with suppress(msgspec.DecodeError):
                        answer = msgspec.json.decode(record.value() or b"", type=top.Answer).result
                        answers |= dict.fromkeys(answer.regions, answer)
    found = top.merged(seconds, limit, answers.values())
    found.silent = sorted(expected - answers.keys())
    return found
