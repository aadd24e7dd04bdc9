"""The one way in which an operation runs, whatever brought its message.

    decode -> admit -> invoke -> apply

Each stage has its own module. This one joins them, and turns a failure into a retry or an answer.
"""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from streamshard.engine.crash_watch import postpone
from streamshard.engine.effects import Task
from streamshard.engine.entities.activations import Activations
from streamshard.engine.entities.admission import Admission
from streamshard.engine.entities.context import Context
from streamshard.engine.entities.delivery import Delivery
from streamshard.engine.entities.invocation import Invoker
from streamshard.engine.entities.mailbox import Mailboxes
from streamshard.engine.entities.outcomes import Outcomes
from streamshard.engine.entities.read_only import seal
from streamshard.engine.environment import USER_ERRORS, Environment
from streamshard.engine.meter import Invokers
from streamshard.engine.permits import Permit, Permits
from streamshard.engine.state.write_set import WriteSet
from streamshard.engine.work import WorkQueue
from streamshard.errors import TryLater
from streamshard.model.entity_type import Method
from streamshard.model.limit import Limit
from streamshard.model.retry import NEVER
from streamshard.model.user_context import run_isolated


class Pipeline:
    def __init__(
        self,
        env: Environment,
        work: WorkQueue,
        permits: Permits,
        context: Context,
        activations: Activations,
        mailboxes: Mailboxes,
        admission: Admission,
        invoker: Invoker,
        outcomes: Outcomes,
    ) -> None:
        self._env = env
        self._work = work
        self._permits = permits
        self._context = context
        self._activations = activations
        self._mailboxes = mailboxes
        self._admission = admission
        self._invoker = invoker
        self._outcomes = outcomes
        methods = activations.type.operations.values()
        plain: dict[Any, Callable[[Delivery, Any], bool | None]] = {
            method: partial(self._start_task, method)
            if method.policy.is_task
            else invoker.compile(method, context)
            for method in methods
        }
        self.invokers = Invokers(plain)

    def run(self, deliveries: Iterable[Delivery]) -> None:
        run_isolated(self._env.user_context, partial(self._run, iter(deliveries)))

    def _run(self, deliveries: Iterator[Delivery], variables: object, unchanged: object) -> bool:
        invokers, writes = self.invokers.by_method, self._context.writes
        if self._env.is_postponing:
            invokers = dict.fromkeys(invokers, postpone)
        admit, apply = self._admission.admit, self._outcomes.apply
        for delivery in deliveries:
            activation = delivery.activation
            if (delivery.is_routine and activation.is_ready and delivery.options.id is None) or admit(
                delivery
            ):
                try:
                    is_changed = invokers[delivery.method](delivery, activation.entity)
                except (*USER_ERRORS, TryLater) as error:
                    self._fail(delivery, error)
                else:
                    if is_changed is not None:
                        apply(delivery, writes, is_changed)
                if variables != unchanged:
                    return True
        return False

    def _fail(self, delivery: Delivery, error: BaseException) -> None:
        self._outcomes.fail(
            delivery, error, NEVER if delivery.method is None else delivery.method.policy.retry
        )

    def _start_task(self, method: Method, delivery: Delivery, entity: Any) -> None:
        """Its message waits in the mailbox meanwhile, so it runs again after a crash."""
        activation, policy = delivery.activation, method.policy
        permit = None
        if policy.limit is not None and (permit := self._take_permit(delivery, policy.limit)) is None:
            return
        context = self._context.for_task(activation, delivery)
        copy = self._activations.copy(entity, context)
        self._mailboxes.hold(delivery)

        def done(writes: WriteSet, error: BaseException | None) -> None:
            context.is_closed = True
            seal(copy)
            self._activations.get(activation.key).task = None
            if error is None:
                self._outcomes.apply(delivery, writes, writes.state is not None)
            elif not (task.cancelled and isinstance(error, asyncio.CancelledError)):
                self._fail(delivery, error)

        run = partial(self._invoker.run_task, delivery, method, copy, context, permit)
        self._env.budget.add(size := len(delivery.value or b""))
        task = activation.task = Task(
            method.signature.where, run, done, policy.timeout_ms, policy.concurrency, size + activation.size
        )
        if permit is None:
            self._work.start(task)
        else:
            permit.start(task)

    def _take_permit(self, delivery: Delivery, limit: Limit) -> Permit | None:
        """Without one, the message waits at the head of its mailbox."""
        activation, name = delivery.activation, self._activations.type.name
        if activation.mailbox is not None and len(activation.mailbox.holder_mail) > 1:
            # Only a release can be behind a lock holder's call, and it must not wait for the limit.
            raise TryLater("The lock was released while this call waited for a permit.")
        permit = self._permits.take(limit, name, activation.address, activation.key, "")
        if permit is None:
            self._mailboxes.wait_for_permit(delivery, limit.name)
        return permit
