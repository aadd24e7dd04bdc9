"""Values of the replies topic: an Avro result, `{"result": ...}` or `{"error": {...}}`."""

from typing import Any

from streamshard.codec import dump_json, parse_json
from streamshard.wire import failures
from streamshard.wire.messages import Failure


def result(value: Any) -> bytes:
    return dump_json({"result": value})


def error(failure: Failure) -> bytes:
    return dump_json({"error": failures.to_json(failure)})


def parse(value: bytes) -> Any:
    """The result of a reply in the JSON form. An error is raised as an `OperationError`."""
    reply = parse_json(value)
    if "error" in reply:
        raise failures.rebuild(failures.from_json(reply["error"]))
    return reply["result"]
