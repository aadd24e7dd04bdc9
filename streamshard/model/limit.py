"""What `app.limit` declares."""

from dataclasses import dataclass

from streamshard.errors import DeclarationError
from streamshard.model.durations import Duration, declared_ms
from streamshard.model.names import check_name

_MOST = 10**9


@dataclass(frozen=True)
class Limit:
    """A bound for the whole cluster. Give it to `@step` or `@op` as `limit=`."""

    name: str
    rate: int | None
    per_ms: int
    concurrency: int | None

    @classmethod
    def declared(cls, name: str, rate: int | None, per: Duration | None, concurrency: int | None) -> "Limit":
        where = f"The limit {check_name(name, 'The name of a limit')}"
        for option, value in (("rate", rate), ("concurrency", concurrency)):
            if value is not None and (type(value) is not int or not 1 <= value <= _MOST):
                hint = " For a slower rate, raise per." if option == "rate" else ""
                raise DeclarationError(
                    f"{where}: {option} must be a whole number from 1 to {_MOST:,}, not {value!r}.{hint}"
                )
        if rate is None and (concurrency is None or per is not None):
            raise DeclarationError(f"{where} needs a rate{'' if per is not None else ' or a concurrency'}.")
        return cls(name, rate, declared_ms(1 if per is None else per, f"{where}: per"), concurrency)


def check_limit(limit: object, where: str) -> None:
    if limit is not None and not isinstance(limit, Limit):
        raise DeclarationError(f"{where}: limit must be what app.limit(...) returned, not {limit!r}.")
