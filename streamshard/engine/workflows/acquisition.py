"""How a run gets its locks.

- It asks all its entities at once. One that is not free says so, and does not queue the request.
- It waits in a mailbox for one lock only, and only while all that it holds come earlier in sorted order.
  So there is no deadlock, and since a mailbox is served in order, nobody starves.
- After a refusal it therefore gives back the later locks, and waits for the first that was refused. Each
  further round asks for twice as many as the last, so the requests stay linear in the entities.

The code wakes only once every lock is held, and its journal knows nothing of the rounds.
"""

from collections.abc import Callable, Mapping
from functools import partial

from streamshard.engine.entities.copies import CopyRunner
from streamshard.engine.messaging.outbox import Outbox
from streamshard.engine.work import WorkQueue
from streamshard.engine.workflows import lock_requests
from streamshard.engine.workflows.copies import serve_calls
from streamshard.engine.workflows.endings import Endings
from streamshard.engine.workflows.instances import Instances, WorkflowInstance
from streamshard.wire.journal import Acquisition, Section
from streamshard.wire.messages import Caller, LockGranted, Reply


class Acquirer:
    def __init__(
        self,
        instances: Instances,
        endings: Endings,
        take_locks: Callable[[WorkflowInstance, LockGranted], None],
        take_reply: Callable[[WorkflowInstance, Reply], None],
        outbox: Outbox,
        work: WorkQueue,
        runners: Mapping[str, CopyRunner],
    ) -> None:
        self._runners = runners
        self._instances = instances
        self._env, self._clock, self._outbox, self._work = instances.env, instances.clock, outbox, work
        self._endings = endings
        self._take_locks = take_locks
        self._take_reply = take_reply

    def take(self, instance: WorkflowInstance, answer: LockGranted) -> None:
        """One entity's answer."""
        run, section, holder = instance.run, instance.run.section, answer.holder
        if section is None or section.step != holder.step or run.id != holder.run:
            if not answer.is_busy:
                self._endings.undo(holder, answer.entities)
            return
        if (asked := run.acquisition) is None or asked.step != section.step:
            total = len(section.entities)
            asked = run.acquisition = Acquisition(section.step, 0, total, total, total)
            instance.copies.clear()
        if section.is_granted or not asked.start <= answer.place < asked.stop:
            return
        asked.unanswered -= 1
        instance.is_dirty = True
        if answer.is_busy:
            asked.held = min(asked.held, answer.place)
        if answer.copy is None:
            instance.copies.pop(answer.place, None)
        else:
            instance.copies[answer.place] = answer.copy
        if asked.unanswered == 0 and asked.held == len(section.entities):
            self._enter(instance, holder, section)
            return
        self._instances.fit(instance, sum([len(copy.state or b"") for copy in instance.copies.values()]))
        if asked.unanswered == 0:
            run.acquisition = self._ask_next(holder, section, asked)

    def _ask_next(self, holder: Caller, section: Section, last: Acquisition) -> Acquisition:
        start = last.held
        if start < last.stop:
            self._env.counters["lock_conflicts"] += 1
            self._give_back(holder, section, range(start + 1, last.stop))
            stop = start + 1
        else:
            stop = min(start + 2 * (last.stop - last.start), len(section.entities))
        lock_requests.ask(self._outbox.tell, holder, section, range(start, stop), self._env.format)
        return Acquisition(section.step, start, stop, stop - start, stop)

    def _give_back(self, holder: Caller, section: Section, places: range) -> None:
        self._endings.undo(holder, section.entities[places.start : places.stop])

    def _enter(self, instance: WorkflowInstance, holder: Caller, section: Section) -> None:
        copies = instance.copies
        instance.run.acquisition, instance.copies, first_record = None, {}, len(self._outbox.records)
        self._take_locks(instance, LockGranted(holder, section.entities))
        # An operation that kills its process must be found at its own entity.
        if copies and not self._work.is_watched:
            take_reply, wall_ms = partial(self._take_reply, instance), self._clock.wall_ms
            serve_calls(
                self._env,
                self._runners,
                self._outbox.records,
                wall_ms,
                holder,
                section,
                copies,
                first_record,
                take_reply,
            )
