"""The checks that every record passes on its way to an entity or a workflow."""

from streamshard.engine.site import Site
from streamshard.errors import InvalidValue
from streamshard.wire import failures
from streamshard.wire.limits import INPUT_BYTES, decode_key, record_size, too_large
from streamshard.wire.messages import Caller, Failure
from streamshard.wire.options import Options, parse_options, reply_options
from streamshard.wire.records import Incoming, headers_of
from streamshard.wire.stored import Envelope

UNREADABLE_HEADERS = Failure("InvalidData", "The name of one of the record's headers is not UTF-8.")


def envelope_of(topic: str, partition: int, record: Incoming) -> Envelope:
    offset = record.offset()
    return Envelope(
        f"{topic}:{partition}:{offset}",
        *(topic, partition, offset, record.timestamp()[1], record.value(), headers_of(record) or []),
    )


def admit(site: Site, topic: str, record: Incoming) -> tuple[bytes, Envelope, Options] | None:
    """None if the record was forwarded, refused or made a dead letter. Otherwise its key belongs here."""
    if record.offset() < 0:
        return _admit_direct(site, topic, record)
    env, outbox = site.env, site.outbox
    key, envelope = record.key(), envelope_of(topic, site.number, record)
    if not envelope.headers and headers_of(record) is None:
        outbox.dead_letter(key, envelope, UNREADABLE_HEADERS)
        return None
    try:
        name = decode_key(key)
    except InvalidValue as error:
        outbox.dead_letter(key, envelope, failures.capture(error, with_traceback=False))
        _refuse_caller(site, envelope, error)
        return None
    key = key or b""
    try:
        if len(envelope.value or b"") > 100_000 or len(envelope.headers) > 0:
            _check_size(key, envelope)
        partition = env.partition_for(name, env.app.shards)
        if partition != site.number:
            outbox.forward(key, envelope, partition)
            return None
        options = parse_options(envelope.headers)
        outbox.check_reply(options)
    except InvalidValue as error:
        if not _refuse_caller(site, envelope, error):
            outbox.dead_letter(key, envelope, failures.capture(error, with_traceback=False))
        return None
    if options.caller is not None:
        envelope.id = _step_id(site, options.caller)
    if site.verdict is not None:
        outbox.dead_letter(key, envelope, site.verdict)
        outbox.refuse(options, site.verdict)
        return None
    return key, envelope, options


def _admit_direct(site: Site, topic: str, record: Incoming) -> tuple[bytes, Envelope, Options]:
    """A workflow's request from this same batch, which was checked when it was made."""
    headers = record.headers() or []
    options = parse_options(headers) if headers else Options()
    id = f"{topic}:{site.number}:direct" if options.caller is None else _step_id(site, options.caller)
    envelope = Envelope(id, topic, site.number, -1, site.wall_ms, record.value(), headers)
    return record.key() or b"", envelope, options


def _step_id(site: Site, caller: Caller) -> str:
    """A workflow's call may reach its entity with no offset, and its id must be the same on a rerun."""
    return f"{site.env.app.name}.{caller.workflow}:{caller.id}:{caller.run}:{caller.step}"


def _check_size(key: bytes, envelope: Envelope) -> None:
    if (size := record_size(key, envelope.value, envelope.headers)) > INPUT_BYTES:
        raise too_large("The record", size, INPUT_BYTES)


def _refuse_caller(site: Site, envelope: Envelope, error: InvalidValue) -> bool:
    options = reply_options(envelope.headers)
    try:
        site.outbox.check_reply(options)
    except InvalidValue:
        return False
    site.outbox.refuse(options, failures.capture(error, with_traceback=False))
    return options.is_call
