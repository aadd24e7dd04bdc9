"""Plain Python classes as durable entities on Apache Kafka."""

from streamshard.client import AsyncClient, Client, EntityStatus, WorkflowStatus
from streamshard.codec import Json
from streamshard.errors import (
    BrokenRule,
    Cancelled,
    CannotRetry,
    ConfigurationError,
    DeclarationError,
    Erased,
    InvalidData,
    InvalidValue,
    NoSuchWorkflow,
    OperationError,
    RepairConflict,
    StreamshardError,
    Unavailable,
    WorkflowConflict,
)
from streamshard.model.app import App
from streamshard.model.call import Call
from streamshard.model.collections.log import Log
from streamshard.model.collections.map import Map
from streamshard.model.context import Dispatch, Message
from streamshard.model.entity import Entity, field
from streamshard.model.event import Event
from streamshard.model.limit import Limit
from streamshard.model.operation import op
from streamshard.model.retry import Retry
from streamshard.model.source import Record, Registered, SourceContext
from streamshard.model.sql import Secret
from streamshard.model.step import step
from streamshard.model.table import Table
from streamshard.model.windows import Hopping, Session, Tumbling, Window
from streamshard.model.workflow_context import Context, Saga

__all__ = [
    "App",
    "AsyncClient",
    "BrokenRule",
    "Call",
    "Cancelled",
    "CannotRetry",
    "Client",
    "ConfigurationError",
    "Context",
    "DeclarationError",
    "Dispatch",
    "Entity",
    "EntityStatus",
    "Erased",
    "Event",
    "Hopping",
    "InvalidData",
    "InvalidValue",
    "Json",
    "Limit",
    "Log",
    "Map",
    "Message",
    "NoSuchWorkflow",
    "OperationError",
    "Record",
    "Registered",
    "RepairConflict",
    "Retry",
    "Saga",
    "Secret",
    "Session",
    "SourceContext",
    "StreamshardError",
    "Table",
    "Tumbling",
    "Unavailable",
    "Window",
    "WorkflowConflict",
    "WorkflowStatus",
    "field",
    "op",
    "step",
]
