"""`ctx.log`: a logger that is silent while its workflow replays."""

import logging
from collections.abc import Callable
from typing import Any


class WorkflowLog(logging.LoggerAdapter[logging.Logger]):
    def __init__(
        self, logger: logging.Logger, workflow: str, id: str, is_replaying: Callable[[], bool]
    ) -> None:
        super().__init__(logger)
        self._is_replaying = is_replaying
        self._own = {"workflow": workflow, "workflow_id": id}

    def isEnabledFor(self, level: int) -> bool:
        return not self._is_replaying() and super().isEnabledFor(level)

    def process(self, msg: Any, kwargs: Any) -> tuple[Any, Any]:
        return msg, kwargs | {"extra": self._own | (kwargs.get("extra") or {})}
