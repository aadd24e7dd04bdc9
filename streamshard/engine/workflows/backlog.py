"""A run's stored inputs: what has to wait, and how it is worked off, a bounded amount at a time."""

from typing import Any

from streamshard.engine.site import Host
from streamshard.engine.workflows.endings import Endings
from streamshard.engine.workflows.events import Events
from streamshard.engine.workflows.flows import Flow, Flows
from streamshard.engine.workflows.runner import Runner
from streamshard.engine.workflows.tasks import Tasks
from streamshard.errors import InvalidData, InvalidValue, NeedsNewerCode, TryLater
from streamshard.wire import failures, journal, messages, stored
from streamshard.wire.journal import Cause, Entry, State
from streamshard.wire.messages import LockGranted, Reply
from streamshard.wire.stored import Envelope

_BURST = 50
_GRANTED = messages.LOCK_GRANTED.prefixes
_RUNNING = State.RUNNING


class Backlog:
    def __init__(self, host: Host, flows: Flows, events: Events, endings: Endings, runner: Runner) -> None:
        self._host = host
        self._site = flows.site
        self._flows = flows
        self._events = events
        self._endings = endings
        self._runner = runner
        self._tasks = Tasks(flows, runner, self.take_reply, self.proceed)

    def take_grant(self, flow: Flow, granted: LockGranted) -> None:
        runner = self._runner
        if (_is_behind(flow) and runner.is_awaited(flow, granted)) or not runner.grant(flow, granted):
            self._park(flow, messages.LOCK_GRANTED.encode(granted, self._site.env.format))

    def take_alarm(self, flow: Flow, name: str, due_ms: int) -> None:
        if _is_behind(flow) or not self._runner.alarm(flow, name, due_ms):
            self._park(flow, None, name, due_ms)

    def take_reply(self, flow: Flow, reply: Reply) -> None:
        if flow.run.state is _RUNNING and (_is_behind(flow) or not self._runner.reply(flow, reply)):
            self._park(flow, messages.REPLY.encode(reply, self._site.env.format))

    def _park(self, flow: Flow, value: bytes | None, alarm: str | None = None, due_ms: int = 0) -> None:
        envelope = Envelope("", "", 0, -1, due_ms, value, [], alarm)
        self._flows.push(
            flow, journal.MAIL, flow.run.mail, stored.ENVELOPE.encode(envelope, self._site.env.format)
        )

    def proceed(self, flow: Flow) -> None:
        for _ in range(_BURST):
            if not self._do_next(flow):
                if flow.has_more:
                    flow.has_more, flow.is_dirty = False, True
                return
            if self._site.env.budget.halt:
                break
        self.come_back(flow)

    def come_back(self, flow: Flow) -> None:
        flow.has_more = flow.is_dirty = True
        self._site.make_ready(self._host, flow.key)

    def _do_next(self, flow: Flow) -> bool:
        """Returns whether there was anything to do."""
        run, runner = flow.run, self._runner
        if run.state is not _RUNNING:
            return self._endings.tidy(flow)
        if run.suspended:
            return False
        if run.first_stored_page != run.pages.first:
            self._endings.delete_page(flow)
        elif run.start is not None:
            runner.start(flow)
        elif (cause := run.interrupt) is not None:
            if runner.feed(flow, Entry(cause, 0, self._site.now_ms)):
                run.interrupt = None
        elif run.mail.first != run.mail.next:
            self._take_mail(flow)
        elif run.events and self._take_event(flow):
            pass
        elif run.tasks > len(flow.tasks) and not self._site.is_stopping:
            self._tasks.start_missing(flow)
        else:
            return False
        return True

    def _take_mail(self, flow: Flow) -> None:
        envelope = self._flows.peek(flow, journal.MAIL, flow.run.mail, stored.ENVELOPE)
        value = envelope.value or b""
        if envelope.timer_name is not None:
            is_taken = self._runner.alarm(flow, envelope.timer_name, envelope.timestamp_ms)
        elif value.startswith(_GRANTED):
            is_taken = self._runner.grant(flow, messages.LOCK_GRANTED.decode(value))
        else:
            is_taken = self._runner.reply(flow, self._site.ledger.decode(flow.owner, value, messages.REPLY))
        if is_taken:
            self._flows.pop(flow, journal.MAIL, flow.run.mail)

    def _take_event(self, flow: Flow) -> bool:
        if (machine := self._runner.machine(flow)) is None:
            return True
        if (found := self._events.first_awaited(flow, machine.waits)) is None:
            return False
        step, envelope = found
        codec: Any = step.codec
        try:
            value = self._events.read(codec, envelope)
        except (NeedsNewerCode, TryLater) as error:
            self._runner.suspend(flow, error)
        except (InvalidValue, InvalidData) as error:
            self._events.reject(flow, step.made.name, envelope, failures.capture(error, with_traceback=False))
        else:
            if self._runner.feed(flow, Entry(Cause.RESULT, step.made.step, self._site.now_ms, value)):
                self._events.pop(flow, step.made.name)
        return True


def _is_behind(flow: Flow) -> bool:
    """Whether an input has to wait behind stored ones."""
    run = flow.run
    return bool(run.suspended) or run.interrupt is not None or run.mail.first != run.mail.next
