"""A forked child has its parent's Kafka clients, and none of their threads."""

import ctypes


def abandon(inherited: object) -> None:
    """Keeps an object from ever being freed, since freeing a Kafka client waits for its threads."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))
