"""A group member for tests of the Kafka layer."""

from streamshard.kafka import Membership
from tests.support.waiting import wait_for


class Owned:
    """`Rebalances` that keeps the numbers that the member has."""

    def __init__(self):
        self.numbers = set()

    def assigned(self, numbers):
        self.numbers.update(numbers)

    def revoked(self, numbers):
        self.numbers.difference_update(numbers)

    def lost(self, numbers):
        self.numbers.difference_update(numbers)


def joined(kafka, group, topic, instance_id="one", owned=None):
    """A member that has partitions."""
    owned = owned or Owned()
    member = kafka.member(Membership(group, topic, instance_id, 30.0), owned)
    try:
        wait_for(lambda: member.poll(0.05, 1) or owned.numbers, what="an assignment")
    except BaseException:
        member.close()
        raise
    return member
