"""An option that is a time, or a duration before now."""

from contextlib import suppress
from datetime import datetime
from typing import Any, TypeAlias

import click

from streamshard.config.fields import parse_duration
from streamshard.model.durations import to_datetime

When: TypeAlias = datetime | float | None


class Moment(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    name = "when"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> When:
        with suppress(ValueError):
            if (time := datetime.fromisoformat(value)).tzinfo is not None:
                return time
        with suppress(ValueError):
            if not value.isdigit():  # A bare number may be meant as a date.
                return parse_duration(value)
        self.fail(
            "it must be a duration such as 2h, or a time with its zone: 2025-03-14T15:30:00Z.", param, ctx
        )


def time_of(when: When, now_ms: int) -> datetime | None:
    if when is None or isinstance(when, datetime):
        return when
    return to_datetime(max(now_ms - round(when * 1000), 0))
