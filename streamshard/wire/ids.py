"""Message ids that follow from a position. Positions come again after a reset, and ids do not."""


def message_id(incarnation: str, position: str) -> str:
    """An app that was created in format 1 has no incarnation, and its ids keep the form that they had."""
    return f"{incarnation}:{position}" if incarnation else position


def partition_prefix(incarnation: str, topic: str, partition: int) -> str:
    """A record's id is this, and then its offset."""
    return message_id(incarnation, f"{topic}:{partition}:")
