"""`produce --file`: checks a file, says what it found, and sends it."""

import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from streamshard.catalog.setup import open_app
from streamshard.catalog.upgrade import require_format
from streamshard.cli.common.failures import DEAD_LETTERS
from streamshard.cli.common.frame import Invocation
from streamshard.cli.common.messages import declared_type
from streamshard.cli.common.output import counted, note, print_json
from streamshard.cli.common.progress import Progress
from streamshard.config.fields import suggestion
from streamshard.errors import ConfigurationError, InvalidData
from streamshard.files.load import Load
from streamshard.files.options import ReadOptions
from streamshard.files.reading import Reading, Report, Target
from streamshard.files.rejects import Rejects
from streamshard.files.source import Source, open_path, open_stream
from streamshard.model.app import App
from streamshard.model.entity_type import EntityType
from streamshard.wire.topics import Topics


@dataclass(frozen=True)
class Handling:
    dry_run: bool
    skip_bad_rows: bool
    rejects: Path | None
    again: bool


class FileLoad:
    def __init__(self, invocation: Invocation, app: App, target: Target, handling: Handling) -> None:
        self._invocation = invocation
        self._app = app
        self._handling = handling
        self._target = target
        self._sent = 0
        self._sent_before = 0
        self._saved_at: Path | None = None

    def run(
        self,
        path: str,
        options: ReadOptions,
        read: Callable[[Source, Target, ReadOptions], Reading] = Reading,
    ) -> None:
        handling, opened = self._handling, self._invocation.opened
        reading = read(self._open(path), self._target, options)
        note(f"{reading.source.name}: {reading.table.description}")
        for line in reading.mapping.describe():
            note(f"  {line}")
        rejects = None
        if handling.skip_bad_rows and not handling.dry_run:
            rejects = opened.enter_context(closing(Rejects(reading.source, reading.table)))
        report = _check(reading, rejects)
        if report.bad_rows and not handling.skip_bad_rows:
            self._print_outcome(report)
            raise InvalidData(
                f"{reading.source.name} has {counted(report.bad_rows, 'bad row')}, so nothing was sent. "
                "Correct the file, or pass --skip-bad-rows to send the rest and save those."
            )
        if handling.dry_run:
            note(f"{counted(report.good_rows, 'row')} can go to {self._target.name}. Nothing was sent.")
        else:
            self._send(reading, report, rejects)
        self._print_outcome(report)
        if report.bad_rows:
            sys.stdout.flush()
            raise SystemExit(DEAD_LETTERS)

    def _open(self, path: str) -> Source:
        if path != "-":
            return self._invocation.opened.enter_context(open_path(path))
        if sys.stdin is None or sys.stdin.isatty():
            raise ConfigurationError("--file - reads standard input. Pipe rows into it, or name a file.")
        return self._invocation.opened.enter_context(open_stream(sys.stdin.buffer))

    def _send(self, reading: Reading, report: Report, rejects: Rejects | None) -> None:
        invocation, total = self._invocation, report.good_rows
        kafka, clock = invocation.kafka, invocation.clock
        # This comes before the catalog, which a killed loader's open transaction would hold up.
        load = Load(kafka, clock, Topics(self._app.name), reading, total)
        invocation.opened.callback(load.close)
        catalog = open_app(kafka, clock, self._app, invocation.settings)
        if reading.options.time is not None and self._target.has_event_time:
            require_format(catalog, 2, "Loading rows with event times")
        if self._target.is_state:
            require_format(catalog, 2, "Loading state")
        else:
            catalog.publish([self._target.arguments.schema])
        load.find_start(self._handling.again)
        self._sent_before = load.sent
        if load.sent:
            note(f"An interrupted load sent {load.sent:,} of {total:,} rows. Going on from there.")
        if rejects is not None and report.bad_rows:
            self._saved_at = rejects.save(self._handling.rejects)
            note(f"Saved {counted(report.bad_rows, 'bad row')} to {self._saved_at}.")
            if report.settled_flags:
                note(f"When you load that file, add: {' '.join(report.settled_flags)}")
        try:
            with Progress("Sending", total, "rows") as progress:
                progress.update(load.sent)
                load.send(progress.update)
        except KeyboardInterrupt:
            without = " without --again" if self._handling.again and load.sent else ""
            note(f"Stopped after {load.sent:,} of {total:,} rows. To finish, run the same command{without}.")
            raise
        self._sent = load.sent - self._sent_before
        note(f"Sent {counted(self._sent, 'row')} to {self._target.name}.")

    def _print_outcome(self, report: Report) -> None:
        if self._invocation.as_json:
            print_json(
                {
                    "rows": report.good_rows + report.bad_rows,
                    "sent": self._sent,
                    "sent_before": self._sent_before,
                    "rejected": report.bad_rows,
                    "rejects": self._saved_at and str(self._saved_at),
                }
            )


def operation_target(app: App, entity: str, operation: str) -> Target:
    declared = declared_type(app, entity)
    if not isinstance(declared, EntityType):
        raise ConfigurationError(f"{entity} is a workflow. A file's rows go to an operation of an entity.")
    if (method := declared.by_any_name.get(operation)) is None:
        known = declared.operations
        hint = suggestion(operation, known) or f" It has: {', '.join(known) or 'none'}."
        raise ConfigurationError(f"{entity} has no operation named {operation!r}.{hint}")
    signature, topic = method.signature, Topics(app.name).inbox(entity)
    return Target(signature.where, topic, signature.arguments, has_event_time=app.uses_event_time)


def _check(reading: Reading, rejects: Rejects | None) -> Report:
    source = reading.source
    with Progress("Checking", source.size, "bytes") as progress:
        report = reading.check(rejects.add if rejects else None, lambda: progress.update(source.position))
    for line in [*report.notes, *map(str, report.faults)]:
        note(line)
    if unlisted := report.fault_count - len(report.faults):
        note(f"... and {counted(unlisted, 'more fault')}.")
    return report
