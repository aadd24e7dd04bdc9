"""Errors, divided by whose fault they are."""

from collections.abc import Mapping
from typing import Any


class StreamshardError(Exception):
    """Base of the errors that streamshard itself raises. The text is fit to show without a traceback."""


class ConfigurationError(StreamshardError):
    """A setting, a flag or the cluster's set-up is wrong."""


class DeclarationError(ConfigurationError, TypeError):
    """An app, entity, operation or workflow is declared in a way that cannot work."""


class InvalidValue(StreamshardError, ValueError):
    """A value does not fit its declared type, or a limit."""


class InvalidData(StreamshardError, ValueError):
    """Bytes from a topic, a store or a file cannot be read."""


class NeedsNewerCode(StreamshardError):
    """A later release of the app wrote this, and this one would lose part of it."""


class DataLoss(StreamshardError):
    """Going on would lose, repeat or mix data. A person has to decide."""


class StoreError(StreamshardError):
    """A local store failed. Kafka still has its contents."""


class Unavailable(StreamshardError):
    """A service did not answer in time. Trying again later may work."""


class OperationError(Exception):
    """An operation or a workflow failed.

    Subclass it to refuse a message: a refusal is never retried, and the caller catches the same class.
    Any other exception reaches the caller as this class, with `type_name` naming the original.
    """

    # Class-level defaults, since a subclass may have its own __init__ that never calls this one.
    _type_name: str | None = None
    _message: str | None = None
    traceback: str = ""
    properties: Mapping[str, Any] = {}

    @property
    def type_name(self) -> str:
        """The name of the exception's class, where it was raised."""
        return self._type_name or type(self).__name__

    @property
    def message(self) -> str:
        """The text of the exception, where it was raised."""
        return str(self) if self._message is None else self._message

    @message.setter
    def message(self, text: str) -> None:
        self._message = text


class Cancelled(Exception):
    """Raised once inside a workflow that was cancelled. Later steps still work, so it can compensate."""


class BrokenRule(StreamshardError):
    """A workflow did something that could deadlock, or that could not be replayed."""


class NoSuchWorkflow(OperationError):
    """No workflow has that id: it was never started, or its retention has passed."""


class WorkflowConflict(OperationError):
    """The run that has this id does not allow the request: it has other arguments, or still runs."""


class CannotRetry(OperationError):
    """A failed run was left as it was, since going on could repeat or skip an effect."""


class RepairConflict(OperationError):
    """A repair expected other values than the entity has, and changed nothing."""


class Erased(OperationError):
    """The entity was erased, and with it this message, or the result that was kept for its id."""


class TryLater(BaseException):
    """A service that streamshard needs is away, so the message waits and is not at fault.

    It passes through users' code, and is no `Exception` so that they do not catch it by accident.
    """
