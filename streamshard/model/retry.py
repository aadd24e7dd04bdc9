"""When a failed operation or step is tried again."""

from dataclasses import dataclass

from streamshard.errors import DeclarationError, OperationError
from streamshard.model.durations import Duration, declared_ms
from streamshard.wire.failures import leaves


@dataclass(frozen=True, kw_only=True)
class Retry:
    """Tries up to `attempts` times in all. The wait starts at `backoff` and doubles up to `max_backoff`.

    A refusal, which is an `OperationError`, is never retried. An `ExceptionGroup` is retried if each of
    its errors would be, or if `on` names its class and it holds no refusal.
    """

    on: type[BaseException] | tuple[type[BaseException], ...] = Exception
    attempts: int = 5
    backoff: Duration = 1
    max_backoff: Duration = 60

    def __post_init__(self) -> None:
        classes = self.on if isinstance(self.on, tuple) else (self.on,)
        if not all(isinstance(cls, type) and issubclass(cls, BaseException) for cls in classes):
            raise DeclarationError(f"Retry(on=) takes an exception class or a tuple of them: {self.on!r}.")
        if type(self.attempts) is not int or self.attempts < 1:
            raise DeclarationError(f"Retry(attempts=) must be 1 or more, not {self.attempts!r}.")
        self._bounds_ms()

    def wait_ms(self, error: BaseException, failures: int) -> int | None:
        """How long to wait after so many failed attempts, or None to give up."""
        errors = list(leaves(error))
        if failures >= self.attempts or any(isinstance(each, OperationError) for each in errors):
            return None
        if not isinstance(error, self.on) and not all(isinstance(each, self.on) for each in errors):
            return None
        first_ms, most_ms = self._bounds_ms()
        return min(first_ms << min(failures - 1, 48), max(most_ms, first_ms))

    def _bounds_ms(self) -> tuple[int, int]:
        first_ms = declared_ms(self.backoff, "Retry(backoff=)") if self.backoff else 0
        return first_ms, declared_ms(self.max_backoff, "Retry(max_backoff=)")


NEVER = Retry(attempts=1)
DEFAULT = Retry()
