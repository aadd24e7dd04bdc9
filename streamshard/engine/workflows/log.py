"""`ctx.log`: a logger that is silent while its workflow replays."""

import logging
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamshard.engine.workflows.context import WorkflowContext


class WorkflowLog(logging.LoggerAdapter[logging.Logger]):
    def __init__(self, context: "WorkflowContext", logger: logging.Logger, workflow: str) -> None:
        super().__init__(logger)
        self._context = context
        self._own = {"workflow": workflow, "workflow_id": context.id}

    def isEnabledFor(self, level: int) -> bool:
        return not self._context.is_replaying and super().isEnabledFor(level)

    def process(self, msg: Any, kwargs: Any) -> tuple[Any, Any]:
        return msg, kwargs | {"extra": self._own | (kwargs.get("extra") or {})}
