"""What a record on a workflow's topic means. Anyone can write there, so nothing in it is trusted."""

from dataclasses import dataclass, replace
from typing import Any

from streamshard.codec import UnknownArgument, UnknownOperation
from streamshard.engine.environment import Directory
from streamshard.engine.messaging.outbox import Outbox
from streamshard.engine.workflows.listing import Selection
from streamshard.errors import DeclarationError, InvalidValue, NeedsNewerCode
from streamshard.model.names import check_name
from streamshard.model.workflow import START, Workflow
from streamshard.wire import messages
from streamshard.wire.limits import encode_key
from streamshard.wire.messages import AVRO, Caller, EntityId, LockGranted, Reply
from streamshard.wire.options import check_caller


@dataclass(slots=True)
class Start:
    message: bytes
    arguments: tuple[Any, ...] | None
    """None if only newer code can read them."""
    is_reported: bool = False
    """Its answer says what became of the start, and does not wait for the result."""


@dataclass(slots=True)
class Notify:
    name: str


@dataclass(slots=True)
class Status: ...


@dataclass(slots=True)
class Result:
    wants_avro: bool


@dataclass(slots=True)
class Cancel:
    force: bool
    parent: Any
    """If given, only a workflow that this run started is cancelled."""


@dataclass(slots=True)
class Break:
    holder: Caller
    entity: EntityId


@dataclass(slots=True)
class Retry:
    from_step: int | None


@dataclass(slots=True)
class Delete: ...


@dataclass(slots=True)
class Accept: ...


@dataclass(slots=True)
class History:
    first: int


@dataclass(slots=True)
class List:
    selection: Selection
    after: str
    limit: int


Question = Status | History | List
Request = Start | Notify | Result | Cancel | Break | Retry | Delete | Accept | Question | Reply | LockGranted

_MOST_LISTED = 1_000
_ARGUMENTS: dict[str, dict[str, type]] = {
    messages.STATUS: {},
    messages.RESULT: {"avro": bool},
    messages.CANCEL: {"force": bool, "parent": list},
    messages.EVENT: {"name": str, "value": object},
    messages.BREAK: {"run": str, "step": int, "entity": str, "key": str},
    messages.START: {"args": dict},
    messages.RETRY: {"from_step": int},
    messages.DELETE: {},
    messages.ACCEPT: {},
    messages.HISTORY: {"first": int},
    messages.LIST: {"state": str, "since_ms": int, "until_ms": int, "after": str, "limit": int},
}


def parse(
    directory: Directory, outbox: Outbox, workflow: Workflow[..., Any], id: str, value: bytes
) -> Request:
    """Raises `InvalidValue` or `InvalidData`, or `TryLater` if it takes the catalog to tell."""
    prefix = value[: messages.PREFIX_BYTES]
    if prefix != workflow.signature.arguments.schema.prefix and value.startswith(AVRO):
        if prefix in messages.REPLY.prefixes:
            return messages.REPLY.decode(value)
        if prefix in messages.LOCK_GRANTED.prefixes:
            return _granted(outbox, workflow, id, messages.LOCK_GRANTED.decode(value))
        if (writer := directory.get(prefix[2:])) is not None and writer.about.get("kind") == "event":
            return _notify(writer.about.get("name"))
    try:
        return Start(value, workflow.decoder.decode(value, directory)[1])
    except NeedsNewerCode:
        return Start(value, None)
    except UnknownArgument as error:
        if directory.awaits_newer_code(workflow.name, error.operation, error.name):
            return Start(value, None)
        raise
    except UnknownOperation as error:
        if error.name not in _ARGUMENTS or error.arguments is None:
            raise
        return _built_in(directory, outbox, workflow, id, error.name, error.arguments)


def _built_in(
    directory: Directory,
    outbox: Outbox,
    workflow: Workflow[..., Any],
    id: str,
    name: str,
    given: dict[str, Any],
) -> Request:
    known = _ARGUMENTS[name]
    for argument, value in given.items():
        if argument not in known:
            raise InvalidValue(
                f"{name} has no argument {argument[:80]!r}. It has: {', '.join(known) or 'none'}."
            )
        if not isinstance(value, known[argument]):
            raise InvalidValue(f"{name}: {argument} must be a {known[argument].__name__}.")
    match name:
        case messages.START:
            start = parse(directory, outbox, workflow, id, messages.named(START, given.get("args")))
            return replace(start, is_reported=True) if isinstance(start, Start) else start
        case messages.STATUS:
            return Status()
        case messages.RESULT:
            return Result(given.get("avro", False))
        case messages.CANCEL:
            return Cancel(given.get("force", False), given.get("parent"))
        case messages.EVENT:
            return _notify(given.get("name"))
        case messages.RETRY:
            return Retry(given.get("from_step"))
        case messages.DELETE:
            return Delete()
        case messages.ACCEPT:
            return Accept()
        case messages.HISTORY:
            return History(max(given.get("first", 0), 0))
        case messages.LIST:
            selection = Selection(given.get("state"), given.get("since_ms"), given.get("until_ms"))
            after = encode_key(given["after"]).decode() if given.get("after") else ""
            return List(selection, after, min(given.get("limit", _MOST_LISTED), _MOST_LISTED))
    if len(given) < len(known):
        raise InvalidValue(f"{name} needs all of its arguments: {', '.join(known)}.")
    step = int(given["step"])
    holder, entity = (
        Caller(workflow.name, id, given["run"], step, step),
        EntityId(given["entity"], given["key"]),
    )
    _check_lock(outbox, holder, [entity])
    return Break(holder, entity)


def _notify(name: object) -> Notify:
    try:
        return Notify(check_name(name if not isinstance(name, str) else name[:200], "The event's name"))
    except DeclarationError:
        raise InvalidValue(
            "An event needs a name of at most 100 letters, digits, hyphens and underscores."
        ) from None


def _granted(outbox: Outbox, workflow: Workflow[..., Any], id: str, granted: LockGranted) -> LockGranted:
    if granted.holder.workflow != workflow.name or granted.holder.id != id:
        raise InvalidValue("The locks were granted to another workflow.")
    _check_lock(outbox, granted.holder, granted.entities)
    return granted


def _check_lock(outbox: Outbox, holder: Caller, entities: list[EntityId]) -> None:
    check_caller(holder)
    for entity in entities:
        outbox.check_type(entity.type_name, "entity")
        encode_key(entity.key)
