"""An entity's lifecycle, as a table."""

from enum import Enum


class Life(Enum):
    STOPPED = "stopped"
    REMEMBERED = "remembered"
    """Not running, and due to start without a message."""
    ACTIVE = "active"
    PASSIVATING = "passivating"
    WAITING_FOR_RESTART = "waiting for restart"

    __hash__ = object.__hash__


# Looking up a member on its class is slow.
STOPPED, ACTIVE, PASSIVATING = Life.STOPPED, Life.ACTIVE, Life.PASSIVATING

TRANSITIONS: dict[Life, frozenset[Life]] = {
    Life.STOPPED: frozenset({Life.ACTIVE, Life.REMEMBERED}),
    Life.REMEMBERED: frozenset({Life.ACTIVE, Life.WAITING_FOR_RESTART, Life.STOPPED}),
    Life.ACTIVE: frozenset({Life.PASSIVATING, Life.WAITING_FOR_RESTART, Life.STOPPED}),
    Life.PASSIVATING: frozenset({Life.STOPPED, Life.REMEMBERED}),
    Life.WAITING_FOR_RESTART: frozenset({Life.ACTIVE, Life.WAITING_FOR_RESTART, Life.STOPPED}),
}


class IllegalTransition(RuntimeError):
    pass


def transition(current: Life, wanted: Life) -> Life:
    if wanted not in TRANSITIONS[current]:
        raise IllegalTransition(f"An entity cannot go from {current.value} to {wanted.value}.")
    return wanted
