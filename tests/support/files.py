"""Reads files as `produce --file` does, with no Kafka."""

import io

from streamshard.codec import Field, RecordCodec
from streamshard.files.options import ReadOptions
from streamshard.files.reading import BadRow, Reading, Target
from streamshard.files.source import open_stream


def target(arguments, limit=10_000):
    """Each argument has a hint, or a hint and a default."""
    fields = [Field(name, *(hint if isinstance(hint, tuple) else [hint])) for name, hint in arguments.items()]
    return Target("Account.add", "bank.Account", RecordCodec("add", fields, {}, "Account.add"), limit)


class Read:
    def __init__(self, content, arguments, key="account", limit=10_000, **options):
        with open_stream(
            io.BytesIO(content.encode() if isinstance(content, str) else content), "f"
        ) as source:
            self.reading = reading = Reading(source, target(arguments, limit), ReadOptions(key, **options))
            rejects = [reading.table.rejects_header()]
            self.report = reading.check(rejects.append)
            self.good = [
                (message[0].decode(), *reading.target.arguments.decode(message[1]))
                for message in reading.messages()
                if not isinstance(message, BadRow)
            ]
        self.rejects = "".join(rejects)
        self.faults = [str(fault) for fault in self.report.faults]


def rows(content, arguments, **options):
    read = Read(content, arguments, **options)
    assert read.faults == []
    return read.good
