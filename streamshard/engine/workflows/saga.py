"""`ctx.saga()`: undos that run in reverse order if their block raises. A replay brings them back."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Protocol, Self

from streamshard.engine.workflows import rules
from streamshard.engine.workflows.arguments import copied
from streamshard.engine.workflows.execution import Execution
from streamshard.engine.workflows.sections import Block
from streamshard.engine.workflows.steps import Fiber, Step
from streamshard.errors import InvalidValue
from streamshard.model import step as steps
from streamshard.model.call import Call
from streamshard.wire.journal import Note


class _StepMaker(Protocol):
    def call(self, call: Call[Any]) -> Any: ...

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any: ...


@dataclass(slots=True)
class _Undo:
    make: Callable[[], Step]
    transaction: int
    """The one that it was declared in, if it is a call. Undoing that leaves nothing for it to undo."""
    undoes: Step | None = None


class Saga:
    def __init__(self, context: _StepMaker, machine: Execution[Block]) -> None:
        self._context = context
        self._machine = machine
        self._undos: list[_Undo] = []
        self._owner: Fiber | None = None
        self._uncovered: list[Step] = []
        self._ahead: list[_Undo] = []

    async def __aenter__(self) -> Self:
        machine = self._machine
        machine.check()
        if self._owner is not None:
            raise InvalidValue("This saga is already open. Call ctx.saga() for each block.")
        if (owner := machine.current) is not None:
            self._owner = owner
            owner.sagas += 1
            machine.sagas.append(self)
        return self

    def undo(self, action: Any, /, *args: Any, **kwargs: Any) -> None:
        if isinstance(action, Call):
            action.discard()
        machine, context, transaction = self._machine, self._context, -1
        if not machine.check():
            return
        if self._owner is None:
            raise rules.broken(rules.OUTSIDE_SAGA)
        if isinstance(action, Call):
            if args or kwargs:
                raise InvalidValue("A call has its own arguments: saga.undo(Stock.add(item, 2)).")
            call = copy.copy(action)
            call.arguments = copied(call.arguments)
            call.encode()  # Wrong arguments are an error now, while the run can still be fixed.
            if machine.block is not None and machine.block.is_transaction:
                transaction = machine.block.step
            undo = _Undo(lambda: context.call(call), transaction)
        else:
            function, args, kwargs = steps.plain_call(action, args, kwargs, "saga.undo")
            steps.describe(function)
            args, kwargs = tuple(map(copied, args)), {name: copied(value) for name, value in kwargs.items()}
            undo = _Undo(lambda: context.run(function, *args, **kwargs), transaction)
        self._undos.append(undo)
        if self._uncovered:
            undo.undoes = self._uncovered.pop()
        else:
            self._ahead.append(undo)

    def observe(self, step: Step, fiber: Fiber | None) -> bool:
        """For the history, pairs each undo with the step before it, or else the next. True if it is ours."""
        while fiber is not None and fiber is not self._owner:
            fiber = fiber.parent
        if fiber is not None and self._ahead:
            self._ahead.pop(0).undoes = step
        elif fiber is not None:
            self._uncovered.append(step)
        return fiber is not None

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        machine, owner = self._machine, self._owner
        if machine.fault is not None or owner is None:
            return
        self._owner = None
        owner.sagas -= 1
        machine.sagas.remove(self)
        if error is None and (owed := owner.owed) is not None:
            owner.owed = None
            try:
                raise owed.error
            finally:
                await self._unwind(owner, owed.error)
        if error is not None and not isinstance(error, rules.ContinueAsNew):
            await self._unwind(owner, error)

    async def _unwind(self, owner: Fiber, error: BaseException) -> None:
        machine, errors = self._machine, self._machine.errors
        owner.is_undoing = True
        while self._undos:
            if (undo := self._undos.pop()).transaction in machine.undone:
                continue
            try:
                step = undo.make()
                step.is_undo = True
                machine.mark(step, Note.UNDO)
                await step
            except Exception as failure:
                errors.failed_undos.append(failure)
                errors.first_error = error if errors.first_error is None else errors.first_error
            else:
                if undo.undoes is not None and undo.undoes.error is None:
                    machine.mark(undo.undoes, Note.UNDONE)
        owner.is_undoing = False
