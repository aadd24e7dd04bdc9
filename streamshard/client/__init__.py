"""Sending to an app, calling it and reading its state, from outside its regions."""

from streamshard.client.asynchronous import AsyncClient
from streamshard.client.blocking import Client
from streamshard.client.core import UnknownType
from streamshard.client.status import EntityStatus, WorkflowStatus

__all__ = ["AsyncClient", "Client", "EntityStatus", "UnknownType", "WorkflowStatus"]
