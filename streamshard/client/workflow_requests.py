"""What both clients send to workflows, and how they read the answers. A name stands for a workflow."""

from typing import Any, Literal, TypeAlias

import msgspec

from streamshard.client.core import Core, EntityRef, name_of
from streamshard.client.status import EntityStatus, StepStatus, WorkflowStatus
from streamshard.codec import dump_arguments, parse_json
from streamshard.errors import DeclarationError, InvalidValue
from streamshard.model.call import Call
from streamshard.model.event import Event
from streamshard.model.names import check_name
from streamshard.model.signature import Signature
from streamshard.model.workflow import START, Workflow
from streamshard.wire import messages, replies

WorkflowRef: TypeAlias = Workflow[..., Any] | str
Broken: TypeAlias = Literal["broken", "committing", "released", "free"]

TIMEOUT_S = 30
DELETE, ACCEPT = messages.named(messages.DELETE), messages.named(messages.ACCEPT)
RESULT = messages.named(messages.RESULT, {"avro": True})


def any_name(of: EntityRef | WorkflowRef) -> str:
    if isinstance(of, Call):
        raise InvalidValue("Give the workflow itself and then its id, as in result(transfer, 't-1').")
    return of.name if isinstance(of, Workflow) else name_of(of)


def checked_name(core: Core, workflow: WorkflowRef) -> str:
    core.check_workflow(name := any_name(workflow))
    return name


def signature_of(workflow: WorkflowRef) -> Signature | None:
    return None if isinstance(workflow, str) else workflow.signature


def parse_status(core: Core, name: str, key: str, reply: bytes) -> EntityStatus | WorkflowStatus:
    if core.catalog.placements[name].kind == "workflow":
        return WorkflowStatus.from_json({"workflow": name, "id": key, **replies.parse(reply)})
    return EntityStatus.from_json(replies.parse(reply))


def event_call(core: Core, workflow: WorkflowRef, id: str, event: Event[Any] | str, value: Any) -> Call[Any]:
    name = checked_name(core, workflow)
    if isinstance(event, Event):
        return Call(name, messages.EVENT, id, (value,), event.signature)
    try:
        check_name(event, "The event's name")
    except DeclarationError as error:
        raise InvalidValue(str(error)) from None
    declared = workflow if isinstance(workflow, Workflow) else core.app and core.app.workflows.get(name)
    if declared and (known := declared.events.get(event)) is not None:
        known.codec.from_json({"value": parse_json(dump_arguments(value))})
    return Call.named(name, messages.EVENT, id, {"name": event, "value": value})


def reported_start(core: Core, call: Call[Any]) -> bytes:
    if not isinstance(call, Call) or call.operation != START:
        raise InvalidValue(f"Expected the start of a workflow, such as transfer('t-1', ...), not {call!r}.")
    call.discard()
    core.check_workflow(call.type_name)
    given = call.arguments
    if call.signature is not None and isinstance(given, tuple):
        given = call.signature.arguments.to_json(given)
    return messages.named(messages.START, {"args": given})


def retry(from_step: int | None) -> bytes:
    if from_step is not None and (type(from_step) is not int or from_step < 0):
        raise InvalidValue(f"from_step must be the number of a step, from 0, not {from_step!r}.")
    return messages.named(messages.RETRY, None if from_step is None else {"from_step": from_step})


def history(first: int) -> bytes:
    return messages.named(messages.HISTORY, {"first": first})


def parse_steps(page: Any) -> list[StepStatus]:
    return msgspec.convert(page, list[StepStatus])


def cancel(force: bool) -> bytes:
    return messages.named(messages.CANCEL, {"force": True} if force else None)


def break_lock(entity: str, key: str, status: bytes) -> tuple[str, str, bytes] | None:
    """The holder's workflow decides, so that a transaction is never half undone."""
    if (holder := EntityStatus.from_json(replies.parse(status)).locked_by) is None:
        return None
    arguments = {"run": holder.run, "step": holder.step, "entity": entity, "key": key}
    return holder.workflow, holder.id, messages.named(messages.BREAK, arguments)
