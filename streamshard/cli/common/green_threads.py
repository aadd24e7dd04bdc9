"""Keeps gevent from patching a command's process when the app, or a module that it imports, asks for that.

A region commits, runs async code and watches for hangs on real threads. Unpatched, the app's blocking
code does the same things, on those threads.
"""

import importlib
import importlib.util
from typing import Any


def keep_real_threads() -> None:
    if importlib.util.find_spec("gevent") is not None:
        subscribers = importlib.import_module("gevent.events").subscribers
        if _veto not in subscribers:
            subscribers.append(_veto)


def _veto(event: Any) -> None:
    events = importlib.import_module("gevent.events")
    if isinstance(event, events.GeventWillPatchAllEvent | events.GeventWillPatchModuleEvent):
        raise events.DoNotPatch
