"""Refuses to wait for a region on the thread that runs one."""

import os
import threading

from streamshard.errors import StreamshardError


class _RegionThread(threading.local):
    is_turning = False
    """Set by a region for each turn, in which plain operations, sources and workflows run."""


region_thread = _RegionThread()


def check_may_wait() -> None:
    if region_thread.is_turning:
        raise StreamshardError(
            "A client cannot wait for an answer in a plain operation, a source or a workflow: that stops the "
            "region that would answer, and every other key with it. Use ctx.send, ctx.call in a workflow, "
            "or an AsyncClient in an async operation."
        )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(region_thread, "is_turning", False))
