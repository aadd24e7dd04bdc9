"""The OpenAPI 3.1 document of an app, from the same codecs that check its messages."""

import inspect
import re
from functools import cache
from importlib.metadata import version
from typing import Any, TypeAlias

import msgspec

from streamshard.client.runs import STATES
from streamshard.client.status import EntityStatus, StepStatus, WorkflowStatus
from streamshard.http import inspection, items, letters, operating
from streamshard.http.application import Route
from streamshard.http.exchange import Request, Response
from streamshard.http.workflows import RunLocks
from streamshard.model.app import App
from streamshard.model.entity_type import EntityType
from streamshard.model.signature import Signature
from streamshard.model.workflow import Workflow

Node: TypeAlias = dict[str, Any]

_TEXT = {"type": "string"}
_TIME = {"type": "string", "format": "date-time"}
_NEXT = {"type": ["object", "null"], "description": "The parameter that gives the next page."}
_DESCRIBED = [*inspection.DESCRIBED, *letters.DESCRIBED, *operating.DESCRIBED]
_ERRORS = {
    "400": "The key, the arguments or a parameter do not fit. Nothing was sent.",
    "401": "The bearer token is missing or wrong.",
    "403": "The request came from another site's page, or names another host.",
    "404": "There is no such entity or workflow.",
    "409": "The workflow was cancelled, the entity was erased, or the state of either does not allow this.",
    "413": "The body is too large.",
    "415": "The content type is not application/json.",
    "422": "The app refused, with one of its subclasses of OperationError. Nothing changed.",
    "500": "The app's code raised another exception.",
    "503": "The server is overloaded or stopping. Nothing was sent: try again after Retry-After.",
    "504": "The outcome is unknown. Repeating the request with the same Idempotency-Key is safe.",
}
_READING = ("400", "401", "403", "404", "500", "503", "504")
_SENDING = ("400", "401", "403", "413", "415", "503", "504")
_PARAMETERS = {
    "key": ("path", "The entity's key. Write / as %2F."),
    "type": ("path", "The entity's type."),
    "seconds": ("query", "How long to measure, up to 60. The default is 2."),
    "top.limit": ("query", "Rows in each list, up to 200. The default is 20."),
    "position": ("path", "A dead letter's partition and offset, such as 3:17."),
    "letters.type": ("query", "Only letters to this entity type or workflow, or from this source's topic."),
    "letters.key": ("query", "Only letters with this key."),
    "letters.cause": ("query", "Only letters with this text in their error, in any case."),
    "letters.group": ("query", "Only letters of this one of `groups`."),
    "letters.before": ("query", "The `next` of the last page."),
    "letters.limit": ("query", "From 0 to 1,000. The default is 100."),
    "letters.exact": ("query", "true waits until all are counted. Otherwise see `is_complete`."),
    "windows.start": ("query", "Only windows that start at or after this RFC 3339 time."),
    "traceback": ("query", "true adds the traceback of a failed run to its error."),
    "id": ("path", "The workflow's id. Write / as %2F."),
    "event": ("path", "The event's name."),
    "start": ("query", "The first key, or a log's first number. Write a tuple as a JSON array."),
    "stop": ("query", "The key before which to stop."),
    "reverse": ("query", "true begins at the end of the range."),
    "items.limit": ("query", f"From 1 to {items.MOST_LIMIT}. The default is {items.DEFAULT_LIMIT}."),
    "timeout": ("query", "How long to wait, such as 500ms or 2m. The default is 30s."),
    "delay": ("query", "Deliver after this long, such as 90s or 30d."),
    "at": ("query", "Deliver at this RFC 3339 time."),
    "first": ("query", "The number of the first step to give."),
    "state": ("query", f"Only runs in this state: {', '.join(STATES)}."),
    "since": ("query", "Only runs that last changed at or after this RFC 3339 time."),
    "until": ("query", "Only runs that last changed before this RFC 3339 time."),
    "after": ("query", "Go on after this id: the `next` of the last page."),
    "limit": ("query", "The size of a page, up to 1,000. With neither this nor after, the latest 100 come."),
    "Idempotency-Key": ("header", "The message id. A repeat takes no effect, and gets the first result."),
}


def route(app: App, *, needs_token: bool) -> Route:
    @cache
    def response() -> Response:
        return Response(msgspec.json.encode(document(app, needs_token=needs_token)))

    async def serve(_: Request) -> Response:
        return response()

    return Route("GET", "/openapi.json", serve)


def document(app: App, *, needs_token: bool) -> Node:
    classes: list[Any] = [EntityStatus, WorkflowStatus, StepStatus, RunLocks]
    classes += [cls for each in _DESCRIBED for cls in (each.body, each.answer) if cls]
    nodes, schemas = msgspec.json.schema_components(classes, ref_template="#/components/schemas/{name}")
    # Over HTTP, a run's path names it, and its error is as in any answer.
    run = schemas["WorkflowStatus"]
    run["required"] = [name for name in run["required"] if name not in ("workflow", "id")]
    schemas["WorkflowFailure"]["required"].remove("traceback")
    by_class = dict(zip(classes, nodes, strict=True))
    paths = _fixed_paths(by_class)
    for entity_type in app.own_entities.values():
        paths |= _entity_paths(entity_type, by_class[EntityStatus])
    for workflow in app.workflows.values():
        paths |= _workflow_paths(workflow, by_class)
    error = _object(type=_TEXT, message=_TEXT)
    error["properties"]["properties"] = {"type": "object", "description": "The exception's own attributes."}
    return {
        "openapi": "3.1.0",
        "info": {"title": app.name, "version": version("streamshard")},
        "security": [{"bearer": []}] if needs_token else [],
        "paths": paths,
        "components": {
            "schemas": {**schemas, "Error": _object(error=error)},
            "parameters": {
                name: {
                    "name": name.rpartition(".")[2],
                    "in": at,
                    "required": at == "path",
                    "description": text,
                    "schema": _TEXT,
                }
                for name, (at, text) in _PARAMETERS.items()
            },
            "responses": {code: _response(text, _ref("schemas", "Error")) for code, text in _ERRORS.items()},
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    }


def _fixed_paths(schemas: dict[Any, Node]) -> Node:
    paths = {}
    for name, path, summary, answer, body, parameters in _DESCRIBED:
        names = (*re.findall(r"{(\w+)}", path), *parameters)
        operation = _operation("streamshard", name, summary, [])
        operation["parameters"] = [_ref("parameters", each) for each in names]
        codes = _READING if body is None else (*_SENDING, "404", "409")
        operation["responses"] = {"200": _response("OK.", schemas[answer]), **_errors(codes)}
        paths[path] = (
            {"get": operation}
            if body is None
            else {"post": operation | {"requestBody": _body(schemas[body])}}
        )
    return paths


def _entity_paths(declared: EntityType, status: Node) -> Node:
    name, base = declared.name, f"/v1/entities/{declared.name}/{{key}}"
    state = _object(key=_TEXT, state=declared.state.json_schema())
    paths = {
        base: {"get": _reading(name, "read", "key", "Read committed state.", state)},
        f"{base}/status": {"get": _reading(name, "status", "key", "Read mailbox, timers and lock.", status)},
    }
    if declared.window is not None:
        window = _object(start=_TIME, end=_TIME, state=declared.state.json_schema())
        page = _object(windows={"type": "array", "items": window}, next=_NEXT, total={"type": "integer"})
        get = _reading(name, "windows", "key", "Page through its open windows, the earliest first.", page)
        get["parameters"] += [_ref("parameters", each) for each in ("windows.start", "items.limit")]
        paths[f"{base}/windows"] = {"get": get}
    for field, collection in declared.state.collections.items():
        page = _object(items={"type": "array", "items": collection.items.record.json_schema()}, next=_NEXT)
        get = _operation(
            name,
            f"items_{field}",
            f"Page through {field}.",
            ["key", "start", "stop", "reverse", "items.limit"],
        )
        get["responses"] = {"200": _response("OK.", page), **_errors(_READING)}
        paths[f"{base}/items/{field}"] = {"get": get}
    for operation, method in declared.operations.items():
        call, send = _invoking(method.signature, "key", ("Idempotency-Key",))
        paths.setdefault(f"{base}/{operation}", {})["post"] = call
        paths[f"{base}/{operation}/send"] = {"post": send}
    return paths


def _workflow_paths(declared: Workflow[..., Any], schemas: dict[Any, Node]) -> Node:
    name, base = declared.name, f"/v1/workflows/{declared.name}/{{id}}"
    call, send = _invoking(declared.signature, "id", ())
    status = _reading(name, "status", "id", "Read its status and steps.", schemas[WorkflowStatus])
    status["parameters"].append(_ref("parameters", "traceback"))
    locks = _reading(
        name, "locks", "id", "Read its locks, and who has those it waits for.", schemas[RunLocks]
    )
    result = _reading(name, "result", "id", "Wait for its result.", _result(declared.signature))
    result["responses"] |= _errors(("409", "422"))
    call["responses"] |= _errors(("409",))
    flag, objects = {"type": "boolean"}, {"type": "array", "items": {"type": "object"}}
    start = _order(
        name, "start", "Start it, and say whether its id was new.", _object(is_new=flag, state=_TEXT)
    )
    from_step = {"type": "object", "properties": {"from_step": {"type": "integer", "minimum": 0}}}
    retry = _order(name, "retry", "Have a failed run go on. False if it has not failed.", flag)
    history = _reading(
        name,
        "history",
        "id",
        "Read a page of steps. An empty one is the end.",
        _object(result={"type": "array", "items": schemas[StepStatus]}),
    )
    history["parameters"].append(_ref("parameters", "first"))
    page = _object(workflows=objects)
    page["properties"] |= {"next": {"type": ["string", "null"]}, "total": {"type": "integer"}}
    listing = _reading(name, "list", "id", "List runs by id.", page)
    listing["parameters"] = [
        _ref("parameters", each) for each in ("state", "since", "until", "after", "limit")
    ]
    paths = {
        f"/v1/workflows/{name}": {"get": listing},
        base: {"post": call, "get": status},
        f"{base}/send": {"post": send},
        f"{base}/start": {"post": start | {"requestBody": call["requestBody"]}},
        f"{base}/result": {"get": result},
        f"{base}/history": {"get": history},
        f"{base}/locks": {"get": locks},
        f"{base}/cancel": {"post": _order(name, "cancel", "Cancel it. False if it was not running.", flag)},
        f"{base}/retry": {"post": retry | {"requestBody": _body(from_step)}},
        f"{base}/accept": {"post": _order(name, "accept", "Accept other arguments in its replay.", flag)},
        f"{base}/delete": {
            "post": _order(name, "delete", "Remove an ended run. False if there is none.", flag)
        },
    }
    options = ["Idempotency-Key", "delay", "at"]
    for event in declared.events.values():
        notify = _sending(name, f"notify_{event.name}", f"Send it the event {event.name}.", ["id", *options])
        value = event.codec.json_schema()["properties"]["value"]
        paths[f"{base}/events/{event.name}"] = {"post": notify | {"requestBody": _body(value)}}
    notify = _sending(name, "notify", "Send it an event.", ["id", "event", *options])
    return paths | {f"{base}/events/{{event}}": {"post": notify | {"requestBody": _body({})}}}


def _invoking(signature: Signature, key: str, headers: tuple[str, ...]) -> tuple[Node, Node]:
    """As a call, and as a signal."""
    owner, name, arguments = signature.type_name, signature.name, signature.arguments.json_schema()
    shared = {
        "description": inspect.getdoc(signature.function) or "",
        "requestBody": _body(arguments) | {"required": bool(arguments.get("required"))},
    }
    call = _operation(owner, f"call_{name}", f"Call {name}, and wait for its result.", [key, *headers])
    call["responses"] = {
        "200": _response("The result.", _result(signature)),
        **_errors((*_SENDING, "422", "500")),
    }
    send = _sending(owner, f"send_{name}", f"Send {name}, now or later.", [key, *headers, "delay", "at"])
    return call | shared, send | shared


def _reading(owner: str, name: str, key: str, summary: str, schema: Node) -> Node:
    responses = {"200": _response("OK.", schema), **_errors(_READING)}
    return _operation(owner, name, summary, [key]) | {"responses": responses}


def _order(owner: str, name: str, summary: str, result: Node) -> Node:
    responses = {"200": _response("OK.", _object(result=result)), **_errors((*_SENDING, "404", "409"))}
    return _operation(owner, name, summary, ["id"]) | {"responses": responses}


def _sending(owner: str, name: str, summary: str, parameters: list[str]) -> Node:
    accepted = _response("Kafka has the message.", _object(accepted={"const": True}))
    return _operation(owner, name, summary, parameters) | {
        "responses": {"202": accepted, **_errors(_SENDING)}
    }


def _operation(owner: str, name: str, summary: str, parameters: list[str]) -> Node:
    return {
        "operationId": f"{owner}.{name}",
        "tags": [owner],
        "summary": summary,
        "parameters": [_ref("parameters", each) for each in (*parameters, "timeout")],
    }


def _result(signature: Signature) -> Node:
    return _object(result=signature.result.json_schema()["properties"]["value"])


def _errors(codes: tuple[str, ...]) -> Node:
    return {code: _ref("responses", code) for code in sorted(codes)}


def _object(**properties: Any) -> Node:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _body(schema: Node) -> Node:
    return {"content": {"application/json": {"schema": schema}}}


def _response(description: str, schema: Node) -> Node:
    return {"description": description, **_body(schema)}


def _ref(section: str, name: str) -> Node:
    return {"$ref": f"#/components/{section}/{name}"}
