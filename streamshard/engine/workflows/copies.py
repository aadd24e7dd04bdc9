"""Answers a transaction's calls from the copies that came with its locks, which saves two commits for each.

Copies are used only while the code runs on from its last grant, and never stored. Whatever is sent to an
entity after that is preceded by the work done on its copy. So losing a copy only costs time.
"""

from collections.abc import Callable, Mapping

from streamshard.engine.entities.copies import CopyRunner, WorkingCopy
from streamshard.engine.environment import Environment
from streamshard.wire import messages, stored
from streamshard.wire.journal import Section
from streamshard.wire.messages import Caller, Copy, Release, Reply
from streamshard.wire.options import CALLER, parse_options
from streamshard.wire.records import Outgoing
from streamshard.wire.stored import Tentative

_FRESH_MS = 2_000
"""An operation on a copy sees the time at which the entity was locked, so the copy must be recent."""
_MOST_CALLS = 64
_NO_WORK = Tentative()


def serve_calls(
    env: Environment,
    runners: Mapping[str, CopyRunner],
    records: list[Outgoing],
    wall_ms: int,
    holder: Caller,
    section: Section,
    copies: Mapping[int, Copy],
    first_record: int,
    take_reply: Callable[[Reply], None],
) -> None:
    """Goes through what the run has sent, from `first_record` of the outbox, as replies make it send more."""
    index, calls = first_record, 0
    held: dict[tuple[str, bytes | None], WorkingCopy] = {}
    for place, copy in copies.items():
        entity = section.entities[place]
        topic = env.entity_topics.get(entity.type_name, "")
        if topic in runners and abs(wall_ms - copy.wall_ms) < _FRESH_MS:
            held[topic, entity.key.encode()] = WorkingCopy(copy)
    while held and index < len(records):
        topic, value, key, partition, headers = record = records[index]
        if (working := held.get((topic, key))) is not None:
            if headers and headers[-1][0] == CALLER and calls < _MOST_CALLS:
                options, run = parse_options(headers), runners[topic].run
                if options.caller and (reply := run(working, record, options, options.caller)) is not None:
                    del records[index]
                    calls += 1
                    take_reply(reply)
                    continue
            del held[topic, key]
            if working.work != _NO_WORK:
                if value and value.startswith(messages.RELEASE.prefixes):
                    if (release := messages.RELEASE.decode(value)).commit:
                        records[index] = topic, _with_work(env, release, working), key, partition, None
                else:
                    records.insert(index, (topic, _hand_back(env, holder, working), key, partition, None))
        index += 1
    for (topic, key), working in held.items():
        if working.work != _NO_WORK:
            partition = env.partition_for((key or b"").decode(), env.app.shards)
            records.append((topic, _hand_back(env, holder, working), key, partition, None))
    env.counters["calls_on_copies"] += calls


def _hand_back(env: Environment, holder: Caller, working: WorkingCopy) -> bytes:
    return _with_work(env, Release(holder, False, keeps_lock=True), working)


def _with_work(env: Environment, release: Release, working: WorkingCopy) -> bytes:
    release.work, release.ticket = stored.TENTATIVE.encode(working.work, env.format), working.copy.ticket
    env.budget.add(len(release.work))
    return messages.RELEASE.encode(release, env.format)
