"""What became of the errors in one run: which step raised each, and whether any code saw it."""

import traceback
from dataclasses import dataclass

from streamshard.engine.workflows import rules
from streamshard.engine.workflows.cancellation import Abort, being_handled
from streamshard.errors import Cancelled, OperationError
from streamshard.wire import failures
from streamshard.wire.journal import Kind, Resumption, StepCommand
from streamshard.wire.messages import Failure

_ORIGIN = "_streamshard_origin"
_MOST_HANDLED = 16
_FRAMES = 30
_UNDOS_SHOWN = 10
_ENGINE = __file__.rpartition("errors")[0]
_EVENT, _LOCKS, _IN_TIME = "The event ", "The locks of ", " in time."


@dataclass(slots=True)
class Origin:
    position: int
    command: StepCommand
    section: int


class Errors:
    __slots__ = ("_handled", "failed_undos", "first_error", "unawaited")

    def __init__(self) -> None:
        self.unawaited: dict[int, BaseException] = {}
        """By `id`: those that nothing has awaited so far."""
        self.failed_undos: list[BaseException] = []
        self.first_error: BaseException | None = None
        """What set off the saga in which an undo failed."""
        self._handled: dict[int, tuple[BaseException, int]] = {}

    def note_unawaited(self, error: BaseException) -> None:
        if not isinstance(error, Cancelled | Abort):
            self.unawaited[id(error)] = error

    def note_awaited(self, error: BaseException) -> None:
        self.unawaited.pop(id(error), None)

    def note_handling(self, position: int) -> None:
        """A step is being made in an `except` or `finally` block, so it may be compensation."""
        current = {id(error): (error, position) for error in being_handled()}
        if len(self._handled) > _MOST_HANDLED:
            self._handled = {key: known for key, known in self._handled.items() if key in current}
        self._handled = current | self._handled

    def resumption(self, error: BaseException) -> Resumption:
        """Where a run that ends with this error would go on."""
        if self.failed_undos:
            origins = filter(None, map(origin_of, self.failed_undos))
            return Resumption(min((origin.position for origin in origins), default=-1), -1, True)
        chain = [failures.sole(error)]
        while (cause := _cause(chain[-1])) is not None and len(chain) < _MOST_HANDLED:
            chain.append(cause)
        origin = next(filter(None, map(origin_of, chain)), None)
        handled = [self._handled[id(each)][1] for each in chain if id(each) in self._handled]
        return Resumption(-1 if origin is None else origin.position, min(handled, default=-1))


def _cause(error: BaseException) -> BaseException | None:
    """An error in the handler of an expected one is a failure of its own. Otherwise it wraps that one."""
    if origin_of(error) is not None or error.__cause__ is not None or (context := error.__context__) is None:
        return error.__cause__
    is_handled = isinstance(context, Abort) or is_expected(failures.capture(context, with_traceback=False))
    return None if is_handled else context


def with_origin(error: BaseException, origin: Origin) -> BaseException:
    vars(error)[_ORIGIN] = origin
    return error


def origin_of(error: BaseException) -> Origin | None:
    origin: Origin | None = vars(error).get(_ORIGIN)
    return origin


def cancelled() -> Cancelled:
    return Cancelled("The workflow was cancelled.")


def timed_out(command: StepCommand) -> TimeoutError:
    if command.kind is Kind.WAIT:
        return TimeoutError(f"{_EVENT}{command.name} did not come{_IN_TIME}")
    return TimeoutError(f"{_LOCKS}{command.key[:200]} were not free{_IN_TIME}")


def is_interruption(failure: Failure) -> bool:
    """A cancel, or the timeout of a wait or a lock."""
    if failure.type_name == "TimeoutError":
        return failure.message.startswith((_EVENT, _LOCKS)) and failure.message.endswith(_IN_TIME)
    return failure.type_name == "Cancelled"


def is_expected(failure: Failure) -> bool:
    """Whether it is an outcome that the code allows for. A run that fails otherwise is kept."""
    return bool(failure.refusal) or is_interruption(failure)


def is_routine(error: BaseException) -> bool:
    return type(error) is Cancelled or isinstance(error, OperationError)


def failure_of(error: BaseException, failed_undos: list[BaseException]) -> Failure:
    failure = _failure_of(failures.sole(error))
    for undo in failed_undos[:_UNDOS_SHOWN]:
        origin, cause = origin_of(undo), failures.capture(undo, with_traceback=False)
        which = f" at step {origin.position}, {rules.describe(origin.command)}," if origin else ""
        failure.traceback += f"\nThen the undo{which} failed: {cause.type_name}: {cause.message[:500]}\n"
    return failure


def _failure_of(error: BaseException) -> Failure:
    if not is_routine(error):
        return failures.capture(error)
    # These are routine, so they are spared the reading of source lines.
    failure = failures.capture(error, with_traceback=False)
    frames = [
        f'  File "{frame.f_code.co_filename}", line {line}, in {frame.f_code.co_name}\n'
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frame.f_code.co_filename.startswith(_ENGINE)
    ]
    cause = getattr(error, "traceback", "")
    text = f"{cause}\nIt reached the workflow:\n\n" if cause else ""
    text += f"Traceback (most recent call last):\n{''.join(frames[-_FRAMES:])}"
    text += f"{failure.type_name}: {failure.message}\n"
    failure.traceback = text[-16_000:].encode(errors="backslashreplace").decode()
    return failure
