"""Plain Python classes as durable entities on Apache Kafka."""

from streamshard.client import AsyncClient, Client, EntityStatus
from streamshard.codec import Json
from streamshard.errors import (
    Cancelled,
    ConfigurationError,
    DeclarationError,
    InvalidData,
    InvalidValue,
    OperationError,
    StreamshardError,
    Unavailable,
)
from streamshard.model.app import App
from streamshard.model.call import Call
from streamshard.model.context import Dispatch, Message
from streamshard.model.entity import Entity, field
from streamshard.model.operation import op
from streamshard.model.retry import Retry
from streamshard.model.source import Record, Registered, SourceContext

__all__ = [
    "App",
    "AsyncClient",
    "Call",
    "Cancelled",
    "Client",
    "ConfigurationError",
    "DeclarationError",
    "Dispatch",
    "Entity",
    "EntityStatus",
    "InvalidData",
    "InvalidValue",
    "Json",
    "Message",
    "OperationError",
    "Record",
    "Registered",
    "Retry",
    "SourceContext",
    "StreamshardError",
    "Unavailable",
    "field",
    "op",
]
